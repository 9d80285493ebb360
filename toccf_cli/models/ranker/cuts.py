"""Chooses the training cuts: earlier moments of a view, whose next events are now known.

Cuts in time are anchored to the calendar or to the log's start, and never to its end. So a later
view has the same cuts, and can reuse what was computed for them. Under last-out, each user's
history is instead cut near its own end.

A period is one horizon long. A forest is one of the boosted models that the ranker averages.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import TEST, TRAIN, VALID, in_order
from toccf_cli.data.hashes import id_hashes, mix
from toccf_cli.data.interactions import Array
from toccf_cli.data.item_table import UNDATED, ItemTable
from toccf_cli.data.options import DataOptions, SplitKind
from toccf_cli.data.orders import events_from_end, orders_from_end
from toccf_cli.data.periods import Horizon, Period
from toccf_cli.data.signals import KIND, separate
from toccf_cli.data.tasks import Task, TaskKind
from toccf_cli.data.timeline import Timeline
from toccf_cli.data.view import CoreView, View
from toccf_cli.models.ranker.table_features import TABLE_VERSION

MOST_CUTS, FEWEST_CUTS = 40, 3
EVENT_BUDGET = 12_000_000  # events that one forest's cuts may read, unless that leaves too few cuts
FEWEST_EVENTS = 50  # that must lie before a cut
LAST_OUT_USERS = 20_000  # under last-out, cuts are added until their users add up to this


class Cut(NamedTuple):
    """Describes one training cut. Its task is made only if its training set is not cached."""

    number: int  # its period's number; under last-out, its targets' place from a history's end
    events: int  # how many events lie before the end of its period
    key: str  # a cache key, which changes if any of those events does
    task: Callable[[], Task | None]  # returns None if there is nothing to learn from


def affordable_cuts(events: int) -> int:
    """Returns how many cuts a forest learns from, which is fewer for a log with more events."""
    return int(np.clip(EVENT_BUDGET // events, FEWEST_CUTS, MOST_CUTS))


def cuts_in_time(view: View, task_kind: TaskKind) -> list[Cut]:
    """Returns a cut at the start of each whole period that has events, latest first.

    A period is skipped if fewer events lie before it than in it, or fewer than FEWEST_EVENTS.
    """
    assert task_kind.horizon is not None
    view, timeline = _timeline(view, task_kind)
    times, all_events = view.events.times, view.full_view.events
    hashes = all_events.hashes(slice(None))
    if KIND in all_events.columns:
        hashes = mix(hashes ^ id_hashes(view.kind_names, 0, b"")[all_events.columns[KIND]])
    prefix_hashes = np.cumsum(mix(hashes + np.arange(len(hashes), dtype=np.uint64)))

    table_key = _table_keys(view, timeline.catalog)

    def task(period: Period) -> Task | None:
        known = timeline.events.times < period.cut
        if _has_empty_core(timeline, known):
            return None
        past = timeline.before(period.cut)
        if timeline.signals is None:  # with signals, `_timeline` has reordered the events
            past.view.take_order_from(view, past.learnt)
        return timeline.period_task(period, past)

    cuts = []
    for number, cut, until in _periods(times, task_kind.horizon).tolist():
        first, stop = np.searchsorted(times, (cut, until)).tolist()
        if max(FEWEST_EVENTS, stop - first) <= first < stop:
            stop = int(np.searchsorted(all_events.times, until))  # with the signals
            key = f"{cut} {until} {stop} {prefix_hashes[stop - 1]} {timeline.options.k_core}"
            key += table_key(cut)
            cuts.append(Cut(number, stop, key, partial(task, Period(cut, until))))
    return cuts[::-1]


def _periods(times: Array, horizon: Horizon) -> Array:
    """Returns a row for each whole period, with its number, its start and its end.

    Under a horizon such as 2%, a period holds that share of the events up to its end.
    """
    if horizon.length:
        numbers = np.unique(times // horizon.length)
        numbers = numbers[(numbers + 1) * horizon.length <= times[-1] + 1]
        return np.column_stack((numbers, numbers * horizon.length, (numbers + 1) * horizon.length))
    growth = -np.log1p(-float(horizon.share))
    steps = (np.log(np.arange(1, len(times) + 1)) / growth).astype(np.int64)
    numbers, firsts = np.unique(steps, return_index=True)
    return np.column_stack((numbers[:-1], times[firsts[:-1]], times[firsts[1:]]))


def cuts_by_user(view: View, task_kind: TaskKind) -> list[Cut]:
    """Returns cuts whose targets are each user's last event or order, the one before, and so on."""
    table_key = "" if view.catalog is None else catalog_key(view)
    view, timeline = _timeline(view, task_kind)
    events = timeline.events
    n_later, lengths = (orders_from_end if task_kind.last_basket else events_from_end)(events)
    n_events = int(view.full_view.counts.sum())

    def task(depth: int) -> Task | None:
        parts = np.where(n_later == depth - 1, np.int8(VALID), np.int8(TEST))
        parts[(n_later >= depth) | (lengths <= depth)] = TRAIN
        # Without repeats, a pair belongs to the part of its first event.
        scored = parts if task_kind.keep_repeats else np.minimum.reduceat(parts, events.pair_starts)
        if VALID not in scored or _has_empty_core(timeline, parts == TRAIN):
            return None
        return replace(timeline, events=replace(events, parts=parts)).split_task("valid")

    deepest = min(affordable_cuts(n_events), -(-LAST_OUT_USERS // view.n_users))
    return [
        Cut(
            depth,
            n_events,
            f"{view.full_key} {depth} {timeline.options.k_core}{table_key}",
            partial(task, depth),
        )
        for depth in range(1, min(deepest, int(lengths.max()) - 1) + 1)
    ]


def catalog_key(view: View) -> str:
    """Hashes the features of the items that were known at the view's cut or at any earlier one."""
    table = view.catalog
    assert table is not None
    source = view.unfiltered if isinstance(view, CoreView) else view
    offered = np.flatnonzero(table.on_offer(view.cut or view.full_view.now))
    rows = view.catalog_rows[: view.n_known], table.rows_of(source.full_view.item_ids), offered
    return f"{TABLE_VERSION} {table.features_key(np.concatenate(rows))}"


def _table_keys(view: View, table: ItemTable | None) -> Callable[[int], str]:
    """Returns a function that hashes the features of the items that were known at a cut."""
    if table is None:
        return lambda cut: ""
    rows, events = table.rows_of(view.full_view.item_ids), view.full_view.events
    first_times = np.full(len(table.item_ids) + 1, UNDATED)  # the spare last place takes row -1
    np.minimum.at(first_times, rows[events.items], events.times)
    hashes = table.hashes if table.added is None else mix(table.hashes ^ table.added.view("u8"))
    return lambda cut: f" {hashes[(first_times[:-1] < cut) | table.on_offer(cut)].sum()}"


def _timeline(view: View, task_kind: TaskKind) -> tuple[View, Timeline]:
    """Returns the events to cut, both as a view and as a timeline.

    Later events helped to decide who is in a k-core, so cutting the core itself would leak them.
    Each cut takes a core of the unfiltered events instead. A window needs no such care, since its
    start does not depend on what users chose.
    """
    split: SplitKind = "next-item" if task_kind.next_event else "chronological"
    if task_kind.last_out:
        split = "last-basket" if task_kind.last_basket else "last-out"
    options = DataOptions(
        split=split,
        targets="every" if task_kind.every_target else "last",
        repeats="keep" if task_kind.keep_repeats else "drop",
        k_core=view.k if isinstance(view, CoreView) else 0,
    )
    source = view.unfiltered if isinstance(view, CoreView) else view
    if source.all_events is None:
        return source, Timeline(source.as_events(), options, catalog=view.catalog)
    # The view's item codes would leak which items later became targets, so items get new codes.
    targets, signals = separate(in_order(source.all_events.as_events(), source.seed))
    return source, Timeline(targets, options, signals=signals, catalog=view.catalog)


def _has_empty_core(timeline: Timeline, known: Array) -> bool:
    """Tells whether the k-core filter would remove all the events that the mask `known` picks."""
    return timeline.options.k_core > 1 and not timeline.learnt(known)[0].any()
