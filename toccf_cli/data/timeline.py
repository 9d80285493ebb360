"""A data set's ordered events, and the one way in which views and tasks are made from them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from toccf_cli.data import filters
from toccf_cli.data.assignment import wants_valid
from toccf_cli.data.events import (
    LATER,
    OUTLIER,
    PARTS,
    TEST,
    TRAIN,
    VALID,
    Events,
    interactions,
    positions,
    run_starts,
    used_codes,
)
from toccf_cli.data.interactions import Array
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.options import DataOptions
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.data.periods import Horizon, Period, last_periods
from toccf_cli.data.tasks import Task
from toccf_cli.data.trimmed import trimmed_rows
from toccf_cli.data.view import CoreView, View
from toccf_cli.errors import ToccfError

HeldOut = Literal["valid", "test"]
# The moments of a split: when `train` is known, when `valid` is too, and the log's end.
Stage = Literal["train", "refit", "everything"]
LAST_PARTS = {"train": TRAIN, "refit": VALID, "everything": OUTLIER}


@dataclass(frozen=True, eq=False)
class Past:
    """A view, and which of the timeline's events it holds."""

    view: View
    learnt: Array
    known: Array  # those, and the ones that the window or the core left out


@dataclass(frozen=True, eq=False)
class Timeline:
    """All events of a data set, from which every view and every task is cut."""

    events: Events  # `in_order`, each with its part
    options: DataOptions
    catalog: ItemTable | None = None

    def last_time(self, known: Array | bool = True) -> int:
        """Returns the time of the last known event, leaving aside those with outlier times."""
        dated = known & (self.events.parts != OUTLIER)
        return plausible_span(self.events.times[dated if dated.any() else known])[1]

    def scored_times(self) -> Array:
        """Returns the times of the events that may be scored, by which the cuts are placed."""
        times: Array = self.events.times[self.events.parts < LATER]
        return times

    def learnt(self, known: Array) -> tuple[Array, int]:
        """Returns which known events the window and the core leave, and the time of the last."""
        now = self.last_time(known)
        known = self._in_window(known, now)
        if self.options.k_core > 1:
            known = known & ~filters.outside_core(self.events, known, self.options.k_core)
        return known, now

    def past(self, known: Array) -> Past:
        """Makes the view of a mask of known events. No other event has any say in it."""
        learnt, now = self.learnt(known)
        if not learnt.any():
            raise ToccfError(
                f"No event is left in the {self.options.k_core}-core at one of the cuts; prepare "
                "the data with a lower --k-core, or choose later cuts."
            )
        view = self._view(learnt, now)
        if self.options.k_core > 1:
            unfiltered = self._view(self._in_window(known, now), now)
            view = CoreView(**vars(view), unfiltered=unfiltered, k=self.options.k_core)
        return Past(view, learnt, known)

    def _in_window(self, known: Array, now: int) -> Array:
        if self.options.window is None:
            return known
        recent: Array = known & ~filters.before_window(self.events, now, self.options.window)
        return recent

    def _view(self, which: Array, now: int) -> View:
        """Makes the view of some events, in which any with a time after `now` counts as of now."""
        events = self.events.select(which)
        outliers = int(np.count_nonzero(events.times > now))
        np.minimum(events.times, now, out=events.times)
        return replace(View.of(events, outliers), catalog=self.catalog)

    def before(self, moment: int) -> Past:
        return self.past(self.events.times < moment)

    def at(self, stage: Stage) -> Past:
        return self.past(self.events.parts <= LAST_PARTS[stage])

    def periods(self, horizon: Horizon, count: int) -> list[Period]:
        return last_periods(self.scored_times(), horizon, count, self.options.moment("test_until"))

    def split_task(self, on: HeldOut) -> Task:
        """Makes the task of predicting `valid` or `test`."""
        past = self.at(stage_for(on, self.options))
        parts, part = self.events.parts, PARTS.index(on)
        as_history = part == TEST and self.options.valid_role == "history"
        task = self._task(past, parts, part, parts == VALID if as_history else None)
        assert task is not None  # `prepare` refuses an empty part
        return task

    def period_task(self, period: Period, past: Past, fresh_from: int | None = None) -> Task | None:
        """Makes the task of predicting a period, or returns None if it has no target.

        The events from `fresh_from` up to the cut join the users' histories, but not the fit.
        """
        times = self.events.times
        parts = np.where(times < period.cut, np.int8(TRAIN), np.int8(TEST))
        parts[times >= period.until] += 1
        fresh = None if fresh_from is None else (times >= fresh_from) & (parts == TRAIN)
        return self._task(past, parts, TEST, fresh)

    def _task(self, past: Past, parts: Array, part: int, fresh: Array | None) -> Task | None:
        """Makes a task whose targets are in `part`. The `fresh` events only join histories."""
        events, options = self.events, self.options
        targets = parts == part
        if not options.keeps_repeats:
            targets &= ~filters.repeats_elsewhere(events, parts, bool(options.given_parts))
        if options.split == "next-item":
            targets, lead_up = self._last_events(targets, parts == part)
            fresh = lead_up if fresh is None else fresh | lead_up
        if not targets.any():
            return None
        held = events.select(targets)
        truth = replace(held.pairs(), times=held.times[held.pair_starts])
        users = truth.users[run_starts(truth.users)]
        seen = used_codes(events.items[past.learnt], len(events.item_ids))
        unseen = np.setdiff1d(used_codes(truth.items, len(events.item_ids)), seen)
        task = Task(
            train=past.view,
            truth=interactions(truth, events.user_ids, events.item_ids, np.append(seen, unseen)),
            train_rows=self._rows(past.learnt)[users],
            keep_repeats=options.keeps_repeats,
        )
        if past.learnt is not past.known:
            task = replace(task, trimmed=trimmed_rows(events, past.known, past.learnt, users))
        if fresh is None:
            return task
        # A model can make nothing of an item that it never saw.
        told = past.learnt | fresh
        now = self.last_time(told)
        told &= np.isin(events.users, users) & np.isin(events.items, seen)
        known = events.select(told)
        np.minimum(known.times, now, out=known.times)
        return replace(task, fresh=View.of(known, item_codes=seen).take(self._rows(told)[users]))

    def _rows(self, which: Array) -> Array:
        """Returns each user's row in a view of those events, or -1."""
        size = len(self.events.user_ids)
        return positions(used_codes(self.events.users[which], size), size)

    def _last_events(self, eligible: Array, period: Array) -> tuple[Array, Array]:
        """Marks each user's last eligible event, and the period's events before it."""
        events = self.events
        if not self.options.keeps_repeats:
            firsts = np.zeros(len(events), bool)
            firsts[events.pair_starts] = True
            eligible = eligible & firsts
        last = events.last_of_users(np.flatnonzero(eligible))
        target_of = np.full(len(events.user_ids), -1)
        target_of[events.users[last]] = last
        rows = np.flatnonzero(period & (target_of[events.users] >= 0))
        target = target_of[events.users[rows]]
        keys = (events.times[rows], events.tie_ranks(rows), rows)
        limits = (events.times[target], events.tie_ranks(target), target)
        earlier = np.zeros(len(rows), bool)
        for key, limit in zip(reversed(keys), reversed(limits), strict=True):
            earlier = (key < limit) | ((key == limit) & earlier)
        targets, lead_up = np.zeros((2, len(events)), bool)
        targets[last] = lead_up[rows[earlier]] = True
        return targets, lead_up


def stage_for(on: HeldOut, options: DataOptions) -> Stage:
    """Returns the stage at which the models are fitted that are scored on a part."""
    refits = wants_valid(options) and options.valid_role == "refit"
    return "refit" if on == "test" and refits else "train"
