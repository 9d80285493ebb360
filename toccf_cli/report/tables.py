"""Provides the parts from which every table of results is built.

A `Column` is a group of users, a metric and a cut-off K.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from toccf_cli.data.events import VALUE
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.groups import expand_groups
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.summary import Column, Summary
from toccf_cli.report.published import PAPER_METRICS
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable, legend
from toccf_cli.report.wording import interval_text, leading_values, listing

MISSING = Cell("-")


class Selection(NamedTuple):
    """Holds the groups, metrics and cut-offs that a table shows."""

    groups: list[str]
    metrics: list[str]
    ks: list[int]

    @property
    def lead(self) -> str | None:
        """Returns the metric that the interval and the notes are about."""
        per_user = [metric for metric in self.metrics if METRICS[metric].per_user]
        return "ndcg" if "ndcg" in per_user else next(iter(per_user), None)


def selection(
    summaries: Sequence[Summary],
    groups: Sequence[str] = (),
    metrics: Sequence[str] = (),
    ks: Sequence[int] = (),
) -> Selection:
    """Returns the groups, metrics and cut-offs that a table shows.

    The default is all users at the smallest K, in the TOCCF paper's metrics and, if it was
    measured, in `value`.
    """
    sizes = Counter[str]()
    for summary in summaries:
        sizes.update(summary.users)  # `+=` would drop a size of 0, which means not recorded
    asked, groups = groups, expand_groups(groups or ["all"], sizes)
    if not sizes.keys() & groups:
        raise UsageError(
            f"There are no users in {listing(groups or asked)}; choose another --group."
        )
    defaults = [*PAPER_METRICS, *[VALUE] * any(VALUE in summary.metrics for summary in summaries)]
    measured = summaries[0].ks  # a stored backtest may lack those of today's config
    shown_ks = [k for k in measured if k in ks] or measured[:1]
    return Selection(groups, [*(metrics or defaults)], shown_ks)


def lead_metric(summary: Summary, asked: Sequence[str], group: str = "all") -> str:
    """Returns the metric that findings are about: NDCG, unless only others were asked for."""
    usable = [m for m in asked if METRICS[m].accuracy and summary.count((group, m, summary.ks[0]))]
    return "ndcg" if "ndcg" in usable or not usable else usable[0]


def metric_cells(summary: Summary, column: Column, second: bool = False) -> dict[str, Cell]:
    """Returns one column of a table, by model. With `second`, the runner-up is marked too."""
    if column not in summary.estimates:
        return dict.fromkeys(summary.models, MISSING)
    metric, estimates = METRICS[column[1]], summary.estimates[column]
    texts = {model: metric.format(estimate.value) for model, estimate in estimates.items()}
    best, runner_up = leading_values(metric, texts.values())
    second &= list(texts.values()).count(best or "") == 1
    tests = summary.differences.get(column, {})
    return {
        model: Cell(
            texts[model],
            best=texts[model] == best,
            verdict=tests[model].verdict if model in tests else 0,
            spread="" if estimate.spread is None else metric.format(estimate.spread),
            second=second and texts[model] == runner_up,
        )
        for model, estimate in estimates.items()
    }


def interval_cells(summary: Summary, column: Column) -> dict[str, Cell]:
    """Returns each model's 95% interval, which is blank where it has none."""
    return dict.fromkeys(summary.models, Cell("")) | {
        model: Cell(interval_text(METRICS[column[1]], estimate.low, estimate.high))
        for model, estimate in summary.estimates.get(column, {}).items()
    }


def model_rows(
    summary: Summary, columns: Sequence[dict[str, Cell]], models: Sequence[str] = ()
) -> list[Row]:
    """Returns a row for each of `models`, which are by default the summary's."""
    return [
        Row([Cell(summary.display(model)), *(column.get(model, MISSING) for column in columns)])
        for model in models or summary.models
    ]


def metric_rows(summary: Summary, columns: Sequence[Column], counted: str = "users") -> list[Row]:
    """Returns a row for each model, and then one, named `counted`, of each column's sample size."""
    counts = [Cell(f"{summary.count(column):,}") for column in columns]
    rows = model_rows(summary, [metric_cells(summary, column) for column in columns])
    return [*rows, Row([Cell(counted), *counts], minor=True)]


def metric_table(
    blocks: Sequence[tuple[str, Summary, str]],
    metrics: Sequence[str],
    k: int,
    counted: str = "users",
) -> TextTable:
    """Returns a table of metrics with their notes. A block is a title, a summary and a group.

    `counted` labels each block's last row, which has the sample sizes.
    """
    return TextTable(
        ["model", *(blocks[0][1].label(metric, k) for metric in metrics)],
        [
            Block(title, metric_rows(summary, [(group, m, k) for m in metrics], counted))
            for title, summary, group in blocks
        ],
        metric_notes(metrics),
    )


def metric_notes(metrics: Sequence[str]) -> list[str]:
    """Returns the notes that define the metrics, each once."""
    return list(dict.fromkeys(filter(None, (METRICS[metric].note for metric in metrics))))


def marks_note(summaries: Sequence[Summary], format: str, second: bool = False) -> str:
    """Says what the marks in the cells mean. `second` is whether the runner-up is marked."""
    if any(summary.against_best and len(summary.models) > 1 for summary in summaries):
        return legend(format, "the best other model in their column", second, "all pairs of models")
    baselines = dict.fromkeys(
        summary.display(summary.reference) for summary in summaries if summary.reference
    )
    return legend(format, " or ".join(baselines) or None, second)
