"""Computes the data of the report's figures."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

import numpy as np

from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS
from toccf_cli.evaluation.metrics import METRICS, TopK
from toccf_cli.report.charts import ErrorBar, Histogram, Intervals, Lines, Series
from toccf_cli.report.wording import counted, group_label

MOST_POINTS = 15  # on a line of accuracy against K, besides K = 1
MOST_PERIODS = 8  # the spans of days into which `hits_since_cut` divides the held-out pairs
FEWEST_PAIRS_PER_PERIOD = 200
UNITS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}  # in seconds


def accuracy_by_k(evaluation: Evaluation, metric: str = "ndcg") -> Lines:
    """Returns a chart of a metric against K, like Figure 2 of the TOCCF paper."""
    deepest = max(model.lists.shape[2] for model in evaluation.models)
    step = -(-deepest // MOST_POINTS)
    ks = sorted({1, *range(step, deepest + 1, step)})
    task, series = evaluation.task, []
    scored = METRICS[metric].has_value(task)
    for model in evaluation.models:
        by_seed = (METRICS[metric].compute(TopK(lists, task, ks)) for lists in model.lists)
        means = np.mean([values[:, scored].mean(axis=1) for values in by_seed], axis=0).tolist()
        # Another tool's lists may be shorter, and scores beyond their end would mislead.
        depth = model.lists.shape[2]
        values = [mean if k <= depth else None for k, mean in zip(ks, means, strict=True)]
        series.append(Series(evaluation.display(model.name), values))
    title = f"{evaluation.label}: {evaluation.split}, {counted(task.truth.n_users, 'user')}"
    label = evaluation.summary.label(metric, "K")
    return Lines(title, "K", label, ks, [str(k) for k in ks], series)


def warm_and_cold(evaluation: Evaluation, metric: str, k: int) -> Intervals:
    """Returns a chart of each model's interval for all users, the warm ones and the cold ones."""
    summary = evaluation.summary
    users = {group: summary.count((group, metric, k)) for group in ("all", "warm", "cold")}
    panels: dict[str, Sequence[ErrorBar]] = {}
    for group in users if all(users.values()) else ["all"]:
        title = "all " * (group == "all") + group_label(group, users[group])
        title += " (too few)" * (users[group] < FEWEST_TRUSTED_USERS)
        estimates = summary.estimates[group, metric, k].values()
        panels[title] = [ErrorBar(bar.value, bar.low, bar.high) for bar in estimates]
    return Intervals(
        title=f"{evaluation.label}: {evaluation.split}, with 95% intervals",
        x_label=summary.label(metric, k),
        names=[summary.display(model) for model in summary.models],
        baseline=summary.reference and summary.display(summary.reference),
        panels=panels,
    )


def timeline(evaluation: Evaluation) -> Histogram | None:
    """Returns the events of each part over time, or None if they all have one time."""
    stored = evaluation.manifest.timeline
    edges = [datetime.fromisoformat(edge) for edge in stored.edges]
    if len(set(edges)) < 2 or (edges[-1] - edges[0]).total_seconds() < 1:
        return None
    # A bin is not a whole number of days or hours, so the axis shows a rate and not a count.
    seconds = (edges[1] - edges[0]).total_seconds()
    unit = next((unit for unit, length in UNITS.items() if length <= seconds), "second")
    rates = {
        part: [count * UNITS[unit] / seconds for count in counts]
        for part, counts in stored.counts.items()
    }
    return Histogram(f"{evaluation.label}: the split", f"Events per {unit}", edges, rates)


def hits_since_cut(evaluation: Evaluation, k: int) -> Lines | None:
    """Returns a chart of the share of held-out pairs that were listed, by days since training.

    Each point covers about as many pairs. The result is None if the held-out part does not follow
    the training part, or is too small to divide.
    """
    task = evaluation.task
    days = (task.truth.times - task.train.now) / DAY
    n_periods = min(MOST_PERIODS, len(days) // FEWEST_PAIRS_PER_PERIOD)
    if days.min() < 0 or n_periods < 2:
        return None
    # Edges are observed values, so no period is empty; ties can merge some.
    starts = np.unique(np.quantile(days, np.arange(n_periods) / n_periods, method="lower"))
    if len(starts) < 2:
        return None
    period = np.searchsorted(starts, days, side="right") - 1
    series = []
    for model in evaluation.models:
        hits = np.mean([found_pairs(lists, task, k) for lists in model.lists], axis=0)
        shares = np.bincount(period, hits) / np.bincount(period)
        series.append(Series(evaluation.display(model.name), shares.tolist()))
    decimals = int(np.clip(np.ceil(-np.log10(np.diff(starts).min())), 0, 4))
    edges = [f"{edge:.{decimals}f}" for edge in (*starts, days.max())]
    return Lines(
        title=f"{evaluation.label}: {evaluation.split}, {counted(len(days), 'held-out pair')}",
        x_label="Days since the last training event",
        y_label=f"Share of pairs in the user's top {k}",
        x=range(len(starts)),
        ticks=["\N{EN DASH}".join(span) for span in pairwise(edges)],
        series=series,
    )


def found_pairs(lists: Array, task: Task, k: int) -> Array:
    """Tells for each held-out user-item pair whether it is in the top `k` of the user's list."""
    users = task.truth.entry_rows()
    found = np.zeros(len(users), bool)
    for column in lists.T[:k]:
        found |= column[users] == task.truth.items
    return found
