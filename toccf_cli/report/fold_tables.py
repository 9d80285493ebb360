"""One experiment at several successive cuts: does the win hold?"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import fmean

from toccf_cli.errors import UsageError
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS
from toccf_cli.evaluation.metric_names import OF_ALL_LISTS, direction
from toccf_cli.report import findings
from toccf_cli.report.charts import Lines, Series
from toccf_cli.report.drawing import save
from toccf_cli.report.result_tables import marks_note, metric_cells, require_ks
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable, render
from toccf_cli.report.wording import leading_values, listing, metric_label, metric_value


@dataclass(frozen=True, eq=False)
class Fold:
    cut: datetime  # its test period starts here
    until: datetime
    comparison: Comparison


def backtest_table(
    folds: Sequence[Fold], format: str, metric: str = "ndcg", ks: Sequence[int] = (5,)
) -> str:
    """A column for each test period, and the conclusion in words. No final newline."""
    return render(build_backtest_table(folds, format, metric, ks), format)


def write_backtest_figure(stem: Path, folds: Sequence[Fold], metric: str, k: int) -> None:
    save(backtest_chart(folds, metric, k), stem)


def build_backtest_table(
    folds: Sequence[Fold], format: str, metric: str, ks: Sequence[int]
) -> TextTable:
    blocks = [_block(folds, metric, k) for k in ks]
    comparisons = [fold.comparison for fold in folds]
    labels = _labels(folds)
    notes = [
        f"Each period runs from its date to the next; the last ends on {folds[-1].until:%Y-%m-%d}.",
        marks_note(comparisons, format),
        *dict.fromkeys(conclusion(folds, metric, k) for k in ks),
    ]
    small = [
        label
        for label, comparison in zip(labels, comparisons, strict=True)
        if comparison.users["all"] < FEWEST_TRUSTED_USERS
    ]
    if small:
        notes.append(f"Too few to trust (under {FEWEST_TRUSTED_USERS} users): {listing(small)}.")
    notes += findings.protocol_notes(comparisons[0])
    notes += findings.seed_notes(
        [model for c in comparisons for model in c.models], comparisons[0].display
    )
    return TextTable(["model", *labels, "mean"], blocks, notes)


def _block(folds: Sequence[Fold], metric: str, k: int) -> Block:
    texts = {name: metric_value(metric, mean) for name, mean in _means(folds, metric, k).items()}
    best, _ = leading_values(metric, texts.values())
    comparisons = [fold.comparison for fold in folds]
    columns = [metric_cells(comparison, "all", metric, k) for comparison in comparisons]
    columns.append({name: Cell(text, text == best) for name, text in texts.items()})
    rows = [
        Row(
            [
                Cell(comparisons[0].display(name)),
                *(column.get(name, Cell("")) for column in columns),
            ]
        )
        for name in _names(folds)
    ]
    for group, label in (("all", "users"), ("warm", "warm users")):
        counts = [Cell(f"{comparison.users.get(group, 0):,}") for comparison in comparisons]
        rows.append(Row([Cell(label), *counts, Cell("")], minor=True))
    return Block(f"{comparisons[0].label}: {_label(folds, metric, k)} by test period", rows)


def conclusion(folds: Sequence[Fold], metric: str, k: int) -> str:
    """Whether the model with the best mean is ahead of its rival in every period.

    The rival is the baseline or, if that is the leader or there is none, the runner-up.
    """
    means = _means(folds, metric, k)
    if len(means) < 2 or len(folds) < 2 or metric in OF_ALL_LISTS or not direction(metric):
        return "It takes two models, two periods and a per-user metric to tell whether a win holds."
    leader, rival, *_ = sorted(means, key=lambda name: -means[name])
    baseline = folds[0].comparison.reference
    if baseline is not None and baseline.name != leader and baseline.name in means:
        rival = baseline.name
    leads = [fold.comparison.lead(leader, rival, "all", metric, k) for fold in folds]
    ahead = sum(lead.difference > 0 for lead in leads)
    above, below = (sum(lead.verdict == verdict for lead in leads) for verdict in (1, -1))
    leader, rival = map(folds[0].comparison.display, (leader, rival))
    opening = f"{leader} has the best mean {_label(folds, metric, k)}"
    if above == len(folds):
        return f"{opening}, and its win holds: it beats {rival} significantly in every period."
    if ahead == len(folds):
        how_often = f"significant in only {above}" if above else "never significant"
        return f"{opening} and leads {rival} in all {ahead} periods, but the lead is {how_often}."
    return (
        f"{opening}, but its win does not hold throughout: it leads {rival} in {ahead} of "
        f"{len(folds)} periods ({above or 'none'} significantly)"
        + (f" and is significantly behind in {below}." if below else ".")
    )


def backtest_chart(folds: Sequence[Fold], metric: str, k: int) -> Lines:
    values = _values(folds, metric, k)
    series = [
        Series(folds[0].comparison.display(name), [fold.get(name) for fold in values])
        for name in _names(folds)
        if any(name in fold for fold in values)
    ]
    return Lines(
        title=f"{folds[0].comparison.label}: backtest, each period tuned on its own past",
        x_label="Start of the test period",
        y_label=_label(folds, metric, k),
        x=range(len(folds)),
        ticks=_labels(folds),
        series=series,
    )


def _label(folds: Sequence[Fold], metric: str, k: int) -> str:
    return metric_label(metric, k, folds[0].comparison.display_names)


def _names(folds: Sequence[Fold]) -> list[str]:
    return list(dict.fromkeys(model.name for fold in folds for model in fold.comparison.models))


def _values(folds: Sequence[Fold], metric: str, k: int) -> list[dict[str, float]]:
    if not folds:
        raise UsageError("The backtest has no periods; run `toccf backtest` first.")
    for fold in folds:
        require_ks(fold.comparison, [k])
    return [
        {model.name: model.mean("all", metric, k) for model in fold.comparison.models}
        if fold.comparison.judged("all", metric)
        else {}
        for fold in folds
    ]


def _means(folds: Sequence[Fold], metric: str, k: int) -> dict[str, float]:
    """Only of models scored in every period, since periods differ in difficulty."""
    values = _values(folds, metric, k)
    complete = [name for name in _names(folds) if all(name in fold for fold in values)]
    return {name: fmean(fold[name] for fold in values) for name in complete}


def _labels(folds: Sequence[Fold]) -> list[str]:
    days = [f"{fold.cut:%Y-%m-%d}" for fold in folds]
    return days if len(set(days)) == len(days) else [f"{f.cut:%Y-%m-%d %H:%M}" for f in folds]
