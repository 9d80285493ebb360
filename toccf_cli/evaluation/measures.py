"""One model's metrics for every group of users, with their uncertainty."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.groups import user_groups
from toccf_cli.evaluation.metric_names import (
    OF_ALL_LISTS,
    ON_TARGETS,
    STANDARD_METRICS,
    optional_among,
)
from toccf_cli.evaluation.metrics import judged_users, of_all_lists, per_user, user_values
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.statistics import intervals


class MetricRow(NamedTuple):
    group: str
    users: int  # those of the group who have a value
    metric: str
    k: int
    value: float  # the mean over seeds
    spread: float | None  # the standard deviation over seeds, if there are several
    low: float | None  # the 95% interval; None for OF_ALL_LISTS, and where all users score alike
    high: float | None


@dataclass(frozen=True, eq=False)
class Measured:
    """The standard metrics are measured at once, and each other one when it is first needed."""

    ranked: Ranked
    task: Task
    ks: tuple[int, ...]
    per_user: dict[str, Array]  # the standard metrics: float64, seeds x users, keyed like "ndcg@5"
    _optional: dict[str, Array] = field(default_factory=dict, repr=False)  # seeds x ks x users
    _judged: dict[str, Array] = field(default_factory=dict, repr=False)
    _rows: dict[tuple[str, str, int], MetricRow] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.ranked.name

    @cached_property
    def groups(self) -> dict[str, Array]:
        return user_groups(self.task)

    def members(self, group: str, metric: str) -> Array:
        """The truth rows of those in the group who have a value of the metric; maybe none."""
        users = self.groups[group]
        if metric not in ON_TARGETS:
            return users
        if metric not in self._judged:
            self._judged[metric] = judged_users(self.task, metric)
        judged: Array = users[self._judged[metric][users]]
        return judged

    def rows(self, asked: Iterable[str] = ()) -> list[MetricRow]:
        """The standard metrics and then any others `asked`, at every K, where they have users."""
        return [
            self.row(group, metric, k)
            for metrics in (STANDARD_METRICS, optional_among(asked))
            for group in self.groups
            for metric in metrics
            if len(self.members(group, metric))
            for k in self.ks
        ]

    def row(self, group: str, metric: str, k: int) -> MetricRow:
        """The group must have `members` for the metric."""
        if (group, metric, k) not in self._rows:
            # A group's standard metrics share one bootstrap.
            self._measure(group, STANDARD_METRICS if metric in STANDARD_METRICS else (metric,))
        return self._rows[group, metric, k]

    def values(self, group: str, metric: str, k: int) -> Array:
        """Seeds x the group's `members`."""
        return np.take(self.user_values(metric, k), self.members(group, metric), axis=1)

    def user_values(self, metric: str, k: int) -> Array:
        """Seeds x all truth users; 0 for one who is not among the `members`."""
        if metric in STANDARD_METRICS:
            return self.per_user[f"{metric}@{k}"]
        if metric not in self._optional:
            layers = [user_values(lists, self.task, metric, self.ks) for lists in self.ranked.lists]
            self._optional[metric] = np.stack(layers)
        return self._optional[metric][:, self.ks.index(k)]

    def by_seed(self, group: str, metric: str, k: int) -> Array:
        """The group's value under each seed, without the cost of an interval."""
        if metric in OF_ALL_LISTS:
            lists = self.ranked.lists[:, self.groups[group], :k]
            return np.array([of_all_lists(layer, self.task, metric, k) for layer in lists])
        means: Array = self.values(group, metric, k).mean(axis=1)
        return means

    def mean(self, group: str, metric: str, k: int) -> float:
        return float(self.by_seed(group, metric, k).mean())

    def _measure(self, group: str, metrics: Sequence[str]) -> None:
        keys = [(metric, k) for metric in metrics for k in self.ks]
        for other, users in self.groups.items():  # `cold` and `history-0` are always the same
            if (other, *keys[0]) in self._rows and np.array_equal(users, self.groups[group]):
                for key in keys:
                    self._rows[group, *key] = self._rows[other, *key]._replace(group=group)
                return
        cells = {key: self.values(group, *key) for key in keys if key[0] not in OF_ALL_LISTS}
        bounds = dict(zip(cells, intervals(list(cells.values())), strict=True)) if cells else {}
        count = len(self.members(group, metrics[0]))
        for key in keys:
            by_seed = cells[key].mean(axis=1) if key in cells else self.by_seed(group, *key)
            self._rows[group, *key] = _row(group, count, *key, by_seed, bounds.get(key))


def measure(ranked: Ranked, task: Task, ks: Iterable[int]) -> Measured:
    cutoffs = tuple(sorted(set(ks)))
    layers = [per_user(lists, task, cutoffs) for lists in ranked.lists]
    stacked = {key: np.stack([layer[key] for layer in layers]) for key in layers[0]}
    return Measured(ranked, task, cutoffs, stacked)


def _row(
    group: str,
    users: int,
    metric: str,
    k: int,
    by_seed: Array,
    interval: tuple[float, float] | None,
) -> MetricRow:
    spread = float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
    low, high = bounds_of(metric, interval)
    return MetricRow(group, users, metric, k, float(by_seed.mean()), spread, low, high)


def bounds_of(
    metric: str, interval: tuple[float, float] | None
) -> tuple[float, float] | tuple[None, None]:
    """A margin can reach past what the metric can be."""
    if interval is None:
        return None, None
    low, high = interval
    return max(low, 0.0), high if metric == "novelty" else min(high, 1.0)
