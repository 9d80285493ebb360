"""Defines the table of events and its (user, item) pairs, and sorts both."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from toccf_cli.data.hashes import event_hashes, id_hashes
from toccf_cli.data.interactions import Array, Interactions, Sequences, select_rows

PARTS = ("train", "valid", "test")
TRAIN, VALID, TEST, DROPPED = 0, 1, 2, -1  # the codes of PARTS, and of an event in none of them
# Events with these codes are never scored, but a final fit learns from them.
UNSCORED = 3  # after the last whole period
LATER = 4  # from --test-until on
OUTLIER = 5  # dated in the future, or far after the rest
# These optional columns only say how lists are scored. No model sees them, and no fit depends on
# them.
VALUE, SEGMENT = SCORING_COLUMNS = ("value", "segment")


@dataclass(frozen=True, eq=False)
class Pairs:
    """Holds an entry for each (user, item) pair, sorted by user and item, in the log's codes."""

    users: Array  # int32
    items: Array  # int32
    times: Array  # int64; the time of the pair's latest event
    counts: Array  # int32

    def __len__(self) -> int:
        return len(self.users)

    def select(self, which: Array) -> "Pairs":
        """Returns the pairs that a mask or an array of positions picks."""
        return Pairs(self.users[which], self.items[which], self.times[which], self.counts[which])


@dataclass(frozen=True, eq=False)
class Events:
    """Holds a table with a row for each event.

    Any further column of the log goes into `columns` under its own name. Every selection, view and
    stored file carries these columns along, so only the code that reads or uses one needs to know
    of it.
    """

    users: Array  # int32 codes into user_ids
    items: Array  # int32 codes into item_ids
    times: Array  # int64; microseconds since 1970
    parts: Array  # int8; before the split, meaningful only if the user supplied one
    user_ids: Array
    item_ids: Array
    seed: int = 0  # the seed with which the function `in_order` numbered the IDs
    places: Array | None = None  # int32; each event's position in the file, under --ties file
    columns: Mapping[str, Array] = field(default_factory=dict)  # numbers, or codes into `labels`
    labels: Mapping[str, Array] = field(default_factory=dict)  # for each column that holds text

    def __len__(self) -> int:
        return len(self.users)

    def select(self, which: Array) -> "Events":
        """Returns the rows that a mask or an array of positions picks."""
        return replace(
            self,
            users=self.users[which],
            items=self.items[which],
            times=self.times[which],
            parts=self.parts[which],
            places=None if self.places is None else self.places[which],
            columns=select_rows(self.columns, which),
        )

    def by_user(self) -> Sequences:
        """Groups the events into a row for each of `user_ids`, keeping their order."""
        order = sort_order(self.users)
        lengths = np.bincount(self.users, minlength=len(self.user_ids))
        indptr = np.concatenate(([0], np.cumsum(lengths))).astype(np.int64)
        arrays = indptr, self.items[order], self.times[order]
        return Sequences(*arrays, columns=select_rows(self.columns, order), labels=self.labels)

    @cached_property
    def _hashes(self) -> tuple[Array, Array]:
        """Returns the seeded hashes of `user_ids` and of `item_ids`."""
        return (
            id_hashes(self.user_ids, self.seed, b"user"),
            id_hashes(self.item_ids, self.seed, b"item"),
        )

    def hashes(self, rows: Array | slice) -> Array:
        """Returns a seeded random number for each of the given events."""
        users, items = self._hashes
        return event_hashes(users[self.users[rows]], items[self.items[rows]], self.times[rows])

    def tie_ranks(self, rows: Array | slice) -> Array:
        """Returns numbers that break ties in time. The event with the lower one comes first."""
        return self.hashes(rows) if self.places is None else self.places[rows]

    def time_order(self) -> Array:
        """Returns the positions that sort the events by time, and by `tie_ranks` within a time."""
        order = sort_order(self.times)
        same_time = np.append(False, np.diff(self.times.take(order)) == 0)[: len(order)]
        tied = np.flatnonzero(same_time | np.roll(same_time, -1))
        rows, runs = order.take(tied), np.cumsum(~same_time.take(tied))
        order[tied] = rows.take(sort_order(runs, self.tie_ranks(rows)))
        return order

    def user_order(self) -> Array:
        """Returns the positions that sort the events by user, and then as `time_order` does."""
        order = self.time_order()
        return order.take(sort_order(self.users.take(order)))

    def last_of_users(self, rows: Array) -> Array:
        """Picks each user's last event from `rows`. The events must be `in_order`."""
        if not len(rows):
            return rows
        times, starts = self.times[rows], run_starts(self.users[rows])
        latest = np.repeat(np.maximum.reduceat(times, starts), np.diff(starts, append=len(rows)))
        rows = rows[times == latest]
        rows = rows[np.lexsort((self.tie_ranks(rows), self.users[rows]))]
        last: Array = rows[np.append(run_starts(self.users[rows])[1:], len(rows)) - 1]
        return last

    @cached_property
    def pair_starts(self) -> Array:
        """Returns the position of each pair's first event. The events must be `in_order`."""
        return run_starts(self.users, self.items)

    def pairs(self, which: Array | slice = slice(None)) -> Pairs:
        """Merges the chosen events into pairs. The events must be `in_order`."""
        users = self.users[which]
        return merge_runs(Pairs(users, self.items[which], self.times[which], np.ones_like(users)))


def run_starts(*columns: Array) -> Array:
    """Returns the position at which each run of equal rows starts, the first included."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def merge_runs(pairs: Pairs) -> Pairs:
    """Merges adjacent entries of the same pair, keeping the latest time and summing the counts."""
    starts = run_starts(pairs.users, pairs.items)
    if len(starts) == len(pairs):
        return pairs
    return Pairs(
        pairs.users[starts],
        pairs.items[starts],
        np.maximum.reduceat(pairs.times, starts),
        np.add.reduceat(pairs.counts, starts, dtype=np.int32),
    )


def pair_keys(users: Array, items: Array) -> Array:
    """Packs each user and item into one number, which sorts by user and then by item."""
    keys: Array = users.astype(np.int64)
    keys <<= 32
    keys |= items
    return keys


def sort_order(*columns: Array) -> Array:
    """Returns the stable argsort by the first column of integers, then the second, and so on.

    NumPy's sort is many times faster than its argsort. So this is a radix sort, in which each pass
    packs some bits of the key above the row's position and sorts the packed numbers.
    """
    size, order = len(columns[0]), None
    place_bits = size.bit_length()
    for column in reversed(columns) if size else ():
        least = int(column.min())
        for shift in range(0, (int(column.max()) - least).bit_length(), 64 - place_bits):
            packed = (column if order is None else column.take(order)).astype(np.uint64)
            packed -= np.uint64(least % 2**64)
            packed >>= shift
            packed <<= place_bits
            packed |= np.arange(size, dtype=np.min_scalar_type(size))
            packed.sort()
            packed &= (1 << place_bits) - 1
            order = packed.view(np.int64) if order is None else order.take(packed.view(np.int64))
    return np.arange(size) if order is None else order


def used_codes(codes: Array, size: int) -> Array:
    """Returns the distinct codes in rising order, without sorting. All are below `size`."""
    present = np.zeros(size, bool)
    present[codes] = True
    return np.flatnonzero(present)


def positions(chosen: Array, size: int) -> Array:
    """Maps each code below `size` to its position in `chosen`, or to -1."""
    result = np.full(size, -1, np.int32)
    result[chosen] = np.arange(len(chosen))
    return result


def _in_hash_order(codes: Array, ids: Array, seed: int, role: bytes) -> tuple[Array, Array]:
    """Renumbers the IDs in use by their hashes, and returns the new codes and their IDs."""
    used = used_codes(codes, len(ids))
    order = np.argsort(id_hashes(ids[used], seed, role))
    return positions(used[order], len(ids)).take(codes), ids[used[order]]


def in_order(events: Events, seed: int, file_ties: bool = False) -> Events:
    """Sorts a log into the one order that the rest of toccf relies on.

    Users and items are renumbered by their seeded hashes, and the events are sorted by user, item
    and time. With `file_ties`, each event remembers its place in the file, unless it has one.
    """
    users, user_ids = _in_hash_order(events.users, events.user_ids, seed, b"user")
    items, item_ids = _in_hash_order(events.items, events.item_ids, seed, b"item")
    order = sort_order(users.astype(np.int64) * len(item_ids) + items)
    users, items = users.take(order), items.take(order)
    # Only the events of repeated pairs need the slow sort on several keys.
    same_pair = np.append(False, (users[1:] == users[:-1]) & (items[1:] == items[:-1]))
    repeated = np.flatnonzero(same_pair | np.roll(same_pair, -1))
    rows, runs = order[repeated], np.cumsum(~same_pair[repeated])
    keys = [runs, events.times.take(rows), events.parts.take(rows)]
    if not file_ties:  # the file's order must not matter, so the optional columns break ties
        keys += [
            np.unique(column[rows], return_inverse=True)[1] for column in events.columns.values()
        ]
    order[repeated] = rows[sort_order(*keys)]
    times, parts = events.times.take(order), events.parts.take(order)
    places = order.astype(np.int32) if file_ties else None
    places = places if events.places is None else events.places.take(order)
    columns = select_rows(events.columns, order)
    ids = user_ids, item_ids
    return Events(users, items, times, parts, *ids, seed, places, columns, events.labels)


def interactions(
    pairs: Pairs, user_ids: Array, item_ids: Array, item_order: Array | None = None
) -> Interactions:
    """Turns pairs into sparse rows, with a row for each user who has any.

    The columns are the items that occur, or else those whose codes `item_order` lists.
    """
    starts = run_starts(pairs.users)
    chosen = used_codes(pairs.items, len(item_ids)) if item_order is None else item_order
    pairs = replace(pairs, items=positions(chosen, len(item_ids))[pairs.items])
    if (np.diff(chosen) < 0).any():
        pairs = pairs.select(np.argsort(pair_keys(pairs.users, pairs.items), kind="stable"))
    return Interactions(
        indptr=np.append(starts, len(pairs)).astype(np.int64),
        items=pairs.items,
        times=pairs.times,
        counts=pairs.counts,
        user_ids=user_ids[pairs.users[starts]],
        item_ids=item_ids[chosen],
    )
