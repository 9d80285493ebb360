"""One model's metrics for every group of users, with their uncertainty."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.groups import user_groups
from toccf_cli.evaluation.metrics import ALL_METRICS, METRICS, coverage, per_user
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.statistics import intervals


class MetricRow(NamedTuple):
    group: str
    users: int
    metric: str
    k: int
    value: float  # the mean over seeds
    spread: float | None  # the standard deviation over seeds, if there are several
    low: float | None  # the 95% interval; None for coverage, and where all users score the same
    high: float | None


@dataclass(frozen=True, eq=False)
class Measured:
    ranked: Ranked
    task: Task
    ks: tuple[int, ...]
    per_user: dict[str, Array]  # float64, seeds x users, keyed like "ndcg@5"
    _rows: dict[str, dict[str, MetricRow]] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.ranked.name

    @cached_property
    def groups(self) -> dict[str, Array]:
        return user_groups(self.task)

    def rows(self) -> list[MetricRow]:
        """Every metric at every K, for each group that has users."""
        return [
            self.row(group, metric, k)
            for group in self.groups
            for metric in ALL_METRICS
            for k in self.ks
        ]

    def row(self, group: str, metric: str, k: int) -> MetricRow:
        if group not in self._rows:  # a group's cells share one bootstrap
            self._rows[group] = self._measure_group(group)
        return self._rows[group][f"{metric}@{k}"]

    def values(self, group: str, metric: str, k: int) -> Array:
        """Seeds x the group's users."""
        return np.take(self.per_user[f"{metric}@{k}"], self.groups[group], axis=1)

    def _measure_group(self, group: str) -> dict[str, MetricRow]:
        users = self.groups[group]
        for other, known in self._rows.items():  # as `cold` and `history-0` always are
            if np.array_equal(users, self.groups[other]):
                return {key: row._replace(group=group) for key, row in known.items()}
        keys = [(metric, k) for metric in (*METRICS, "novelty") for k in self.ks]
        cells = [self.values(group, metric, k) for metric, k in keys]
        rows = [
            _row(group, len(users), metric, k, cell.mean(axis=1), interval)
            for (metric, k), cell, interval in zip(keys, cells, intervals(cells), strict=True)
        ]
        lists = self.ranked.lists[:, users]
        for k in self.ks:
            by_seed = np.array([coverage(layer, self.task, k) for layer in lists])
            rows.append(_row(group, len(users), "coverage", k, by_seed, None))
        return {f"{row.metric}@{row.k}": row for row in rows}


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
    low = high = None
    if interval:  # the seeds' margin can reach past what the metric can be
        low = max(interval[0], 0.0)
        high = min(interval[1], 1.0) if metric in METRICS else interval[1]
    return MetricRow(group, users, metric, k, float(by_seed.mean()), spread, low, high)
