"""What the report's figures show."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

import numpy as np

from toccf_cli.data.interactions import DAY
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS
from toccf_cli.evaluation.metrics import found_pairs, user_values
from toccf_cli.report.charts import Estimate, Histogram, Intervals, Lines, Series
from toccf_cli.report.wording import counted, group_label, metric_label

MOST_POINTS = 15
MOST_PERIODS = 8
FEWEST_PAIRS_PER_PERIOD = 200


def accuracy_by_k(comparison: Comparison, metric: str = "ndcg") -> Lines:
    """The paper's Figure 2, for as deep as the models were ranked."""
    deepest = max(model.ranked.lists.shape[2] for model in comparison.models)
    step = -(-deepest // MOST_POINTS)
    ks = sorted({1, *range(step, deepest + 1, step)})

    series = []
    for model in comparison.models:
        users = model.members("all", metric)
        layers = (user_values(lists, comparison.task, metric, ks) for lists in model.ranked.lists)
        by_seed = [layer[:, users].mean(axis=1) for layer in layers]
        # Another tool's lists may be shorter; past their end a line would show only that.
        depth = model.ranked.lists.shape[2]
        means = zip(ks, np.mean(by_seed, axis=0).tolist(), strict=True)
        values = [mean if k <= depth else None for k, mean in means]
        series.append(Series(comparison.display(model.name), values))
    label = metric_label(metric, "K", comparison.display_names)
    return Lines(_title(comparison), "K", label, ks, [str(k) for k in ks], series)


def warm_and_cold(comparison: Comparison, metric: str, k: int) -> Intervals:
    users = {group: comparison.judged(group, metric) for group in ("all", "warm", "cold")}
    panels: dict[str, Sequence[Estimate]] = {}
    for group in users if all(users.values()) else ["all"]:
        title = "all " * (group == "all") + group_label(group, users[group])
        title += " (too few)" * (users[group] < FEWEST_TRUSTED_USERS)
        rows = (model.row(group, metric, k) for model in comparison.models)
        panels[title] = [Estimate(row.value, row.low, row.high) for row in rows]
    return Intervals(
        title=f"{comparison.label}: {comparison.split}, with 95% intervals",
        x_label=metric_label(metric, k, comparison.display_names),
        names=[comparison.display(model.name) for model in comparison.models],
        baseline=comparison.display(comparison.reference.name) if comparison.reference else None,
        panels=panels,
    )


def timeline(comparison: Comparison) -> Histogram | None:
    """None if all events have one time."""
    stored = comparison.manifest.timeline
    edges = [datetime.fromisoformat(edge) for edge in stored.edges]
    if len(set(edges)) < 2 or (edges[-1] - edges[0]).total_seconds() < 1:
        return None
    days = (edges[1] - edges[0]).total_seconds() / 86_400
    width = f"{days:.3g} days" if days >= 1 else f"{24 * days:.2g} hours"
    return Histogram(f"{comparison.label}: the split", f"Events per {width}", edges, stored.counts)


def hits_since_cut(comparison: Comparison, k: int) -> Lines | None:
    """The share of held-out pairs that the lists find, in periods with equally many pairs.

    None if the held-out part does not follow the training part, or is too small to divide.
    """
    task = comparison.task
    days = (task.truth.times - task.train.now) / DAY
    periods = min(MOST_PERIODS, len(days) // FEWEST_PAIRS_PER_PERIOD)
    if days.min() < 0 or periods < 2:
        return None
    # Edges are observed values, so no period is empty; ties can merge some.
    starts = np.unique(np.quantile(days, np.arange(periods) / periods, method="lower"))
    if len(starts) < 2:
        return None
    period = np.searchsorted(starts, days, side="right") - 1
    series = []
    for model in comparison.models:
        found = np.mean([found_pairs(lists, task, k) for lists in model.ranked.lists], axis=0)
        shares = np.bincount(period, found) / np.bincount(period)
        series.append(Series(comparison.display(model.name), shares.tolist()))
    decimals = int(np.clip(np.ceil(-np.log10(np.diff(starts).min())), 0, 4))
    edges = [f"{edge:.{decimals}f}" for edge in (*starts, days.max())]
    return Lines(
        title=f"{comparison.label}: {comparison.split}, {counted(len(days), 'held-out pair')}",
        x_label="Days since the last training event",
        y_label=f"Share of pairs in the user's top {k}",
        x=range(len(starts)),
        ticks=["\N{EN DASH}".join(span) for span in pairwise(edges)],
        series=series,
    )


def _title(comparison: Comparison) -> str:
    return f"{comparison.label}: {comparison.split}, {counted(comparison.users['all'], 'user')}"
