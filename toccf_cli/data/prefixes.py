"""Stores the histories for `--targets every`, each of which is a prefix of its user's events.

The prefixes of n events have about n * n / 2 entries in all. So they are stored as ranges within
one copy of the events, and expanded only one block at a time. That would still take quadratic time,
so a model sees only the latest STEP to 2 * STEP - 1 events of a longer history.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from toccf_cli.data.events import Events, pair_keys, positions, run_starts, used_codes
from toccf_cli.data.interactions import Activity, Array, Histories, Sequences, ranges, select_rows
from toccf_cli.data.view import SignalView, column_contents

STEP = 500  # the start of a long history advances by this many events at a time
BLOCK_EVENTS = 1 << 20  # about this many events are expanded at once


@dataclass(frozen=True, eq=False)
class PrefixSource:
    """Holds the events from which prefixes are taken, with a row for each user."""

    events: Sequences
    item_ids: Array  # the fit's item IDs, which the events' item codes index

    @cached_property
    def _by_item(self) -> Array:
        """Returns each event's item and position packed into one number, sorted."""
        return np.sort(pair_keys(self.events.items, np.arange(len(self.events.items))))

    @cached_property
    def _new_items(self) -> Array:
        """Returns two running counts of the events that bring a new item.

        A user's events are divided into steps of STEP events. In the first count, the item is new
        within its step. In the second, it is also absent from the step before.
        """
        events, keys = self.events, self._by_item
        items, places = keys >> 32, keys & 0xFFFFFFFF
        previous = np.full(len(keys), -1)
        previous[places[1:]] = np.where(items[1:] == items[:-1], places[:-1], -1)
        firsts = events.indptr[events.entry_rows()]
        step_starts = firsts + (np.arange(len(keys)) - firsts) // STEP * STEP
        is_new = np.array([previous < step_starts, previous < step_starts - STEP])
        return np.pad(is_new.cumsum(axis=1), ((0, 0), (1, 0)))

    def count_items(self, starts: Array, stops: Array) -> Array:
        """Counts each range's distinct items. A range starts at a step, and spans at most two."""
        (in_one, in_two), middles = self._new_items, np.minimum(stops, starts + STEP)
        counts: Array = in_one[middles] - in_one[starts] + in_two[stops] - in_two[middles]
        return counts

    def has(self, items: Array, starts: Array, stops: Array) -> Array:
        """Tells whether each item occurs in its range of events."""
        first, stop = (np.searchsorted(self._by_item, pair_keys(items, e)) for e in (starts, stops))
        found: Array = first < stop
        return found


class Prefixes(Histories):
    """Holds histories as ranges of their users' events, and expands them only when read."""

    def __init__(
        self,
        source: PrefixSource,
        firsts: Array,
        stops: Array,
        all_kinds: "tuple[Prefixes, Array] | None" = None,
    ) -> None:
        """Makes prefixes that run from `firsts`, their users' first events, up to `stops`.

        `all_kinds` holds the same prefixes with signals included, and their users' rows in the
        fit's `SignalView`.
        """
        self.source, self.firsts, self.stops, self.all_kinds = source, firsts, stops, all_kinds
        # Models see each prefix only from here on.
        self.starts = firsts + np.maximum((stops - firsts) // STEP - 1, 0) * STEP

    def take(self, rows: Array) -> "Prefixes":
        """Returns the given prefixes without expanding them. Row -1 is an empty prefix."""
        firsts, stops = (
            np.where(rows < 0, 0, bounds[rows]) for bounds in (self.firsts, self.stops)
        )
        if self.all_kinds is None:
            return Prefixes(self.source, firsts, stops)
        signal_prefixes, model_rows = self.all_kinds
        all_kinds = signal_prefixes.take(rows), np.where(rows < 0, -1, model_rows[rows])
        return Prefixes(self.source, firsts, stops, all_kinds)

    def take_contiguous(self, rows: Array) -> "Prefixes":
        """Does the same as `take`, which already copies no events."""
        return self.take(rows)

    @cached_property
    def lengths(self) -> Array:
        """Returns each prefix's number of distinct items, without expanding it."""
        return self.source.count_items(self.starts, self.stops)

    @cached_property
    def sequences(self) -> Sequences:
        """Expands the prefixes into their events in time order, repeats included."""
        events, (indptr, entries) = self.source.events, ranges(self.starts, self.stops)
        arrays = indptr, events.items[entries], events.times[entries]
        return Sequences(
            *arrays, columns=select_rows(events.columns, entries), labels=events.labels
        )

    @cached_property
    def _by_pair(self) -> Array:
        """Returns the positions that sort `sequences` by prefix, item and time."""
        events = self.sequences
        return np.argsort(pair_keys(events.entry_rows(), events.items), kind="stable")

    @cached_property
    def _pairs(self) -> Histories:
        """Expands the prefixes into distinct items, with their latest times and counts."""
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
        """Returns the same prefixes with any signals included."""
        return self if self.all_kinds is None else self.all_kinds[0]

    @cached_property
    def activity(self) -> Activity | None:
        """Expands the prefixes' events of all kinds, or returns None if there are no signals."""
        if self.all_kinds is None:
            return None
        signal_prefixes, model_rows = self.all_kinds
        expanded, rows = signal_prefixes.sequences, signal_prefixes.sequences.entry_rows()
        events = Events(
            rows,
            expanded.items,
            expanded.times,
            np.zeros(len(rows), np.int8),
            np.arange(self.n_users),
            signal_prefixes.source.item_ids,
            places=np.arange(len(rows)),
            columns=expanded.columns,
            labels=expanded.labels,
        )
        item_codes = np.arange(len(events.item_ids))
        view = SignalView.of(events.select(signal_prefixes._by_pair), item_codes=item_codes)
        view_rows = positions(used_codes(rows, self.n_users), self.n_users)
        return view.as_activity(view_rows, model_rows, len(self.source.item_ids))

    def contents(self) -> list[Array]:
        """Returns arrays that stand for all the prefixes in a hash."""
        events = self.source.events
        arrays = [events.items, events.times, self.firsts, self.starts, self.stops]
        arrays += column_contents(events.columns, events.labels)
        return arrays if self.all_kinds is None else arrays + self.all_kinds[0].contents()

    def has(self, rows: Array, items: Array) -> Array:
        """Tells whether each item is in its row's whole prefix, even the part no model sees."""
        return self.source.has(items, self.firsts[rows], self.stops[rows])

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yields blocks of rows that fit in memory, each with the older items its rows share.

        The older items come from the start of a long history, which a model does not see.
        """
        widest = self if self.all_kinds is None else self.all_kinds[0]
        block_numbers = (
            np.cumsum(widest.stops - widest.starts + self.stops - self.starts) // BLOCK_EVENTS
        )
        edges = run_starts(block_numbers, np.where(self.starts > self.firsts, self.starts, -1))
        for first, stop in pairwise([*edges.tolist(), len(block_numbers)]):
            older = self.source.events.items[self.firsts[first] : self.starts[first]]
            yield np.arange(first, stop), older
