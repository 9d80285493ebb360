"""Training batches with next to no padding: short sequences share a row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toccf_cli.models.sasrec.transformer import Array


class Batch(NamedTuple):
    """Each is rows x length."""

    items: Array
    places: Array  # within the item's own sequence, so a 0 starts a new one
    targets: Array  # the next item, or -1 in padding


def batches(
    starts: Array, items: Array, length: int, events: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Every event but a user's first is a target once, in batches of about `events`."""
    firsts, sizes = _windows(starts, length)
    order = rng.permutation(len(firsts))
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes[order]) - 1) // events)) + 1
    for chosen in np.split(order, cuts) if len(order) else ():
        counts = sizes[chosen]
        slots, rows = _first_fit(counts, length)
        places = _places(counts)
        entries = np.repeat(firsts[chosen], counts) + places
        packed = np.zeros((3, rows * length), np.int64)
        packed[2] = -1
        packed[:, np.repeat(slots, counts) + places] = items[entries], places, items[entries + 1]
        yield Batch(*packed.reshape(3, rows, length))


def _windows(starts: Array, length: int) -> tuple[Array, Array]:
    """The first entry and the size of each run of inputs, cut back from each user's last."""
    counts = -(-np.maximum(np.diff(starts) - 1, 0) // length)
    stops = np.repeat(starts[1:] - 1, counts) - length * _places(counts)
    firsts = np.maximum(stops - length, np.repeat(starts[:-1], counts))
    return firsts, stops - firsts


def _places(counts: Array) -> Array:
    places: Array = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def _first_fit(sizes: Array, length: int) -> tuple[Array, int]:
    """Each sequence's offset in the rows laid end to end, and the number of rows."""
    used = np.zeros(len(sizes), np.int64)
    slots = np.empty_like(used)
    for sequence in np.argsort(-sizes, kind="stable"):
        row = np.argmax(used <= length - sizes[sequence])
        slots[sequence] = row * length + used[row]
        used[row] += sizes[sequence]
    return slots, int(np.count_nonzero(used))
