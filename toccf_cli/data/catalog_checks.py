"""Checks whether the table of items that `refresh` has just read looks broken."""

import numpy as np

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.manifest import share

MAX_LOST_SHARE = 0.2  # losing this share of the items, or of a column's filled cells, is suspect
MAX_EVENT_SHARE = 0.1  # so is losing items that had more than this share of the recent events
RECENT = 7 * DAY  # how long before the old log's end an event still counts as recent
MIN_LOST_ITEMS = 3  # a loss of fewer items than this is accepted, unless the file is cut off


def broken_catalog(
    before: ItemTable, now: ItemTable, old_events: Events, new_events: Events, cut_off: bool
) -> str | None:
    """Describes what the new table has lost, for an error message, or returns None if it is sound.

    `before` is the stored table, and `now` the new one. A few missing items are taken to have been
    retired. `cut_off` says that the new file ends in the middle of a line. A file that was edited
    by hand may end so too, so that counts as broken only if an item is also missing.
    """
    rows = now.rows_of(before.item_ids)
    gone = before.item_ids[rows < 0]
    ending = "as if it were cut short or its IDs were written in another way"
    if len(gone) >= (1 if cut_off else max(MIN_LOST_ITEMS, MAX_LOST_SHARE * len(rows))):
        lost = share(len(gone), len(rows), "items")
        return f"the table of items has lost {lost}, such as {min(gone)!r}, {ending}"
    recent_counts = _recent_counts(new_events, old_events)
    dropped = (before.rows_of(new_events.item_ids) >= 0) & (now.rows_of(new_events.item_ids) < 0)
    dropped &= recent_counts > 0
    if (
        dropped.sum() >= MIN_LOST_ITEMS
        and recent_counts[dropped].sum() > MAX_EVENT_SHARE * recent_counts.sum()
    ):
        lost = share(int(recent_counts[dropped].sum()), int(recent_counts.sum()), "recent events")
        example = new_events.item_ids[np.argmax(recent_counts * dropped)]
        return f"the table of items has lost the items of {lost}, such as {example!r}, {ending}"
    for name in before.uses:
        if name not in now.cells and name not in now.numbers:
            return f"the table of items has lost its column {name!r}"
        was_filled = _filled(before, name)[rows >= 0]
        emptied = int(np.count_nonzero(was_filled & ~_filled(now, name)[rows[rows >= 0]]))
        if emptied >= max(MIN_LOST_ITEMS, MAX_LOST_SHARE * was_filled.sum()):
            return f"{share(emptied, int(was_filled.sum()), 'items')} have lost their {name!r}"
    return None


def _recent_counts(events: Events, old_events: Events) -> Array:
    """Counts each item's events from a week before the old log's end onwards.

    The 99th percentile of the old times stands for that end, so that outliers cannot move it.
    """
    recent = events.times >= np.quantile(old_events.times, 0.99) - RECENT
    return np.bincount(events.items[recent], minlength=len(events.item_ids))


def _filled(table: ItemTable, name: str) -> Array:
    """Marks the items that have a value in the named column."""
    if name in table.cells:
        return np.asarray(table.cells[name] != "")
    return np.asarray(~np.isnan(table.numbers[name]).all(axis=1))
