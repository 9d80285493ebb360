"""Events and pairs as arrays, in an order that owes nothing to the file they came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from toccf_cli.data.hashes import event_hashes, id_hashes
from toccf_cli.data.interactions import Array, Interactions

PARTS = ("train", "valid", "test")
TRAIN, VALID, TEST, DROPPED = 0, 1, 2, -1
# These are in no part, but known to a final fit.
UNSCORED = 3  # after the last whole period
LATER = 4  # from --test-until on
OUTLIER = 5  # dated in the future, or far after the rest


@dataclass(frozen=True, eq=False)
class Pairs:
    """One entry per (user, item) pair, in that order. The codes are the whole data set's."""

    users: Array  # int32
    items: Array  # int32
    times: Array  # int64; the latest
    counts: Array  # int32

    def __len__(self) -> int:
        return len(self.users)

    def select(self, which: Array) -> "Pairs":
        return Pairs(self.users[which], self.items[which], self.times[which], self.counts[which])


@dataclass(frozen=True, eq=False)
class Events:
    users: Array  # int32 codes into user_ids
    items: Array  # int32 codes into item_ids
    times: Array  # int64
    parts: Array  # int8; before the split, meaningful only if the user supplied one
    user_ids: Array
    item_ids: Array
    seed: int = 0  # that of the IDs' order, once `in_order`
    places: Array | None = None  # int32; each event's place in the file, if that settles ties

    def __len__(self) -> int:
        return len(self.users)

    def arrays(self) -> dict[str, Any]:
        """Those that have an entry for each event."""
        names = ("users", "items", "times", "parts", "places")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def select(self, which: Array) -> "Events":
        return replace(self, **{name: array[which] for name, array in self.arrays().items()})

    @cached_property
    def _hashes(self) -> tuple[Array, Array]:
        return (
            id_hashes(self.user_ids, self.seed, b"user"),
            id_hashes(self.item_ids, self.seed, b"item"),
        )

    def hashes(self, rows: Array | slice) -> Array:
        """A seeded random number for each of the given events."""
        users, items = self._hashes
        return event_hashes(users[self.users[rows]], items[self.items[rows]], self.times[rows])

    def tie_ranks(self, rows: Array | slice) -> Array:
        """Of two events at one time, the one with the lower number is the earlier."""
        return self.hashes(rows) if self.places is None else self.places[rows]

    def last_of_users(self, rows: Array) -> Array:
        """Each user's last event among `rows`, once they are `in_order`."""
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
        """Where each pair's run of events starts, once they are `in_order`."""
        return run_starts(self.users, self.items)

    def pairs(self, which: Array | slice = slice(None)) -> Pairs:
        """The pairs of some events that are `in_order`."""
        users = self.users[which]
        return merge_runs(Pairs(users, self.items[which], self.times[which], np.ones_like(users)))


def run_starts(*columns: Array) -> Array:
    """The positions at which any of the columns changes."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def merge_runs(pairs: Pairs) -> Pairs:
    """Join neighbouring entries of the same pair."""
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
    keys: Array = users.astype(np.int64)
    keys <<= 32
    keys |= items
    return keys


def sort_order(*columns: Array) -> Array:
    """The stable order by the first column of whole numbers, then the second, and so on.

    NumPy sorts 16-bit keys in linear time, and Ctrl-C is heard between the passes.
    """
    order = None
    for column in reversed(columns) if len(columns[0]) else ():
        keys = np.subtract(column, column.min(), dtype="<i8")
        for digits in keys.view("<u2").reshape(-1, 4).T[: -(-int(keys.max()).bit_length() // 16)]:
            if order is None:
                order = np.argsort(digits, kind="stable")
            else:
                order = order.take(np.argsort(digits.take(order), kind="stable"))
    return np.arange(len(columns[0])) if order is None else order


def used_codes(codes: Array, size: int) -> Array:
    present = np.zeros(size, bool)
    present[codes] = True
    return np.flatnonzero(present)


def positions(chosen: Array, size: int) -> Array:
    """For each code below `size`, its position in `chosen`, or -1."""
    result = np.full(size, -1, np.int32)
    result[chosen] = np.arange(len(chosen))
    return result


def _in_hash_order(codes: Array, ids: Array, seed: int, role: bytes) -> tuple[Array, Array]:
    """New codes and their IDs."""
    used = used_codes(codes, len(ids))
    order = np.argsort(id_hashes(ids[used], seed, role))
    return positions(used[order], len(ids)).take(codes), ids[used[order]]


def in_order(events: Events, seed: int, file_ties: bool = False) -> Events:
    """IDs in seeded-hash order with none unused, and events by user, item and time."""
    users, user_ids = _in_hash_order(events.users, events.user_ids, seed, b"user")
    items, item_ids = _in_hash_order(events.items, events.item_ids, seed, b"item")
    order = sort_order(users.astype(np.int64) * len(item_ids) + items)
    users, items = users.take(order), items.take(order)
    # Only the events of repeated pairs need the slow sort on several keys.
    again = np.append(False, (users[1:] == users[:-1]) & (items[1:] == items[:-1]))
    repeated = np.flatnonzero(again | np.roll(again, -1))
    rows, runs = order[repeated], np.cumsum(~again[repeated])
    order[repeated] = rows[sort_order(runs, events.times.take(rows), events.parts.take(rows))]
    times, parts = events.times.take(order), events.parts.take(order)
    places = order.astype(np.int32) if file_ties else None
    return Events(users, items, times, parts, user_ids, item_ids, seed, places)


def interactions(
    pairs: Pairs, user_ids: Array, item_ids: Array, item_order: Array | None = None
) -> Interactions:
    """Only the users that occur; the items that occur, or those whose codes `item_order` lists."""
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
