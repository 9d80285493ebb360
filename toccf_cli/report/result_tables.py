"""The paper's Table 2: a row for each model, for one data set or several."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from toccf_cli.errors import UsageError, nearest
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import GROUPS, HISTORY_GROUPS
from toccf_cli.evaluation.measures import Measured
from toccf_cli.evaluation.metric_names import METRICS, STANDARD_METRICS
from toccf_cli.report import findings
from toccf_cli.report.published import PAPER_METRICS, published
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable, legend, render
from toccf_cli.report.wording import (
    group_label,
    listing,
    metric_label,
    metric_value,
    parameter_value,
)

MOST_SIDE_BY_SIDE = 6  # past this many metric columns, each K gets a block of rows instead
LONGEST_OTHER = 16  # characters; longer parameter lists go into a note


class Columns(NamedTuple):
    parameters: list[str]  # of alpha and T, those that some model has
    other: bool  # whether a column holds the other tuned parameters
    metrics: list[tuple[str, int]]
    interval: tuple[str, int] | None


def results_table(
    comparisons: Sequence[Comparison],
    format: str,
    *,
    groups: Sequence[str] = ("all",),
    metrics: Sequence[str] | None = None,
    ks: Sequence[int] | None = None,
) -> str:
    """By default the paper's five metrics at the smallest K. No final newline."""
    return render(build_table(comparisons, format, groups, metrics, ks), format)


def build_table(
    comparisons: Sequence[Comparison],
    format: str,
    groups: Sequence[str] = ("all",),
    metrics: Sequence[str] | None = None,
    ks: Sequence[int] | None = None,
) -> TextTable:
    groups = _expand(_known("group", groups or ["all"], [*GROUPS, "history"]))
    metrics = _known("metric", metrics or PAPER_METRICS, STANDARD_METRICS)
    ks = sorted(set(ks or [min(comparisons[0].ks)]))
    for comparison in comparisons:
        require_ks(comparison, ks)
    stacked = len(ks) > 1 and len(metrics) * len(ks) > MOST_SIDE_BY_SIDE
    layouts = [
        _columns(comparisons, metrics, part) for part in ([[k] for k in ks] if stacked else [ks])
    ]
    blocks = [
        Block(
            f"{comparison.label}: {comparison.split}, "
            f"{group_label(group, comparison.users[group])}"
            + (f", K = {columns.metrics[0][1]}" if stacked else ""),
            _rows(comparison, group, columns),
        )
        for comparison in comparisons
        for group in groups
        for columns in layouts
        if group in comparison.users
    ]
    if not blocks:
        raise UsageError(f"There are no users in {listing(groups)}; choose another --group.")
    notes = _notes(comparisons, format, groups, layouts[0].interval)
    if any(row.minor for block in blocks for row in block.rows):
        notes.insert(1, "Published rows are Table 2 of Chen, Pan and Ming (2016), not this run.")
    return TextTable(_header(layouts[0], stacked), blocks, notes)


def metric_cells(comparison: Comparison, group: str, metric: str, k: int) -> dict[str, Cell]:
    """One column of a table, by model."""
    rows = {model.name: model.row(group, metric, k) for model in comparison.models}
    texts = {name: metric_value(metric, row.value) for name, row in rows.items()}
    # Values that read the same are marked the same, and a column of equals has no best.
    best = max(texts.values(), key=float) if len(set(texts.values())) > 1 else None
    differences = comparison.differences(group, metric, k)
    return {
        name: Cell(
            texts[name],
            best=texts[name] == best,
            verdict=differences[name].verdict if name in differences else 0,
            spread="" if row.spread is None else metric_value(metric, row.spread),
        )
        for name, row in rows.items()
    }


def marks_note(comparisons: Iterable[Comparison], format: str) -> str:
    baselines = dict.fromkeys(c.reference.name for c in comparisons if c.reference)
    return legend(format, " or ".join(baselines) or None)


def require_ks(comparison: Comparison, ks: Iterable[int]) -> None:
    if missing := sorted(set(ks) - set(comparison.ks)):
        raise UsageError(
            f"K = {missing[0]} was not measured on {comparison.dataset}; add it to -k."
        )


def _known(what: str, names: Sequence[str], valid: Sequence[str]) -> list[str]:
    for name in names:
        if name not in valid:
            raise UsageError(
                f"There is no {what} {name!r}; did you mean {nearest(name, valid)!r}? "
                f"The {what}s are {listing(valid)}."
            )
    return list(dict.fromkeys(names))


def _expand(groups: Sequence[str]) -> list[str]:
    families = [HISTORY_GROUPS if group == "history" else [group] for group in groups]
    return list(dict.fromkeys(group for family in families for group in family))


def _columns(comparisons: Sequence[Comparison], metrics: list[str], ks: list[int]) -> Columns:
    models = [model for comparison in comparisons for model in comparison.models]
    with_interval = [metric for metric in metrics if metric != "coverage"]
    lead = "ndcg" if "ndcg" in metrics else next(iter(with_interval), None)
    return Columns(
        parameters=[key for key in ("alpha", "T") if any(key in m.ranked.params for m in models)],
        other=any(map(_other_choices, models)),
        metrics=[(metric, k) for metric in metrics for k in ks],
        interval=(lead, ks[0]) if lead else None,
    )


def _header(columns: Columns, stacked: bool) -> list[str]:
    def label(metric: str, k: int) -> str:
        return metric_label(metric, "K" if stacked else k)

    header = ["model", *columns.parameters, *["other"] * columns.other]
    header += [label(*column) for column in columns.metrics]
    return [*header, f"{label(*columns.interval)} 95% CI"] if columns.interval else header


def _rows(comparison: Comparison, group: str, columns: Columns) -> list[Row]:
    by_column = [metric_cells(comparison, group, *column) for column in columns.metrics]
    paper = comparison.manifest.paper if (comparison.split, group) == ("test", "all") else None
    rows = []
    for model in comparison.models:
        params, other = model.ranked.params, _other_choices(model)
        short = other if len(other) <= LONGEST_OTHER else "see below"
        cells = [Cell(model.name)]
        cells += [Cell(parameter_value(params.get(key, ""))) for key in columns.parameters]
        cells += [Cell(short)] * columns.other + [column[model.name] for column in by_column]
        if columns.interval:
            cells.append(Cell(_interval(model, group, *columns.interval)))
        rows.append(Row(cells))
        if model.name == model.ranked.kind:  # a named variant is not the paper's model
            rows += _published_row(published(paper, model.name), columns)
    return rows


def _published_row(figures: dict[str, float], columns: Columns) -> list[Row]:
    values = [figures.get(f"{metric}@{k}") for metric, k in columns.metrics]
    if not any(values):
        return []
    texts = ["published", *(parameter_value(figures.get(key, "")) for key in columns.parameters)]
    texts += [""] * columns.other + ["" if value is None else f"{value:.4f}" for value in values]
    texts += [""] * bool(columns.interval)
    return [Row([Cell(text) for text in texts], minor=True)]


def _other_choices(model: Measured) -> str:
    ranked = model.ranked
    chosen = [
        f"{key}={parameter_value(ranked.params[key])}"
        for key in ranked.tuned
        if key not in ("alpha", "T") and key in ranked.params
    ]
    return "; ".join(filter(None, [", ".join(chosen), ranked.remark]))


def _interval(model: Measured, group: str, metric: str, k: int) -> str:
    row = model.row(group, metric, k)
    if row.low is None or row.high is None:
        return ""
    return f"[{metric_value(metric, row.low)}, {metric_value(metric, row.high)}]"


def _notes(
    comparisons: Sequence[Comparison],
    format: str,
    groups: Sequence[str],
    lead: tuple[str, int] | None,
) -> list[str]:
    by_dataset = {c.dataset: _own_notes(c, groups, lead) for c in comparisons}
    shared = [
        n
        for n in by_dataset[comparisons[0].dataset]
        if all(n in own for own in by_dataset.values())
    ]
    particular = [
        f"[{dataset}] {note}"
        for dataset, own in by_dataset.items()
        for note in own
        if note not in shared
    ]
    return [marks_note(comparisons, format), *particular, *shared]


def _own_notes(
    comparison: Comparison, groups: Sequence[str], lead: tuple[str, int] | None
) -> list[str]:
    long_choices = [
        f"{model.name} ({choices})"
        for model in comparison.models
        if len(choices := _other_choices(model)) > LONGEST_OTHER
    ]
    notes: list[str | None] = [f"Other: {listing(long_choices)}."] if long_choices else []
    if lead and lead[0] in METRICS:
        shown = [g for g in groups if g in comparison.users and g not in HISTORY_GROUPS]
        notes += [findings.against_trending(comparison, group, *lead) for group in shown]
    notes += findings.user_notes(comparison, groups) + findings.protocol_notes(comparison)
    if comparison.reference is None and len(comparison.models) > 1:
        notes.append("No differences are tested; add -m trending, or name a --baseline.")
    return [note for note in (*notes, *findings.seed_notes(comparison.models)) if note]
