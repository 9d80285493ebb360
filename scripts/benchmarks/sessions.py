"""`--targets every`: how time and memory grow with the sessions, and with one session's length.

`python scripts/benchmarks/sessions.py EVENTS [MODEL...]` runs it at another size.
"""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from timing import Row, run_command

EVENTS, ITEMS = 1_000_000, 20_000
MODELS = ("trending", "buy-again", "markov", "sknn", "ranker")
START, DAY = 1_704_067_200, 86_400  # 1 January 2024
TEST_FROM, TEST_DAY, DAYS = "2024-03-31", 90, 100
GROWTH = 10


def write_log(path: Path, events: int, long_session: int) -> None:
    """Writes synthetic sessions of about five near items each, and one long one in `test`."""
    rng = np.random.default_rng(0)
    count = events // 5
    sessions = np.sort(rng.integers(count, size=events))
    items = (ITEMS * rng.random(count) ** 2).astype(int)[sessions] + rng.integers(12, size=events)
    times = START + np.arange(events) * (DAYS * DAY) // events
    long_items = rng.integers(ITEMS, size=long_session)
    long_times = START + TEST_DAY * DAY + np.arange(long_session)
    columns = (
        np.append(sessions, np.full(long_session, count)),
        np.append(items, long_items),
        np.append(times, long_times),
    )
    np.savetxt(path, np.column_stack(columns), "%d", ",", header="user,item,time", comments="")


def measure(folder: Path, events: int, long_session: int, models: Sequence[str]) -> list[float]:
    """Returns the seconds and the peak memory of `prepare`, `train` and `evaluate` together."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        log, workdir = Path(scratch, "log.csv"), f"--workdir={scratch}"
        write_log(log, events, long_session)
        split = "--targets=every", f"--test-from={TEST_FROM}", "--repeats=keep"
        chosen, started = [f"--model={model}" for model in models], time.perf_counter()
        peaks = [
            run_command("prepare", "sessions", f"--from={log}", *split, workdir),
            run_command("train", *chosen, workdir),
            run_command("evaluate", *chosen, workdir),
        ]
        return [time.perf_counter() - started, max(peaks)]


def growth(folder: Path, events: int, models: Sequence[str]) -> Iterator[Row]:
    tenth = events // GROWTH
    measure(folder, tenth // GROWTH, 0, models)  # compiles the kernels
    cases = {
        f"{events:,} events": ((tenth, 0), (events, 0)),
        f"one session of {tenth:,} events": ((tenth, tenth // GROWTH), (tenth, tenth)),
    }
    for name, sizes in cases.items():
        (small_time, small_peak), (seconds, peak) = (measure(folder, *n, models) for n in sizes)
        memory = f"{peak / 1e9:.2f} GB, {peak / small_peak:.1f} times the memory"
        work = f"`--targets every`, {name} (synthetic)"
        yield Row(work, seconds, small_time, "a tenth as many", memory)


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> Iterator[Row]:
    return growth(folder, EVENTS, MODELS)


if __name__ == "__main__":
    for row in growth(Path(), int(sys.argv[1]), sys.argv[2:] or MODELS):
        print(f"{row.work}: {row.ours:.1f} s, {row.accuracy}")
