"""Turns the rows of tuning.csv into curves of accuracy against one parameter."""

from collections.abc import Sequence
from typing import Any

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.report.charts import Curve, Curves
from toccf_cli.report.heatmaps import Trial, in_axis_order, searched_axes
from toccf_cli.report.wording import parameter_value

MOST_TICKS = 12  # up to this many values are spaced evenly, like the steps of a grid
LOG_RATIO = 30  # the scale is logarithmic if the largest value is over this times the smallest


def parameter_curves(
    evaluation: Evaluation, trials: Sequence[Trial], parameter: str
) -> Curves | None:
    """Returns a curve for each model that searched the parameter, or None if none did."""
    by_model = {}  # each model's trials to plot, and whether a line joins them
    for model in evaluation.models:
        tried = [t for t in trials if t["model"] == model.name and t["status"] == "ok"]
        axes = searched_axes(model, tried)
        if parameter in axes:
            by_model[evaluation.display(model.name)] = _trials_on_curve(tried, axes, parameter)
    if not by_model:
        return None
    values = in_axis_order(
        [t["params"][parameter] for tried, _ in by_model.values() for t in tried]
    )
    numbers = [value for value in values if type(value) in (int, float)]
    evenly = len(values) <= MOST_TICKS or len(numbers) < len(values)

    def place(trial: Trial) -> float:
        value = trial["params"][parameter]
        return values.index(value) if evenly else float(value)

    objectives = {
        name: evaluation.summary.label(tried[0]["metric"], tried[0]["k"])
        for name, (tried, _) in by_model.items()
    }
    same_objective = len(set(objectives.values())) == 1
    curves = [
        Curve(
            name if same_objective else f"{name}, {objectives[name]}",
            sorted((place(trial), trial["value"]) for trial in tried),
            joined,
            next(((place(trial), trial["value"]) for trial in tried if trial["best"]), None),
        )
        for name, (tried, joined) in by_model.items()
    ]
    return Curves(
        title=f"{evaluation.label}: accuracy against {evaluation.display(parameter)}",
        x_label=evaluation.display(parameter),
        y_label=f"{next(iter(objectives.values())) if same_objective else 'Score'} in tuning",
        ticks=[parameter_value(value) for value in values] if evenly else [],
        log=not evenly and 0 < LOG_RATIO * numbers[0] < numbers[-1],
        curves=curves,
    )


def _trials_on_curve(
    trials: Sequence[Trial], axes: Sequence[str], parameter: str
) -> tuple[Sequence[Trial], bool]:
    """Returns the trials to plot, and whether a line should join them.

    They are the trials that differ from the chosen one in `parameter` alone. A random search has
    none of those, so all its trials are plotted, with no line.
    """

    def others(trial: Trial) -> list[Any]:
        return [trial["params"].get(key) for key in axes if key != parameter]

    chosen = max(trials, key=lambda trial: (trial["best"], trial.get("sign", 1) * trial["value"]))
    alike = [trial for trial in trials if others(trial) == others(chosen)]
    return (alike, True) if len(alike) > 1 else (trials, False)
