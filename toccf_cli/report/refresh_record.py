"""Shows how the final models did while they were in use, as `refresh` recorded it."""

from collections.abc import Mapping, Sequence
from typing import Any

from toccf_cli.data.events import VALUE
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.report.charts import Lines, Series
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.tables import metric_notes
from toccf_cli.report.wording import interval_text

Score = Mapping[str, Any]  # a row of refresh.csv

MOST_TICKS = 12
SHOWN_METRICS = ("precision", "recall", "ndcg")


def refresh_chart(label: str, record: Sequence[Score], metric: str, k: int) -> Lines | None:
    """Returns a chart of the final models' scores at each refresh, or None without a record.

    `label` is the data set's name. The chart shows only the periods scored under the latest list
    rules, since others are not comparable.
    """
    if not record:
        return None
    rules = record[-1]["rules"]
    scores = [row for row in record if row["rules"] == rules and row["group"] == "all"]
    latest = [row for row in scores if row["until"] == record[-1]["until"]]
    if not any(row["metric"] == metric for row in latest):
        metric = "ndcg"
    scores = [row for row in scores if row["metric"] == metric]
    # Keep `k` if the latest refresh measured it, and otherwise take one that it did.
    k = min({row["k"] for row in latest if row["metric"] == metric}, key=k.__ne__)
    values = {(row["model"], row["until"]): row["value"] for row in scores if row["k"] == k}
    ends = sorted({until for _, until in values})
    step = -(-len(ends) // MOST_TICKS)
    return Lines(
        title=f"{label}: the final models in use" + f" ({rules})" * bool(rules),
        x_label="Last day of each delivery",
        y_label=f"{METRICS[metric].label}@{k}",
        x=range(len(ends)),
        ticks=[end[:10] * ((len(ends) - 1 - n) % step == 0) for n, end in enumerate(ends)],
        series=[
            Series(model, [values.get((model, end)) for end in ends])
            for model in dict.fromkeys(model for model, _ in values)
        ],
    )


def previous_models_table(scores: Sequence[Score]) -> TextTable:
    """Returns a table of how the models that a refresh replaces scored, at the smallest K."""
    k = min(row["k"] for row in scores)
    shown = [row for row in scores if row["group"] == "all" and row["k"] == k]
    cells = {(row["cut"], row["model"], row["metric"]): row for row in shown}
    metrics = [*[VALUE] * any(row["metric"] == VALUE for row in shown), *SHOWN_METRICS]
    blocks = []
    for cut, period in {row["cut"]: row for row in shown}.items():
        rows = []
        for model in dict.fromkeys(row["model"] for row in shown if row["cut"] == cut):
            by_metric = [cells[cut, model, metric] for metric in metrics]
            texts = [METRICS[row["metric"]].format(row["value"]) for row in by_metric]
            interval = interval_text(METRICS["ndcg"], by_metric[-1]["low"], by_metric[-1]["high"])
            name = model + " (baseline)" * (model == period["baseline"])
            rows.append(Row([Cell(text) for text in (name, *texts, interval)]))
        title = f"Previous models, {cut[:10]} to {period['until'][:10]}: {period['users']:,} users"
        blocks.append(Block(title, rows))
    labels = [f"{METRICS[metric].label}@{k}" for metric in metrics]
    notes = [f"Rules: {shown[0]['rules']}."] if shown[0]["rules"] else []
    notes += metric_notes(metrics)
    return TextTable(["model", *labels, f"{labels[-1]} 95% CI"], blocks, notes)
