"""The events that --window or --k-core kept from a fit. They are still their users' own."""

from dataclasses import dataclass

import numpy as np

from toccf_cli.data.events import Events, positions, sort_order, used_codes
from toccf_cli.data.interactions import Array, Sequences


@dataclass(frozen=True, eq=False)
class Trimmed(Sequences):
    """A row for each user of a view, then one for each of `more_users`; only the view's items."""

    more_users: Array  # the IDs of those who have no event in the view


def trimmed_from(events: Events, known: Array, learnt: Array) -> Trimmed | None:
    """`known` and `learnt` are masks of the events; None if they are equal."""
    if np.array_equal(known, learnt):
        return None
    n_users, n_items = len(events.user_ids), len(events.item_ids)
    in_view = used_codes(events.users[learnt], n_users)
    more = np.setdiff1d(used_codes(events.users[known], n_users), in_view)
    items = positions(used_codes(events.items[learnt], n_items), n_items)[events.items]
    kept = np.flatnonzero(known & ~learnt & (items >= 0))
    rows = positions(np.append(in_view, more), n_users)[events.users[kept]]
    kept = kept[sort_order(rows, events.times[kept])]
    indptr = np.append(0, np.cumsum(np.bincount(rows, minlength=len(in_view) + len(more))))
    return Trimmed(indptr.astype(np.int64), items[kept], events.times[kept], events.user_ids[more])
