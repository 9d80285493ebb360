"""The report's smaller tables: how large each gain is, and which users it comes from."""

from collections.abc import Sequence

from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, HISTORY_GROUPS
from toccf_cli.evaluation.metric_names import REPEAT_METRICS
from toccf_cli.report.result_tables import metric_cells
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.wording import group_label, history_span, known, metric_label

TAIL_METRICS = ("gini", "tail-share", "head-ndcg", "tail-ndcg", "head-recall", "tail-recall")


def differences_table(comparison: Comparison, metric: str, k: int) -> TextTable | None:
    """None without a baseline and another model."""
    differences = comparison.differences("all", metric, k)
    if not differences:
        return None
    users = {group: comparison.judged(group, metric) for group in ("all", "warm", "cold")}
    groups = ["warm", "cold"] if users["warm"] and users["cold"] else []
    rows = []
    for model in comparison.models:
        found, rival = differences.get(model.name), comparison.rival(model, "all", metric, k)
        if found is None or rival is None:
            continue
        interval = "" if found.low is None else f"[{found.low:+.4f}, {found.high:+.4f}]"
        cells = [Cell(comparison.display(model.name))]
        cells += [Cell(f"{found.difference:+.4f}", verdict=found.verdict)]
        cells += [Cell(interval), Cell(_p(found.p)), Cell(_p(found.p_holm))]
        for group in groups:
            own = model.mean(group, metric, k) - rival.mean(group, metric, k)
            cells.append(Cell(f"{own * users[group] / users['all']:+.4f}"))
        rows.append(Row(cells))
    header = ["model", "gain", "95% CI", "p", "p (Holm)"]
    header += [f"from {group} users" for group in groups]
    notes = ["The arrows and p (Holm) allow for the number of models; the intervals do not."]
    notes += ["The last two columns add up to the gain."] * bool(groups)
    baseline = comparison.reference
    over = comparison.display(baseline.name) if baseline else "the best other model"
    title = f"Gain over {over} in {metric_label(metric, k, comparison.display_names)}"
    return TextTable(header, [Block(title, rows)], notes)


def history_table(comparison: Comparison, metric: str, k: int) -> TextTable:
    groups = [group for group in (*HISTORY_GROUPS, "all") if comparison.judged(group, metric)]
    counts = [comparison.judged(group, metric) for group in groups]
    rows = _rows(comparison, [(group, metric) for group in groups], k, with_users=True)
    names = {"history-0": "0 (cold)", "all": "all"}
    header = [
        (names.get(group) or history_span(group)) + " †" * (count < FEWEST_TRUSTED_USERS)
        for group, count in zip(groups, counts, strict=True)
    ]
    notes = ["The last column is the mean of the others, weighted by their users."]
    if min(counts) < FEWEST_TRUSTED_USERS:
        notes.append(f"† Too few to trust (under {FEWEST_TRUSTED_USERS} users).")
    label = metric_label(metric, k, comparison.display_names)
    title = f"{label} by the user's number of {known(comparison.task)} items"
    return TextTable(["model", *header], [Block(title, rows)], notes)


def measures_table(comparison: Comparison, k: int) -> TextTable:
    """The measures that the paper lacks."""
    metrics = ("map", "mrr", "coverage", "novelty")
    rows = _rows(comparison, [("all", metric) for metric in metrics], k)
    note = (
        "Coverage is the share of the training items that get recommended to anyone. Novelty is "
        "how rare the recommended items are, in bits; one more bit means half as many users."
    )
    block = Block("More measures, for all users", rows)
    return TextTable(_header(comparison, metrics, k), [block], [note])


def tail_table(comparison: Comparison, k: int) -> TextTable:
    rows = _rows(comparison, [("all", metric) for metric in TAIL_METRICS], k, with_users=True)
    note = (
        "The head is the most popular fifth of the training items, and the tail is all others. "
        "Accuracy on each is over the users who have such a target. Gini is 0 if all items are "
        "listed equally often, and near 1 if a few take every place."
    )
    return TextTable(_header(comparison, TAIL_METRICS, k), [Block("Head and tail", rows)], [note])


def feature_importance_table(comparison: Comparison) -> TextTable | None:
    """None if no model can tell what it leans on."""
    told = {
        m.name: m.ranked.feature_importance
        for m in comparison.models
        if m.ranked.feature_importance
    }
    if not told:
        return None
    signals = list(dict.fromkeys(signal for shares in told.values() for signal in shares))
    rows = [
        Row([Cell(comparison.display(name)), *(Cell(f"{shares.get(s, 0):.0%}") for s in signals)])
        for name, shares in told.items()
    ]
    note = (
        "Each signal's share in what sets a user's candidates apart. Trend is what everyone has "
        "been choosing, taste the user's whole history, sequence their last items, and habit "
        "choosing an item again. A share tells what the model uses, not what it would lose "
        "without it."
    )
    return TextTable(["model", *signals], [Block("What it leans on", rows)], [note])


def repeats_table(
    comparisons: Sequence[Comparison], groups: Sequence[str], k: int
) -> TextTable | None:
    """For the data sets that keep repeats; None if none does."""
    blocks = [
        Block(
            f"{c.label}: repeat and new, {group_label(group, c.users[group], known(c.task))}",
            _rows(c, [(group, metric) for metric in REPEAT_METRICS], k, with_users=True),
        )
        for c in comparisons
        for group in groups
        if c.task.keep_repeats and group in c.users
    ]
    note = (
        "A repeat is an item that is already in the user's history. The share is that of a list's "
        "items; each recall is over the users who have such a target."
    )
    return TextTable(_header(comparisons[0], REPEAT_METRICS, k), blocks, [note]) if blocks else None


def _header(comparison: Comparison, metrics: Sequence[str], k: int) -> list[str]:
    return ["model", *(metric_label(metric, k, comparison.display_names) for metric in metrics)]


def _rows(
    comparison: Comparison, columns: Sequence[tuple[str, str]], k: int, with_users: bool = False
) -> list[Row]:
    """A column is a group and a metric."""
    cells = [metric_cells(comparison, *column, k) for column in columns]
    rows = [
        Row([Cell(comparison.display(model.name)), *(column[model.name] for column in cells)])
        for model in comparison.models
    ]
    counts = [Cell(f"{comparison.judged(*column):,}") for column in columns]
    return rows + [Row([Cell("users"), *counts], minor=True)] * with_users


def _p(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
