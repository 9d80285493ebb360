"""Gives `signal_weight` to a model with time weights, which needs to know nothing of signals.

The model is fitted on the pairs of all kinds. A pair with a target counts as it does without
signals, from its last target's time. Any other counts `signal_weight` times as much, from its last
signal's time, both in training and in the history that a user is scored from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import SignalView, View
from toccf_cli.models.base import Algorithm, Epoch, Job
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.shortcuts import SimilarityTable
from toccf_cli.models.weights import TimeWeighted


@dataclass(frozen=True, eq=False)
class _WeightedHistories(Histories):
    """Histories with a weight for each pair."""

    weights: Array

    @property
    def strengths(self) -> Array:
        return self.weights


@dataclass(frozen=True, eq=False)
class _WeightedView(View):
    """A view with a weight for each pair."""

    weights: Array = field(kw_only=True)

    @property
    def strengths(self) -> Array:
        return self.weights


def _strengths(has_target: Array, signal_weight: float) -> Array:
    return np.where(has_target, np.float32(1), np.float32(signal_weight))


def weighted_view(view: SignalView, signal_weight: float) -> View:
    """Returns the pairs of all kinds as a view, in which each is one event."""
    has_target, times = view.latest_targets
    arrays = view.indptr, view.items, times, np.ones_like(view.counts), view.user_ids, view.item_ids
    return _WeightedView(*arrays, seed=view.seed, weights=_strengths(has_target, signal_weight))


@dataclass(frozen=True, eq=False)
class SignalWeighted(Scorer):
    """Shows its one part each user's items of all kinds, in place of their targets alone."""

    parts: tuple[Scorer]
    signal_weight: float

    @property
    def serves_histories(self) -> bool:  # type: ignore[override]
        return self.parts[0].serves_histories

    def _weighted(self, users: Histories, rows: Array) -> tuple[Histories, Array]:
        """Returns the histories and the training rows that the part knows the users by."""
        if (activity := users.activity) is None:
            return users, rows
        source = cast(SignalView, activity.source)
        indptr, entries = source.entries_of(activity.rows)
        has_target, times = (each[entries] for each in source.latest_targets)
        arrays = indptr, source.items[entries], times, source.counts[entries]
        weights = _strengths(has_target, self.signal_weight)
        return _WeightedHistories(*arrays, weights), activity.model_rows

    def scores(self, users: Histories, rows: Array) -> Array:
        return self.parts[0].scores(*self._weighted(users, rows))

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array] | None:
        history, rows = self._weighted(user, np.array([row]))
        return self.parts[0].contributions(history, int(rows[0]), items)

    def history_items(self, user: Histories) -> Array:
        return user.with_signals.items

    def similarities(self, item: int) -> Array | None:
        return self.parts[0].similarities(item)

    def similarity_table(self) -> SimilarityTable | None:
        return self.parts[0].similarity_table()

    def for_serving(self) -> Self:
        return replace(self, parts=(self.parts[0].for_serving(),))

    def is_finite(self) -> bool:
        return self.parts[0].is_finite()


@dataclass(frozen=True)
class _WeightedEpoch:
    """An epoch whose scorers also weigh a user's signals."""

    epoch: Epoch
    signal_weight: float

    def scorer(self, lane: int) -> Scorer:
        return SignalWeighted((self.epoch.scorer(lane),), self.signal_weight)

    def diverged(self, lane: int) -> bool:
        return self.epoch.diverged(lane)


def with_signal_weight(algorithm: Algorithm[Any]) -> Algorithm[Any]:
    """Returns an algorithm that heeds `signal_weight`, which its lanes must share."""

    def fit(settings: Sequence[TimeWeighted], job: Job) -> Iterator[Epoch]:
        weight, view = settings[0].signal_weight, job.train.all_events
        if not weight or view is None:
            return algorithm.fit(settings, job)
        start = [cast(SignalWeighted, scorer).parts[0] for scorer in job.start]
        job = replace(job, train=weighted_view(view, weight), start=start)
        return (_WeightedEpoch(epoch, weight) for epoch in algorithm.fit(settings, job))

    def memory(train: View, params: TimeWeighted) -> int:
        return algorithm.memory(train.widest if params.signal_weight else train, params)

    return replace(algorithm, fit=fit, memory=memory, reads_signals=lambda p: p.signal_weight > 0)
