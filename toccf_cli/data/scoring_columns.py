"""Extracts what only scoring needs: the targets' summed values, and the users' segments."""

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


def pair_values(held_out: Events, item_order: Array) -> Array | None:
    """Sums the values of each pair's events, or returns None if the events have no values.

    The sums are sorted by user, and then by the item's place in `item_order`.
    """
    if VALUE not in held_out.columns:
        return None
    starts = held_out.pair_starts
    sums = np.add.reduceat(np.nan_to_num(held_out.columns[VALUE]), starts)
    items = positions(item_order, len(held_out.item_ids))[held_out.items[starts]]
    sorted_sums: Array = sums[np.argsort(pair_keys(held_out.users[starts], items))]
    return sorted_sums


def user_segments(events: Events, users: Array, before_cut: Array, column: str) -> Array:
    """Returns the segment of each of the given users, as `COLUMN=VALUE`.

    A user's segment comes from their latest event before the cut that has one, or else from their
    first event. `before_cut` is a mask of the events, and `column` is the name to show.
    """
    codes, labels = events.columns[SEGMENT], events.labels[SEGMENT]
    user_codes = np.zeros(len(events.user_ids), np.int32)
    user_codes[users] = -1
    rows = np.flatnonzero((user_codes < 0)[events.users])
    latest = events.last_of_users(rows[before_cut[rows] & (labels != "")[codes[rows]]])
    user_codes[events.users[latest]] = codes[latest]
    rows = rows[user_codes[events.users[rows]] < 0]
    keys = events.tie_ranks(rows), events.times[rows], ~before_cut[rows], events.users[rows]
    rows = rows[np.lexsort(keys)]
    first = rows[run_starts(events.users[rows])]
    user_codes[events.users[first]] = codes[first]
    segments: Array = np.array([f"{column}={label}" for label in labels], object)[user_codes[users]]
    return segments


def column_keys(events: Events) -> dict[str, str]:
    """Hashes the values and the segments, which a split's fingerprint leaves out."""
    return {
        name: array_key(column_contents({name: events.columns[name]}, events.labels)[1])
        for name in SCORING_COLUMNS
        if name in events.columns
    }


def array_key(array: Array) -> str:
    """Hashes an array's content, in the same way on every machine."""
    return hashlib.sha256(array.astype(array.dtype.newbyteorder("<")).data).hexdigest()[:32]
