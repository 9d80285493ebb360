"""Builds a table for a paper: a row for each model, and a group of columns for each data set."""

from collections.abc import Sequence
from typing import Any

from toccf_cli.errors import UsageError, nearest
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.groups import family
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.summary import Column, Summary
from toccf_cli.report.findings import table_notes
from toccf_cli.report.parameters import all_choices
from toccf_cli.report.published_rows import published_cells, published_notes
from toccf_cli.report.split_notes import ties_note
from toccf_cli.report.table_formats import Block, Cell, Row, Span, TextTable
from toccf_cli.report.tables import MISSING, Selection, marks_note, metric_cells, model_rows
from toccf_cli.report.wording import listing


def wide_table(
    evaluations: Sequence[Evaluation], format: str, shown: Selection, gain_of: str | None = None
) -> TextTable:
    """Returns a table for a paper, with a row for each model.

    The last row shows how far the model `gain_of` is ahead of the best other model. By default, it
    shows how far each column's best model is ahead of the runner-up.
    """
    summaries, first = [evaluation.summary for evaluation in evaluations], evaluations[0]
    models = _model_names(summaries)
    if gain_of is not None and gain_of not in models:
        raise UsageError(
            f"--gain-of {gain_of!r} is not among the models scored; fit it first, or name "
            f"another, such as {nearest(gain_of, models)!r}."
        )
    cased = str.capitalize if format == "latex" else str
    columns = [(metric, k) for metric in shown.metrics for k in shown.ks]
    blocks = [
        Block(
            "" if shown.groups == ["all"] else _group_title(group),
            _rows(summaries, _columns(group, shown), gain_of, cased("gain"))
            + [Row(cells, minor=True) for cells in published_cells(evaluations, group, columns)],
        )
        for group in shown.groups
        if any(group in summary.users for summary in summaries)
    ]
    legend = [f"Results on {first.split}.", marks_note(summaries, format, second=True)]
    if first.rules:
        legend.append(f"Every list keeps to the rules: {first.rules}.")
    if any(row.summary for block in blocks for row in block.rows):
        whose = "the best model" if gain_of is None else first.display(gain_of)
        legend.append(f"The gain is that of {whose} over the best other, as a share of the latter.")
    legend += published_notes(evaluations, shown)
    caption = " ".join([*legend, *_seeds_caption(evaluations), *_ties_caption(evaluations)])
    # In the report, each data set's own section has the other notes.
    notes = (
        [caption]
        if format == "html"
        else [" ".join(legend), *table_notes(evaluations, shown, all_choices)]
    )
    labels = [first.summary.label(metric, k) for metric in shown.metrics for k in shown.ks]
    return TextTable(
        header=[cased("model"), *labels * len(evaluations)],
        blocks=blocks,
        notes=notes,
        spans=[Span(evaluation.label, len(labels)) for evaluation in evaluations],
        caption=caption if format == "latex" else "",
        for_paper=True,
    )


def wide_rows(evaluations: Sequence[Evaluation], shown: Selection) -> list[dict[str, Any]]:
    """Returns the values of `wide_table` at full precision, under the names that files use."""

    def mean(summary: Summary, model: str, column: Column) -> float | None:
        estimate = summary.estimates.get(column, {}).get(model)
        return estimate.value if estimate else None

    return [
        {"model": model, "group": group}
        | {
            f"{evaluation.dataset} {column[1]}@{column[2]}": mean(evaluation.summary, model, column)
            for evaluation in evaluations
            for column in _columns(group, shown)
        }
        for group in shown.groups
        for model in _model_names([evaluation.summary for evaluation in evaluations])
    ]


def _columns(group: str, shown: Selection) -> list[Column]:
    return [(group, metric, k) for metric in shown.metrics for k in shown.ks]


def _model_names(summaries: Sequence[Summary]) -> list[str]:
    """Returns every model once, in the summaries' order.

    A model that only a later summary has goes just before the model that follows it there.
    """
    names: list[str] = []
    for summary in summaries:
        place = len(names)
        for model in reversed(summary.models):
            if model in names:
                place = names.index(model)
            else:
                names.insert(place, model)
    return names


def _group_title(group: str) -> str:
    return group if family(group) in ("history", "segment") else f"{group} users"


def _rows(
    summaries: Sequence[Summary], columns: Sequence[Column], gain_of: str | None, title: str
) -> list[Row]:
    """Returns a row for each model, and then the row of gains, which is labelled `title`."""
    cells = [
        metric_cells(summary, column, second=True) for summary in summaries for column in columns
    ]
    rows = model_rows(summaries[0], cells, _model_names(summaries))
    gains = [_gain(summary, column, gain_of) for summary in summaries for column in columns]
    if any(gain != MISSING for gain in gains):
        title += f" of {summaries[0].display(gain_of)}" if gain_of else ""
        rows.append(Row([Cell(title), *gains], summary=True))
    return rows


def _gain(summary: Summary, column: Column, gain_of: str | None) -> Cell:
    """Returns a cell with a model's relative gain over the best other model.

    The gain is positive if the model is better, even for a metric where lower is better.
    """
    direction = METRICS[column[1]].direction
    if len(summary.models) < 2 or not summary.count(column) or not direction:
        return MISSING
    ranking = summary.ranking(column)
    model = gain_of or ranking[0]
    rival = summary.value(next(other for other in ranking if other != model), column)
    if model not in ranking or not rival:
        return MISSING
    return Cell(f"{direction * (summary.value(model, column) - rival) / abs(rival) + 0.0:+.1%}")


def _seeds_caption(evaluations: Sequence[Evaluation]) -> list[str]:
    """Returns the caption's words on the seeds.

    A paper's reader sees only the caption, so it must say what the ± is.
    """
    counts = {len(model.seeds) for evaluation in evaluations for model in evaluation.models}
    if several := sorted(counts - {0, 1}):
        over = f"{' or '.join(map(str, several))} training seeds"
        others = " Other values are from a single fit." * bool(counts & {0, 1})
        return [f"Values with ± are the mean and standard deviation over {over}.{others}"]
    return ["Each value is from a single training seed."] if 1 in counts else []


def _ties_caption(evaluations: Sequence[Evaluation]) -> list[str]:
    """Returns the caption's words on ties.

    The order of ties can move a figure more than the model does, so it is in the caption.
    """
    datasets: dict[str, list[str]] = {}
    for evaluation in evaluations:
        if note := ties_note(evaluation.manifest):
            datasets.setdefault(note.partition(" (--")[0], []).append(evaluation.label)
    return [
        f"{note}." if len(labels) == len(evaluations) else f"{listing(labels)}: {note}."
        for note, labels in datasets.items()
    ]
