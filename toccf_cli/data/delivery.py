"""Compares a delivery, the log that `refresh` has just read, with the log read before it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.events import OUTLIER, Events, pair_keys, run_starts, sort_order
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.outlier_times import plausible_span

MAX_ERASED_USERS = 5  # if more users than this vanish, a file may be missing


@dataclass(frozen=True, eq=False)
class Delivery:
    """Counts each distinct event in the old log and in the new one.

    The arrays have an entry for each (user, item, time) in either log, sorted in that order.
    """

    users: Array  # codes shared by both logs
    items: Array
    times: Array
    before: Array  # how often the old log has the event
    after: Array  # how often the new log has it
    user_ids: Array
    item_ids: Array
    old_span: tuple[int, int]  # the old log's first and last time, outliers aside

    @classmethod
    def between(cls, old: Events, new: Events) -> "Delivery":
        """Matches the events of two logs by their IDs and times."""
        users, user_ids = _common_codes(old.users, old.user_ids, new.users, new.user_ids)
        items, item_ids = _common_codes(old.items, old.item_ids, new.items, new.item_ids)
        pairs, times = pair_keys(users, items), np.append(old.times, new.times)
        order = sort_order(pairs, times)
        starts = run_starts(pairs[order], times[order])
        before = np.add.reduceat(order < len(old), starts, dtype=np.int64)
        after, rows = np.diff(starts, append=len(order)) - before, order[starts]
        span = plausible_span(old.times[old.parts != OUTLIER])
        return cls(users[rows], items[rows], times[rows], before, after, user_ids, item_ids, span)

    @cached_property
    def added(self) -> Array:
        """Returns how many copies of each event the new log has gained."""
        added: Array = np.maximum(self.after - self.before, 0)
        return added

    @cached_property
    def gone(self) -> Array:
        """Returns how many copies of each event the new log has lost."""
        gone: Array = np.maximum(self.before - self.after, 0)
        return gone

    @cached_property
    def erased(self) -> Array:
        """Returns the part of `gone` that looks like users being erased on request.

        Of the users with no event left, only the MAX_ERASED_USERS who lost the most count.
        """
        lost = np.bincount(self.users, self.gone) * (np.bincount(self.users, self.after) == 0)
        heaviest = np.argsort(-lost, kind="stable")[:MAX_ERASED_USERS]
        erased: Array = self.gone * np.isin(self.users, heaviest[lost[heaviest] > 0])
        return erased

    @cached_property
    def rolled_off(self) -> Array:
        """Returns the part of `gone` before the new log's start.

        An export of only the latest months, say, loses such events every time.
        """
        if not self.gone.any():
            return self.gone
        start = plausible_span(self.times[self.after > 0])[0]
        rolled_off: Array = self.gone * (self.times < start)
        return rolled_off

    @cached_property
    def _days(self) -> tuple[Array, Array]:
        """Returns the distinct days, and each entry's position among them."""
        days, day_of = np.unique(self.times // DAY, return_inverse=True)
        return days, day_of

    @property
    def days(self) -> Array:
        """Returns the days on which either log has an event, counted from 1970."""
        return self._days[0]

    def by_day(self, counts: Array) -> Array:
        """Sums `counts`, which has a number for each entry, into a total for each of `days`."""
        return np.bincount(self._days[1], counts).astype(np.int64)

    def erasure_note(self) -> str | None:
        """Returns a note on the users whose events have all vanished, or None if none have."""
        if not self.gone.any() or not (self.erased > self.rolled_off).any():
            return None
        has_events = np.bincount(self.users, self.after) > 0
        users = np.unique(self.users[(self.gone > self.rolled_off) & ~has_events[self.users]])
        events = self.gone[np.isin(self.users, users)].sum()
        whose = "one user" if len(users) == 1 else f"{len(users):,} users"
        return f"All {events:,} events of {whose} are gone, as if they had been erased."

    def gap_warning(self) -> str | None:
        """Returns a warning if the new events have a gap that is unusually long for this log."""
        days = self.days[self.by_day(self.after) > 0]
        gaps, is_new = np.diff(days) - 1, days[1:] > self.old_span[1] // DAY
        old_gaps = gaps[~is_new]
        usual = np.quantile(old_gaps, 0.95, method="lower") if len(old_gaps) else 0
        # A sparse log often has empty days, so a gap must exceed twice the usual length.
        long_gaps = np.flatnonzero(is_new & (gaps > max(2, 2 * usual)))
        if not len(long_gaps):
            return None
        dates = " and ".join(
            f"from {date(days[n] + 1)} to {date(days[n + 1] - 1)}" for n in long_gaps
        )
        return (
            f"The log has no events {dates}; if that was no closure, add the missing file and "
            "refresh again."
        )


def date(day: int) -> str:
    """Formats a number of days since 1970 as an ISO date."""
    return iso(day * DAY)[:10]


def _common_codes(old: Array, old_ids: Array, new: Array, new_ids: Array) -> tuple[Array, Array]:
    """Returns the old events' codes followed by the new events', and the IDs behind them."""
    index = {text: code for code, text in enumerate(old_ids)}
    recoded = np.array([index.setdefault(text, len(index)) for text in new_ids], np.int32)
    return np.append(old, recoded[new]), np.array(list(index), object)
