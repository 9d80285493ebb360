"""The report's smaller tables: how large each gain is, and which users it comes from."""

from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, HISTORY_GROUPS
from toccf_cli.report.result_tables import metric_cells
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.wording import history_span, metric_label


def differences_table(comparison: Comparison, metric: str, k: int) -> TextTable | None:
    """None without a baseline and another model."""
    differences = comparison.differences("all", metric, k)
    if comparison.reference is None or not differences:
        return None
    users = comparison.users
    groups = ["warm", "cold"] if "warm" in users and "cold" in users else []
    rows = []
    for name, found in differences.items():
        interval = "" if found.low is None else f"[{found.low:+.4f}, {found.high:+.4f}]"
        cells = [Cell(name), Cell(f"{found.difference:+.4f}", verdict=found.verdict)]
        cells += [Cell(interval), Cell(_p(found.p)), Cell(_p(found.p_holm))]
        for group in groups:
            own = comparison.differences(group, metric, k)[name].difference
            cells.append(Cell(f"{own * users[group] / users['all']:+.4f}"))
        rows.append(Row(cells))
    header = ["model", "gain", "95% CI", "p", "p (Holm)"]
    header += [f"from {group} users" for group in groups]
    notes = ["The arrows and p (Holm) allow for the number of models; the intervals do not."]
    notes += ["The last two columns add up to the gain."] * bool(groups)
    title = f"Gain over {comparison.reference.name} in {metric_label(metric, k)}"
    return TextTable(header, [Block(title, rows)], notes)


def history_table(comparison: Comparison, metric: str, k: int) -> TextTable:
    groups = [group for group in (*HISTORY_GROUPS, "all") if group in comparison.users]
    columns = [metric_cells(comparison, group, metric, k) for group in groups]
    rows = [
        Row([Cell(model.name), *(column[model.name] for column in columns)])
        for model in comparison.models
    ]
    counts = [comparison.users[group] for group in groups]
    rows.append(Row([Cell("users"), *(Cell(f"{count:,}") for count in counts)], minor=True))
    names = {"history-0": "0 (cold)", "all": "all"}
    header = [
        (names.get(group) or history_span(group)) + " †" * (count < FEWEST_TRUSTED_USERS)
        for group, count in zip(groups, counts, strict=True)
    ]
    notes = ["The last column is the mean of the others, weighted by their users."]
    if min(counts) < FEWEST_TRUSTED_USERS:
        notes.append(f"† Too few to trust (under {FEWEST_TRUSTED_USERS} users).")
    title = f"{metric_label(metric, k)} by the user's number of training items"
    return TextTable(["model", *header], [Block(title, rows)], notes)


def measures_table(comparison: Comparison, k: int) -> TextTable:
    """The measures that the paper lacks."""
    metrics = ("map", "mrr", "coverage", "novelty")
    columns = [metric_cells(comparison, "all", metric, k) for metric in metrics]
    rows = [
        Row([Cell(model.name), *(column[model.name] for column in columns)])
        for model in comparison.models
    ]
    note = (
        "Coverage is the share of the training items that get recommended to anyone. Novelty is "
        "how rare the recommended items are, in bits; one more bit means half as many users."
    )
    header = ["model", *(metric_label(metric, k) for metric in metrics)]
    return TextTable(header, [Block("More measures, for all users", rows)], [note])


def _p(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
