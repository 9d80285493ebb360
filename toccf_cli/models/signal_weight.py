"""Lets a model with time weights learn from signals, without any change to the model's code.

The model is fitted on the (user, item) pairs of all kinds of event. A pair that has a target counts
in full, and is dated by its last target. A pair with only signals counts `signal_weight` times as
much, and is dated by its last signal. That holds both in training and when a history is scored.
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
    """Holds histories with a weight for each pair."""

    weights: Array

    @property
    def strengths(self) -> Array:
        """Each pair's weight, by which a model multiplies its time weight."""
        return self.weights


@dataclass(frozen=True, eq=False)
class _WeightedView(View):
    """Holds a view with a weight for each pair."""

    weights: Array = field(kw_only=True)

    @property
    def strengths(self) -> Array:
        """Each pair's weight, by which a model multiplies its time weight."""
        return self.weights


def _strengths(has_target: Array, signal_weight: float) -> Array:
    return np.where(has_target, np.float32(1), np.float32(signal_weight))


def weighted_view(view: SignalView, signal_weight: float) -> View:
    """Returns a view with one weighted event for each pair that has a target or a signal."""
    has_target, times = view.latest_targets
    arrays = view.indptr, view.items, times, np.ones_like(view.counts), view.user_ids, view.item_ids
    return _WeightedView(*arrays, seed=view.seed, weights=_strengths(has_target, signal_weight))


@dataclass(frozen=True, eq=False)
class SignalWeighted(Scorer):
    """Wraps a scorer, and passes it histories that include the weighted signals."""

    parts: tuple[Scorer]  # the wrapped scorer
    signal_weight: float

    @property
    def serves_histories(self) -> bool:  # type: ignore[override]
        """Tells whether it can score a history that it was not fitted on."""
        return self.parts[0].serves_histories

    def _weighted(self, users: Histories, rows: Array) -> tuple[Histories, Array]:
        """Returns the users' weighted histories, and their rows in the wrapped scorer's fit."""
        if (activity := users.activity) is None:  # the fit has no signals
            return users, rows
        all_events = cast(SignalView, activity.source)
        indptr, entries = all_events.entries_of(activity.rows)
        has_target, times = (array[entries] for array in all_events.latest_targets)
        arrays = indptr, all_events.items[entries], times, all_events.counts[entries]
        weights = _strengths(has_target, self.signal_weight)
        return _WeightedHistories(*arrays, weights), activity.model_rows

    def scores(self, users: Histories, rows: Array) -> Array:
        return self.parts[0].scores(*self._weighted(users, rows))

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array] | None:
        """Splits the scores of `items` into a part for each history item, and a bias."""
        history, rows = self._weighted(user, np.array([row]))
        return self.parts[0].contributions(history, int(rows[0]), items)

    def history_items(self, user: Histories) -> Array:
        """Returns the items that `contributions` splits by, including those with only signals."""
        return user.with_signals.items

    def similarities(self, item: int) -> Array | None:
        return self.parts[0].similarities(item)

    def similarity_table(self) -> SimilarityTable | None:
        return self.parts[0].similarity_table()

    def for_serving(self) -> Self:
        """Returns the scorer to recommend with, which has a useful list even for a cold user."""
        return replace(self, parts=(self.parts[0].for_serving(),))

    def is_finite(self) -> bool:
        return self.parts[0].is_finite()


@dataclass(frozen=True)
class _WeightedEpoch:
    """Wraps an epoch, so that its scorers also weigh a user's signals."""

    epoch: Epoch
    signal_weight: float

    def scorer(self, lane: int) -> Scorer:
        return SignalWeighted((self.epoch.scorer(lane),), self.signal_weight)

    def diverged(self, lane: int) -> bool:
        return self.epoch.diverged(lane)


def with_signal_weight(algorithm: Algorithm[Any]) -> Algorithm[Any]:
    """Wraps an algorithm so that it applies `signal_weight`. A fit's settings must agree on it."""

    def fit(settings: Sequence[TimeWeighted], job: Job) -> Iterator[Epoch]:
        weight, view = settings[0].signal_weight, job.train.all_events
        if not weight or view is None:
            return algorithm.fit(settings, job)
        start = [cast(SignalWeighted, scorer).parts[0] for scorer in job.start]
        job = replace(job, train=weighted_view(view, weight), start=start)
        return (_WeightedEpoch(epoch, weight) for epoch in algorithm.fit(settings, job))

    def memory(train: View, params: TimeWeighted) -> int:
        return algorithm.memory(train.full_view if params.signal_weight else train, params)

    return replace(algorithm, fit=fit, memory=memory, reads_signals=lambda p: p.signal_weight > 0)
