"""The paper's Table 2: a row for each model, for one data set or several."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from toccf_cli.errors import UsageError, nearest
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import GROUPS, HISTORY_GROUPS, expand_groups
from toccf_cli.evaluation.measures import Measured
from toccf_cli.evaluation.metric_names import ALL_METRICS, OF_ALL_LISTS, is_accuracy
from toccf_cli.report import findings
from toccf_cli.report.choices_made import (
    LONGEST_OTHER,
    headline,
    headline_columns,
    long_choices,
    other_choices,
)
from toccf_cli.report.published import PAPER_METRICS, published
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable, legend
from toccf_cli.report.wording import (
    group_label,
    interval_text,
    known,
    leading_values,
    listing,
    metric_label,
    metric_value,
    parameter_value,
)

MOST_SIDE_BY_SIDE = 6  # past this many metric columns, each K gets a block of rows instead


class Selection(NamedTuple):
    """What a table shows."""

    groups: list[str]
    metrics: list[str]
    ks: list[int]

    @property
    def lead(self) -> str | None:
        """The metric that the interval and the notes are about."""
        per_user = [metric for metric in self.metrics if metric not in OF_ALL_LISTS]
        return "ndcg" if "ndcg" in per_user else next(iter(per_user), None)


class Columns(NamedTuple):
    parameters: list[str]  # those that some model has as its headline
    other: bool  # whether a column holds the other tuned parameters
    metrics: list[tuple[str, int]]
    interval: tuple[str, int] | None


def selection(
    comparisons: Sequence[Comparison],
    groups: Sequence[str] = ("all",),
    metrics: Sequence[str] | None = None,
    ks: Sequence[int] | None = None,
) -> Selection:
    """By default the paper's five metrics at the smallest K."""
    groups = expand_groups(_known("group", groups or ["all"], [*GROUPS, "history"]))
    metrics = _known("metric", metrics or PAPER_METRICS, ALL_METRICS)
    ks = sorted(set(ks or [min(comparisons[0].ks)]))
    for comparison in comparisons:
        require_ks(comparison, ks)
    if not any(group in comparison.users for comparison in comparisons for group in groups):
        raise UsageError(f"There are no users in {listing(groups)}; choose another --group.")
    return Selection(groups, metrics, ks)


def long_table(comparisons: Sequence[Comparison], format: str, shown: Selection) -> TextTable:
    groups, metrics, ks = shown
    stacked = len(ks) > 1 and len(metrics) * len(ks) > MOST_SIDE_BY_SIDE
    layouts = [
        _columns(comparisons, shown, part) for part in ([[k] for k in ks] if stacked else [ks])
    ]
    blocks = [
        Block(
            f"{comparison.label}: {comparison.split}, "
            f"{group_label(group, comparison.users[group], known(comparison.task))}"
            + (f", K = {columns.metrics[0][1]}" if stacked else ""),
            _rows(comparison, group, columns),
        )
        for comparison in comparisons
        for group in groups
        for columns in layouts
        if group in comparison.users
    ]
    notes = [marks_note(comparisons, format), *table_notes(comparisons, shown, long_choices)]
    if any(row.minor for block in blocks for row in block.rows):
        notes.insert(1, "Published rows are Table 2 of Chen, Pan and Ming (2016), not this run.")
    return TextTable(_header(comparisons[0], layouts[0], stacked), blocks, notes)


def metric_cells(
    comparison: Comparison, group: str, metric: str, k: int, second: bool = False
) -> dict[str, Cell]:
    """One column of a table, by model. `second` marks the runner-up too."""
    if not comparison.judged(group, metric):
        return {model.name: Cell("-") for model in comparison.models}
    by_seed = {model.name: model.by_seed(group, metric, k) for model in comparison.models}
    texts = {name: metric_value(metric, values.mean()) for name, values in by_seed.items()}
    best, runner_up = leading_values(metric, texts.values())
    second &= list(texts.values()).count(best or "") == 1
    differences = comparison.differences(group, metric, k)
    return {
        name: Cell(
            texts[name],
            best=texts[name] == best,
            verdict=differences[name].verdict if name in differences else 0,
            spread=metric_value(metric, values.std(ddof=1)) if len(values) > 1 else "",
            second=second and texts[name] == runner_up,
        )
        for name, values in by_seed.items()
    }


def marks_note(comparisons: Sequence[Comparison], format: str, second: bool = False) -> str:
    if any(c.against_best and len(c.models) > 1 for c in comparisons):
        return legend(format, "the best other model in their column", second, "all pairs of models")
    baselines = dict.fromkeys(c.display(c.reference.name) for c in comparisons if c.reference)
    return legend(format, " or ".join(baselines) or None, second)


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


def _columns(comparisons: Sequence[Comparison], shown: Selection, ks: list[int]) -> Columns:
    models = [model.ranked for comparison in comparisons for model in comparison.models]
    return Columns(
        parameters=headline_columns(models),
        other=any(map(other_choices, models)),
        metrics=[(metric, k) for metric in shown.metrics for k in ks],
        interval=(shown.lead, ks[0]) if shown.lead else None,
    )


def _header(comparison: Comparison, columns: Columns, stacked: bool) -> list[str]:
    def label(metric: str, k: int) -> str:
        return metric_label(metric, "K" if stacked else k, comparison.display_names)

    header = ["model", *map(comparison.display, columns.parameters), *["other"] * columns.other]
    header += [label(*column) for column in columns.metrics]
    return [*header, f"{label(*columns.interval)} 95% CI"] if columns.interval else header


def _rows(comparison: Comparison, group: str, columns: Columns) -> list[Row]:
    by_column = [metric_cells(comparison, group, *column) for column in columns.metrics]
    as_published = (comparison.split, group, comparison.rules) == ("test", "all", "")
    paper = comparison.manifest.paper if as_published else None
    rows = []
    for model in comparison.models:
        params = {key: model.ranked.params[key] for key in headline(model.ranked)}
        other = other_choices(model.ranked)
        short = other if len(other) <= LONGEST_OTHER else "see below"
        cells = [Cell(comparison.display(model.name))]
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


def _interval(model: Measured, group: str, metric: str, k: int) -> str:
    if not len(model.members(group, metric)):
        return ""
    row = model.row(group, metric, k)
    return interval_text(metric, row.low, row.high)


def table_notes(
    comparisons: Sequence[Comparison],
    shown: Selection,
    choices: Callable[[Comparison], str | None],
) -> list[str]:
    """Each names its data set, unless it holds for all. `choices` gives the note on parameters."""
    by_dataset = [list(filter(None, [choices(c), *_own_notes(c, shown)])) for c in comparisons]
    shared = [note for note in by_dataset[0] if all(note in own for own in by_dataset)]
    particular = [
        f"[{comparison.display(comparison.dataset)}] {note}"
        for comparison, own in zip(comparisons, by_dataset, strict=True)
        for note in own
        if note not in shared
    ]
    return [*particular, *shared]


def _own_notes(comparison: Comparison, shown: Selection) -> list[str | None]:
    notes: list[str | None] = []
    if shown.lead and is_accuracy(shown.lead):
        groups = [group for group in shown.groups if group not in HISTORY_GROUPS]
        notes += [findings.against_baseline(comparison, g, shown.lead, shown.ks[0]) for g in groups]
    notes += findings.user_notes(comparison, shown.groups)
    notes += findings.target_notes(comparison, shown.groups, shown.metrics)
    notes += findings.protocol_notes(comparison)
    if not (comparison.reference or comparison.against_best) and len(comparison.models) > 1:
        notes.append("No differences are tested; add -m trending, or name a --baseline.")
    return [*notes, *findings.seed_notes(comparison.models, comparison.display)]
