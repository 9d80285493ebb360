"""Summarises a split, and warns of anything that would spoil an experiment on it."""

from typing import cast

import numpy as np

from toccf_cli.data.events import (
    LATER,
    OUTLIER,
    PARTS,
    TRAIN,
    VALID,
    Events,
    run_starts,
    sort_order,
    used_codes,
)
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import EventCounts, Manifest, PartSummary, iso, share
from toccf_cli.data.options import DataOptions
from toccf_cli.data.outlier_times import OUTLIER_RULES, plausible_span
from toccf_cli.data.prefixes import Prefixes
from toccf_cli.data.split import MAX_OUTLIER_SHARE, Split
from toccf_cli.data.timeline import HeldOut, stage_for
from toccf_cli.errors import ToccfError

BINS = 60  # in the report's histogram of events over time
FEW_USERS = 100  # fewer warm test users than this cannot tell models apart
# Warnings flag more times than fits treat as outliers, since a false alarm does little harm. The
# extra rule flags up to half of the events, if they lie beyond a gap of over 365 days.
WARNING_RULES = (*OUTLIER_RULES, (0.5, 365))


def repeat_shares(events: Events, parts: Array, refits: bool) -> dict[str, float]:
    """Returns the share of each held-out part's pairs that training already had.

    With `refits`, training for `test` includes `valid`.
    """
    if len(events.pair_starts) == len(events):
        return {"valid": 0.0, "test": 0.0}
    train, valid, test = (
        np.logical_or.reduceat(parts == part, events.pair_starts) for part in range(len(PARTS))
    )
    return {
        "valid": float((valid & train).sum() / max(1, valid.sum())),
        "test": float((test & (train | (valid & refits))).sum() / max(1, test.sum())),
    }


def describe_parts(split: Split) -> dict[str, PartSummary]:
    """Counts each part's pairs, users and items, and a held-out part's cold users and items."""
    events, parts, pairs = split.timeline.events, split.kept_parts, split.pairs
    repeats = repeat_shares(events, events.parts, split.refits)
    known_users = np.zeros(len(events.user_ids), bool)
    known_items = np.zeros(len(events.item_ids), bool)
    options, summaries = split.timeline.options, {}
    for name, part_pairs in pairs.items():
        code = PARTS.index(name)
        times = events.times[parts == code]
        users = part_pairs.users[run_starts(part_pairs.users)]
        items = used_codes(part_pairs.items, len(known_items))
        part = summaries[name] = PartSummary(
            pairs=len(part_pairs),
            events=len(times),
            users=len(users),
            items=len(items),
            first=iso(times.min()),
            last=iso(times.max()),
        )
        if code != TRAIN:
            warm = known_users[users]
            unseen = ~known_items[part_pairs.items]
            if split.timeline.signals is not None:
                task = split.timeline.split_task(cast(HeldOut, name))
                warm = task.history_lengths > 0
                past = split.timeline.at(stage_for(cast(HeldOut, name), options))
                unseen = ~np.isin(part_pairs.items, split.timeline.candidates(past))
            elif options.split == "next-item" or (name, options.valid_role) == ("test", "history"):
                # A history then holds events that no fit has learnt from.
                task = split.timeline.split_task(cast(HeldOut, name))
                warm = task.history_lengths > 0
            if options.every_target and isinstance(prefixes := task.fresh, Prefixes):
                part.targets = len(warm)
                # A history is shortened if the part that models see starts after its first event.
                part.shortened = int(np.count_nonzero(prefixes.starts > prefixes.firsts))
            part.warm_users = int(warm.sum())
            part.cold_users = part.lists - part.warm_users
            part.unseen_item_share = float(np.mean(unseen))
            part.repeat_share = repeats[name]
        if code == TRAIN:
            known_users[users] = known_items[items] = True
        elif code == VALID and split.refits:
            learnt = split.timeline.learnt(events.parts <= VALID)[0]
            known_users[:] = known_items[:] = False
            known_users[events.users[learnt]] = known_items[events.items[learnt]] = True
    return summaries


def timeline(events: Events, parts: Array, names: list[str]) -> EventCounts:
    """Counts the events of the parts in `names` over time, for the report's figure."""
    times = {name: events.times[parts == PARTS.index(name)] for name in names}
    first = min(int(part_times.min()) for part_times in times.values())
    step = (max(int(part_times.max()) for part_times in times.values()) - first) // BINS + 1
    return EventCounts(
        edges=[iso(first + step * n) for n in range(BINS + 1)],
        counts={
            name: np.bincount((part_times - first) // step, minlength=BINS).tolist()
            for name, part_times in times.items()
        },
    )


def tied_targets(split: Split) -> dict[str, int]:
    """Counts the targets that share their time with another of their user's items."""
    if split.timeline.options.split not in ("last-out", "next-item"):
        return {}
    return {name: _tied(split, PARTS.index(name)) for name in split.pairs if name != "train"}


def _tied(split: Split, part: int) -> int:
    """Counts one part's targets that share their time with another of their user's items."""
    events, options = split.timeline.events, split.timeline.options
    eligible = split.kept_parts == part
    if options.split == "next-item" and not options.keeps_repeats:
        eligible &= np.isin(np.arange(len(events)), events.pair_starts, kind="table")
    if options.every_target:
        order = np.flatnonzero(eligible)
        order = order[sort_order(events.users[order], events.times[order])]
        user_times = events.users[order], events.times[order]
        return len(run_starts(*user_times, events.items[order])) - len(run_starts(*user_times))
    last = events.last_of_users(np.flatnonzero(eligible))
    target_of = np.full(len(events.user_ids), -1)
    target_of[events.users[last]] = last
    target = target_of[events.users]
    tied = (
        (target >= 0)
        & (events.times == events.times[target])
        & (events.items != events.items[target])
    )
    tied &= eligible | (options.split == "last-out")
    return len(used_codes(events.users[tied], len(events.user_ids)))


def time_warnings(events: Events, parts: Array, manifest: Manifest) -> list[str]:
    """Warns of times that were probably written or read wrongly.

    `parts` has each event's part, or -1 if the split dropped it. If many times lie far before the
    rest, this raises an error instead.
    """
    column = next(
        (f" in {chosen.column}" for chosen in manifest.columns if chosen.role == "time"), ""
    )
    times, training_times = events.times[events.parts < LATER], events.times[parts == TRAIN]
    first_learnt, options = int(training_times.min()), manifest.options
    warnings = []
    if outliers := int(np.count_nonzero(events.parts == OUTLIER)):
        end = int(events.times[events.parts != OUTLIER].max())
        remedy = f", or drop them with --test-until {iso(end + DAY)[:10]}"
        warnings.append(
            f"{share(outliers, len(events), 'events')} have times{column} far after the rest (up "
            f"to {iso(events.times.max())[:10]}, while the others end on {iso(end)[:10]}), so they "
            "are not scored, and a final fit counts them as of that day; mend them"
            f"{remedy * (not options.given_parts)}."
        )
    _refuse_early_outliers(times, first_learnt, column)
    distant = _distant_times(times, first_learnt, column, options)
    warnings += distant or _distant_times(training_times, first_learnt, column, options)
    if training_times.min() // DAY == training_times.max() // DAY:
        warnings.append(
            "All training events fall on one day, so every time weight is the same and TSL equals "
            "FISM; check --time and --time-unit."
        )
    copies = len(events) - len(run_starts(events.users, events.items, events.times))
    if copies > 0.3 * len(events):
        warnings.append(
            f"{copies:,} events repeat another's user, item and time; check that no export is "
            "included twice."
        )
    return warnings


def _refuse_early_outliers(times: Array, first_learnt: int, column: str) -> None:
    """Refuses a log with many times far before the rest, as when two time units are mixed.

    The log passes if `first_learnt`, the first time that a fit would see, is not among them.
    """
    first = plausible_span(times)[0]
    if first_learnt < first and len(early := times[times < first]) > MAX_OUTLIER_SHARE * len(times):
        raise ToccfError(
            f"{share(len(early), len(times), 'events')} have times{column} far before the rest "
            f"(from {iso(early.min())[:10]}, while the others start on {iso(first)[:10]}); mend "
            "them if they are a placeholder or in another unit, or drop them with --window "
            f"{(first - early.max()) // DAY}."
        )


def _distant_times(times: Array, first_learnt: int, column: str, options: DataOptions) -> list[str]:
    """Warns of times that lie apart from the rest, but are not treated as outliers.

    `column` is a phrase for the messages, such as " in date", or is empty.
    """
    first, last = plausible_span(times, WARNING_RULES, allow_pauses=False)
    sample = times[:: len(times) // 100_000 + 1]  # ample for percentiles, and quick
    low, high = (
        np.quantile(sample, 0.01, method="higher"),
        np.quantile(sample, 0.99, method="lower"),
    )
    reach = max(high - low, 30 * DAY)
    # The start gets more slack, since logs often begin slowly but end abruptly.
    first, last = max(first, low - 3 * reach), min(last, high + reach)

    def tally(n_events: int) -> str:
        return f"{share(n_events, len(times), 'events')} have times{column}"

    warnings = []
    if late := int(np.count_nonzero(times > last)):
        end = int(times[times <= last].max())
        warnings.append(
            f"{tally(late)} far after the rest (up to {iso(times.max())[:10]}, while the others "
            f"end on {iso(end)[:10]}), and are taken for real events after a pause; mend them if "
            "they are not."
        )
    windowed_out = options.window is not None and first_learnt >= first
    if not windowed_out and (early := int(np.count_nonzero(times < first))):
        start = int(times[times >= first].min())
        flag = "--window" if options.window is None else "a shorter --window"
        warnings.append(
            f"{tally(early)} far before the rest (from {iso(times.min())[:10]}, while the others "
            f"start on {iso(start)[:10]}); check them for a placeholder date or another unit, "
            f"or drop them with {flag}."
        )
    return warnings


def split_warnings(manifest: Manifest, n_events: int) -> list[str]:
    """Warns of what limits an experiment on the split, such as leaks or too few users."""
    options, train, test = manifest.options, manifest.parts["train"], manifest.parts["test"]
    warnings = []
    if options.core > 1:
        warnings.append(
            f"--core {options.core} looks at the future: held-out events help to decide which "
            "users and items are kept. --k-core does not."
        )
    if options.task_kind.last_out:
        warnings.append(
            f"{options.split} lets the future leak across users: one user's training events may "
            "come after another's test event. --split chronological does not."
        )
    elif options.given_parts and train.last.rstrip("Z") > test.first.rstrip("Z"):
        warnings.append(
            "Some training events come after test events, so this split lets the future leak "
            "and says little about time-aware models."
        )
    tie_breaker = "the seed" if options.ties == "hash" else "the file's order"
    tied = manifest.tied_targets.get("test", 0)
    if options.ties == "hash" and tied > max(10, 0.05 * test.lists):
        warnings.append(
            f"{share(tied, test.lists, 'test targets')} share their time with another of the "
            "user's items, so the seed chose them; if the file is in the true order, give "
            "--ties file."
        )
    if manifest.tied_at_cut > max(10, 0.05 * n_events) and not options.task_kind.last_out:
        warnings.append(
            f"{manifest.tied_at_cut:,} events share their time with a cut, so {tie_breaker} and "
            "not the time decides their part; use finer times, or cut by days with --horizon."
        )
    filter_advice = _filter_advice(manifest)
    cold_share = {
        name: (part.cold_users or 0) / part.lists for name, part in manifest.parts.items()
    }
    # The fit for `valid` has fewer events, so a filter may spoil tuning and not affect `test`.
    name = "valid" if filter_advice and cold_share["test"] <= 0.5 and manifest.has_valid else "test"
    if cold_share[name] > 0.5:
        remedy = "; read the warm group too" * bool(manifest.parts[name].warm_users)
        warnings.append(
            f"{cold_share[name]:.0%} of {name} users have no history, so the overall figures "
            f"mostly measure popularity{remedy}.{filter_advice}"
        )
    if 0 < (test.warm_users or 0) < FEW_USERS:
        warnings.append(
            f"Only {test.warm_users} test users have a history, too few to tell personalised "
            "models apart."
        )
    if (test.unseen_item_share or 0) > 0.5:
        warnings.append(
            f"{test.unseen_item_share:.0%} of test pairs have an item that training never saw, "
            f"which no model can recommend.{filter_advice or _later_cut_advice(options)}"
        )
    if not options.keeps_repeats and (test.repeat_share or 0) > 0.2:
        warnings.append(
            f"{test.repeat_share:.0%} of the test period's pairs are repeats and were dropped; "
            "if choosing an item again counts, use --repeats keep."
        )
    return warnings


def _filter_advice(manifest: Manifest) -> str:
    """Returns advice about --k-core and --window if they drop much of `train`, or else ""."""
    options, kept = manifest.options, manifest.parts["train"].events
    dropped = sum(
        step.dropped
        for step in manifest.steps
        if step.reason.startswith(("outside train's", "before train's"))
    )
    if dropped < 0.1 * (kept + dropped):
        return ""
    flags = [f"--k-core {options.k_core}"] * (options.k_core > 1)
    flags += [f"--window {options.window:g}"] if options.window else []
    as_papers = f" Papers filter the whole log, as --core {options.k_core} does."
    return (
        f" With {' and '.join(flags)}, {dropped / (kept + dropped):.0%} of the training events are "
        "dropped, since each fit is filtered by its own events and not by the whole log; leave "
        f"{'them' if len(flags) > 1 else 'it'} out to keep them."
        f"{as_papers * (options.k_core > 1)}"
    )


def _later_cut_advice(options: DataOptions) -> str:
    """Returns advice on moving the last cut later, or "" if this kind of split cannot."""
    if options.given_parts or options.task_kind.last_out:
        return ""
    if options.horizon:
        return " A shorter --horizon lowers that."
    return f" A later cut ({'--test-from' if options.test_from else '--shares'}) lowers that."
