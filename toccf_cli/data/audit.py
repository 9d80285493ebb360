"""Figures that describe a split, and warnings about what would spoil an experiment on it."""

import re

import numpy as np

from toccf_cli.data.division import Division
from toccf_cli.data.events import PARTS, TRAIN, VALID, Events, run_starts, used_codes
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.manifest import EventCounts, Manifest, PartSummary, iso
from toccf_cli.data.read.columns import spelling

BINS = 60
FEW_USERS = 100
PLACEHOLDERS = {"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "-1", "0", "-", "?"}
PLACEHOLDERS |= {"unknown", "guest", "anonymous", "undefined", "(not set)"}


def repeat_shares(events: Events, parts: Array, refits: bool) -> dict[str, float]:
    """Of the pairs in each held-out period, the share that the periods learnt from have too."""
    if len(events.pair_starts) == len(events):
        return {"valid": 0.0, "test": 0.0}
    train, valid, test = (
        np.logical_or.reduceat(parts == part, events.pair_starts) for part in range(len(PARTS))
    )
    return {
        "valid": float((valid & train).sum() / max(1, valid.sum())),
        "test": float((test & (train | (valid & refits))).sum() / max(1, test.sum())),
    }


def describe_parts(split: Division) -> dict[str, PartSummary]:
    events, parts, pairs = split.timeline.events, split.kept_parts, split.pairs
    repeats = repeat_shares(events, events.parts, split.refits)
    known_users = np.zeros(len(events.user_ids), bool)
    known_items = np.zeros(len(events.item_ids), bool)
    described = {}
    for name, own in pairs.items():
        code = PARTS.index(name)
        times = events.times[parts == code]
        users = own.users[run_starts(own.users)]
        items = used_codes(own.items, len(known_items))
        part = described[name] = PartSummary(
            pairs=len(own),
            events=len(times),
            users=len(users),
            items=len(items),
            first=iso(times.min()),
            last=iso(times.max()),
        )
        if code != TRAIN:
            part.warm_users = int(known_users[users].sum())
            part.cold_users = len(users) - part.warm_users
            part.unseen_item_share = float(np.mean(~known_items[own.items]))
            part.repeat_share = repeats[name]
        if code == TRAIN:
            known_users[users] = known_items[items] = True
        elif code == VALID and split.refits:
            learnt = split.timeline.learnt(events.parts <= VALID)[0]
            known_users[:] = known_items[:] = False
            known_users[events.users[learnt]] = known_items[events.items[learnt]] = True
    return described


def timeline(events: Events, parts: Array, names: list[str]) -> EventCounts:
    times = {name: events.times[parts == PARTS.index(name)] for name in names}
    first = min(int(own.min()) for own in times.values())
    step = (max(int(own.max()) for own in times.values()) - first) // BINS + 1
    return EventCounts(
        edges=[iso(first + step * n) for n in range(BINS + 1)],
        counts={
            name: np.bincount((own - first) // step, minlength=BINS).tolist()
            for name, own in times.items()
        },
    )


def warnings(events: Events, parts: Array, manifest: Manifest) -> list[str]:
    training_times = events.times[parts == TRAIN]
    found = _stray_times(events.times) or _stray_times(training_times)
    if training_times.min() // DAY == training_times.max() // DAY:
        found.append(
            "All training events fall on one day, so every time weight is the same and TSL equals "
            "FISM; check --time and --time-unit."
        )
    copies = len(events) - len(run_starts(events.users, events.items, events.times))
    if copies > 0.3 * len(events):
        found.append(
            f"{copies:,} events repeat another's user, item and time; check that no export is "
            "included twice."
        )
    found += _odd_ids("user", events.users, events.user_ids)
    found += _odd_ids("item", events.items, events.item_ids)
    return found + _split_warnings(manifest, len(events))


def _stray_times(times: Array) -> list[str]:
    spread = times[:: len(times) // 100_000 + 1]  # ample for percentiles, and quick
    low, high = (
        np.quantile(spread, 0.01, method="higher"),
        np.quantile(spread, 0.99, method="lower"),
    )
    reach = max(high - low, 30 * DAY)
    found = []
    if late := np.count_nonzero(times > high + reach):
        found.append(
            f"{late:,} of the events lie far after the rest (up to {iso(times.max())[:10]}, while "
            f"99% end by {iso(high)[:10]}), which flattens every time weight of a model trained "
            "on them; mend them, or drop them with --test-until."
        )
    if early := np.count_nonzero(times < low - reach):
        found.append(
            f"{early:,} of the events lie far before the rest (from {iso(times.min())[:10]}, while "
            f"99% start by {iso(low)[:10]}); check them for a placeholder date or another unit, "
            "or drop them with --window."
        )
    return found


def _odd_ids(role: str, codes: Array, ids: Array) -> list[str]:
    found = []
    counts = np.bincount(codes)
    busiest = int(counts.argmax())
    if ids[busiest].lower() in PLACEHOLDERS and counts[busiest] > 10 * np.median(counts):
        found.append(
            f"The {role} {ids[busiest]!r} has {counts[busiest]:,} events and may stand for a "
            "missing value; if so, leave those cells empty."
        )
    if twins := _twins(ids):
        others = f" (and so do {len(twins) - 1:,} more pairs)" * (len(twins) > 1)
        found.append(
            "{!a} and {!a}".format(*min(twins)) + f" count as different {role}s{others}; "
            "if they are one, write the IDs in one way."
        )
    if basket := min((t for t in ids if t[0] == "[" and t[-1] == "]" and "," in t), default=None):
        found.append(
            f"The {role} {basket[:40]!r} looks like a list, but counts as one {role}; "
            f"give each {role} its own row."
        )
    dotted = sorted(text for text in ids if "." in text)
    if rounded := next((t for t in dotted if re.fullmatch(r"\d\.\d+[eE]\+\d+", t)), None):
        found.append(
            f"The {role} {rounded!r} looks like a long ID that was rounded as a number, which "
            f"merges different {role}s; export the column as text."
        )
    return found


def _twins(ids: Array) -> list[tuple[str, str]]:
    """Pairs of IDs that differ only in spelling."""
    if all(map(str.isdigit, ids)):
        return []
    firsts: dict[str, str] = {}
    pairs = ((firsts.setdefault(spelling(text), text), text) for text in sorted(ids))
    return [(first, text) for first, text in pairs if first != text]


def _split_warnings(manifest: Manifest, events: int) -> list[str]:
    options, train, test = manifest.options, manifest.parts["train"], manifest.parts["test"]
    found = []
    if options.split == "last-out":
        found.append(
            "last-out lets the future leak across users: one user's training events may come "
            "after another's test event. --split chronological does not."
        )
    elif options.given_parts and train.last.rstrip("Z") > test.first.rstrip("Z"):
        found.append(
            "Some training events come after test events, so this split lets the future leak "
            "and says little about time-aware models."
        )
    if manifest.tied_at_cut > max(10, 0.05 * events):
        found.append(
            f"{manifest.tied_at_cut:,} events share their time with a cut, so the seed and not "
            "the time decides their part; use finer times, or cut by dates with --test-from."
        )
    cold_share = (test.cold_users or 0) / test.users
    if cold_share > 0.5:
        found.append(
            f"{cold_share:.0%} of test users have no training events, so the overall figures "
            f"mostly measure popularity{'; read the warm group too' * bool(test.warm_users)}."
        )
    if 0 < (test.warm_users or 0) < FEW_USERS:
        found.append(
            f"Only {test.warm_users} test users have training events, too few to tell "
            "personalised models apart."
        )
    if (test.unseen_item_share or 0) > 0.5:
        found.append(
            f"{test.unseen_item_share:.0%} of test pairs have an item that training never saw, "
            "which no model can recommend; a later cut (--shares) lowers that."
        )
    if options.repeats == "drop" and (test.repeat_share or 0) > 0.2:
        found.append(
            f"{test.repeat_share:.0%} of the test period's pairs are repeats and were dropped; "
            "if choosing an item again counts, use --repeats keep."
        )
    return found
