"""Under `--targets every`, each event has a history of its own: a prefix of its user's events.

The prefixes of n events hold about n * n / 2, so they are kept as ranges of one copy of the events,
and only a block of them is ever laid out. That alone would still take quadratic time, so a model
is shown only the latest STEP to 2 * STEP - 1 events of a longer history.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from toccf_cli.data.events import Events, pair_keys, positions, run_starts, used_codes
from toccf_cli.data.interactions import Activity, Array, Histories, Sequences, ranges, select_rows
from toccf_cli.data.view import SignalView, column_contents

STEP = 500  # the start of what a model is shown moves up by so many events at a time
BLOCK_EVENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class PrefixSource:
    """The events of which prefixes are taken, with a row for each user."""

    events: Sequences
    item_ids: Array  # those of the fit, by which the events' items are coded

    @cached_property
    def _by_item(self) -> Array:
        """Each event's item and position as one number, in rising order."""
        return np.sort(pair_keys(self.events.items, np.arange(len(self.events.items))))

    @cached_property
    def _new_items(self) -> Array:
        """Running counts of the events whose item is new to their step, and to the last two."""
        events, keys = self.events, self._by_item
        items, places = keys >> 32, keys & 0xFFFFFFFF
        previous = np.full(len(keys), -1)
        previous[places[1:]] = np.where(items[1:] == items[:-1], places[:-1], -1)
        firsts = events.indptr[events.entry_rows()]
        steps = firsts + (np.arange(len(keys)) - firsts) // STEP * STEP
        is_new = np.array([previous < steps, previous < steps - STEP])
        return np.pad(is_new.cumsum(axis=1), ((0, 0), (1, 0)))

    def count_items(self, starts: Array, stops: Array) -> Array:
        """Counts the distinct items of ranges that start with a step and span at most two."""
        (in_one, in_two), middles = self._new_items, np.minimum(stops, starts + STEP)
        counts: Array = in_one[middles] - in_one[starts] + in_two[stops] - in_two[middles]
        return counts

    def has(self, items: Array, starts: Array, stops: Array) -> Array:
        """Tells whether each item occurs in its range of events."""
        first, stop = (np.searchsorted(self._by_item, pair_keys(items, e)) for e in (starts, stops))
        found: Array = first < stop
        return found


class Prefixes(Histories):
    """Histories that are ranges of their users' events, and are laid out only when read."""

    def __init__(
        self,
        source: PrefixSource,
        firsts: Array,
        stops: Array,
        all_kinds: "tuple[Prefixes, Array] | None" = None,
    ) -> None:
        """A prefix runs from its user's first event, at `firsts`, up to `stops`.

        `all_kinds` has the same prefixes with the signals, and their rows in the fit's SignalView.
        """
        self.source, self.firsts, self.stops, self.all_kinds = source, firsts, stops, all_kinds
        self.starts = firsts + np.maximum((stops - firsts) // STEP - 1, 0) * STEP

    def take(self, rows: Array) -> "Prefixes":
        firsts, stops = (np.where(rows < 0, 0, each[rows]) for each in (self.firsts, self.stops))
        if self.all_kinds is None:
            return Prefixes(self.source, firsts, stops)
        wider, model_rows = self.all_kinds
        all_kinds = wider.take(rows), np.where(rows < 0, -1, model_rows[rows])
        return Prefixes(self.source, firsts, stops, all_kinds)

    def run(self, rows: Array) -> "Prefixes":
        return self.take(rows)

    @cached_property
    def lengths(self) -> Array:
        return self.source.count_items(self.starts, self.stops)

    @cached_property
    def sequences(self) -> Sequences:
        events, (indptr, entries) = self.source.events, ranges(self.starts, self.stops)
        arrays = indptr, events.items[entries], events.times[entries]
        return Sequences(
            *arrays, columns=select_rows(events.columns, entries), labels=events.labels
        )

    @cached_property
    def _by_pair(self) -> Array:
        """The order of the entries of `sequences` by prefix, item and time."""
        events = self.sequences
        return np.argsort(pair_keys(events.entry_rows(), events.items), kind="stable")

    @cached_property
    def _pairs(self) -> Histories:
        events, order = self.sequences, self._by_pair
        firsts = run_starts(events.entry_rows(), events.items[order])
        counts = np.diff(firsts, append=len(order))
        latest = order[firsts + counts - 1]
        arrays = events.items[latest], events.times[latest], counts.astype(np.int32)
        return Histories(self.indptr, *arrays)

    @cached_property
    def indptr(self) -> Array:
        return np.concatenate(([0], np.cumsum(self.lengths))).astype(np.int64)

    @property
    def items(self) -> Array:
        return self._pairs.items

    @property
    def times(self) -> Array:
        return self._pairs.times

    @property
    def counts(self) -> Array:
        return self._pairs.counts

    @property
    def with_signals(self) -> Histories:
        return self if self.all_kinds is None else self.all_kinds[0]

    @cached_property
    def activity(self) -> Activity | None:
        if self.all_kinds is None:
            return None
        wider, model_rows = self.all_kinds
        laid_out, rows = wider.sequences, wider.sequences.entry_rows()
        events = Events(
            rows,
            laid_out.items,
            laid_out.times,
            np.zeros(len(rows), np.int8),
            np.arange(self.n_users),
            wider.source.item_ids,
            places=np.arange(len(rows)),
            columns=laid_out.columns,
            labels=laid_out.labels,
        )
        item_codes = np.arange(len(events.item_ids))
        view = SignalView.of(events.select(wider._by_pair), item_codes=item_codes)
        view_rows = positions(used_codes(rows, self.n_users), self.n_users)
        return view.as_activity(view_rows, model_rows, len(self.source.item_ids))

    def contents(self) -> list[Array]:
        """Returns arrays that stand for all the prefixes in a hash."""
        events = self.source.events
        arrays = [events.items, events.times, self.firsts, self.starts, self.stops]
        arrays += column_contents(events.columns, events.labels)
        return arrays if self.all_kinds is None else arrays + self.all_kinds[0].contents()

    def has(self, rows: Array, items: Array) -> Array:
        """Tells whether each item is anywhere in its prefix, be it shown to a model or not."""
        return self.source.has(items, self.firsts[rows], self.stops[rows])

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yields runs of rows that fit in memory, each with the older items that its rows share.

        Those are the items of the events before the part of a history that a model is shown.
        """
        wider = self if self.all_kinds is None else self.all_kinds[0]
        sizes = np.cumsum(wider.stops - wider.starts + self.stops - self.starts) // BLOCK_EVENTS
        edges = run_starts(sizes, np.where(self.starts > self.firsts, self.starts, -1))
        for first, stop in pairwise([*edges.tolist(), len(sizes)]):
            older = self.source.events.items[self.firsts[first] : self.starts[first]]
            yield np.arange(first, stop), older
