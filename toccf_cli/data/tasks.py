"""Defines tasks: the data that a model is fitted on, and the targets that it is scored on."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from toccf_cli.data.events import Pairs, interactions
from toccf_cli.data.hashes import id_hashes
from toccf_cli.data.interactions import Activity, Array, Histories, Interactions, Sequences
from toccf_cli.data.periods import Horizon
from toccf_cli.data.prefixes import Prefixes
from toccf_cli.data.scoring_columns import array_key
from toccf_cli.data.view import View, content_key


@dataclass(frozen=True)
class TaskKind:
    """Describes what the lists predict, for models that build their own training tasks."""

    next_event: bool = False  # a user's one next event, and not all those of a period
    horizon: Horizon | None = None
    keep_repeats: bool = False
    last_out: bool = False  # the targets follow each user's own last event, and not a common cut
    every_target: bool = False  # each of a user's events in a period is predicted in turn

    def __repr__(self) -> str:
        """Formats the kind for the keys of stored trials, so the text must not change."""
        return (
            f"TaskKind(next_event={self.next_event}, horizon={self.horizon!r}, "
            f"keep_repeats={self.keep_repeats}, last_out={self.last_out}"
            f"{', every_target=True' * self.every_target})"
        )

    @property
    def last_basket(self) -> bool:
        """Tells whether the targets are the items of each user's next order."""
        return self.last_out and not self.next_event


@dataclass(frozen=True, eq=False)
class Task:
    """Holds a view, the users who need a list, their histories, and their held-out targets."""

    train: View
    # The held-out targets. Its item_ids begin with `train.candidate_ids`, and later ones are items
    # that the fit lacks. Each pair's time is that of its first held-out event.
    truth: Interactions
    train_rows: Array  # int32; each truth user's row in `train`, or -1
    keep_repeats: bool  # whether a user's own items stay among the candidates
    fresh: Histories | None = None  # the truth users' histories, if newer than the fit
    trimmed: Sequences | None = None  # their events that --window or --k-core hid from the fit
    signal_rows: Array | None = None  # each truth user's row in `train.all_events`, or -1
    # No list depends on these two, so `key` leaves them out.
    target_values: Array | None = None  # the summed --value of each entry of `truth`
    segments: Array | None = None  # each truth user's group, such as `Country=France`
    # Under --targets every, a user has a row for each target, and `fresh` holds `Prefixes`. This is
    # each target's place among all of its user's events, from 1.
    event_numbers: Array | None = None

    @cached_property
    def list_ids(self) -> Array:
        """Returns each list's name in files: its user's ID, or `USER#N` for their Nth event."""
        if self.event_numbers is None:
            return self.truth.user_ids
        pairs = zip(self.truth.user_ids, self.event_numbers, strict=True)
        return np.array([f"{user}#{number}" for user, number in pairs], object)

    @property
    def histories(self) -> Histories:
        """Returns the history from which each user's list is made, in the order of `truth`."""
        if self.fresh is not None:
            return self.fresh
        histories, source, rows = (
            self.train.take(self.train_rows),
            self.train.all_events,
            self.signal_rows,
        )
        if source is None or rows is None:
            return histories
        return histories.with_activity(Activity(source, rows, rows))

    @cached_property
    def history_lengths(self) -> Array:
        """Returns each user's number of distinct items, signals included. A cold user has 0."""
        if self.fresh is not None:
            return self.fresh.with_signals.lengths
        rows = self.train_rows if self.signal_rows is None else self.signal_rows
        lengths: Array = self.train.full_view.lengths[rows] * (rows >= 0)
        return lengths

    def only(self, users: Array) -> "Task":
        """Returns the same task for some of its users, given by their rows in `truth`."""
        rows, truth = self.truth.take(users), self.truth
        arrays = (rows.indptr, rows.items, rows.times, rows.counts, truth.user_ids[users])
        return replace(
            self,
            truth=Interactions(*arrays, truth.item_ids),
            train_rows=self.train_rows[users],
            fresh=None if self.fresh is None else self.fresh.take(users),
            trimmed=None if self.trimmed is None else self.trimmed.take(users),
            signal_rows=None if self.signal_rows is None else self.signal_rows[users],
            target_values=None
            if self.target_values is None
            else self.target_values[truth.entries_of(users)[1]],
            segments=None if self.segments is None else self.segments[users],
            event_numbers=None if self.event_numbers is None else self.event_numbers[users],
        )

    @cached_property
    def values_key(self) -> str | None:
        """Returns a hash of the targets' values. With `key`, it identifies a `value` score."""
        return None if self.target_values is None else array_key(self.target_values)

    @cached_property
    def key(self) -> str:
        """Returns a hash that two tasks share only if all models make the same lists and hits.

        It leaves out the table of items, which is in the keys of the fits that read it.
        """
        fresh_arrays = self._fresh_contents()
        truth = self.truth if self.train.catalog is None else self._truth_without_table()
        text = f"{self.train.full_key} {content_key(truth, *fresh_arrays)} {self.keep_repeats}"
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def _fresh_contents(self) -> list[Array]:
        """Returns arrays that stand for the `fresh` histories in a hash."""
        if self.fresh is None:
            return []
        if isinstance(self.fresh, Prefixes):
            return self.fresh.contents()
        fresh = self.fresh.sequences
        arrays = [fresh.indptr, fresh.items, fresh.times]
        if self.fresh.activity is not None:
            events = self.fresh.with_signals.sequences
            arrays += [events.indptr, events.items, events.times, *events.columns.values()]
        return arrays

    def _truth_without_table(self) -> Interactions:
        """Returns the truth with the codes that it would have without a table of items."""
        truth, n_seen = self.truth, self.train.n_seen
        unseen = np.unique(truth.items[truth.items >= n_seen])
        unseen = unseen[np.argsort(id_hashes(truth.item_ids[unseen], self.train.seed, b"item"))]
        pairs = Pairs(truth.entry_rows(), truth.items, truth.times, truth.counts)
        items = np.append(np.arange(n_seen), unseen)
        return interactions(pairs, truth.user_ids, truth.item_ids, items)


@dataclass(frozen=True, eq=False)
class FitData:
    """Holds everything that a fit may be given, and any tasks on which it will be scored."""

    view: View
    task_kind: TaskKind
    tasks: tuple[Task, ...] = ()
    held_out: Task | None = None  # `valid`, for the fit that scores `test` under --valid-as history
    note: str = ""  # which of a model's fits this is, for messages
