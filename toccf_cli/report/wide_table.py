"""A table for a paper: a row for each model, and a group of columns for each data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from toccf_cli.errors import UsageError, nearest
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.measures import Measured
from toccf_cli.evaluation.metric_names import direction
from toccf_cli.report import split_words
from toccf_cli.report.choices_made import all_choices
from toccf_cli.report.result_tables import Selection, marks_note, metric_cells, table_notes
from toccf_cli.report.table_formats import Block, Cell, Row, Span, TextTable
from toccf_cli.report.wording import listing, metric_label

MISSING = Cell("-")


class Column(NamedTuple):
    comparison: Comparison
    metric: str
    k: int


def wide_table(
    comparisons: Sequence[Comparison], format: str, shown: Selection, gain_of: str | None = None
) -> TextTable:
    """The last row is the gain of `gain_of`, or else of each column's best, over the best other."""
    names = _model_names(comparisons)
    if gain_of is not None and gain_of not in names:
        raise UsageError(
            f"--gain-of {gain_of!r} is not among the models scored; fit it first, or name "
            f"another, such as {nearest(gain_of, names)!r}."
        )
    columns = _columns(comparisons, shown)
    first = comparisons[0]
    cased = str.capitalize if format == "latex" else str
    blocks = [
        Block(
            "" if shown.groups == ["all"] else _group_title(group),
            _rows(columns, names, group, gain_of, cased("gain")),
        )
        for group in shown.groups
        if any(group in comparison.users for comparison in comparisons)
    ]
    legend = [f"Results on {first.split}.", marks_note(comparisons, format, second=True)]
    if first.rules:
        legend.append(f"Every list keeps to the rules: {first.rules}.")
    if any(row.summary for block in blocks for row in block.rows):
        whose = "the best model" if gain_of is None else first.display(gain_of)
        legend.append(f"The gain is that of {whose} over the best other, as a share of the latter.")
    caption = " ".join([*legend, *_ties(comparisons)])
    # In the report, each data set's own section has the other notes.
    notes = (
        [caption]
        if format == "html"
        else [" ".join(legend), *table_notes(comparisons, shown, all_choices)]
    )
    return TextTable(
        header=[
            cased("model"),
            *(metric_label(metric, k, first.display_names) for _, metric, k in columns),
        ],
        blocks=blocks,
        notes=notes,
        spans=[Span(c.label, len(shown.metrics) * len(shown.ks)) for c in comparisons],
        caption=caption if format == "latex" else "",
        for_paper=True,
    )


def wide_rows(comparisons: Sequence[Comparison], shown: Selection) -> list[dict[str, Any]]:
    """The same values at full precision, under the names that files use; None where missing."""
    return [
        {"model": name, "group": group}
        | {
            f"{column.comparison.dataset} {column.metric}@{column.k}": _mean(column, name, group)
            for column in _columns(comparisons, shown)
        }
        for group in shown.groups
        for name in _model_names(comparisons)
    ]


def _columns(comparisons: Sequence[Comparison], shown: Selection) -> list[Column]:
    return [Column(c, metric, k) for c in comparisons for metric in shown.metrics for k in shown.ks]


def _model_names(comparisons: Sequence[Comparison]) -> list[str]:
    """In each comparison's order; one that the earlier data sets lack goes before its successor."""
    names: list[str] = []
    for comparison in comparisons:
        place = len(names)
        for model in reversed(comparison.models):
            if model.name in names:
                place = names.index(model.name)
            else:
                names.insert(place, model.name)
    return names


def _mean(column: Column, name: str, group: str) -> float | None:
    comparison, metric, k = column
    model = comparison.named(name)
    return model.mean(group, metric, k) if model and comparison.judged(group, metric) else None


def _group_title(group: str) -> str:
    return group if group.startswith("history") else f"{group} users"


def _rows(
    columns: Sequence[Column], names: Sequence[str], group: str, gain_of: str | None, title: str
) -> list[Row]:
    display = columns[0].comparison.display
    cells = [metric_cells(c, group, metric, k, second=True) for c, metric, k in columns]
    rows = [
        Row([Cell(display(name)), *(column.get(name, MISSING) for column in cells)])
        for name in names
    ]
    gains = [_gain(column, group, gain_of) for column in columns]
    if any(gain != MISSING for gain in gains):
        title += f" of {display(gain_of)}" if gain_of else ""
        rows.append(Row([Cell(title), *gains], summary=True))
    return rows


def _gain(column: Column, group: str, gain_of: str | None) -> Cell:
    """Positive where the model is the better, also for a metric of which less is better."""
    comparison, metric, k = column
    if len(comparison.models) < 2 or not comparison.judged(group, metric) or not direction(metric):
        return MISSING
    ranking = comparison.ranking(group, metric, k)
    model: Measured | None = ranking[0] if gain_of is None else comparison.named(gain_of)
    rival = next(other for other in ranking if other is not model).mean(group, metric, k)
    if model is None or not rival:
        return MISSING
    gain = direction(metric) * (model.mean(group, metric, k) - rival) / rival
    return Cell(f"{gain + 0.0:+.1%}")


def _ties(comparisons: Sequence[Comparison]) -> list[str]:
    """The order of ties can move a figure more than the model does, so it is in the caption."""
    labels: dict[str, list[str]] = {}
    for comparison in comparisons:
        if note := split_words.ties_note(comparison.manifest):
            labels.setdefault(note.partition(" (--")[0], []).append(comparison.label)
    return [
        f"{note}." if len(own) == len(comparisons) else f"{listing(own)}: {note}."
        for note, own in labels.items()
    ]
