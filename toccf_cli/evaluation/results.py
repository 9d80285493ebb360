"""Holds every metric's value for each model, seed, period and user, and summarises those values.

`evaluate` and the record of refreshes have one period, and a backtest or a retune has several.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from statistics import fmean
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation import statistics
from toccf_cli.evaluation.groups import user_groups
from toccf_cli.evaluation.metrics import METRICS, Metric, TopK, everyone
from toccf_cli.evaluation.statistics import Interval, Panel
from toccf_cli.evaluation.summary import Column, Difference, Estimate, Summary

# How intervals are computed. Only the jackknife is valid across several periods. Where a user has
# several lists in one period, it also replaces the t-test and Student's intervals.
Method = Literal["bootstrap", "student", "jackknife", "no intervals"]
HasValue = Callable[[Task], Array]  # marks the lists of a task for which a metric is defined
Sample = tuple[str, HasValue]  # selects the lists that a mean is over: a group's, where defined


class Population(NamedTuple):
    """Describes the users of one period's lists. Each array has an entry for each list."""

    users: Array  # their IDs
    groups: dict[str, Array]  # bools, by group
    has_value: dict[HasValue, Array]  # the bools that each metric's `has_value` returned
    users_recur: bool = False  # whether a user may have several of the lists

    def members(self, group: str) -> Array:
        """Marks the lists in a group. A segment that is absent from this period marks none."""
        return self.groups[group] if group in self.groups else np.zeros(len(self.users), bool)


class Scores(NamedTuple):
    """Holds what one model scored in one period."""

    per_user: dict[str, Array]  # cut-offs x seeds x lists, by metric
    per_group: dict[tuple[str, str], Array]  # cut-offs x seeds, by group and metric


@dataclass
class Results:
    """Collects the metrics' values for each model, seed, period and list.

    Tasks and lists are not kept, so that a long backtest holds only these values in memory.
    Add every period before asking for a summary.
    """

    metrics: Sequence[str]
    ks: Sequence[int]  # ascending
    periods: dict[int, Population] = field(default_factory=dict)  # by cut, in order of time
    scores: dict[str, dict[int, Scores]] = field(default_factory=dict)  # by model and cut
    dtype: type[np.floating] = np.float64
    _panels: dict[Sample, Panel] = field(default_factory=dict)

    @classmethod
    def of(
        cls, task: Task, lists: Mapping[str, Array], metrics: Sequence[str], ks: Iterable[int]
    ) -> Self:
        """Returns the results of a single period, from each model's seeds x users x depth lists."""
        results = cls(metrics, sorted(set(ks)))
        results.add_period(0, task)
        results.add_lists(0, task, lists)
        return results

    def add_period(self, cut: int, task: Task) -> None:
        """Records the users and groups of the period that starts at `cut`."""
        functions = {everyone, *(METRICS[name].has_value for name in self.metrics)}
        has_value = {function: function(task) for function in functions}
        recur = task.event_numbers is not None
        self.periods[cut] = Population(task.truth.user_ids, user_groups(task), has_value, recur)

    def add_lists(self, cut: int, task: Task, lists: Mapping[str, Array]) -> None:
        """Scores each model's lists, which are seeds x users x depth."""
        for model, by_seed in lists.items():
            self.scores.setdefault(model, {})[cut] = self._score(task, by_seed)

    def _score(self, task: Task, by_seed: Array) -> Scores:
        metrics = [METRICS[name] for name in self.metrics]
        shape = len(self.ks), *by_seed.shape[:2]
        per_user = {m.name: np.empty(shape, self.dtype) for m in metrics if m.per_user}
        for seed, lists in enumerate(by_seed):
            top = TopK(lists, task, self.ks)
            for name, values in per_user.items():
                values[:, seed] = METRICS[name].compute(top)
        per_group = {}
        for metric in (m for m in metrics if not m.per_user):
            for group, members in user_groups(task).items():
                tops = (TopK(lists[members], task, self.ks) for lists in by_seed)
                per_group[group, metric.name] = np.stack([*map(metric.compute, tops)], axis=1)
        return Scores(per_user, per_group)

    def for_older_fits(self) -> Self:
        """Returns empty results for the same periods, to hold the older fits of `backtest --stale`.

        A backtest has many of these, so they keep only the standard per-user metrics, as float32.
        """
        metrics = [n for n in self.metrics if METRICS[n].standard and METRICS[n].per_user]
        return replace(self, metrics=metrics, scores={}, dtype=np.float32)

    def in_period(self, cut: int) -> Self:
        """Returns the results of only the period that starts at `cut`."""
        return replace(self, periods={cut: self.periods[cut]}, _panels={})

    def values(self, model: str, metric: str) -> Array:
        """Returns cut-offs x seeds x lists over all periods, including lists without a value."""
        periods = [self.scores[model][cut].per_user[metric] for cut in self.periods]
        return periods[0] if len(periods) == 1 else np.concatenate(periods, axis=2)

    def summary(
        self,
        method: Method,
        models: Sequence[str] | None = None,
        baseline: str | None = None,
        groups: Container[str] | None = None,
        names: Mapping[str, str] | None = None,
    ) -> Summary:
        """Returns the means, and the tests against `baseline`, which is a model, BEST or None.

        BEST tests each model against the best other one. `models` and `groups` default to all, and
        `names` has the display names.
        """
        summary = Summary([*(models or self.scores)], {}, baseline, {}, {}, names or {})
        # Groups often have the same members, as `cold` and `history-0` always do.
        first_group_with: dict[bytes, str] = {}
        for group in dict.fromkeys(g for period in self.periods.values() for g in period.groups):
            sample = group, everyone
            rows = self._rows(sample)
            if not len(rows) or (groups is not None and group not in groups):
                continue
            pooled = method == "jackknife"
            summary.users[group] = self._panel(sample).n_users if pooled else len(rows)
            twin = first_group_with.setdefault(rows.tobytes(), group)
            if twin == group:
                self._add_group(summary, group, method)
            else:
                _copy_group(summary.estimates, twin, group)
                _copy_group(summary.differences, twin, group)
        return summary

    def _add_group(self, summary: Summary, group: str, method: Method) -> None:
        """Adds one group's means and paired tests to `summary`."""
        metrics = [METRICS[name] for name in self.metrics]
        rows = {marks: self._rows((group, marks)) for marks in {m.has_value for m in metrics}}
        metrics = [metric for metric in metrics if len(rows[metric.has_value])]
        summary.estimates.update(((group, m.name, k), {}) for m in metrics for k in self.ks)
        for model, batch in product(summary.models, _batches(metrics, method)):
            if batch[0].per_user:
                estimates = self._user_means(model, batch, group, rows[batch[0].has_value], method)
            else:
                estimates = self._group_means(model, batch[0], group)
            for (metric, k), estimate in zip(product(batch, self.ks), estimates, strict=True):
                summary.estimates[group, metric.name, k][model] = estimate
        if summary.baseline is None or len(summary.models) < 2:
            return
        for metric in (metric for metric in metrics if metric.per_user):
            members, test = rows[metric.has_value], statistics.paired_test
            if method == "jackknife" or self._users_recur:
                test = self._panel((group, metric.has_value)).paired_test
            values = {model: self.values(model, metric.name) for model in summary.models}
            for place, k in enumerate(self.ks):
                column = group, metric.name, k
                at_k = {model: by_k[place].take(members, 1) for model, by_k in values.items()}
                summary.differences[column] = _differences(summary, column, at_k, test)

    @property
    def _users_recur(self) -> bool:
        return any(period.users_recur for period in self.periods.values())

    def _rows(self, sample: Sample) -> Array:
        """Returns the indices of a sample's lists, among the lists of all periods in order."""
        group, has_value = sample
        masks = [
            period.members(group) & period.has_value[has_value] for period in self.periods.values()
        ]
        return np.flatnonzero(np.concatenate(masks))

    def _panel(self, sample: Sample) -> Panel:
        if sample not in self._panels:
            (users, periods), rows = self._users_and_periods, self._rows(sample)
            self._panels[sample] = Panel(users[rows], periods[rows])
        return self._panels[sample]

    @cached_property
    def _users_and_periods(self) -> tuple[Array, Array]:
        """Returns two arrays: each list's user as a number, and the cut of its period."""
        numbers: dict[str, int] = {}
        ids = [period.users for period in self.periods.values()]
        users = [numbers.setdefault(user, len(numbers)) for period in ids for user in period]
        return np.array(users), np.repeat(list(self.periods), list(map(len, ids)))

    def _user_means(
        self, model: str, metrics: Sequence[Metric], group: str, rows: Array, method: Method
    ) -> Iterator[Estimate]:
        """Yields the estimate of each metric at each cut-off."""
        values = [at_k for metric in metrics for at_k in self.values(model, metric.name)]
        # `cells` has a seeds x lists array for each metric and cut-off.
        cells = np.empty((len(values), len(values[0]), len(rows)), self.dtype)
        for cell, at_k in zip(cells, values, strict=True):
            at_k.take(rows, axis=1, out=cell, mode="clip")  # "raise" would make a copy
        intervals: Sequence[Interval | None]
        match method:
            case "bootstrap":
                users = self._users_and_periods[0][rows] if self._users_recur else None
                intervals = statistics.bootstrap_intervals(list(cells), users)
            case "student" if not self._users_recur:
                intervals = statistics.student_intervals(cells)
            case "jackknife" | "student":
                intervals = [*map(self._panel((group, metrics[0].has_value)).interval, cells)]
            case "no intervals":
                intervals = [None] * len(cells)
        by_seed = cells.mean(axis=2, dtype=np.float64).tolist()
        for place, (means, interval) in enumerate(zip(by_seed, intervals, strict=True)):
            yield _estimate(metrics[place // len(self.ks)], len(rows), means, interval)

    def _group_means(self, model: str, metric: Metric, group: str) -> Iterator[Estimate]:
        """Yields the estimate at each cut-off, with each period weighted by its number of lists."""
        cuts = [cut for cut, period in self.periods.items() if group in period.groups]
        sizes = [int(self.periods[cut].groups[group].sum()) for cut in cuts]
        periods = [self.scores[model][cut].per_group[group, metric.name] for cut in cuts]
        for at_k in np.stack(periods, axis=2).tolist():
            means = [values[0] if len(sizes) == 1 else fmean(values, sizes) for values in at_k]
            yield _estimate(metric, sum(sizes), means, None)


def _copy_group(columns: dict[Column, Any], source: str, target: str) -> None:
    columns |= {(target, *key[1:]): value for key, value in columns.items() if key[0] == source}


def _batches(metrics: Sequence[Metric], method: Method) -> Iterable[list[Metric]]:
    """Puts together the metrics whose intervals can share one resampling of the same users."""
    batches = defaultdict(list)
    for metric in metrics:
        shares = metric.per_user and method != "jackknife"
        batches[metric.has_value if shares else metric.name].append(metric)
    return batches.values()


def _estimate(
    metric: Metric, users: int, by_seed: Sequence[float], interval: Interval | None
) -> Estimate:
    """Returns the mean and spread over seeds, with the interval clipped to the metric's bounds."""
    value, spread = by_seed[0], None
    if len(by_seed) > 1:
        value, spread = float(np.mean(by_seed)), float(np.std(by_seed, ddof=1))
    if interval is None:
        return Estimate(users, value, spread, None, None)
    least, most = metric.bounds
    return Estimate(users, value, spread, max(interval[0], least), min(interval[1], most))


def _differences(
    summary: Summary,
    column: Column,
    values: Mapping[str, Array],
    test: Callable[[Array, Array], statistics.PairedTest],
) -> dict[str, Difference]:
    """Tests each model against the summary's baseline, with Holm's correction."""
    worst_first = summary.ranking(column)[::-1]
    baseline = summary.reference or worst_first[-1]
    pairs = [(model, baseline) for model in summary.models if model != baseline]
    # If the baseline is picked by these same scores, the correction must cover every pair.
    family = [*combinations(worst_first, 2)] if summary.against_best else pairs
    tests = {(model, other): test(values[model], values[other]) for model, other in family}
    p_values = {pair: result.p for pair, result in tests.items() if result.p is not None}
    adjusted = dict(zip(p_values, statistics.holm(list(p_values.values())), strict=True))
    by_model = {pair[0]: Difference(baseline, *tests[pair], adjusted.get(pair)) for pair in pairs}
    if summary.against_best:
        second = worst_first[-2]
        lead = tests[second, baseline].reversed()
        by_model[baseline] = Difference(second, *lead, by_model[second].p_holm)
    return by_model
