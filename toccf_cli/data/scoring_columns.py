"""Takes from the events what only scoring needs: the targets' worth, and the users' segments."""

import hashlib

import numpy as np

from toccf_cli.data.events import (
    SCORING_COLUMNS,
    SEGMENT,
    VALUE,
    Events,
    pair_keys,
    positions,
    run_starts,
)
from toccf_cli.data.interactions import Array
from toccf_cli.data.view import column_contents


def pair_worth(held: Events, item_order: Array) -> Array | None:
    """Sums the values of each pair's events, or returns None if the events have no values.

    The sums are sorted by user, and then by the item's place in `item_order`.
    """
    if VALUE not in held.columns:
        return None
    starts = held.pair_starts
    sums = np.add.reduceat(np.nan_to_num(held.columns[VALUE]), starts)
    items = positions(item_order, len(held.item_ids))[held.items[starts]]
    worth: Array = sums[np.argsort(pair_keys(held.users[starts], items))]
    return worth


def user_segments(events: Events, users: Array, before_cut: Array, column: str) -> Array:
    """Returns the segment of each of the given users, as `COLUMN=VALUE`.

    It is that of their latest event before the cut that has one, or else that of their first event.
    """
    codes, labels = events.columns[SEGMENT], events.labels[SEGMENT]
    found = np.zeros(len(events.user_ids), np.int32)
    found[users] = -1
    rows = np.flatnonzero((found < 0)[events.users])
    latest = events.last_of_users(rows[before_cut[rows] & (labels != "")[codes[rows]]])
    found[events.users[latest]] = codes[latest]
    rows = rows[found[events.users[rows]] < 0]
    keys = events.tie_ranks(rows), events.times[rows], ~before_cut[rows], events.users[rows]
    rows = rows[np.lexsort(keys)]
    first = rows[run_starts(events.users[rows])]
    found[events.users[first]] = codes[first]
    segments: Array = np.array([f"{column}={label}" for label in labels], object)[found[users]]
    return segments


def column_keys(events: Events) -> dict[str, str]:
    """Hashes the values and the segments, which a split's fingerprint leaves out."""
    return {
        name: array_key(column_contents({name: events.columns[name]}, events.labels)[1])
        for name in SCORING_COLUMNS
        if name in events.columns
    }


def array_key(array: Array) -> str:
    return hashlib.sha256(array.astype(array.dtype.newbyteorder("<")).data).hexdigest()[:32]
