"""Earlier moments of a view at which the task can be rehearsed, as the answer is now known.

They are anchored to the calendar or to the log's start, never to its end, so that a later view
meets the same ones.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import TEST, TRAIN, VALID
from toccf_cli.data.hashes import event_hashes, id_hashes, mix
from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions
from toccf_cli.data.periods import Horizon, Period
from toccf_cli.data.tasks import Task, TaskKind
from toccf_cli.data.timeline import Timeline
from toccf_cli.data.view import View

MOST_CUTS, FEWEST_CUTS = 40, 3
EVENTS_READ = 12_000_000  # over all of one forest's cuts, unless that leaves too few
LEAST_PAST = 50  # events before a cut
LAST_OUT_USERS = 20_000  # over all cuts


class Cut(NamedTuple):
    number: int  # rises by one with each period
    events: int  # those before its end
    key: str  # tells of those events
    task: Callable[[], Task | None]  # None if it has no target


def affordable_cuts(events: int) -> int:
    return int(np.clip(EVENTS_READ // events, FEWEST_CUTS, MOST_CUTS))


def cuts_in_time(view: View, task_kind: TaskKind) -> list[Cut]:
    """The whole periods that have events, latest first."""
    assert task_kind.horizon is not None
    users, items, times = view.events.users, view.events.items, view.events.times
    timeline = _timeline(view, task_kind)
    hashes = id_hashes(view.user_ids, view.seed, b"user")[users]
    lots = event_hashes(hashes, id_hashes(view.item_ids, view.seed, b"item")[items], times)
    digests = np.cumsum(mix(lots + np.arange(len(lots), dtype=np.uint64)))

    def task(period: Period) -> Task | None:
        return timeline.period_task(period, timeline.before(period.cut))

    cuts = []
    for number, cut, until in _periods(times, task_kind.horizon).tolist():
        first, stop = np.searchsorted(times, (cut, until)).tolist()
        if max(LEAST_PAST, stop - first) <= first < stop:
            key = f"{cut} {until} {stop} {digests[stop - 1]}"
            cuts.append(Cut(number, stop, key, partial(task, Period(cut, until))))
    return cuts[::-1]


def _periods(times: Array, horizon: Horizon) -> Array:
    """Rows of number, cut and end. A share is one of the events up to the period's end."""
    if horizon.length:
        numbers = np.unique(times // horizon.length)
        numbers = numbers[(numbers + 1) * horizon.length <= times[-1] + 1]
        return np.column_stack((numbers, numbers * horizon.length, (numbers + 1) * horizon.length))
    growth = -np.log1p(-float(horizon.share))
    steps = (np.log(np.arange(1, len(times) + 1)) / growth).astype(np.int64)
    numbers, firsts = np.unique(steps, return_index=True)
    return np.column_stack((numbers[:-1], times[firsts[:-1]], times[firsts[1:]]))


def cuts_by_user(view: View, task_kind: TaskKind) -> list[Cut]:
    """Each user's last event as the target, then their last but one, and so on."""
    timeline, sequences = _timeline(view, task_kind), view.sequences
    events = timeline.events

    def task(depth: int) -> Task | None:
        parts = np.full(len(events), TRAIN, np.int8)
        for left in range(depth, 0, -1):
            spare = (parts == TRAIN) & (sequences.lengths[events.users] > depth)
            parts[events.last_of_users(np.flatnonzero(spare))] = VALID if left == 1 else TEST
        if not _any_new(parts):
            return None
        return replace(timeline, events=replace(events, parts=parts)).split_task("valid")

    def _any_new(parts: Array) -> bool:
        if task_kind.keep_repeats:
            return bool((parts == VALID).any())
        return bool((parts[events.pair_starts] == VALID).any())

    deepest = min(affordable_cuts(len(events)), -(-LAST_OUT_USERS // view.n_users))
    return [
        Cut(depth, len(events), f"{view.key} {depth}", partial(task, depth))
        for depth in range(1, min(deepest, int(sequences.lengths.max()) - 1) + 1)
    ]


def _timeline(view: View, task_kind: TaskKind) -> Timeline:
    options = DataOptions(
        split="last-out"
        if task_kind.last_out
        else "next-item"
        if task_kind.next_event
        else "chronological",
        repeats="keep" if task_kind.keep_repeats else "drop",
    )
    return Timeline(view.as_events(), options)
