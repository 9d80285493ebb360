"""Stores who chose what and when, as compressed sparse rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DAY = 86_400_000_000  # times are microseconds since 1970, UTC


def select_rows(columns: Mapping[str, Array], which: Array) -> dict[str, Array]:
    """Applies one mask, or one array of positions, to each of some named columns."""
    return {name: values[which] for name, values in columns.items()}


def ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Concatenates ranges of positions, and returns their `indptr` and the positions."""
    lengths = stops - starts
    indptr = np.concatenate(([0], np.cumsum(lengths))).astype(np.int64)
    return indptr, np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])


@dataclass(frozen=True, eq=False)
class UserRows:
    """Holds a row of entries for each user, in CSR form."""

    indptr: Array  # int64; row u is entries indptr[u] to indptr[u + 1]
    items: Array  # int32
    times: Array  # int64

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def lengths(self) -> Array:
        """Returns each row's number of entries."""
        return np.diff(self.indptr)

    def entry_rows(self) -> Array:
        """Returns the row of each entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.lengths)

    def entries_of(self, rows: Array) -> tuple[Array, Array]:
        """Returns an `indptr` for those rows alone, and the positions of their entries."""
        return ranges(self.indptr[np.maximum(rows, 0)], self.indptr[rows + 1])


@dataclass(frozen=True, eq=False)
class Sequences(UserRows):
    """Holds each user's events in time order, repeats included."""

    # The log's optional columns, by entry. A text column holds codes into its array in `labels`.
    columns: Mapping[str, Array] = field(default_factory=dict, kw_only=True)
    labels: Mapping[str, Array] = field(default_factory=dict, kw_only=True)

    def take(self, rows: Array) -> "Sequences":
        """Returns the given rows in the given order. Row -1 is a user with no events."""
        indptr, entries = self.entries_of(rows)
        arrays = indptr, self.items[entries], self.times[entries]
        return Sequences(*arrays, columns=select_rows(self.columns, entries), labels=self.labels)


@dataclass(frozen=True, eq=False)
class Histories(UserRows):
    """Holds each user's distinct items, sorted by item, with their latest times and counts."""

    counts: Array  # int32; the pair's number of events

    @staticmethod
    def empty() -> "Histories":
        """Returns one user with no history."""
        nothing = np.zeros(0, np.int32)
        return Histories(np.zeros(2, np.int64), nothing, nothing.astype(np.int64), nothing)

    @cached_property
    def sequences(self) -> Sequences:
        """Returns each user's items in time order. A `View` also includes repeats."""
        order = np.lexsort((self.times, self.entry_rows()))
        return Sequences(self.indptr, self.items[order], self.times[order])

    @property
    def activity(self) -> "Activity | None":
        """Returns the same users' events of all kinds, or None if the fit has no signals."""
        return None

    @property
    def with_signals(self) -> "Histories":
        """Returns the same users' histories of targets and signals together."""
        return self if self.activity is None else self.activity.histories

    @property
    def strengths(self) -> Array | None:
        """Returns each entry's weight as float32, or None if all the weights are 1."""
        return None

    def with_activity(self, activity: "Activity | None") -> "Histories":
        """Returns the same histories, linked to their users' events of all kinds."""
        if activity is None:
            return self
        return _WithActivity(self.indptr, self.items, self.times, self.counts, self, activity)

    def take(self, rows: Array) -> "Histories":
        """Returns the given rows in the given order. Row -1 is a user with no history."""
        return self._chosen(rows, *self.entries_of(rows))

    def take_contiguous(self, rows: Array) -> "Histories":
        """Returns the given rows as `take` does, but without copying their entries.

        `rows` must be ascending, and any row that they skip must be empty.
        """
        first, stop = self.indptr[rows[0]], self.indptr[rows[-1] + 1]
        indptr = np.zeros(len(rows) + 1, np.int64)
        indptr[1:] = self.indptr[rows + 1] - first
        return self._chosen(rows, indptr, slice(first, stop))

    def _chosen(self, rows: Array, indptr: Array, entries: Array | slice) -> "Histories":
        arrays = self.items[entries], self.times[entries], self.counts[entries]
        return _ChosenRows(indptr, *arrays, self, rows)


@dataclass(frozen=True, eq=False)
class _ChosenRows(Histories):
    """Holds some rows of `origin`, and takes its `sequences` and the like only when asked."""

    origin: Histories
    rows: Array

    @cached_property
    def sequences(self) -> Sequences:
        return self.origin.sequences.take(self.rows)

    @cached_property
    def activity(self) -> "Activity | None":
        activity = self.origin.activity
        return None if activity is None else activity.take(self.rows)

    @cached_property
    def strengths(self) -> Array | None:
        strengths = self.origin.strengths
        return None if strengths is None else strengths[self.origin.entries_of(self.rows)[1]]


@dataclass(frozen=True, eq=False)
class Activity:
    """Points to some users' events of all kinds, for the models that read signals.

    The histories themselves hold only targets, of items that were targets in the fit. That lets
    every scorer read them, and they decide what counts as a repeat.
    """

    source: Histories  # a `SignalView` (targets and signals), in the fit's item and kind codes
    rows: Array  # each user's row in `source`, or -1
    model_rows: Array  # each user's row in the fit's `SignalView`, or -1
    # For each row of `source`, the targets after the fit whose items the fit saw only in signals.
    late_targets: Sequences | None = None

    @cached_property
    def histories(self) -> Histories:
        return self.source.take(self.rows)

    def take(self, users: Array) -> "Activity":
        """Returns the given users in the given order. User -1 has no events."""
        rows, model_rows = (np.where(users < 0, -1, a[users]) for a in (self.rows, self.model_rows))
        return replace(self, rows=rows, model_rows=model_rows)


@dataclass(frozen=True, eq=False)
class _WithActivity(Histories):
    """Wraps the histories `origin`, and gives them another `Activity`."""

    origin: Histories
    attached: Activity

    # Not cached: under Python 3.11, its lock and that of `_ChosenRows` could deadlock two threads.
    @property
    def sequences(self) -> Sequences:
        return self.origin.sequences

    @property
    def activity(self) -> Activity:
        return self.attached


def late_targets(users: Histories) -> Sequences | None:
    """Returns the users' targets after the fit whose items the fit saw only in signals.

    Histories cannot hold these items, but choosing one again still counts as a repeat.
    """
    activity = users.activity
    if activity is None or activity.late_targets is None:
        return None
    return activity.late_targets.take(activity.rows)


@dataclass(frozen=True, eq=False)
class Interactions(Histories):
    """Holds histories with their original IDs. Every user has at least one entry."""

    user_ids: Array  # str objects
    item_ids: Array  # str objects, in a seeded random order that settles tied scores

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @cached_property
    def item_users(self) -> Array:
        """Returns how many users each item has."""
        return np.bincount(self.items, minlength=self.n_items)
