"""Shows a sweep, which is one model's scores over a grid of parameters, as a table and a figure.

A sweep chooses nothing, so neither marks a best point. The "chosen" point has the parameters that
the model already had.
"""

from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.summary import Column
from toccf_cli.evaluation.sweep import Sweep
from toccf_cli.report.charts import Curve, Curves
from toccf_cli.report.heatmaps import in_axis_order
from toccf_cli.report.table_formats import Block, Cell, Row, TextTable
from toccf_cli.report.tables import Selection, interval_cells, metric_cells, metric_notes
from toccf_cli.report.wording import counted, parameter_value

DODGE = 0.05  # curves are shifted apart by this share of a tick, so that their bars all show


def sweep_table(sweep: Sweep, shown: Selection) -> TextTable:
    """Returns a row for each point, with an interval after each mean that has one."""
    summary = sweep.summary
    header, columns = [*map(summary.display, sweep.axes)], []
    for metric in shown.metrics:
        for k in shown.ks:
            cells = metric_cells(summary, ("all", metric, k))
            header.append(summary.label(metric, k))
            columns.append({name: cell._replace(best=False) for name, cell in cells.items()})
            if METRICS[metric].per_user:
                header.append("95% interval")
                columns.append(interval_cells(summary, ("all", metric, k)))
    rows = [
        Row(
            [
                *(Cell(parameter_value(point.params[axis])) for axis in sweep.axes),
                *(column.get(point.name, Cell("-")) for column in columns),
                Cell("chosen" * point.is_chosen if point in sweep.scored else "diverged"),
            ]
        )
        for point in sweep.points
    ]
    notes = ["The intervals are over users."]
    if sweep.seeds > 1:
        notes.append(f"Each value is the mean of {sweep.seeds} seeds ± their standard deviation.")
    if sweep.split == "test":
        notes.append("These are scores on test, so choose no parameter by them.")
    if sweep.rules:
        notes.append(f"The lists keep to these rules: {sweep.rules}.")
    title = f"{_title(sweep)}, {counted(summary.users['all'], 'user')}"
    return TextTable([*header, ""], [Block(title, rows)], notes + metric_notes(shown.metrics))


def sweep_curves(sweep: Sweep, column: Column) -> Curves:
    """Returns a metric against the first parameter, with a curve for each value of the second.

    `column` is the group of users, the metric and the cut-off K to draw.
    """
    summary, (first, *others) = sweep.summary, sweep.axes
    values = in_axis_order([point.params[first] for point in sweep.points])
    # Points that differ only in the first parameter lie on one curve, and so share its name.
    curve_names = {
        point.name: " ".join(
            f"{summary.display(axis)}={parameter_value(point.params[axis])}" for axis in others
        )
        or summary.display(sweep.model)
        for point in sweep.scored
    }
    distinct, curves = list(dict.fromkeys(curve_names.values())), []
    for number, name in enumerate(distinct):
        shift = (number - (len(distinct) - 1) / 2) * min(DODGE, 0.5 / len(distinct))
        point_at = {
            values.index(point.params[first]) + shift: point
            for point in sweep.scored
            if curve_names[point.name] == name
        }
        estimates = {x: summary.estimates[column][point_at[x].name] for x in sorted(point_at)}
        points = [(x, estimate.value) for x, estimate in estimates.items()]
        curves.append(
            Curve(
                name,
                points,
                joined=True,
                chosen=next((point for point in points if point_at[point[0]].is_chosen), None),
                intervals=[
                    (x, estimate.low, estimate.high)
                    for x, estimate in estimates.items()
                    if estimate.low is not None and estimate.high is not None
                ],
                spreads=[
                    (x, estimate.value - estimate.spread, estimate.value + estimate.spread)
                    for x, estimate in estimates.items()
                    if estimate.spread is not None
                ],
            )
        )
    return Curves(
        title=_title(sweep),
        x_label=summary.display(first),
        y_label=f"{summary.label(*column[1:])} on {sweep.split}",
        ticks=[parameter_value(value) for value in values],
        log=False,
        curves=curves,
    )


def figure_note(chart: Curves, seeds: int) -> str:
    """Says what the bars and the ring of a sweep's figure mean."""
    parts = {
        "Thin bars: 95% intervals over users.": any(curve.intervals for curve in chart.curves),
        f"Thick bars: ± the standard deviation of {seeds} seeds.": seeds > 1,
        "Ring: the chosen parameters.": any(curve.chosen for curve in chart.curves),
    }
    return " ".join(text for text, applies in parts.items() if applies)


def _title(sweep: Sweep) -> str:
    return f"{sweep.label}: {sweep.summary.display(sweep.model)} on {sweep.split}"
