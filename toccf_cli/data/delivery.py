"""How a log that was read again differs from the one before, and whether it looks broken."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.events import Events, pair_keys, run_starts, sort_order, used_codes
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.outlier_times import plausible_span

MOST_GONE = 0.1  # of the old events; a few go with cancelled orders and deleted accounts
MOST_ROLLED_OFF = 0.25  # from the start of an export that always covers the same length of time
MOST_MORE_COPIES = 0.2  # of the new events, beyond the old log's own share
FEWEST_TO_JUDGE = 10
COLLAPSE = 0.25  # of the usual share of known IDs
CLOCK_SLACK = 2 * DAY


@dataclass(frozen=True, eq=False)
class Delivery:
    """An entry for each distinct event of either log, with codes that hold for both."""

    users: Array
    items: Array
    times: Array
    before: Array  # how often the old log has it
    after: Array
    user_ids: Array
    item_ids: Array

    @classmethod
    def between(cls, old: Events, new: Events) -> "Delivery":
        users, user_ids = _shared(old.users, old.user_ids, new.users, new.user_ids)
        items, item_ids = _shared(old.items, old.item_ids, new.items, new.item_ids)
        pairs, times = pair_keys(users, items), np.append(old.times, new.times)
        order = sort_order(pairs, times)
        starts = run_starts(pairs[order], times[order])
        before = np.add.reduceat(order < len(old), starts, dtype=np.int64)
        after, first = np.diff(starts, append=len(order)) - before, order[starts]
        return cls(users[first], items[first], times[first], before, after, user_ids, item_ids)

    @cached_property
    def added(self) -> Array:
        added: Array = np.maximum(self.after - self.before, 0)
        return added

    @cached_property
    def gone(self) -> Array:
        gone: Array = np.maximum(self.before - self.after, 0)
        return gone

    def faults(self, clock: int) -> list[str]:
        """A clause on each sign of a broken delivery. `clock` is the present time."""
        found = [
            self._loss(),
            self._copies(),
            self._strays(clock),
            self._strangers("user", self.users, self.user_ids),
            self._strangers("item", self.items, self.item_ids),
        ]
        return [fault for fault in found if fault]

    @cached_property
    def _days(self) -> tuple[Array, Array]:
        days, day_of = np.unique(self.times // DAY, return_inverse=True)
        return days * DAY, day_of

    def _by_day(self, counts: Array) -> Array:
        return np.bincount(self._days[1], counts).astype(np.int64)

    def _loss(self) -> str | None:
        held, gone = int(self.before.sum()), int(self.gone.sum())
        if not gone:
            return None
        rolled_off = self.gone * (self.times < plausible_span(self.times[self.after > 0])[0])
        excused = min(rolled_off.sum(), self.added.sum(), MOST_ROLLED_OFF * held)
        if gone - excused > MOST_GONE * held:
            return (
                f"{gone:,} of the old log's {held:,} events ({gone / held:.0%}) are gone, though "
                "the sources must hold the whole log"
            )
        lost, had = self._by_day(self.gone - rolled_off), self._by_day(self.before)
        # Corrections are spread out; a file that is missing or cut short leaves a hole.
        holes = (lost >= 0.9 * had) & (had > 0)
        if lost[holes].sum() >= 2 * FEWEST_TO_JUDGE:
            return (
                f"{lost[holes].sum():,} old events are gone from {self._span(holes)}, as if a "
                "file were missing or cut short"
            )
        return None

    def _copies(self) -> str | None:
        copies = np.maximum(self.after - np.maximum(self.before, 1), 0)
        usual = 1 - np.count_nonzero(self.before) / self.before.sum()
        daily = self._by_day(copies)
        doubled = (daily > 0) & (self._by_day(copies > 0) >= 0.9 * self._by_day(self.after > 0))
        usually_single = np.count_nonzero(self.before == 1) > np.count_nonzero(self.before > 1)
        whole_days = usually_single and daily[doubled].sum() >= FEWEST_TO_JUDGE
        most = (usual + MOST_MORE_COPIES * (1 - usual)) * self.added.sum()
        if not whole_days and copies.sum() < max(most, FEWEST_TO_JUDGE):
            return None
        return (
            f"{copies.sum():,} of the {self.added.sum():,} new events repeat another's user, item "
            f"and time ({self._span(doubled if whole_days else daily > 0)}), as if a file were "
            "there twice"
        )

    def _strays(self, clock: int) -> str | None:
        first, last = plausible_span(np.repeat(self.times, np.maximum(self.before, self.after)))
        # Times that count from an arbitrary day may always have been in the future.
        if plausible_span(self.times[self.before > 0])[1] <= clock:
            last = min(last, clock + CLOCK_SLACK)
        stray = (self.added > 0) & ((self.times < first) | (self.times > last))
        if not stray.any():
            return None
        return (
            f"{self.added[stray].sum():,} of the new events have stray times, far from the rest "
            f"of the log, such as {iso(self.times[stray].max())[:10]}"
        )

    def _strangers(self, role: str, codes: Array, ids: Array) -> str | None:
        """Against the old log's own last stretch, since some logs are mostly newcomers."""
        old, new = self.before > 0, self.added > 0
        times = np.sort(self.times[old])
        size = min(int(new.sum()), len(times) // 2)
        if not size:
            return None
        recent = old & (self.times >= times[-size])
        usual = np.isin(used_codes(codes[recent], len(ids)), codes[old & ~recent]).mean()
        arrived = used_codes(codes[new], len(ids))
        known = np.isin(arrived, codes[old])
        if usual * len(arrived) < FEWEST_TO_JUDGE or known.mean() >= COLLAPSE * usual:
            return None
        return (
            f"only {known.mean():.0%} of the new events' {role}s are known, against {usual:.0%} "
            f"before, as if IDs were written in another way (new: {ids[arrived[~known][0]]!r}; "
            f"old: {ids[codes[old][0]]!r})"
        )

    def _span(self, days: Array) -> str:
        first, last = (iso(day)[:10] for day in self._days[0][days][[0, -1]])
        return first if first == last else f"{first} to {last}"


def _shared(old: Array, old_ids: Array, new: Array, new_ids: Array) -> tuple[Array, Array]:
    """The old events' codes and then the new ones', and the IDs behind them."""
    index = {text: code for code, text in enumerate(old_ids)}
    recoded = np.array([index.setdefault(text, len(index)) for text in new_ids], np.int32)
    return np.append(old, recoded[new]), np.array(list(index), object)
