"""Events and pairs as arrays, in an order that owes nothing to the file they came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from toccf_cli.data.interactions import Array, Interactions

PARTS = ("train", "valid", "test")
TRAIN, VALID, TEST, DROPPED = 0, 1, 2, -1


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
    parts: Array  # int8; meaningful only in a split that the user supplied
    user_ids: Array
    item_ids: Array
    hashes: tuple[Array, Array] | None = None  # of each user and item ID, once `in_order`

    def __len__(self) -> int:
        return len(self.users)

    def select(self, which: Array) -> "Events":
        arrays = ("users", "items", "times", "parts")
        return replace(self, **{name: getattr(self, name)[which] for name in arrays})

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


def id_hashes(ids: Array, seed: int, role: bytes) -> Array:
    """64 bits for each ID, the same on every machine and in every version."""
    prefix = seed.to_bytes(8, "little") + role
    digests = (blake2b(prefix + text.encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def used_codes(codes: Array, size: int) -> Array:
    present = np.zeros(size, bool)
    present[codes] = True
    return np.flatnonzero(present)


def positions(chosen: Array, size: int) -> Array:
    """For each code below `size`, its position in `chosen`, or -1."""
    result = np.full(size, -1, np.int32)
    result[chosen] = np.arange(len(chosen))
    return result


def _in_hash_order(codes: Array, ids: Array, seed: int, role: bytes) -> tuple[Array, Array, Array]:
    """New codes, their IDs and their hashes."""
    used = used_codes(codes, len(ids))
    hashes = id_hashes(ids[used], seed, role)
    order = np.argsort(hashes)
    return positions(used[order], len(ids)).take(codes), ids[used[order]], hashes[order]


def in_order(events: Events, seed: int) -> Events:
    """IDs in seeded-hash order with none unused, and events by user, item and time."""
    users, user_ids, user_hashes = _in_hash_order(events.users, events.user_ids, seed, b"user")
    items, item_ids, item_hashes = _in_hash_order(events.items, events.item_ids, seed, b"item")
    order = sort_order(users.astype(np.int64) * len(item_ids) + items)
    users, items = users.take(order), items.take(order)
    # Only the events of repeated pairs need the slow sort on several keys.
    again = np.append(False, (users[1:] == users[:-1]) & (items[1:] == items[:-1]))
    repeated = np.flatnonzero(again | np.roll(again, -1))
    rows, runs = order[repeated], np.cumsum(~again[repeated])
    order[repeated] = rows[sort_order(runs, events.times.take(rows), events.parts.take(rows))]
    times, parts = events.times.take(order), events.parts.take(order)
    return Events(users, items, times, parts, user_ids, item_ids, (user_hashes, item_hashes))


def interactions(
    pairs: Pairs, user_ids: Array, item_ids: Array, item_order: Array | None = None
) -> Interactions:
    """Only the users that occur; the items that occur, or those whose codes `item_order` lists."""
    starts = run_starts(pairs.users)
    chosen = used_codes(pairs.items, len(item_ids)) if item_order is None else item_order
    pairs = replace(pairs, items=positions(chosen, len(item_ids))[pairs.items])
    if item_order is not None:
        pairs = pairs.select(np.argsort(pair_keys(pairs.users, pairs.items), kind="stable"))
    return Interactions(
        indptr=np.append(starts, len(pairs)).astype(np.int64),
        items=pairs.items,
        times=pairs.times,
        counts=pairs.counts,
        user_ids=user_ids[pairs.users[starts]],
        item_ids=item_ids[chosen],
    )
