"""How a log that was read again differs from the one that was read before."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.events import OUTLIER, Events, pair_keys, run_starts, sort_order
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.outlier_times import plausible_span

MOST_ERASED = 5  # users; more than these may be those of a missing file


@dataclass(frozen=True, eq=False)
class Delivery:
    """Holds an entry for each distinct event of either log, by user, item and time."""

    users: Array  # codes that hold for both logs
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
        """Returns the part of `gone` that is due to a few users of whom no event is left."""
        lost = np.bincount(self.users, self.gone) * (np.bincount(self.users, self.after) == 0)
        heaviest = np.argsort(-lost, kind="stable")[:MOST_ERASED]
        erased: Array = self.gone * np.isin(self.users, heaviest[lost[heaviest] > 0])
        return erased

    @cached_property
    def rolled_off(self) -> Array:
        """Returns the part of `gone` that lies before the start of the new log."""
        if not self.gone.any():
            return self.gone
        start = plausible_span(self.times[self.after > 0])[0]
        rolled_off: Array = self.gone * (self.times < start)
        return rolled_off

    @cached_property
    def _days(self) -> tuple[Array, Array]:
        days, day_of = np.unique(self.times // DAY, return_inverse=True)
        return days, day_of

    @property
    def days(self) -> Array:
        """Returns the days on which either log has an event, counted from 1970."""
        return self._days[0]

    def by_day(self, counts: Array) -> Array:
        """Sums a number for each entry into one for each of `days`."""
        return np.bincount(self._days[1], counts).astype(np.int64)

    def erasure_note(self) -> str | None:
        """Says how many users have left the log with all their events, as on a request to erase."""
        if not self.gone.any() or not (self.erased > self.rolled_off).any():
            return None
        left = np.bincount(self.users, self.after) > 0
        users = np.unique(self.users[(self.gone > self.rolled_off) & ~left[self.users]])
        events = self.gone[np.isin(self.users, users)].sum()
        whose = "one user" if len(users) == 1 else f"{len(users):,} users"
        return f"All {events:,} events of {whose} are gone, as if they had been erased."

    def gap_warning(self) -> str | None:
        """Gives the dates of any silence among the new events that is long for this log."""
        days = self.days[self.by_day(self.after) > 0]
        silences, is_new = np.diff(days) - 1, days[1:] > self.old_span[1] // DAY
        earlier = silences[~is_new]
        usual = np.quantile(earlier, 0.95, method="lower") if len(earlier) else 0
        # A sparse log is often silent for days, so a silence must be twice its usual one.
        long = np.flatnonzero(is_new & (silences > max(2, 2 * usual)))
        if not len(long):
            return None
        dates = " and ".join(f"from {date(days[n] + 1)} to {date(days[n + 1] - 1)}" for n in long)
        return (
            f"The log has no events {dates}; if that was no closure, add the missing file and "
            "refresh again."
        )


def date(day: int) -> str:
    """Writes a day that is counted from 1970 as a date."""
    return iso(day * DAY)[:10]


def _common_codes(old: Array, old_ids: Array, new: Array, new_ids: Array) -> tuple[Array, Array]:
    """Returns the old events' codes followed by the new events', and the IDs behind them."""
    index = {text: code for code, text in enumerate(old_ids)}
    recoded = np.array([index.setdefault(text, len(index)) for text in new_ids], np.int32)
    return np.append(old, recoded[new]), np.array(list(index), object)
