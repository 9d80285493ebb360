"""From a file to everyone's lists with `ranker`, on a synthetic shop of a million items."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import Row, run_command
from workloads import write_lines

SIZE = 1_000_000  # users, and as many items
EVENTS_PER_USER = 20
CATEGORY = 200  # items
LIMIT = 45 * 60  # seconds, for all four commands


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


def rows(folder: Path, retail_csv: Path | None, repeats: int, size: int = SIZE) -> Iterator[Row]:
    """Times each command once, whatever `repeats` says."""
    source = folder / f"synthetic-million-{size}.dat"
    if not source.exists():
        write_lines(source, shop_events(size), "concat_ws('::', u, i, seconds)")
    columns = ("--user", 1, "--item", 2, "--time", 3)
    total, highest = 0.0, 0
    with tempfile.TemporaryDirectory(dir=folder) as workdir:
        for words, more in (
            ("prepare shop --horizon 7d", ("--from", source, *columns)),
            ("tune -m ranker", ()),
            ("evaluate", ()),
            ("recommend -m ranker", ()),
        ):
            started = time.perf_counter()
            peak = run_command(*words.split(), *more, "--workdir", workdir)
            seconds = time.perf_counter() - started
            total, highest = total + seconds, max(highest, peak)
            yield Row(f"`{words}`", seconds, LIMIT, "the limit for all", _memory(peak))
    shape = f"{size:,} users and items, {EVENTS_PER_USER * size:,} events (synthetic)"
    yield Row(f"All four, {shape}", total, LIMIT, "the limit", _memory(highest))


def _memory(peak: int) -> str:
    return f"peak memory {peak / 1e9:.2f} GB"
