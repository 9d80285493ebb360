"""Handles signals, the events that models may learn from but that are never scored.

A table with both targets and signals has the column KIND. Its code is 0 for a target. For a signal,
it is the position of the kind's name among the column's labels.
"""

from dataclasses import replace

import numpy as np

from toccf_cli.data.events import Events, positions, sort_order, used_codes
from toccf_cli.data.interactions import Array

KIND = "kind"
TARGET = 0
UNNAMED = "signal"  # the kind of any signal whose own kind has no name
NEVER = np.iinfo(np.int64).max  # a time later than any event's


def with_kinds(events: Events, kinds: Array, names: Array) -> Events:
    """Adds the column KIND. `kinds` are positions in `names`, or -1 for a target."""
    return replace(
        events,
        columns={**events.columns, KIND: (kinds + 1).astype(np.int8)},
        labels={**events.labels, KIND: np.array(["", *names], object)},
    )


def is_target(events: Events) -> Array:
    """Returns a mask of the targets."""
    if KIND not in events.columns:
        return np.ones(len(events), bool)
    mask: Array = events.columns[KIND] == TARGET
    return mask


def separate(events: Events) -> tuple[Events, Events | None]:
    """Returns the targets and the signals, which share their codes and keep their order.

    The targets keep every column but KIND, and the signals only that one.
    """
    if KIND not in events.columns:
        return events, None
    columns, labels, mask = dict(events.columns), dict(events.labels), is_target(events)
    with_kind_only = replace(
        events, columns={KIND: columns.pop(KIND)}, labels={KIND: labels.pop(KIND)}
    )
    targets = replace(events, columns=columns, labels=labels).select(mask)
    return targets, None if mask.all() else with_kind_only.select(~mask)


def joined(targets: Events, signals: Events | None) -> Events:
    """Concatenates the signals and then the targets, keeping no optional column but KIND."""
    if signals is None:
        return targets
    kinds = np.append(signals.columns[KIND], np.full(len(targets), TARGET, np.int8))
    return replace(
        signals,
        users=np.append(signals.users, targets.users),
        items=np.append(signals.items, targets.items),
        times=np.append(signals.times, targets.times),
        parts=np.append(signals.parts, targets.parts),
        places=None if targets.places is None else np.append(signals.places, targets.places),  # type: ignore[arg-type]
        columns={KIND: kinds},
    )


def followed_by_others(first: Array, codes: Array, size: int) -> Array:
    """Returns `first`, followed by the other distinct `codes` in ascending order.

    All the codes are below `size`.
    """
    present = np.zeros(size, bool)
    present[codes], present[first] = True, False
    return np.append(first, np.flatnonzero(present))


def renumbered(events: Events, users: Array, items: Array, kinds: Array) -> Events:
    """Keeps the events of the given users, items and kinds, and recodes them.

    Each new code is a position in `users`, `items` or `kinds`. The result is sorted by user, item
    and time.
    """
    names = events.labels[KIND]
    events = replace(
        events,
        users=positions(users, len(events.user_ids))[events.users],
        items=positions(items, len(events.item_ids))[events.items],
        user_ids=events.user_ids[users],
        item_ids=events.item_ids[items],
        columns={KIND: positions(kinds, len(names)).astype(np.int8)[events.columns[KIND]]},
        labels={KIND: names[kinds]},
    )
    kept = (events.users >= 0) & (events.items >= 0) & (events.columns[KIND] >= 0)
    events = events if kept.all() else events.select(kept)
    pairs = events.users.astype(np.int64) * len(items) + events.items
    # The signals and the targets were each in order, so a merge sort has little to do.
    order = np.argsort(pairs, kind="stable")
    pairs, times = pairs[order], events.times[order]
    unsorted = pairs[1:][(pairs[1:] == pairs[:-1]) & (times[1:] < times[:-1])]
    to_resort = np.flatnonzero(np.isin(pairs, unsorted))
    order[to_resort] = order[to_resort][sort_order(pairs[to_resort], times[to_resort])]
    return events.select(order)


def used_kinds(signals: Events) -> Array:
    """Returns TARGET, and the codes of the kinds that occur."""
    return np.append(TARGET, used_codes(signals.columns[KIND], len(signals.labels[KIND])))


def before_users_first(signals: Events, targets: Events, which: Array) -> Array:
    """Marks the signals that are earlier than all of their user's targets in the mask `which`.

    A signal at exactly a target's time is not marked, since it could give the target away.
    """
    first = np.full(len(targets.user_ids), NEVER)
    np.minimum.at(first, targets.users[which], targets.times[which])
    earlier: Array = signals.times < first[signals.users]
    return earlier
