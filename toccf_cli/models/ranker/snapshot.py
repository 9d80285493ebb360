"""All that is known at a cut, and the candidates and features that it gives a history."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import positions, sort_order
from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.tasks import TaskKind
from toccf_cli.data.view import View
from toccf_cli.kernels import candidates as kernels
from toccf_cli.kernels.selection import select_best
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.ranker import features as known
from toccf_cli.models.ranker.features import ROW, rows_of
from toccf_cli.models.ranker.popularity import item_features
from toccf_cli.models.ranker.relations import links, regression
from toccf_cli.models.scorers import Scorer

CHARTS = ("share 1/4", "visits 4", "newcomers 8", "uptake")
CHART_LENGTH = 400  # enough to get past most users' own items
PER_COMPONENT = 20  # candidates
COMPONENT_SCORES = 1 << 22  # held at once
THEN_SPANS = (0.25, 1, 6)  # periods
PERIODS_AVERAGED = 5
BLOCK_USERS = 128  # whose features fit in the cache


class Shortlists(NamedTuple):
    """User u has the candidates `starts[u]` to `starts[u + 1]`."""

    starts: Array
    items: Array
    features: Array  # float32, features x candidates


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot(Scorer):
    item_features: Array
    charts: Array
    link_starts: Array
    link_targets: Array
    link_strengths: Array
    regressed: Array
    regression: Array
    now: int
    period: float  # the unit of all ages, in microseconds
    keep_repeats: bool
    # Where each user has a present of their own, each item's events in time order.
    event_starts: Array | None = None
    event_times: Array | None = None
    parts: tuple[Scorer, ...] = ()

    @cached_property
    def _sources(self) -> kernels.Sources:
        return kernels.Sources(
            self.link_starts,
            self.link_targets,
            self.link_strengths,
            self.regressed,
            positions(self.regressed, len(self.item_features)),
            self.regression,
            self.charts,
            int(np.diff(self.link_starts).max()),
            self.now,
            self.period,
            self.keep_repeats,
        )

    def shortlists(self, users: Histories, rows: Array) -> Shortlists:
        """For at least one user."""
        sequences, n_items = users.sequences, len(self.item_features)
        offered = self._offered(users, rows)
        room = users.n_users * kernels.most_candidates(len(self.charts), offered.shape[1])
        starts, items = np.empty(users.n_users + 1, np.int64), np.empty(room, np.int32)
        pairs = np.zeros((kernels.PAIR_ROWS, room), np.float32)
        arrays = sequences.indptr, sequences.items, sequences.times
        kernels.generate_candidates(
            arrays, self._sources, offered, _scratch(n_items), starts, items, pairs
        )
        items, pairs, sizes = items[: starts[-1]], pairs[:, : starts[-1]], np.diff(starts)

        features = np.zeros((len(known.FEATURES) + 2 * len(self.parts), len(items)), np.float32)
        features[rows_of(known.ITEM_FEATURES)] = self.item_features.take(items, axis=0).T
        own, latest, fame = self._user_features(sequences)
        features[rows_of(known.USER_FEATURES)] = np.repeat(own, sizes, axis=1)
        matches = pairs[: -kernels.REPEAT_ROWS]
        roots = np.copysign(np.sqrt(np.abs(matches)), matches)
        features[rows_of(known.MATCH_FEATURES)] = roots
        features[rows_of(known.RELATIVE_FEATURES)] = _over_highest(roots, starts)
        if self.keep_repeats:
            features[rows_of(known.OWN_FEATURES)] = _habits(pairs[-kernels.REPEAT_ROWS :], starts)
        warm = np.repeat(sequences.lengths > 0, sizes)
        features[ROW["mainstream"]] = warm * np.abs(features[ROW["share"]] - np.repeat(fame, sizes))
        if self.event_starts is not None and self.event_times is not None:
            then = features[rows_of(known.THEN_FEATURES)]
            spans = (np.array(THEN_SPANS) * self.period).astype(np.int64)
            moments = np.repeat(latest, sizes)
            kernels.count_until(self.event_starts, self.event_times, items, moments, spans, then)
            np.log1p(then, out=then)
        lists = Shortlists(starts, items, features)
        self._add_components(users, rows, lists)
        return lists

    def _user_features(self, sequences: Sequences) -> tuple[Array, Array, Array]:
        """USER_FEATURES x users, each one's latest time, and their items' mean log share."""
        lengths, warm = sequences.lengths, sequences.lengths > 0
        firsts, lasts = sequences.indptr[:-1][warm], sequences.indptr[1:][warm] - 1
        first, before, latest = np.full((3, len(lengths)), self.now)
        first[warm], latest[warm] = sequences.times[firsts], sequences.times[lasts]
        before[warm] = sequences.times[np.maximum(lasts - 1, firsts)]
        now = np.maximum(latest, self.now) if self.event_times is None else latest
        ages = np.array([now - latest, now - first, latest - before]) / self.period
        shares = self.item_features[sequences.items, ROW["share"]]
        fame = np.bincount(sequences.entry_rows(), shares, len(lengths)) / np.maximum(lengths, 1)
        return (
            np.log1p(np.vstack([lengths, ages])).astype(np.float32),
            latest,
            fame.astype(np.float32),
        )

    def _blocks(self, users: Histories, rows: Array) -> list[tuple[slice, Histories, Array]]:
        size = max(1, COMPONENT_SCORES // len(self.item_features))
        blocks = even_slices(users.n_users, size) if self.parts else []
        return [(b, users.take(np.arange(b.start, b.stop)), rows[b]) for b in blocks]

    def _offered(self, users: Histories, rows: Array) -> Array:
        """Each component's best new items for each user."""
        offered = np.full((len(self.parts), users.n_users, PER_COMPONENT), -1, np.int32)
        for block, some, their_rows in self._blocks(users, rows):
            for part, best in zip(self.parts, offered[:, block], strict=True):
                scores = np.ascontiguousarray(part.scores(some, their_rows), np.float32)
                blanks = np.full(best.shape, -np.inf, np.float32)
                select_best(scores, some.indptr, some.items, best, blanks)
        return np.ascontiguousarray(offered.transpose(1, 0, 2)).reshape(users.n_users, -1)

    def _add_components(self, users: Histories, rows: Array, lists: Shortlists) -> None:
        starts, items, features = lists
        raw = features[len(known.FEATURES) :: 2]
        for block, some, their_rows in self._blocks(users, rows):
            own = slice(starts[block.start], starts[block.stop])
            owners = np.repeat(np.arange(some.n_users), np.diff(starts)[block])
            for part, row in zip(self.parts, raw, strict=True):
                row[own] = np.arcsinh(part.scores(some, their_rows)[owners, items[own]])
        if self.parts:
            above_lowest = raw + _highest(-raw, starts)
            features[len(known.FEATURES) + 1 :: 2] = _over_highest(above_lowest, starts)


def take_snapshot(view: View, task_kind: TaskKind, parts: Sequence[Scorer], job: Job) -> Snapshot:
    period, timeless = period_length(view, task_kind), task_kind.last_out
    table = item_features(view, period, task_kind.keep_repeats, timeless)
    charted = [ROW[name] for name in (("share",) if timeless else CHARTS)]
    charts = np.argsort(-table[:, charted].T, kind="stable")[:, :CHART_LENGTH]
    starts, targets, strengths = links(view, period, timeless, job)
    regressed, matrix = regression(view, period, timeless, job)
    event_starts = event_times = None
    if timeless:
        items, times = view.events.items, view.events.times
        event_starts = np.concatenate(([0], np.cumsum(np.bincount(items))))
        event_times = times[sort_order(items)]
    return Snapshot(
        item_features=table,
        charts=np.ascontiguousarray(charts, np.int32),
        link_starts=starts,
        link_targets=targets,
        link_strengths=strengths,
        regressed=regressed,
        regression=matrix,
        now=view.now,
        period=period,
        keep_repeats=task_kind.keep_repeats,
        event_starts=event_starts,
        event_times=event_times,
        parts=tuple(parts),
    )


def period_length(view: View, task_kind: TaskKind) -> float:
    """How long a list must last; for a share of the events, how long that has lately taken."""
    assert task_kind.horizon is not None
    if task_kind.horizon.length:
        return float(task_kind.horizon.length)
    times, share = view.events.times, float(task_kind.horizon.share)
    recent = min(1.0, PERIODS_AVERAGED * share)
    span = view.now - int(times[int((1 - recent) * (len(times) - 1))])
    return max(1.0, span * share / recent or (view.now - int(times[0])) * share)


_kept = threading.local()


def _scratch(n_items: int) -> tuple[Array, Array]:
    """Clearing a million slots for each block of users would cost more than scoring them."""
    if len(getattr(_kept, "slots", ())) != n_items:
        _kept.slots, _kept.taken = np.zeros(n_items, np.int32), np.zeros(n_items, bool)
    return _kept.slots, _kept.taken


def _highest(values: Array, starts: Array) -> Array:
    """Each row's highest value among the same user's candidates."""
    sizes = np.diff(starts)
    highest = np.maximum.reduceat(values, starts[:-1][sizes > 0], axis=-1)
    return np.repeat(highest, sizes[sizes > 0], axis=-1)


def _over_highest(values: Array, starts: Array) -> Array:
    ratios: Array = values / np.maximum(_highest(np.abs(values), starts), np.float32(1e-9))
    return ratios


def _habits(own: Array, starts: Array) -> Array:
    count, idle, age = own[-3:]
    gap = (age - idle) / np.maximum(count - 1, 1)
    due = np.where(gap > 0, idle / np.maximum(gap, 0.05), 0)
    habits: Array = np.vstack([np.log1p([*own, gap, due]), _over_highest(count, starts)])
    return habits
