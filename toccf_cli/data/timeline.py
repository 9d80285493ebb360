"""Holds a data set's ordered events, and makes every view and task from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from toccf_cli.data import filters
from toccf_cli.data.assignment import wants_valid
from toccf_cli.data.events import (
    LATER,
    OUTLIER,
    PARTS,
    SEGMENT,
    TEST,
    TRAIN,
    VALID,
    Events,
    interactions,
    positions,
    run_starts,
    used_codes,
)
from toccf_cli.data.every_target import has_history, with_every_target
from toccf_cli.data.interactions import Activity, Array
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.options import DataOptions
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.data.periods import Horizon, Period, last_periods
from toccf_cli.data.scoring_columns import pair_values, user_segments
from toccf_cli.data.signals import (
    before_users_first,
    followed_by_others,
    joined,
    renumbered,
    used_kinds,
)
from toccf_cli.data.tasks import Task
from toccf_cli.data.trimmed import trimmed_rows
from toccf_cli.data.view import CoreView, SignalView, View
from toccf_cli.errors import ToccfError

HeldOut = Literal["valid", "test"]
# A stage says what a fit knows: `train`, `train` and `valid`, or the whole log.
Stage = Literal["train", "refit", "everything"]
# This maps each stage to the code of the last part that is known at it.
LAST_PARTS = {"train": TRAIN, "refit": VALID, "everything": OUTLIER}


class SignalCodes(NamedTuple):
    """Holds a mask of the signals in a view, and the timeline's codes for the view's contents."""

    learnt: Array
    users: Array
    items: Array
    kinds: Array


@dataclass(frozen=True, eq=False)
class Past:
    """Holds a view, with masks that say which of the timeline's events it was made from."""

    view: View
    learnt: Array  # the targets in the view
    known: Array  # the targets before the cut, even those that --window or --k-core left out
    signals: SignalCodes | None = None  # None if the view has none


@dataclass(frozen=True, eq=False)
class Timeline:
    """Holds all the events of a data set, from which every view and every task is cut."""

    events: Events  # the targets, sorted by user, item and time, each with its part
    options: DataOptions
    catalog: ItemTable | None = None
    signals: Events | None = None  # also sorted and with parts, in the targets' codes

    @cached_property
    def signal_parts(self) -> Array:
        """Returns each signal's part, adjusted so that no signal gives a target away.

        A signal at or after its user's first target in `valid` or `test` moves to at least that
        part, unless the user supplied the split.
        """
        assert self.signals is not None
        parts, target_parts = self.signals.parts.copy(), self.events.parts
        for part in (VALID, TEST) if not self.options.given_parts else ():
            later = ~before_users_first(self.signals, self.events, target_parts == part)
            parts[later] = np.maximum(parts[later], part)
        return parts

    @property
    def end(self) -> int:
        """Returns the time of the last event of any kind, ignoring outlier times."""
        if self.signals is None:
            return self.last_time()
        return int(self.signals.times[self.signals.parts != OUTLIER].max(initial=self.last_time()))

    def last_time(self, known: Array | bool = True) -> int:
        """Returns the time of the last target in the mask `known`, ignoring outlier times."""
        dated = known & (self.events.parts != OUTLIER)
        return plausible_span(self.events.times[dated if dated.any() else known])[1]

    def scored_times(self) -> Array:
        """Returns the times of the events that may be scored, by which the cuts are placed."""
        times: Array = self.events.times[self.events.parts < LATER]
        return times

    def learnt(self, known: Array) -> tuple[Array, int]:
        """Returns a mask of the `known` events that pass --window and --k-core, and `now`.

        `now` is the time of the last known event, ignoring outlier times.
        """
        now = self.last_time(known)
        known = self._in_window(known, now)
        if self.options.k_core > 1:
            known = known & ~filters.outside_core(self.events, known, self.options.k_core)
        return known, now

    def past(self, known: Array, signals: Array | None = None, cut: int | None = None) -> Past:
        """Makes a view from masks of the known targets and signals. No other event affects it.

        It takes from the table of items those on offer at `cut`, or else at the last known event.
        """
        past = self._filtered_past(known, signals)
        if self.catalog is None:
            return past
        trimmed_ids = None
        if self.options.filters:
            had_events = self.events.items[known]
            if self.signals is not None and signals is not None:
                had_events = np.append(had_events, self.signals.items[signals])
            trimmed_ids = self.events.item_ids[np.setdiff1d(had_events, self.candidates(past))]
        cut = past.view.full_view.now if cut is None else max(cut, past.view.full_view.now)
        view = replace(past.view, catalog=self.catalog, cut=cut, trimmed_ids=trimmed_ids)
        return replace(past, view=view)

    def _filtered_past(self, known: Array, signals: Array | None) -> Past:
        """Applies --window and --k-core to the known events, and makes their view."""
        learnt, now = self.learnt(known)
        if not learnt.any():
            raise ToccfError(
                f"No event is left in the {self.options.k_core}-core at one of the cuts; prepare "
                "the data with a lower --k-core, or choose later cuts."
            )
        if signals is not None and self.signals is not None and self.options.window is not None:
            signals = signals & ~filters.before_window(self.signals, now, self.options.window)
        if self.options.k_core <= 1:
            return self._past(learnt, known, signals, now)
        unfiltered = self._past(self._in_window(known, now), known, signals, now).view
        if signals is not None and self.signals is not None:
            signals = signals & np.isin(self.signals.users, self.events.users[learnt])
            signals &= np.isin(self.signals.items, self.events.items[learnt])
        past = self._past(learnt, known, signals, now)
        view = CoreView(**vars(past.view), unfiltered=unfiltered, k=self.options.k_core)
        return replace(past, view=view)

    def _past(self, learnt: Array, known: Array, signals: Array | None, now: int) -> Past:
        """Makes the view of events that are already filtered, with `all_events` for any signals."""
        view = self._view(learnt, now)
        if self.signals is None or signals is None or not signals.any():
            return Past(view, learnt, known)
        events, known_signals = self.events, self.signals.select(signals)
        users, items = (
            followed_by_others(used_codes(target_codes[learnt], len(ids)), codes, len(ids))
            for target_codes, codes, ids in (
                (events.users, known_signals.users, events.user_ids),
                (events.items, known_signals.items, events.item_ids),
            )
        )
        codes = SignalCodes(signals, users, items, used_kinds(known_signals))
        all_events = self._signal_view(learnt, known_signals, now, codes)
        return Past(replace(view, all_events=all_events), learnt, known, codes)

    def _signal_view(
        self, targets: Array, signals: Events, now: int, codes: SignalCodes
    ) -> SignalView:
        """Makes a view of the masked `targets`, which end at `now`, and the given `signals`."""
        events = joined(self.events.select(targets), signals)
        last = signals.times[signals.parts != OUTLIER].max(initial=now)
        np.minimum(events.times[: len(signals)], last, out=events.times[: len(signals)])
        np.minimum(events.times[len(signals) :], now, out=events.times[len(signals) :])
        events = renumbered(events, codes.users, codes.items, codes.kinds)
        view = SignalView.of(events, item_codes=np.arange(len(codes.items)))
        return replace(view, catalog=self.catalog)

    def candidates(self, past: Past) -> Array:
        """Returns the codes of the items that have an event in the view, in its order."""
        if past.signals is not None:
            return past.signals.items
        return used_codes(self.events.items[past.learnt], len(self.events.item_ids))

    def _in_window(self, known: Array, now: int) -> Array:
        if self.options.window is None:
            return known
        recent: Array = known & ~filters.before_window(self.events, now, self.options.window)
        return recent

    def _view(self, which: Array, now: int) -> View:
        """Makes the view of the masked events, and moves any time after `now` back to `now`."""
        events = self.events.select(which)
        outliers = int(np.count_nonzero(events.times > now))
        np.minimum(events.times, now, out=events.times)
        return View.of(events, outliers)

    def before(self, moment: int) -> Past:
        """Makes the view of everything that happened before `moment`."""
        signals = None if self.signals is None else self.signals.times < moment
        return self.past(self.events.times < moment, signals, moment)

    def at(self, stage: Stage) -> Past:
        """Makes the view of everything that is known at a stage of the split."""
        signals = None if self.signals is None else self.signal_parts <= LAST_PARTS[stage]
        return self.past(self.events.parts <= LAST_PARTS[stage], signals, self._cut_at(stage))

    def _cut_at(self, stage: Stage) -> int | None:
        """Returns the time at which a stage ends, or None if no date or table of items sets it."""
        if stage == "everything":
            return None if self.catalog is None else self.catalog.read_at
        start = self.options.moment("valid_from") if stage == "train" else None
        return start or self.options.moment("test_from")

    def periods(self, horizon: Horizon, count: int) -> list[Period]:
        """Returns up to `count` of the log's last periods, in time order."""
        return last_periods(self.scored_times(), horizon, count, self.options.moment("test_until"))

    def split_task(self, on: HeldOut) -> Task:
        """Makes the task of predicting `valid` or `test`."""
        past = self.at(stage_for(on, self.options))
        parts, part = self.events.parts, PARTS.index(on)
        as_history = part == TEST and self.options.valid_role == "history"
        new_signals = None
        if past.signals is not None:
            new_signals = (self.signal_parts == VALID) & as_history, self.signal_parts == part
        task = self._task(past, parts, part, parts == VALID if as_history else None, new_signals)
        if task is None:  # `prepare` has refused an empty part, so this is --targets every
            raise ToccfError(
                f"No event in the {on} part follows another of its user's, so --targets every has "
                "nothing to predict; check --user, or leave out --targets."
            )
        return task

    def period_task(self, period: Period, past: Past, fresh_from: int | None = None) -> Task | None:
        """Makes the task of predicting a period, or returns None if it has no target.

        `past` is what the model is fitted on, which may end before the period's cut. The events
        from the time `fresh_from` up to the cut join the users' histories, but not the fit.
        """
        times = self.events.times
        parts = np.where(times < period.cut, np.int8(TRAIN), np.int8(TEST))
        parts[times >= period.until] += 1  # past TEST, so neither a history nor a target
        fresh = None if fresh_from is None else (times >= fresh_from) & (parts == TRAIN)
        new_signals = None
        if past.signals is not None and self.signals is not None:
            times, since = self.signals.times, period.cut if fresh_from is None else fresh_from
            new_signals = (times >= since) & (times < period.cut), times >= period.cut
        return self._task(past, parts, TEST, fresh, new_signals)

    def _task(
        self,
        past: Past,
        parts: Array,
        part: int,
        fresh: Array | None,
        new_signals: tuple[Array, Array] | None = None,
    ) -> Task | None:
        """Makes a task whose targets are in `part`. The `fresh` events only join histories.

        `new_signals` holds two masks: the signals that join histories as `fresh` events do, and
        those from the start of `part` on.
        """
        events, options = self.events, self.options
        targets = parts == part
        if not options.keeps_repeats:
            targets &= ~filters.repeats_elsewhere(events, parts, options.parts_may_overlap)
        if options.every_target:
            so_far = (parts <= part) & np.isin(events.users, events.users[targets], kind="table")
            targets = self._firsts_of_pairs(targets) & has_history(events, so_far, self.signals)
        elif options.split == "next-item":
            targets, lead_up = self._last_events(targets, parts == part)
            fresh = lead_up if fresh is None else fresh | lead_up
        if not targets.any():
            return None
        held_out = events.select(targets)
        truth = replace(held_out.pairs(), times=held_out.times[held_out.pair_starts])
        users = truth.users[run_starts(truth.users)]
        candidates = self.candidates(past)
        item_ids, items = self._with_unseen_items(past.view, candidates)
        items = followed_by_others(items, truth.items, len(item_ids))
        task = Task(
            train=past.view,
            truth=interactions(truth, events.user_ids, item_ids, items),
            train_rows=self._rows(past.learnt)[users],
            keep_repeats=options.keeps_repeats,
            target_values=pair_values(replace(held_out, item_ids=item_ids), items),
        )
        if SEGMENT in events.columns:
            # Under the paper's split, `valid` lies after the cut of `test`.
            before_cut = past.known if options.split == "paper" else parts < part
            segments = user_segments(events, users, before_cut, options.segment or SEGMENT)
            task = replace(task, segments=segments)
        if past.learnt is not past.known:
            trimmed = trimmed_rows(events, past.known, past.learnt, users, candidates)
            task = replace(task, trimmed=trimmed)
        if past.signals is not None:
            rows = positions(past.signals.users, len(events.user_ids))[users]
            task = replace(task, signal_rows=rows)
        if options.every_target:
            of_users = (parts <= part) & np.isin(events.users, users)
            visible = past.learnt | (parts == part) | (False if fresh is None else fresh)
            signals = None
            if past.signals is not None and self.signals is not None and new_signals is not None:
                known_signals = past.signals.learnt | new_signals[0] | new_signals[1]
                signals = self.signals.select(known_signals & np.isin(self.signals.users, users))
            masks = targets[of_users], visible[of_users]
            return with_every_target(task, events.select(of_users), *masks, signals, items)
        if fresh is None:
            return task
        visible = past.learnt | fresh
        now = self.last_time(visible)
        activity = self._activity(past, users, visible, now, new_signals, targets)
        # Histories omit the items that the fit never saw, since a model cannot use them.
        seen = used_codes(events.items[past.learnt], len(events.item_ids))
        visible &= np.isin(events.users, users) & np.isin(events.items, seen)
        known = events.select(visible)
        np.minimum(known.times, now, out=known.times)
        histories = View.of(known, item_codes=seen).take(self._rows(visible)[users])
        return replace(task, fresh=histories.with_activity(activity))

    def _with_unseen_items(self, view: View, seen: Array) -> tuple[Array, Array]:
        """Returns the log's item IDs followed by the table's, and the candidates' codes there."""
        if self.catalog is None:
            return self.events.item_ids, seen
        item_ids, codes = self._catalog_codes
        return item_ids, np.append(seen, codes[view.catalog_rows[view.n_seen :]])

    @cached_property
    def _catalog_codes(self) -> tuple[Array, Array]:
        """Returns the log's item IDs followed by the table's, and each table row's code there."""
        assert self.catalog is not None
        logged, rows = self.events.item_ids, self.catalog.rows_of(self.events.item_ids)
        codes = len(logged) + np.arange(len(self.catalog.item_ids))
        codes[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        return np.append(logged, self.catalog.item_ids), codes

    def _activity(
        self,
        past: Past,
        users: Array,
        visible: Array,
        now: int,
        new_signals: tuple[Array, Array] | None,
        targets: Array,
    ) -> Activity | None:
        """Returns the users' `visible` targets, with the signals that are known by then."""
        if past.signals is None or self.signals is None or new_signals is None:
            return None
        known = past.signals.learnt | new_signals[0]
        if self.options.split == "next-item":
            known |= new_signals[1] & before_users_first(self.signals, self.events, targets)
        signals = self.signals.select(known & np.isin(self.signals.users, users))
        visible = visible & np.isin(self.events.users, users)
        view = self._signal_view(visible, signals, now, past.signals._replace(users=users))
        row_of = {user: row for row, user in enumerate(view.user_ids)}
        rows = np.array([row_of.get(user, -1) for user in self.events.user_ids[users]], np.int32)
        model_rows = positions(past.signals.users, len(self.events.user_ids))[users]
        return view.as_activity(rows, model_rows, past.view.n_items)

    def _rows(self, which: Array) -> Array:
        """Returns each user's row in a view of those events, or -1."""
        size = len(self.events.user_ids)
        return positions(used_codes(self.events.users[which], size), size)

    def _firsts_of_pairs(self, which: Array) -> Array:
        """Leaves out of a mask the events that repeat a pair, unless repeats are kept."""
        if self.options.keeps_repeats:
            return which
        firsts = np.zeros(len(which), bool)
        firsts[self.events.pair_starts] = which[self.events.pair_starts]
        return firsts

    def _last_events(self, eligible: Array, period: Array) -> tuple[Array, Array]:
        """Returns masks of each user's last eligible event, and their earlier ones in `period`."""
        events = self.events
        last = events.last_of_users(np.flatnonzero(self._firsts_of_pairs(eligible)))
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
    """Returns the stage at which models are fitted in order to be scored on the part `on`."""
    refits = wants_valid(options) and options.valid_role == "refit"
    return "refit" if on == "test" and refits else "train"
