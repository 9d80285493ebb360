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
    """Marks the events in the mask `so_far` that follow a target or signal of the same user."""
    rows = np.flatnonzero(so_far)
    rows = rows[events.select(rows).user_order()]
    firsts = rows[run_starts(events.users[rows])]
    first_signals = np.full(len(events.user_ids), NEVER)
    if signals is not None:
        np.minimum.at(first_signals, signals.users, signals.times)
    follows = so_far.copy()
    follows[firsts] = first_signals[events.users[firsts]] < events.times[firsts]
    return follows


def with_every_target(
    task: Task, events: Events, targets: Array, visible: Array, signals: Events | None, items: Array
) -> Task:
    """Returns a task with a row for each target, whose history is the user's earlier events.

    `events` are everything that the task's users did up to the end of its period. The masks
    `targets` and `visible` mark those to predict, and those that a history may hold. `signals` are
    the users' signals that a history may hold. `items` are the codes of the task's items, in order.
    """
    order = events.user_order()
    item_codes = positions(items, max(len(events.item_ids), int(items.max()) + 1))
    users = used_codes(events.users, len(events.user_ids))
    user_rows = positions(users, len(events.user_ids))

    def recoded(log: Events) -> Events:
        log = replace(log, user_ids=task.truth.user_ids, item_ids=task.truth.item_ids)
        return replace(log, users=user_rows[log.users], items=item_codes[log.items])

    events, visible = recoded(events.select(order)), visible[order]
    target_rows = np.flatnonzero(targets[order])
    held_out = events.select(target_rows)
    # Histories omit the items that the fit never saw, since a model cannot use them.
    shown = visible & (events.items >= 0) & (events.items < task.train.n_items)
    histories = _prefixes(events, shown, target_rows, task.train.item_ids)
    if signals is not None and task.signal_rows is not None:
        signal_prefixes = _with_signals(
            task, events, visible, target_rows, recoded(signals.select(signals.user_order()))
        )
        all_kinds = signal_prefixes, task.signal_rows[held_out.users]
        histories = Prefixes(histories.source, histories.firsts, histories.stops, all_kinds)
    arrays = (
        np.arange(len(held_out) + 1),
        held_out.items,
        held_out.times,
        np.ones(len(held_out), np.int32),
    )
    return replace(
        task,
        truth=Interactions(*arrays, held_out.user_ids[held_out.users], held_out.item_ids),
        train_rows=task.train_rows[held_out.users],
        fresh=histories,
        trimmed=None if task.trimmed is None else task.trimmed.take(held_out.users),
        signal_rows=None if task.signal_rows is None else task.signal_rows[held_out.users],
        target_values=None
        if task.target_values is None
        else np.nan_to_num(held_out.columns[VALUE]),
        segments=None if task.segments is None else task.segments[held_out.users],
        event_numbers=target_rows - np.searchsorted(events.users, held_out.users) + 1,
    )


def _prefixes(events: Events, shown: Array, target_rows: Array, item_ids: Array) -> Prefixes:
    """Returns each target's earlier `shown` events. `events` are sorted by user and time."""
    columns, labels = for_models(events.columns), for_models(events.labels)
    sequences = replace(events, columns=columns, labels=labels).select(shown).by_user()
    stops = (np.cumsum(shown) - shown)[target_rows]
    source = PrefixSource(sequences, item_ids)
    return Prefixes(source, sequences.indptr[events.users[target_rows]], stops)


def _with_signals(
    task: Task, events: Events, visible: Array, target_rows: Array, signals: Events
) -> Prefixes:
    """Returns the prefixes with signals included. A signal at a target's time comes after it."""
    view = task.train.full_view
    code_of = {name: code for code, name in enumerate(view.labels[KIND])}
    kinds = np.array([code_of.get(name, -1) for name in signals.labels[KIND]], np.int8)
    signals = replace(signals, columns={KIND: kinds[signals.columns[KIND]]}, labels=view.labels)
    all_events = joined(events, signals)
    kinds = all_events.columns[KIND]
    order = sort_order(all_events.users, all_events.times, kinds != TARGET)
    shown = np.append(np.ones(len(signals), bool), visible)
    shown &= (all_events.items >= 0) & (all_events.items < view.n_items) & (kinds >= 0)
    target_rows = positions(order, len(order))[len(signals) + target_rows]
    return _prefixes(all_events.select(order), shown[order], target_rows, view.item_ids)
