"""Turns a task with a list for each user into one with a list for each of their targets."""

from dataclasses import replace

import numpy as np

from toccf_cli.data.events import VALUE, Events, positions, run_starts, sort_order, used_codes
from toccf_cli.data.interactions import Array, Interactions
from toccf_cli.data.prefixes import Prefixes, PrefixSource
from toccf_cli.data.signals import KIND, NEVER, TARGET, joined
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import for_models


def has_history(events: Events, so_far: Array, signals: Events | None) -> Array:
    """Marks the events `so_far` that follow another of their user's, or one of their signals."""
    rows = np.flatnonzero(so_far)
    rows = rows[events.select(rows).user_order()]
    firsts = rows[run_starts(events.users[rows])]
    first_signals = np.full(len(events.user_ids), NEVER)
    if signals is not None:
        np.minimum.at(first_signals, signals.users, signals.times)
    found = so_far.copy()
    found[firsts] = first_signals[events.users[firsts]] < events.times[firsts]
    return found


def with_every_target(
    task: Task, events: Events, targets: Array, told: Array, signals: Events | None, items: Array
) -> Task:
    """Gives each of the `targets` a row, and as its history the `told` events before it.

    `events` are all that the task's users did up to the end of its period, and `signals` those of
    theirs that a history may hold. `items` are the codes of the task's items, in their order.
    """
    order = events.user_order()
    codes = positions(items, max(len(events.item_ids), int(items.max()) + 1))
    users = used_codes(events.users, len(events.user_ids))
    rows = positions(users, len(events.user_ids))

    def recoded(log: Events) -> Events:
        log = replace(log, user_ids=task.truth.user_ids, item_ids=task.truth.item_ids)
        return replace(log, users=rows[log.users], items=codes[log.items])

    events, told = recoded(events.select(order)), told[order]
    places = np.flatnonzero(targets[order])
    held = events.select(places)
    # A model can make nothing of an item that it never saw.
    shown = told & (events.items >= 0) & (events.items < task.train.n_items)
    histories = _prefixes(events, shown, places, task.train.item_ids)
    if signals is not None and task.signal_rows is not None:
        wider = _with_signals(
            task, events, told, places, recoded(signals.select(signals.user_order()))
        )
        all_kinds = wider, task.signal_rows[held.users]
        histories = Prefixes(histories.source, histories.firsts, histories.stops, all_kinds)
    arrays = np.arange(len(held) + 1), held.items, held.times, np.ones(len(held), np.int32)
    return replace(
        task,
        truth=Interactions(*arrays, held.user_ids[held.users], held.item_ids),
        train_rows=task.train_rows[held.users],
        fresh=histories,
        trimmed=None if task.trimmed is None else task.trimmed.take(held.users),
        signal_rows=None if task.signal_rows is None else task.signal_rows[held.users],
        worth=None if task.worth is None else np.nan_to_num(held.columns[VALUE]),
        segments=None if task.segments is None else task.segments[held.users],
        event_numbers=places - np.searchsorted(events.users, held.users) + 1,
    )


def _prefixes(events: Events, shown: Array, places: Array, item_ids: Array) -> Prefixes:
    """Returns the `shown` events before each of the `places`. The events are in sequence."""
    columns, labels = for_models(events.columns), for_models(events.labels)
    sequences = replace(events, columns=columns, labels=labels).select(shown).by_user()
    stops = (np.cumsum(shown) - shown)[places]
    source = PrefixSource(sequences, item_ids)
    return Prefixes(source, sequences.indptr[events.users[places]], stops)


def _with_signals(
    task: Task, events: Events, told: Array, places: Array, signals: Events
) -> Prefixes:
    """Returns the prefixes of all kinds. A signal at a target's very time comes after it."""
    view = task.train.widest
    code_of = {name: code for code, name in enumerate(view.labels[KIND])}
    kinds = np.array([code_of.get(name, -1) for name in signals.labels[KIND]], np.int8)
    signals = replace(signals, columns={KIND: kinds[signals.columns[KIND]]}, labels=view.labels)
    both = joined(events, signals)
    kinds = both.columns[KIND]
    order = sort_order(both.users, both.times, kinds != TARGET)
    shown = np.append(np.ones(len(signals), bool), told)
    shown &= (both.items >= 0) & (both.items < view.n_items) & (kinds >= 0)
    places = positions(order, len(order))[len(signals) + places]
    return _prefixes(both.select(order), shown[order], places, view.item_ids)
