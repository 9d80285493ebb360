"""Who chose what and when, as compressed sparse rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DAY = 86_400_000_000  # times are microseconds since 1970, UTC


@dataclass(frozen=True, eq=False)
class Histories:
    """One row per user and one entry per (user, item) pair, in item order within a row."""

    indptr: Array  # int64; row u is entries indptr[u] to indptr[u + 1]
    items: Array  # int32
    times: Array  # int64; the pair's latest event
    counts: Array  # int32; the pair's number of events

    @staticmethod
    def empty() -> "Histories":
        """One user with no history."""
        nothing = np.zeros(0, np.int32)
        return Histories(np.zeros(2, np.int64), nothing, nothing.astype(np.int64), nothing)

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.indptr)

    def entry_rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.lengths)

    def take(self, rows: Array) -> "Histories":
        """The given rows in the given order; row -1 is a user with no history."""
        lengths = np.where(rows >= 0, self.lengths[rows], 0)
        indptr = np.concatenate(([0], np.cumsum(lengths))).astype(np.int64)
        entries = np.repeat(self.indptr[rows] - indptr[:-1], lengths) + np.arange(indptr[-1])
        return Histories(indptr, self.items[entries], self.times[entries], self.counts[entries])


@dataclass(frozen=True, eq=False)
class Interactions(Histories):
    """Histories with their original IDs. Every user has at least one entry."""

    user_ids: Array  # str objects
    item_ids: Array  # str objects, in a seeded random order that settles tied scores

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @cached_property
    def item_users(self) -> Array:
        """How many users each item has."""
        return np.bincount(self.items, minlength=self.n_items)

    @cached_property
    def last_time(self) -> int:
        return int(self.times.max())


@dataclass(frozen=True, eq=False)
class Task:
    """What a model may learn from, and the held-out part that it is scored on."""

    train: Interactions
    # Its item_ids begin with those of `train`; a higher index is an item that training never saw.
    truth: Interactions
    train_rows: Array  # int32; each truth user's row in `train`, or -1 for a cold user
    keep_repeats: bool  # whether a user's own items stay among the candidates
