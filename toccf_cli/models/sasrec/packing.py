"""Builds training batches with next to no padding, by letting short sequences share a row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toccf_cli.models.sasrec.transformer import Array


class Batch(NamedTuple):
    """Holds one training batch, as three arrays of shape rows x `length`."""

    items: Array
    positions: Array  # within the item's sequence, so a 0 starts a new one
    targets: Array  # the next item, or -1 in padding


def batches(
    starts: Array, items: Array, length: int, events: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yields batches of about `events` events. Every event but a user's first is a target once.

    User u's sequence is `items[starts[u]:starts[u + 1]]`, and `length` is the width of a row.
    """
    window_starts, sizes = _windows(starts, length)
    order = rng.permutation(len(window_starts))
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes[order]) - 1) // events)) + 1
    for windows in np.split(order, cuts) if len(order) else ():
        counts = sizes[windows]
        offsets, n_rows = _first_fit(counts, length)
        positions = _positions(counts)
        entries = np.repeat(window_starts[windows], counts) + positions
        packed = np.zeros((3, n_rows * length), np.int64)
        packed[2] = -1
        packed[:, np.repeat(offsets, counts) + positions] = (
            items[entries],
            positions,
            items[entries + 1],
        )
        yield Batch(*packed.reshape(3, n_rows, length))


def _windows(starts: Array, length: int) -> tuple[Array, Array]:
    """Cuts each user's sequence into windows from its end, and returns their starts and sizes."""
    counts = -(-np.maximum(np.diff(starts) - 1, 0) // length)
    stops = np.repeat(starts[1:] - 1, counts) - length * _positions(counts)
    firsts = np.maximum(stops - length, np.repeat(starts[:-1], counts))
    return firsts, stops - firsts


def _positions(counts: Array) -> Array:
    """Concatenates `range(n)` for each n in `counts`, so [2, 3] gives [0, 1, 0, 1, 2]."""
    positions: Array = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return positions


def _first_fit(sizes: Array, length: int) -> tuple[Array, int]:
    """Packs sequences into rows, and returns each one's flat offset and the number of rows."""
    used = np.zeros(len(sizes), np.int64)
    slots = np.empty_like(used)
    for sequence in np.argsort(-sizes, kind="stable"):
        row = np.argmax(used <= length - sizes[sequence])
        slots[sequence] = row * length + used[row]
        used[row] += sizes[sequence]
    return slots, int(np.count_nonzero(used))
