"""Builds the rows and notes with which a table shows a config's published results."""

from collections.abc import Sequence

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.published import Published
from toccf_cli.report.table_formats import Cell
from toccf_cli.report.tables import MISSING, Selection
from toccf_cli.report.wording import listing


def published_cells(
    evaluations: Sequence[Evaluation], group: str, columns: Sequence[tuple[str, int]]
) -> list[list[Cell]]:
    """Returns a row for each published model: its name, then its values for each data set.

    `group` names a group of users, and each of `columns` is a metric and a cut-off K.
    """
    by_dataset = [
        {entry.model: entry for entry in _shown(evaluation, group, columns)}
        for evaluation in evaluations
    ]
    return [
        [Cell(f"{model} (published)")]
        + [_cell(by_model.get(model), *column) for by_model in by_dataset for column in columns]
        for model in dict.fromkeys(model for by_model in by_dataset for model in by_model)
    ]


def published_notes(evaluations: Sequence[Evaluation], shown: Selection) -> list[str]:
    """Gives the source of each published row, and how its protocol differs."""
    columns = [(metric, k) for metric in shown.metrics for k in shown.ks]
    models: dict[tuple[str, str], dict[str, None]] = {}
    for evaluation in evaluations:
        for entry in (p for group in shown.groups for p in _shown(evaluation, group, columns)):
            models.setdefault((entry.source, entry.differences), {})[entry.model] = None
    return [
        f"Published, not from this run: {listing(list(names))} ({source}). {differences}".strip()
        for (source, differences), names in models.items()
    ]


def _shown(
    evaluation: Evaluation, group: str, columns: Sequence[tuple[str, int]]
) -> list[Published]:
    """Returns the published results that can be compared with these columns.

    Papers give results only for all users of `test`, and without list rules.
    """
    if (evaluation.split, group, evaluation.rules) != ("test", "all", ""):
        return []
    return [
        entry
        for entry in evaluation.published
        if entry.dataset in (None, evaluation.dataset)
        and any(f"{metric}@{k}" in entry.figures for metric, k in columns)
    ]


def _cell(published: Published | None, metric: str, k: int) -> Cell:
    """Returns a published value's cell, without padding it to more decimals than it was given."""
    value = None if published is None else published.figures.get(f"{metric}@{k}")
    return MISSING if value is None else Cell(f"{round(value, METRICS[metric].decimals)}")
