"""Collects the events that --window or --k-core hid from a fit.

These events still count as part of their users' pasts.
"""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from toccf_cli.data.events import Events, positions, sort_order, used_codes
from toccf_cli.data.interactions import Array, Sequences


@dataclass(frozen=True, eq=False)
class Trimmed(Sequences):
    """Holds each user's trimmed events, but only those whose items are the view's candidates.

    There is a row for each user of the view, and then one for each of `more_users`.
    """

    more_users: Array  # the IDs of the users who have no event in the view

    @property
    def key(self) -> str:
        """Returns a hash of the events and of `more_users`."""
        return sequences_key(self, json.dumps(self.more_users.tolist()))


def sequences_key(sequences: Sequences, text: str) -> str:
    """Hashes some sequences together with a text."""
    digest = hashlib.sha256(text.encode())
    for array in (sequences.indptr, sequences.items, sequences.times):
        digest.update(array.astype("<i8").data)
    return digest.hexdigest()[:32]


def trimmed_from(events: Events, known: Array, learnt: Array, items: Array) -> Trimmed | None:
    """Collects the events that are `known` and not `learnt`, or returns None if none is.

    The mask `known` marks the events before the cut, and `learnt` those that are in the view.
    `items` are the codes of the view's candidates.
    """
    if np.array_equal(known, learnt):
        return None
    in_view = used_codes(events.users[learnt], len(events.user_ids))
    more = np.setdiff1d(used_codes(events.users[known], len(events.user_ids)), in_view)
    rows = trimmed_rows(events, known, learnt, np.append(in_view, more), items)
    return Trimmed(rows.indptr, rows.items, rows.times, events.user_ids[more])


def trimmed_rows(
    events: Events, known: Array, learnt: Array, users: Array, items: Array
) -> Sequences:
    """Returns the events that are `known` and not `learnt`, with a row for each of `users`.

    Only events of the given `items` are kept, and each is coded by its position in `items`.
    """
    n_items, kept = len(events.item_ids), np.flatnonzero(known & ~learnt)
    items = positions(items, n_items)[events.items[kept]]
    rows, times = positions(users, len(events.user_ids))[events.users[kept]], events.times[kept]
    kept = np.flatnonzero((rows >= 0) & (items >= 0))
    kept = kept[sort_order(rows[kept], times[kept])]
    indptr = np.searchsorted(rows[kept], np.arange(len(users) + 1))
    return Sequences(indptr.astype(np.int64), items[kept], times[kept])
