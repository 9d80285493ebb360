"""Builds an evaluation's smaller tables: how large each gain is, and where it comes from."""

from collections.abc import Sequence

from toccf_cli.data.events import VALUE
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, HISTORY_GROUPS, expand_groups
from toccf_cli.evaluation.metrics import CATALOG_METRICS, RARE, REPEAT_METRICS
from toccf_cli.evaluation.summary import Summary
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.tables import metric_cells, metric_notes, metric_rows, metric_table
from toccf_cli.report.wording import group_label, history_adjective, history_span, segment_name

MORE_METRICS = ("map", "mrr", "coverage", "novelty")  # standard, but not in the TOCCF paper
TAIL_METRICS = ("gini", "tail-share", "head-ndcg", "tail-ndcg", "head-recall", "tail-recall")


def differences_table(summary: Summary, metric: str, k: int) -> TextTable | None:
    """Returns each model's gain over its baseline, or None if nothing was tested."""
    tests = summary.differences.get(("all", metric, k))
    if not tests:
        return None
    users = {group: summary.count((group, metric, k)) for group in ("all", "warm", "cold")}
    groups = ["warm", "cold"] if users["warm"] and users["cold"] else []
    rows = []
    for model, test in ((model, tests[model]) for model in summary.models if model in tests):
        interval = "" if test.low is None else f"[{test.low:+.4f}, {test.high:+.4f}]"
        gain = Cell(f"{test.difference:+.4f}", verdict=test.verdict)
        cells = [
            Cell(summary.display(model)),
            gain,
            Cell(interval),
            _p_cell(test.p),
            _p_cell(test.p_holm),
        ]
        for group in groups:
            column = group, metric, k
            in_group = summary.value(model, column) - summary.value(test.baseline, column)
            cells.append(Cell(f"{in_group * users[group] / users['all']:+.4f}"))
        rows.append(Row(cells))
    header = ["model", "gain", "95% CI", "p", "p (Holm)"]
    header += [f"from {group} users" for group in groups]
    notes = ["The arrows and p (Holm) allow for the number of models; the intervals do not."]
    notes += ["The last two columns add up to the gain."] * bool(groups)
    over = summary.display(summary.reference) if summary.reference else "the best other model"
    title = f"Gain over {over} in {summary.label(metric, k)}"
    return TextTable(header, [Block(title, rows)], notes)


def history_table(evaluation: Evaluation, metric: str, k: int) -> TextTable:
    """Returns a table of one metric by the length of the users' histories."""
    summary = evaluation.summary
    counts = {g: n for g in (*HISTORY_GROUPS, "all") if (n := summary.count((g, metric, k)))}
    names = {"history-0": "0 (cold)", "all": "all"}
    header = [
        (names.get(group) or history_span(group)) + " †" * (count < FEWEST_TRUSTED_USERS)
        for group, count in counts.items()
    ]
    notes = ["The last column is the mean of the others, weighted by their users."]
    if min(counts.values()) < FEWEST_TRUSTED_USERS:
        notes.append(f"† Too few to trust (under {FEWEST_TRUSTED_USERS} users).")
    adjective = history_adjective(evaluation.task)
    title = f"{summary.label(metric, k)} by the user's number of {adjective} items"
    rows = metric_rows(summary, [(group, metric, k) for group in counts])
    return TextTable(["model", *header], [Block(title, rows)], notes)


def segments_table(summary: Summary, metric: str, k: int) -> TextTable | None:
    """Returns a table of `metric` by segment, or None if there are no segments.

    If the events have values, a second block shows the `value` metric.
    """
    blocks, users = [], summary.users
    metrics = [name for name in dict.fromkeys([metric, VALUE]) if name in summary.metrics]
    for name in metrics:
        rows = []
        for group in expand_groups(["segment"], users):
            label = segment_name(group) + " †" * (users[group] < FEWEST_TRUSTED_USERS)
            cells = metric_cells(summary, (group, name, k)).values()
            rows.append(Row([Cell(label), Cell(f"{users[group]:,}"), *cells]))
        if not rows:
            return None
        blocks.append(Block(f"{summary.label(name, k)} by segment", rows))
    notes = [f"† Too few to trust (under {FEWEST_TRUSTED_USERS} users).", *metric_notes(metrics)]
    return TextTable(["segment", "users", *map(summary.display, summary.models)], blocks, notes)


def more_metrics_table(summary: Summary, k: int) -> TextTable:
    """Returns a table of MORE_METRICS, for all users."""
    return metric_table([("More measures, for all users", summary, "all")], MORE_METRICS, k)


def tail_table(evaluation: Evaluation, k: int) -> TextTable:
    """Returns a table of how the models do on popular items (the head) and on the others."""
    summary = evaluation.measure(TAIL_METRICS, ["all"], k)
    return metric_table([("Head and tail", summary, "all")], TAIL_METRICS, k)


def repeats_table(
    evaluations: Sequence[Evaluation], groups: Sequence[str], k: int
) -> TextTable | None:
    """Returns a table of recall on repeats and on new items, or None if no data keeps repeats."""
    blocks = []
    for evaluation in (evaluation for evaluation in evaluations if evaluation.task.keep_repeats):
        summary = evaluation.measure(REPEAT_METRICS, groups, k)
        for group in (group for group in groups if group in summary.users):
            users = group_label(group, summary.users[group], history_adjective(evaluation.task))
            blocks.append((f"{evaluation.label}: repeat and new, {users}", summary, group))
    return metric_table(blocks, REPEAT_METRICS, k) if blocks else None


def unseen_table(evaluations: Sequence[Evaluation], k: int) -> TextTable | None:
    """Returns a table of recall on the items that have few or no training events.

    It covers each data set that has a table of items and any such target, and is None if none does.
    """
    blocks = [
        (
            f"{evaluation.label}: unseen and rare items",
            evaluation.measure(CATALOG_METRICS, ["all"], k),
            "all",
        )
        for evaluation in evaluations
        if evaluation.task.train.catalog is not None and RARE.has_target(evaluation.task).any()
    ]
    return metric_table(blocks, CATALOG_METRICS, k) if blocks else None


def signals_table(pair: Evaluation | None, metric: str, k: int) -> TextTable | None:
    """Returns a model's scores without and with the signals, and the test of their difference.

    `pair` evaluates those two fits, in that order.
    """
    if pair is None:
        return None
    summary, (without, model) = pair.summary, (fit.name for fit in pair.models)
    rows = []
    for group in ("all", "warm"):
        column = group, metric, k
        if test := summary.differences.get(column, {}).get(model):
            values = (Cell(f"{summary.value(name, column):.4f}") for name in (without, model))
            interval = "" if test.low is None else f"[{test.low:+.4f}, {test.high:+.4f}]"
            gain = Cell(f"{test.difference:+.4f}", verdict=test.verdict)
            rows.append(Row([Cell(group), *values, gain, Cell(interval), _p_cell(test.p)]))
    header = ["users", "targets alone", "with signals", "gain", "95% CI", "p"]
    title = f"What the signals were worth to {pair.display(model)}, in {summary.label(metric, k)}"
    note = "Both fits are scored on the same users and targets."
    return TextTable(header, [Block(title, rows)], [note]) if rows else None


def feature_importance_table(evaluation: Evaluation) -> TextTable | None:
    """Returns each model's importance by group of features, or None if no model has any."""
    importance = {
        model.name: model.feature_importance
        for model in evaluation.models
        if model.feature_importance
    }
    if not importance:
        return None
    features = list(dict.fromkeys(feature for shares in importance.values() for feature in shares))
    rows = [
        Row([Cell(evaluation.display(name)), *(Cell(f"{shares.get(f, 0):.0%}") for f in features)])
        for name, shares in importance.items()
    ]
    note = (
        "Each group's share in what sets a user's candidates apart. Trend is what everyone has "
        "been choosing, taste the user's whole history, sequence their last items, and habit "
        "choosing an item again. A share tells what the model uses, not what it would lose "
        "without it."
    )
    return TextTable(["model", *features], [Block("What it leans on", rows)], [note])


def _p_cell(p: float | None) -> Cell:
    return Cell("" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}")
