"""Groups events into orders, the baskets of items that a user bought together."""

import numpy as np

from toccf_cli.data.events import Events, run_starts, sort_order
from toccf_cli.data.interactions import Array, Sequences

ORDER = "order"  # the key of the --order column in `Events.columns`


def order_codes(events: Events) -> Array:
    """Returns the number of each event's order. The events may come in any sequence.

    An order is a user's events with one value of --order. Without that column, or where its cell
    is empty, it is a user's events at one time. The numbers run from 0 without gaps: by user, then
    by each order's first time, and then by its name, in which 9 comes before 10.
    """
    return _order_codes(events.users, events)


def orders_from_end(events: Events | Sequences) -> tuple[Array, Array]:
    """Returns two counts for each event: its user's later orders, and its user's total orders."""
    users = events.users if isinstance(events, Events) else events.entry_rows()
    orders = _order_codes(users, events)
    order_users = np.zeros(orders.max(initial=-1) + 1, np.int32)
    order_users[orders] = users
    counts = np.bincount(order_users)
    return np.cumsum(counts)[users] - 1 - orders, counts[users]


def events_from_end(events: Events) -> tuple[Array, Array]:
    """Returns two counts for each event: its user's later events, and its user's total events."""
    places, counts = np.empty(len(events), np.int64), np.bincount(events.users)
    places[events.user_order()] = np.arange(len(events))
    return np.cumsum(counts)[events.users] - 1 - places, counts[events.users]


def _order_codes(users: Array, events: Events | Sequences) -> Array:
    if ORDER not in events.columns:
        return _group_numbers(users, events.times)
    names, codes = events.labels[ORDER], events.columns[ORDER]
    used, places = np.unique(codes, return_inverse=True)
    name_lengths = np.fromiter(map(len, names[used]), np.int64, len(used))
    # The names are sorted as text, so their lengths are compared first, to put 9 before 10. An
    # event that was added without an order has the code -1.
    name_lengths = np.where(codes < 0, 0, name_lengths[places])
    codes = np.where(name_lengths > 0, codes, -1)
    orders = _group_numbers(users, codes, np.where(codes < 0, events.times, 0))
    first_times = np.full(len(users), np.iinfo(np.int64).max)
    np.minimum.at(first_times, orders, events.times)
    return _group_numbers(users, first_times[orders], name_lengths, codes)


def _group_numbers(*columns: Array) -> Array:
    """Numbers the distinct rows of some columns, in their sorted order."""
    order = sort_order(*columns)
    starts = run_starts(*(column[order] for column in columns))
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return numbers
