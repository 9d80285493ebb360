"""Checks whether a delivery, the log that `refresh` has just read, looks broken.

Each check compares the new events with what is usual in the old log. It returns a clause for the
error message, or None if it passes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args

import numpy as np

from toccf_cli.data.delivery import Delivery, date
from toccf_cli.data.events import Events, pair_keys, run_starts, used_codes
from toccf_cli.data.forgotten import FORGOTTEN
from toccf_cli.data.hashes import mix
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import Step, share
from toccf_cli.data.outlier_times import (
    CLOCK_SLACK,
    SHORTEST_SILENCE,
    plausible_span,
)
from toccf_cli.data.signals import KIND, TARGET

Check = Literal[
    "missing-events",
    "cut-file",
    "dropped-rows",
    "copies",
    "shifted-copies",
    "outlier-times",
    "heavy-user",
    "user-ids",
    "item-ids",
    "kinds",
    "catalog",
]
CHECKS: tuple[Check, ...] = get_args(Check)

MIN_EVIDENCE = 10  # fewer rows, users or items than this are too few to fail a check
COLLAPSE = 0.25  # a count below this share of the usual one is suspect
SURGE = 3  # so is a count above this multiple of the usual one
MAX_GONE_SHARE = 0.1  # this share of the old events may vanish, as with cancelled orders
MAX_ROLLED_OFF_SHARE = 0.25  # this share may drop off the start of an export of recent events
MAX_SHARE_RISE = 0.2  # the share of duplicate or incomplete rows may rise by this much
MIN_KEPT_RATIO = 0.15  # kept rows, or events of one kind, may fall to this share of the usual
MAX_SHIFTED_SHARE = 0.1  # this share of the new events may be copies with altered times
SECOND, MINUTE, HOUR, WEEK = DAY // 86_400, DAY // 1440, DAY // 24, 7 * DAY


@dataclass(frozen=True)
class RowCounts:
    """Counts the rows that one reading of a log kept and dropped."""

    kept: int
    incomplete: dict[str, int]  # by reason: the rows with an empty or unreadable cell
    filtered: dict[str, int]  # by reason: those that --where, a rating or the like ruled out

    @classmethod
    def of(cls, steps: Sequence[Step], events: int) -> "RowCounts":
        """Counts the rows that a manifest's steps dropped, given how many `events` were stored.

        The steps that leave fewer than that belong to the split, and not to the reading.
        """
        counts = cls(events, {}, {})
        for step in steps:
            if step.left < events:
                break
            if step.reason == FORGOTTEN:
                continue
            if step.reason.startswith(("no ", "malformed")):
                counts.incomplete[step.reason] = step.dropped
            elif "file" not in step.reason.split():  # an event in several files is not lost
                counts.filtered[step.reason] = counts.filtered.get(step.reason, 0) + step.dropped
        return counts


def failed_checks(
    delivery: Delivery,
    rows: tuple[RowCounts, RowCounts],
    cut_files: Sequence[str],
    clock: int,
    explained: int = 0,
) -> dict[Check, str]:
    """Returns a clause of an error message for each check that fails.

    `rows` has the counts of the old and the new reading. `cut_files` are the files that end in the
    middle of a line, and `clock` is the present time. Up to `explained` old events may be gone
    because the reading now drops them.
    """
    cut = ", and ".join(f"{path} stops within a line" for path in cut_files[:3])
    clauses: dict[Check, str | None] = {
        "missing-events": _missing_events(delivery, explained),
        "cut-file": cut and f"{cut}, as if it were cut short",
        "dropped-rows": _dropped_rows(delivery, *rows),
    }
    if delivery.added.any():
        clauses["copies"] = _copies(delivery)
        clauses["shifted-copies"] = _shifted_copies(delivery)
        clauses["outlier-times"] = _outlier_times(delivery, clock)
        clauses["heavy-user"] = _heavy_users(delivery)
        clauses["user-ids"] = _changed_ids(delivery, "user", delivery.users, delivery.user_ids)
        clauses["item-ids"] = _changed_ids(delivery, "item", delivery.items, delivery.item_ids)
    return {check: clause for check, clause in clauses.items() if clause}


def failed_target_checks(old: Events, new: Events, clock: int) -> dict[Check, str]:
    """Runs the checks on the targets alone, since the many signals could hide a fault in them.

    `clock` is the present time.
    """
    rows = RowCounts(len(old), {}, {}), RowCounts(len(new), {}, {})
    failed = failed_checks(Delivery.between(old, new), rows, (), clock)
    return {check: f"among the targets, {clause}" for check, clause in failed.items()}


def missing_kind(old: Events, new: Events, old_end: int) -> str | None:
    """Finds a kind of event that has nearly stopped, as when it is renamed or its file is late.

    `old_end` is the old log's last time, and the events after it count as new.
    """

    def shares(events: Events, rows: Array) -> dict[str, float]:
        kinds = events.columns[KIND][rows] if KIND in events.columns else np.full(len(rows), TARGET)
        names = events.labels.get(KIND, [""])
        return dict(zip(names, np.bincount(kinds, None, len(names)) / len(rows), strict=True))

    added, old_rows = np.flatnonzero(new.times > old_end), np.flatnonzero(old.times <= old_end)
    if not len(added):
        return None
    times = np.sort(old.times[old_rows])
    last_stretch = old_rows[old.times[old_rows] >= times[-min(len(added), len(times))]]
    new_shares, old_shares, recent_shares = (
        shares(new, added),
        shares(old, old_rows),
        shares(old, last_stretch),
    )
    for kind in old_shares:
        # The lower share is used, so that a sale or a discontinued kind raises no false alarm.
        usual, actual = (
            len(added) * s
            for s in (min(old_shares[kind], recent_shares[kind]), new_shares.get(kind, 0))
        )
        if usual >= 2 * MIN_EVIDENCE and actual < MIN_KEPT_RATIO * usual:
            what = f"of the kind {kind[:40]!r}" if kind else "targets"
            return (
                f"only {actual:,.0f} of the {len(added):,} new events are {what}, where about "
                f"{usual:,.0f} would be usual, as if that kind were renamed or its file missing"
            )
    return None


def _missing_events(delivery: Delivery, explained: int) -> str | None:
    """Finds old events that are gone, other than by erasure or from the start of an export."""
    n_old, gone = int(delivery.before.sum()), int(delivery.gone.sum())
    if not gone:
        return None
    rolled_off = np.maximum(delivery.rolled_off - delivery.erased, 0)
    excused = explained + min(rolled_off.sum(), delivery.added.sum(), MAX_ROLLED_OFF_SHARE * n_old)
    if gone - delivery.erased.sum() - excused > MAX_GONE_SHARE * n_old:
        return (
            f"{gone:,} of the old log's {n_old:,} events ({gone / n_old:.0%}) are gone, though "
            "the sources must hold the whole log"
        )
    lost_by_day = delivery.by_day(delivery.gone - delivery.erased - rolled_off)
    old_by_day = delivery.by_day(delivery.before - delivery.erased)
    # Corrections are spread out; a file that is missing or cut short leaves a hole.
    holes = (lost_by_day >= 0.9 * old_by_day) & (old_by_day > 0)
    if lost_by_day[holes].sum() < 2 * MIN_EVIDENCE:
        return None
    return (
        f"{delivery.by_day(delivery.gone)[holes].sum():,} old events are gone from "
        f"{_dates(delivery.days[holes])}, as if a file were missing or cut short"
    )


def _dropped_rows(delivery: Delivery, before: RowCounts, now: RowCounts) -> str | None:
    """Finds that the reading dropped far more of the new rows than it did of the old ones."""
    added, rolled_off = int(delivery.added.sum()), int(delivery.rolled_off.sum())

    def newly_dropped(old: dict[str, int], new: dict[str, int]) -> int:
        # An export whose start moves on also loses some rows that were dropped before. An old event
        # that is now dropped, as when its customer's ID was blanked, does not count as a new row.
        still_there = round(sum(old.values()) * (1 - rolled_off / before.kept))
        return max(0, sum(new.values()) - still_there - (int(delivery.gone.sum()) - rolled_off))

    def clause(lost: int, rows: int, usual: float, old: dict[str, int], new: dict[str, int]) -> str:
        reason = max(new, key=lambda reason: new[reason] - old.get(reason, 0))
        return (
            f"{share(lost, rows, 'new rows')} were dropped ({reason}), against {usual:.0%} before"
        )

    incomplete = newly_dropped(before.incomplete, now.incomplete)
    filtered = newly_dropped(before.filtered, now.filtered)
    complete_before = before.kept + sum(before.filtered.values())
    rows = incomplete + filtered + added
    usual = 1 - complete_before / (complete_before + sum(before.incomplete.values()))
    # A share that is large anyway, such as that of guests' orders, varies more from week to week.
    max_share = min(max(usual + MAX_SHARE_RISE, SURGE * usual), (1 + usual) / 2)
    if incomplete > max_share * rows and incomplete - usual * rows >= MIN_EVIDENCE:
        return clause(incomplete, rows, usual, before.incomplete, now.incomplete)
    rows, usually_kept = filtered + added, before.kept / complete_before
    if added < MIN_KEPT_RATIO * usually_kept * rows and usually_kept * rows >= MIN_EVIDENCE:
        return clause(filtered, rows, 1 - usually_kept, before.filtered, now.filtered)
    return None


def _copies(delivery: Delivery) -> str | None:
    """Finds new duplicate events that cover whole days, or are more common than usual."""
    before, after, added = delivery.before, delivery.after, int(delivery.added.sum())
    copies = np.maximum(after - np.maximum(before, 1), 0)
    if copies.sum() < MIN_EVIDENCE:
        return None
    usual = 1 - np.count_nonzero(before) / before.sum()
    daily = delivery.by_day(copies)
    doubled = (daily > 0) & (delivery.by_day(copies > 0) >= 0.9 * delivery.by_day(after > 0))
    usually_single = np.count_nonzero(before == 1) > np.count_nonzero(before > 1)
    whole_days = usually_single and daily[doubled].sum() >= MIN_EVIDENCE
    if not whole_days and copies.sum() < (usual + MAX_SHARE_RISE * (1 - usual)) * added:
        return None
    return (
        f"{copies.sum():,} of the {added:,} new events repeat another's user, item and time "
        f"({_dates(delivery.days[doubled if whole_days else daily > 0])}), as if rows were there "
        "twice"
    )


def _shifted_copies(delivery: Delivery) -> str | None:
    """Finds new events that duplicate others, but with their times shifted or rounded down."""
    pairs, is_new = pair_keys(delivery.users, delivery.items), delivery.added > 0
    # The entries are sorted by pair, so a running count of the changes numbers the pairs.
    pair_numbers = np.cumsum(np.append(False, pairs[1:] != pairs[:-1]))
    has_new_event = np.bincount(pair_numbers, is_new)[pair_numbers] > 0
    rows, old = np.flatnonzero(has_new_event & (delivery.after > 0)), delivery.before > 0
    added, old_end = np.count_nonzero(is_new), delivery.old_span[1]
    for how, twins_of in _time_changes(pairs[rows], delivery.times[rows], is_new[rows], old_end):
        first, second = (rows[entries] for entries in twins_of(pairs[rows], delivery.times[rows]))
        twins = first[is_new[first] | is_new[second]]
        # One customer may well order a whole basket again.
        if len(twins) < MAX_SHIFTED_SHARE * added or len(set(delivery.users[twins])) < MIN_EVIDENCE:
            continue
        usual = len(twins_of(pairs[old], delivery.times[old])[0]) / np.count_nonzero(old)
        if len(twins) >= (MAX_SHIFTED_SHARE + SURGE * usual) * added:
            return (
                f"{len(twins):,} of the new events repeat another's user and item with the time "
                f"{how} ({_dates(delivery.times[twins] // DAY)}), as if those rows had been "
                "exported again in another way"
            )
    return None


# Twins are two events of one user and item whose times differ in a given way. A finder takes sorted
# pairs and times, and returns the positions of the earlier twins and of the later ones.
TwinFinder = Callable[[Array, Array], tuple[Array, Array]]


def _time_changes(
    pairs: Array, times: Array, is_new: Array, old_end: int
) -> list[tuple[str, TwinFinder]]:
    """Lists the ways in which times may have been altered, each as a phrase and a finder."""

    def cut_to(unit: int, reach: int) -> TwinFinder:
        """Makes a finder of times on a whole `unit` whose exact twin follows within `reach`."""

        def twins(pairs: Array, times: Array) -> tuple[Array, Array]:
            whole = times % unit == 0
            near = (pairs[1:] == pairs[:-1]) & (np.diff(times) < reach)
            first = np.flatnonzero(near & whole[:-1] & ~whole[1:])
            return first, first + 1

        return twins

    def moved_by(offset: int) -> TwinFinder:
        def twins(pairs: Array, times: Array) -> tuple[Array, Array]:
            hashes = mix(pairs.view(np.uint64))
            keys, moved = hashes ^ times.view(np.uint64), hashes ^ (times + offset).view(np.uint64)
            _, first, second = np.intersect1d(moved, keys, assume_unique=True, return_indices=True)
            # Recurring orders also repeat after days, so long offsets count only in the old period.
            counted = (offset < DAY) | (times[second] <= old_end)
            return first[counted], second[counted]

        return twins

    linked = (pairs[1:] == pairs[:-1]) & (is_new[1:] | is_new[:-1])
    offsets, counts = np.unique(np.diff(times)[linked], return_counts=True)
    frequent = [int(offsets[n]) for n in np.argsort(-counts)[:3] if counts[n] >= MIN_EVIDENCE]
    return [
        ("cut to the date or the hour", cut_to(HOUR, DAY)),  # a local midnight is a whole hour
        ("cut to the minute", cut_to(MINUTE, MINUTE)),
        ("cut to the second", cut_to(SECOND, SECOND)),
        *((f"moved by {timedelta(microseconds=offset)}", moved_by(offset)) for offset in frequent),
    ]


def _outlier_times(delivery: Delivery, clock: int) -> str | None:
    """Finds new events in the future or beyond a long gap, unless the log always has some."""
    times, (old_first, old_last) = delivery.times, delivery.old_span
    all_times = np.repeat(times, np.maximum(delivery.before, delivery.after))
    first, last = plausible_span(all_times, allow_pauses=False)
    # Events after a pause that an earlier refresh accepted are not outliers.
    days = delivery.days[delivery.days >= old_last // DAY]
    last_day_before_gap = days[np.argmax(np.append(np.diff(days) > SHORTEST_SILENCE, True))]
    first, last = min(first, old_first), max(last, (last_day_before_gap + 1) * DAY - 1)
    if old_last <= clock + CLOCK_SLACK:  # else the times count from an arbitrary day
        last = min(last, clock + CLOCK_SLACK)
    far = (times < first) | (times > last)
    count, usual = delivery.added[far].sum(), delivery.before[far].sum() / delivery.before.sum()
    if count <= SURGE * usual * delivery.added.sum():
        return None
    return (
        f"{count:,} of the new events have outlier times, in the future or far from the rest of "
        f"the log, such as {date(times[far & (delivery.added > 0)].max() // DAY)}"
    )


def _heavy_users(delivery: Delivery) -> str | None:
    """Finds unusually busy users, such as robots, who make a third or more of a week's events."""
    weeks = (delivery.times - delivery.times[delivery.added > 0].max() - 1) // WEEK
    weeks -= weeks.min()

    def weekly(counts: Array) -> tuple[Array, Array, Array]:
        """Returns the week, the user and the number of events, for each user in each week."""
        rows = np.flatnonzero(counts)
        keys, key_of = np.unique(pair_keys(weeks[rows], delivery.users[rows]), return_inverse=True)
        return keys >> 32, keys & 0xFFFFFFFF, np.bincount(key_of, counts[rows])

    new_weeks, users, counts = weekly(delivery.added)
    if counts.max() < 2 * MIN_EVIDENCE:
        return None
    old_weeks, _, old_counts = weekly(delivery.before)
    busiest = np.maximum.reduceat(old_counts, run_starts(old_weeks))
    usual = np.quantile(busiest, 0.99, method="lower")
    heavy = counts > max(SURGE * usual, 2 * MIN_EVIDENCE)
    totals = np.bincount(weeks, delivery.after)
    heavy_counts = np.bincount(new_weeks, counts * heavy, len(totals))
    # One large order can dominate a quiet week, so each week counts as at least the median.
    shares = heavy_counts / np.maximum(totals, np.median(totals[totals > 0]))
    week = shares.argmax()
    if shares[week] < 1 / 3:
        return None
    heavy &= new_weeks == week
    who = repr(delivery.user_ids[users[heavy][counts[heavy].argmax()]][:40])
    who += f" and {heavy.sum() - 1:,} more" * bool(heavy.sum() > 1)
    return (
        f"the user {who} made {heavy_counts[week]:,.0f} events, "
        f"{heavy_counts[week] / totals[week]:.0%} of a week's, where the busiest user of a week "
        f"makes up to {usual:,.0f}, as if that were a robot or a placeholder"
    )


def _changed_ids(delivery: Delivery, role: str, codes: Array, ids: Array) -> str | None:
    """Finds that far fewer known IDs appear than usual, as when the IDs' format has changed.

    Both their number and their share must collapse, since a sale lowers only the share, and a
    holiday only the number. Some logs are mostly newcomers, so what is usual is measured on a
    stretch of similar size at the end of the old log. `role` is "user" or "item".
    """
    old, new, (_, old_end) = delivery.before > 0, delivery.added > 0, delivery.old_span
    times = np.sort(delivery.times[old & (delivery.times <= old_end)])
    size = min(int(new.sum()), len(times) // 2)
    if not size:
        return None
    length = max(int(delivery.times[new].max()) - old_end, WEEK)
    recent = old & (delivery.times >= max(times[-size], old_end - length))
    was_returning = np.isin(used_codes(codes[recent], len(ids)), codes[old & ~recent])
    arrived = used_codes(codes[new], len(ids))
    is_known = np.isin(arrived, codes[old])
    expected = min(was_returning.sum(), was_returning.mean() * len(arrived))
    if expected < MIN_EVIDENCE or is_known.sum() >= COLLAPSE * expected:
        return None
    return (
        f"only {is_known.sum():,} of the new events' {len(arrived):,} {role}s are known, where "
        f"about {expected:,.0f} would be usual, as if IDs were written in another way (new: "
        f"{ids[arrived[~is_known][0]]!r}; old: {ids[codes[old][0]]!r})"
    )


def _dates(days: Array) -> str:
    """Formats the first and last of the given days as a range of dates."""
    first, last = date(days.min()), date(days.max())
    return first if first == last else f"{first} to {last}"
