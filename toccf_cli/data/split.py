"""Divides a log into train, valid and test, and counts what each step drops."""

import hashlib
import json
from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.data import assignment, filters
from toccf_cli.data.events import (
    DROPPED,
    LATER,
    OUTLIER,
    PARTS,
    TEST,
    TRAIN,
    UNSCORED,
    Events,
    Pairs,
    in_order,
    interactions,
)
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import Step, iso, share
from toccf_cli.data.options import DataOptions
from toccf_cli.data.outlier_times import last_before_future, last_real_time, present_time
from toccf_cli.data.signals import KIND, is_target, separate
from toccf_cli.data.timeline import Timeline, stage_for
from toccf_cli.data.view import column_contents
from toccf_cli.errors import ToccfError

MAX_OUTLIER_SHARE = 0.1  # a log with a larger share of outlier times is refused
COMMON_REPEATS = 0.05  # repeats are kept by default if they are this share of the events or more


@dataclass(frozen=True)
class Split:
    """Holds a log whose events are assigned to parts, with the counts and notes for its audit."""

    timeline: Timeline
    kept_parts: Array  # each event's part, or DROPPED
    pairs: dict[str, Pairs]  # by part
    steps: list[Step]
    notes: list[str]

    @property
    def refits(self) -> bool:
        """Tells whether models are refitted on `train` and `valid` before `test` is scored."""
        return stage_for("test", self.timeline.options) == "refit"

    def fingerprint(self) -> str:
        """Hashes the parts' pairs and how they are used, the order of the items included."""
        events, options = self.timeline.events, self.timeline.options
        protocol: list[object] = [options.repeats, self.refits]
        # These are added only where they apply, so that other splits' fingerprints never change.
        protocol += ["next-item"] * (options.split == "next-item")
        protocol += ["every"] * options.every_target
        protocol += ["history"] * (options.valid_role == "history")
        protocol += [options.horizon] * bool(options.horizon)
        digest = hashlib.blake2b(json.dumps(protocol).encode(), digest_size=16)
        for name, pairs in self.pairs.items():
            part = interactions(pairs, events.user_ids, events.item_ids)
            ids = [name, part.user_ids.tolist(), part.item_ids.tolist()]
            digest.update(json.dumps(ids).encode())
            for array in (part.indptr, part.items, part.times, part.counts):
                digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
        if events.places is not None:
            digest.update(np.argsort(events.places[self.kept_parts != DROPPED]).astype("<i8").data)
        if (signals := self.timeline.signals) is not None:
            signals = signals.select(signals.parts <= TEST)
            kinds = column_contents(signals.columns, signals.labels)
            for array in (signals.hashes(slice(None)), signals.parts, *kinds):
                digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
        return digest.hexdigest()


def split_log(
    events: Events, options: DataOptions, steps: list[Step], skip_empty: bool = False
) -> Split:
    """Gives each event its part, and drops from the parts what the options leave out.

    `steps` are the audit's steps from reading the log. `skip_empty` passes over periods that have
    no events.
    """
    steps, notes = list(steps), list[str]()

    def count(reason: str, dropped: int) -> None:
        steps.append(Step(reason=reason, dropped=dropped, left=steps[-1].left - dropped))

    def drop(which: Array, reason: str, remedy: str) -> None:
        count(reason, int(np.count_nonzero(which & (parts != DROPPED))))
        parts[which] = DROPPED
        _require_events(parts, part_names, f"after dropping what is {reason}; {remedy}")

    if options.core > 1:
        kept = _whole_log_core(events, options.core)
        count(f"outside the whole log's {options.core}-core", int(np.count_nonzero(~kept)))
        events = events.select(kept)
    # No other step of a split reads the clock. The parts are stored, so they stay as time passes.
    has_explicit_cut = options.given_parts or options.test_from is not None
    times = events.times[is_target(events)] if KIND in events.columns else events.times
    end = (last_before_future if has_explicit_cut else last_real_time)(times, present_time())
    signals_end = end
    if len(times) < len(events):
        count("signals, which are learnt from but not scored", len(events) - len(times))
        signals_end = max(end, last_real_time(events.times, present_time()))
    if (until := options.moment("test_until")) is not None:
        if times.min() >= until:
            raise ToccfError(
                f"No event is left, since the log starts on {iso(times.min())}; "
                "give a later --test-until."
            )
        if (unwanted := (events.times > max(end, until - 1)) & is_target(events)).any():
            count("dated far after the rest", int(unwanted.sum()))
            events = events.select(~unwanted)
    del times
    events, signals = separate(in_order(events, options.seed, options.ties == "file"))
    if options.repeats is None:
        options, note = _settle_repeats(events, options)
        notes += filter(None, [note])
    part_names = [name for name in PARTS if name != "valid" or assignment.wants_valid(options)]
    events = replace(events, parts=_assign(events, options, end, skip_empty))
    timeline, parts = Timeline(events, options), events.parts.copy()
    _require_events(parts, part_names, _why_empty(timeline.scored_times(), options))
    if signals is not None:
        signal_parts = _assign_signals(signals, events, options, signals_end, skip_empty)
        timeline = replace(timeline, signals=replace(signals, parts=signal_parts))
    if (outliers := parts == OUTLIER).any():
        drop(outliers, "dated far after the rest, so not scored", "mend those times")
    if (later := parts == LATER).any():
        drop(later, f"on or after {options.test_until}", "give a later --test-until")
        notes.append(
            f"The {steps[-1].dropped:,} events from {options.test_until} on are not scored; a "
            "final fit learns from them."
        )
    if (unscored := parts == UNSCORED).any():
        drop(unscored, "after the last whole period", "choose another --horizon")
        notes.append(
            f"The {steps[-1].dropped:,} events from {iso(events.times[unscored].min())[:10]} on "
            "follow the last whole period, so they are not scored; a final fit learns from them."
        )
    if not options.keeps_repeats:
        which = filters.repeats_elsewhere(events, events.parts, options.parts_may_overlap)
        drop(which, "a repeat of a pair in another part", "use --repeats keep")
    if options.window is not None:
        in_train = parts == TRAIN
        windowed = Timeline(events, options.model_copy(update={"k_core": 0})).learnt(in_train)[0]
        drop(in_train & ~windowed, f"before train's last {options.window:g} days", "widen --window")
    if options.k_core > 1:
        which = filters.outside_core(events, parts == TRAIN, options.k_core)
        drop(which, f"outside train's {options.k_core}-core", "lower --k-core")
    pairs = {name: events.pairs(parts == PARTS.index(name)) for name in part_names}
    count("merged with the same pair in its part", steps[-1].left - sum(map(len, pairs.values())))
    return Split(timeline, parts, pairs, steps, notes)


def _whole_log_core(events: Events, k: int) -> Array:
    """Marks the targets' k-core, and the signals among its users and items."""
    targets = is_target(events)
    kept = filters.in_core_of(events, targets, k)
    if kept.any():
        return kept
    first_empty_k = bisect_left(
        range(min(k, len(events) + 1)),
        True,
        lo=1,
        key=lambda lower: not filters.in_core_of(events, targets, lower).any(),
    )
    remedy = f"give --core {first_empty_k - 1} or less" if first_empty_k > 2 else "leave out --core"
    raise ToccfError(
        f"--core {k} leaves no event, since the log has no set of users and items in which each "
        f"has {k} of the others; {remedy}."
    )


def _settle_repeats(events: Events, options: DataOptions) -> tuple[DataOptions, str]:
    """Chooses --repeats, and returns the updated options and a note for the audit.

    Repeats are kept if users often come back to an item on a later day.
    """
    days, starts = events.times // DAY, events.pair_starts
    repeats = int((days > np.repeat(days[starts], np.diff(starts, append=len(days)))).sum())
    when = " on a later day"
    if options.every_target:  # a session seldom outlasts a day, and each of its events is a target
        repeats, when = len(events) - len(starts), ""
    keep = repeats >= COMMON_REPEATS * len(events)
    chosen, other = ("keep", "drop") if keep else ("drop", "keep")
    note = (
        f"{share(repeats, len(events), 'events')} repeat a user's item{when}, so "
        f"repeats are {'kept' if keep else 'dropped'}; --repeats {other} changes that."
    )
    return options.model_copy(update={"repeats": chosen}), note if repeats else ""


def _assign(events: Events, options: DataOptions, end: int, skip_empty: bool) -> Array:
    """Returns each event's part: OUTLIER after `end`, and otherwise LATER from --test-until on."""
    until = options.moment("test_until")
    scored = events.times <= (end if until is None else min(end, until - 1))
    if scored.all():
        return assignment.assign(events, options, skip_empty)
    parts = np.where(events.times > end, np.int8(OUTLIER), np.int8(LATER))
    if (outliers := int(np.count_nonzero(parts == OUTLIER))) > MAX_OUTLIER_SHARE * len(events):
        remedy = f", or drop them with --test-until {iso(end + DAY)[:10]}"
        raise ToccfError(
            f"{share(outliers, len(events), 'events')} have times in the future or far after the "
            f"rest (up to {iso(events.times.max())[:10]}, while the others end on {iso(end)[:10]})"
            f"; check --time-format and --time-unit, mend them{remedy * (not options.given_parts)}."
        )
    parts[scored] = assignment.assign(events.select(scored), options, skip_empty)
    return parts


def _assign_signals(
    signals: Events, targets: Events, options: DataOptions, end: int, skip_empty: bool
) -> Array:
    """Returns each signal's part, using the same cuts as the targets."""
    scored = targets.select(targets.parts < LATER)
    parts = assignment.assign_signals(signals, scored, options, skip_empty)
    if (until := options.moment("test_until")) is not None:
        parts[signals.times >= until] = LATER
    parts[signals.times > end] = OUTLIER
    return parts


def _require_events(parts: Array, names: list[str], why: str) -> None:
    for name in names:
        if not (parts == PARTS.index(name)).any():
            raise ToccfError(f"The {name} part is empty {why}.")


def _why_empty(times: Array, options: DataOptions) -> str:
    if options.given_parts:
        return "after reading its file; check that file, --rating-above and --where"
    if options.split == "last-out":
        return "because no user has three events; choose another --split"
    if options.split == "last-basket":
        what = f"values of --order {options.order}" if options.order else "times"
        return (
            f"because no user has three orders, that is, events with three different {what}; "
            "name the column of order numbers with --order, or choose another --split"
        )
    if options.test_from is not None:
        span = f"{iso(times.min())} to {iso(times.max())}"
        return f"because of the dates; choose --valid-from and --test-from within {span}"
    return f"because there are only {len(times)} events; use a larger log or other --shares"
