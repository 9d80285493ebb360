"""Builds a table like the TOCCF paper's Table 2: a row for each model, a block per data set."""

from collections.abc import Sequence
from typing import NamedTuple

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.summary import Summary
from toccf_cli.report.findings import table_notes
from toccf_cli.report.parameters import (
    LONGEST_OTHER,
    headline,
    headline_columns,
    long_choices,
    other_choices,
)
from toccf_cli.report.published import published
from toccf_cli.report.published_rows import published_cells, published_notes
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.tables import Selection, interval_cells, marks_note, metric_cells
from toccf_cli.report.wording import group_label, history_adjective, parameter_value

MOST_SIDE_BY_SIDE = 6  # past this many metric columns, each K gets a block of rows instead


class Layout(NamedTuple):
    """Lists the columns of one block of rows."""

    parameters: list[str]  # the parameters that have a column of their own
    other: bool  # whether a column holds the other tuned parameters
    metrics: list[tuple[str, int]]  # each a metric and a cut-off K
    interval: tuple[str, int] | None  # the metric and K whose interval is shown


def long_table(evaluations: Sequence[Evaluation], format: str, shown: Selection) -> TextTable:
    """Returns a table with a block of rows for each data set and group of users.

    `shown` has its groups, metrics and cut-offs. `format` only words the note on the cells' marks.
    """
    groups, metrics, ks = shown
    stacked = len(ks) > 1 and len(metrics) * len(ks) > MOST_SIDE_BY_SIDE
    layouts = [
        _layout(evaluations, shown, part) for part in ([[k] for k in ks] if stacked else [ks])
    ]
    blocks = [
        Block(
            f"{evaluation.label}: {evaluation.split}, "
            + group_label(
                group, evaluation.summary.users[group], history_adjective(evaluation.task)
            )
            + (f", K = {layout.metrics[0][1]}" if stacked else ""),
            _rows(evaluation, group, layout),
        )
        for evaluation in evaluations
        for group in groups
        for layout in layouts
        if group in evaluation.summary.users
    ]
    summaries = [evaluation.summary for evaluation in evaluations]
    notes = [marks_note(summaries, format), *table_notes(evaluations, shown, long_choices)]
    if any(row.cells[0].text == "published" and row.minor for b in blocks for row in b.rows):
        notes.insert(1, "Published rows are Table 2 of Chen, Pan and Ming (2016), not this run.")
    notes += published_notes(evaluations, shown)
    return TextTable(_header(summaries[0], layouts[0], stacked), blocks, notes)


def _layout(evaluations: Sequence[Evaluation], shown: Selection, ks: list[int]) -> Layout:
    models = [model for evaluation in evaluations for model in evaluation.models]
    return Layout(
        parameters=headline_columns(models),
        other=any(map(other_choices, models)),
        metrics=[(metric, k) for metric in shown.metrics for k in ks],
        interval=(shown.lead, ks[0]) if shown.lead else None,
    )


def _header(summary: Summary, layout: Layout, stacked: bool) -> list[str]:
    def label(metric: str, k: int) -> str:
        return summary.label(metric, "K" if stacked else k)

    header = ["model", *map(summary.display, layout.parameters), *["other"] * layout.other]
    header += [label(*column) for column in layout.metrics]
    return [*header, f"{label(*layout.interval)} 95% CI"] if layout.interval else header


def _rows(evaluation: Evaluation, group: str, layout: Layout) -> list[Row]:
    summary = evaluation.summary
    columns = [metric_cells(summary, (group, *column)) for column in layout.metrics]
    if layout.interval:
        columns.append(interval_cells(summary, (group, *layout.interval)))
    # The paper's figures are for all users of `test`, without list rules.
    as_published = (evaluation.split, group, evaluation.rules) == ("test", "all", "")
    paper = evaluation.manifest.paper if as_published else None
    rows = []
    for model in evaluation.models:
        params = {key: model.params[key] for key in headline(model)}
        other = other_choices(model)
        short = other if len(other) <= LONGEST_OTHER else "see below"
        cells = [Cell(summary.display(model.name))]
        cells += [Cell(parameter_value(params.get(key, ""))) for key in layout.parameters]
        cells += [Cell(short)] * layout.other + [column[model.name] for column in columns]
        rows.append(Row(cells))
        if model.name == model.kind:  # a named variant is not the paper's model
            rows += _published_row(published(paper, model.name), layout)
    before, after = len(layout.parameters) + layout.other, bool(layout.interval)
    for name, *figures in published_cells([evaluation], group, layout.metrics):
        rows.append(Row([name, *[Cell("")] * before, *figures, *[Cell("")] * after], minor=True))
    return rows


def _published_row(figures: dict[str, float], layout: Layout) -> list[Row]:
    """Returns the paper's row for a model, or no row if it has none of these metrics."""
    values = [figures.get(f"{metric}@{k}") for metric, k in layout.metrics]
    if not any(values):
        return []
    texts = ["published", *(parameter_value(figures.get(key, "")) for key in layout.parameters)]
    texts += [""] * layout.other + ["" if value is None else f"{value:.4f}" for value in values]
    texts += [""] * bool(layout.interval)
    return [Row([Cell(text) for text in texts], minor=True)]
