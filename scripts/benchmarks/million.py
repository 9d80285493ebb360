"""From a file to everyone's lists with `ranker`, on a synthetic shop of a million items."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from timing import OTHER, Row, run_command
from workloads import write_lines

SIZE = 1_000_000  # users, and as many items
EVENTS_PER_USER = 20
CATEGORY = 200  # items


def shop_events(size: int) -> dict[str, np.ndarray]:
    """Generates a year of lognormal activity, with an event for every user and every item.

    Half of the choices are in the user's category. The rest follow a Zipf-like popularity that
    drifts.
    """
    rng, events = np.random.default_rng(0), EVENTS_PER_USER * size
    activity = rng.lognormal(0, 1, size)
    who = np.append(np.arange(size), rng.choice(size, events - size, p=activity / activity.sum()))
    years = rng.random(events)

    def zipf(length: int) -> np.ndarray:
        weights = 1 / (np.arange(length) + 10)
        return rng.choice(length, events, p=weights / weights.sum())

    liked = rng.integers(size // CATEGORY, size=size)[who] * CATEGORY + zipf(CATEGORY)
    charted = rng.permutation(size)[(zipf(size) - (years * 1000).astype(np.int64)) % size]
    what = np.where(rng.random(events) < 0.5, liked, charted)
    what[:size] = rng.permutation(size)
    return {"u": who, "i": what, "seconds": (1.6e9 + years * 365 * 86_400).astype(np.int64)}


def rows(
    folder: Path,
    retail_csv: Path | None,
    repeats: int,
    checkout: Path | None = None,
    size: int = SIZE,
) -> Iterator[Row]:
    """Times each command once, whatever `repeats` says."""
    source = folder / f"synthetic-million-{size}.dat"
    if not source.exists():
        write_lines(source, shop_events(size), "concat_ws('::', u, i, seconds)")
    reading = ("--from", source, "--user", 1, "--item", 2, "--time", 3, "--repeats", "drop")
    checkouts, measured = list(dict.fromkeys([None, checkout])), []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for words, more in (
            ("prepare shop --horizon 7d", reading),
            ("tune -m ranker", ()),
            ("evaluate", ()),
            ("recommend -m ranker", ()),
        ):
            seconds, peaks = [], []
            for number, each in enumerate(checkouts):
                started, workdir = time.perf_counter(), Path(scratch, str(number))
                peaks.append(
                    run_command(*words.split(), *more, "--workdir", workdir, checkout=each)
                )
                seconds.append(time.perf_counter() - started)
            measured.append((seconds, peaks))
            yield _row(f"`{words}`", seconds, peaks)
    seconds, peaks = np.array(measured).transpose(1, 2, 0)
    shape = f"{size:,} users and items, {EVENTS_PER_USER * size:,} events (synthetic)"
    yield _row(f"All four, {shape}", seconds.sum(axis=1), peaks.max(axis=1))


def _row(work: str, seconds: Sequence[float], peaks: Sequence[int]) -> Row:
    memory = "peak memory " + " / ".join(f"{peak / 1e9:.2f} GB" for peak in peaks)
    return Row(work, seconds[0], seconds[1] if len(seconds) > 1 else None, OTHER, memory)
