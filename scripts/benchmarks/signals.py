"""`ranker` with twenty signals for each target, beside the same events as targets.

To try another size, run this file: `python scripts/benchmarks/signals.py FOLDER EVENTS`.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import Row, run_command

from toccf_cli.data import demo
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.database import copy_to_parquet, session

EVENTS = 420_000  # and then ten times as many
KINDS = {"buy": 1, "cart": 2, "view": 18}


def synthetic_log(folder: Path, size: int) -> Path:
    """Writes the demo's events with a kind for each. Half the purchases follow a view."""
    options = demo.sized(DataOptions(events=size))
    events = demo.generate(size, options.users or 0, options.items or 0, seed=0)
    events = events.select(np.lexsort((events.times, events.users)))
    random = np.random.default_rng(0)
    kinds = random.choice(len(KINDS), size, p=np.array([*KINDS.values()]) / sum(KINDS.values()))
    seen = (kinds == 0) & (events.users == np.roll(events.users, 1)) & (random.random(size) < 0.5)
    items = np.where(seen, np.roll(events.items, 1), events.items)
    path = folder / f"signals-{size}.parquet"
    with session(folder) as (db, _):
        db.register("log", {"u": events.users, "i": items, "t": events.times, "k": kinds})
        columns = f"u AS user, i AS item, make_timestamp(t) AS time, {[*KINDS]}[k + 1] AS action"
        copy_to_parquet(db, f"SELECT {columns} FROM log", path)
    return path


def first_fit(log: Path, target: str, repeats: int) -> tuple[float, int]:
    """Returns the median seconds and the peak bytes of a fit, with nothing stored from another."""
    seconds, peaks = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=log.parent) as workdir:
            reading = ("--from", log, "--target", target, "--horizon", "7d", "--repeats", "keep")
            run_command("prepare", "shop", *reading, "--workdir", workdir)
            started = time.perf_counter()
            peaks.append(run_command("train", "-m", "ranker", "--final", "--workdir", workdir))
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), max(peaks)


def rows(folder: Path, retail_csv: Path | None, repeats: int, size: int = EVENTS) -> Iterator[Row]:
    def row(work: str, ours: tuple[float, int], peer: tuple[float, int], name: str) -> Row:
        memory = f"peak memory {ours[1] / 1e9:.2f} GB, {ours[1] / peer[1]:.2f} times as much"
        return Row(f"`train -m ranker --final`, {work}", ours[0], peer[0], name, memory)

    first_fit(synthetic_log(folder, 5_000), "action=buy", 1)  # compiles the kernels
    fits = []
    for events in (size, 10 * size):
        log = synthetic_log(folder, events)
        fits.append(first_fit(log, "action=buy", repeats))
        work = f"{events:,} synthetic events, 1 in 21 a target"
        yield row(work, fits[-1], first_fit(log, "all", repeats), "all as targets")
    yield row(work, fits[1], fits[0], "a tenth of the events")


if __name__ == "__main__":
    for result in rows(Path(sys.argv[1]), None, 1, int(sys.argv[2])):
        print(result, flush=True)
