"""Says which events were bought together."""

import numpy as np

from toccf_cli.data.events import Events, run_starts, sort_order
from toccf_cli.data.interactions import Array

ORDER = "order"  # its name in `Events.columns`


def order_codes(events: Events) -> Array:
    """Returns the number of each event's order. The events may come in any sequence.

    An order is a user's events with one value of --order. Without that column, or where its cell
    is empty, it is a user's events at one time. The numbers run from 0 without gaps: by user, then
    by each order's first time, and then by its name, in which 9 comes before 10.
    """
    if ORDER not in events.columns:
        return _group_numbers(events.users, events.times)
    names, codes = events.labels[ORDER], events.columns[ORDER]
    lengths = np.fromiter(map(len, names), np.int64, len(names))
    # Labels are sorted as text. An event that was added without an order has the code -1.
    lengths = np.where(codes < 0, 0, lengths[codes])
    codes = np.where(lengths > 0, codes, -1)
    orders = _group_numbers(events.users, codes, np.where(codes < 0, events.times, 0))
    starts = np.full(len(events), np.iinfo(np.int64).max)
    np.minimum.at(starts, orders, events.times)
    return _group_numbers(events.users, starts[orders], lengths, codes)


def _group_numbers(*columns: Array) -> Array:
    """Numbers the distinct rows of some columns, in their sorted order."""
    order = sort_order(*columns)
    starts = run_starts(*(column[order] for column in columns))
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return numbers
