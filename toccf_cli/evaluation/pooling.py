"""The measures of successive periods, pooled over all pairs of user and period."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from scipy import special

from toccf_cli.data.interactions import Array
from toccf_cli.evaluation.comparison import against_best_other, corrected
from toccf_cli.evaluation.groups import GROUPS
from toccf_cli.evaluation.measures import Measured, bounds_of
from toccf_cli.evaluation.metric_names import OF_ALL_LISTS, ON_TARGETS, STANDARD_METRICS, direction
from toccf_cli.evaluation.panel import Panel
from toccf_cli.evaluation.statistics import LEVEL

Row = dict[str, Any]
Variant = tuple[str, int, str]  # a model, the age of its fits, and their histories

SUMMARY_COLUMNS = (
    *("dataset", "model", "age", "history", "group", "users"),
    *("metric", "k", "value", "low", "high"),
)


@dataclass
class Pool:
    """Older fits are measured on the standard metrics only, in the groups of the fresh fit."""

    metrics: Sequence[str]
    ks: Sequence[int]
    # All by a period's cut.
    users: dict[int, Array] = field(default_factory=dict)  # a number for each truth user
    members: dict[int, dict[tuple[str, str], Array]] = field(default_factory=dict)
    values: dict[Variant, dict[int, dict[tuple[str, int], Array]]] = field(default_factory=dict)
    rows: dict[str, dict[int, list[Row]]] = field(default_factory=dict)  # by model; of fresh fits
    _numbers: dict[str, int] = field(default_factory=dict)
    _panels: dict[tuple[str, str], tuple[Panel, Array]] = field(default_factory=dict)

    def add(self, cut: int, age: int, history: str, measured: Measured) -> None:
        wanted = [
            m for m in self.metrics if m not in OF_ALL_LISTS and (not age or m in STANDARD_METRICS)
        ]
        own = {(metric, k): measured.user_values(metric, k) for metric in wanted for k in self.ks}
        if age:  # there are many of these
            own = {key: values.astype(np.float32) for key, values in own.items()}
        self.values.setdefault((measured.name, age, history), {})[cut] = own
        if age:
            return
        if cut not in self.users:
            numbers, ids = self._numbers, measured.task.truth.user_ids
            self.users[cut] = np.array([numbers.setdefault(user, len(numbers)) for user in ids])
            self.members[cut] = {
                (group, _kind(metric)): measured.members(group, metric)
                for group in measured.groups
                for metric in self.metrics
            }
        self.rows.setdefault(measured.name, {})[cut] = list(self._period_rows(cut, measured))

    def _period_rows(self, cut: int, measured: Measured) -> Iterator[Row]:
        """With Student's intervals: a bootstrap for each would take longer than the fits."""
        for group in measured.groups:
            for metric in self.metrics:
                users = self.members[cut][group, _kind(metric)]
                if not len(users):
                    continue
                if metric in OF_ALL_LISTS:
                    by_seed = np.array([measured.by_seed(group, metric, k) for k in self.ks])
                    margins = np.zeros(len(self.ks))
                else:
                    values = np.array([measured.user_values(metric, k) for k in self.ks])
                    values = values.take(users, axis=2)
                    by_seed = values.mean(axis=2)
                    margins = np.hypot(_margins(values.mean(axis=1)), _margins(by_seed))
                for k, seeds, margin in zip(
                    self.ks, by_seed.tolist(), margins.tolist(), strict=True
                ):
                    value = sum(seeds) / len(seeds)
                    spread = float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None
                    span = (value - margin, value + margin) if margin > 1e-12 else None
                    cell = {"group": group, "users": len(users), "metric": metric, "k": k}
                    yield cell | {"value": value, "spread": spread} | _bounds(metric, span)

    def summary(self, models: Sequence[str]) -> list[Row]:
        """Keyed by SUMMARY_COLUMNS but the first; `users` counts pairs of user and period."""
        variants = sorted(
            (each for each in self.values if each[0] in models),
            key=lambda each: (models.index(each[0]), *each[1:]),
        )
        rows = []
        for variant in variants:
            model, age, history = variant
            means = {} if age else self._weighted_means(model)
            for group, metric, k in self._cells():
                panel, places = self._panel(group, metric)
                if metric in OF_ALL_LISTS and not age:
                    value, span = means[group, metric, k], None
                elif (metric in STANDARD_METRICS and metric not in OF_ALL_LISTS) or not age:
                    values = self._joined(variant, metric, k)[:, places]
                    value, span = float(values.mean(dtype=np.float64)), panel.interval(values)
                else:
                    continue
                row = {"model": model, "age": age, "history": history, "group": group}
                row |= {"users": len(places), "metric": metric, "k": k, "value": value}
                rows.append(row | _bounds(metric, span))
        return rows

    def differences(self, models: Sequence[str], baseline: str | None) -> list[Row]:
        """Paired tests of the fresh fits; with no baseline, each against the best of the others."""
        rows = []
        for group, metric, k in self._cells():
            if metric in OF_ALL_LISTS or len(models) < 2:
                continue
            panel, places = self._panel(group, metric)
            values = {m: self._joined((m, 0, "fresh"), metric, k)[:, places] for m in models}
            worst_first = sorted(models, key=lambda m: (direction(metric) or 1) * values[m].mean())
            pairs = (
                [(m, baseline) for m in models if m != baseline]
                if baseline
                else [*combinations(worst_first, 2)]
            )
            found = corrected({(m, b): panel.paired_test(values[m], values[b]) for m, b in pairs})
            if not baseline:
                found = against_best_other(worst_first, found)
            cell = {"group": group, "metric": metric, "k": k}
            rows += [
                {"model": m, "baseline": b} | cell | d._asdict() for (m, b), d in found.items()
            ]
        return sorted(rows, key=lambda row: models.index(row["model"]))

    def by_period(self, model: str) -> dict[str, list[float | None]]:
        """Keyed like "all ndcg@5"; None for a period in which the group had no user."""
        cuts = sorted(self.users)
        curves: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(cuts))
        for place, cut in enumerate(cuts):
            for row in self.rows[model][cut]:
                curves[f"{row['group']} {row['metric']}@{row['k']}"][place] = row["value"]
        return dict(curves)

    def distinct_users(self) -> dict[str, int]:
        panels = {group: self._panel(group, "")[0] for group in GROUPS}
        return {group: panel.n_users for group, panel in panels.items() if len(panel.users)}

    def _cells(self) -> list[tuple[str, str, int]]:
        return [
            (group, metric, k)
            for group in GROUPS
            for metric in self.metrics
            if len(self._panel(group, metric)[1])
            for k in self.ks
        ]

    def _panel(self, group: str, metric: str) -> tuple[Panel, Array]:
        """The pairs that have a value, and their places among all pairs."""
        key = group, _kind(metric)
        if key not in self._panels:
            cuts = sorted(self.users)
            own = [self.members[cut].get(key, np.zeros(0, int)) for cut in cuts]
            firsts = np.cumsum([0, *(len(self.users[cut]) for cut in cuts[:-1])])
            places = np.concatenate([rows + first for rows, first in zip(own, firsts, strict=True)])
            users = np.concatenate([self.users[cut] for cut in cuts])[places]
            self._panels[key] = Panel(users, np.repeat(cuts, list(map(len, own)))), places
        return self._panels[key]

    def _joined(self, variant: Variant, metric: str, k: int) -> Array:
        periods = self.values[variant]
        return np.concatenate([periods[cut][metric, k] for cut in sorted(self.users)], axis=1)

    def _weighted_means(self, model: str) -> dict[tuple[str, str, int], float]:
        """For the metrics that have a value for each period, but for no user."""
        found = defaultdict(list)
        for rows in self.rows[model].values():
            for row in (row for row in rows if row["metric"] in OF_ALL_LISTS):
                found[row["group"], row["metric"], row["k"]].append((row["value"], row["users"]))
        return {cell: fmean(*zip(*own, strict=True)) for cell, own in found.items()}


def _kind(metric: str) -> str:
    """Metrics of one kind have a value for the same users."""
    return ON_TARGETS[metric][0] if metric in ON_TARGETS else ""


def _margins(values: Array) -> Array:
    """Half the interval of each row's mean."""
    count = values.shape[1]
    if count < 2:
        return np.zeros(len(values))
    squares = np.square(values - values.sum(axis=1, keepdims=True) / count).sum(axis=1)
    margins: Array = special.stdtrit(count - 1, 1 - LEVEL / 2) * np.sqrt(
        squares / count / (count - 1)
    )
    return margins


def _bounds(metric: str, span: tuple[float, float] | None) -> Row:
    return dict(zip(("low", "high"), bounds_of(metric, span), strict=True))


@dataclass(frozen=True)
class Rolling:
    """A finished backtest under a horizon, as plain data that can be stored."""

    horizon: str
    periods: list[Row]  # cut and until, of those that had a target
    tuned_until: str
    models: dict[str, Row]  # each one's params, seeds, and what was `chosen` in words
    baseline: str | None
    summary: list[Row]
    differences: list[Row]
    by_period: dict[str, dict[str, list[float | None]]]  # by model, then like "all ndcg@5"
    users: dict[str, int]  # the distinct ones of each group

    @property
    def stale(self) -> int:
        return max(int(row["age"]) for row in self.summary)
