"""The rows of tuning.csv as a curve of accuracy against one parameter."""

from collections.abc import Sequence
from typing import Any

from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.report.charts import Curve, Curves
from toccf_cli.report.heatmaps import Trial, in_axis_order, searched_axes
from toccf_cli.report.wording import metric_label, parameter_value

MOST_TICKS = 12  # up to this many values are spaced evenly, as a grid's are meant to be read
LOG_RATIO = 30  # a range wider than this, from least to most, is drawn on a log scale


def parameter_curves(
    comparison: Comparison, trials: Sequence[Trial], parameter: str
) -> Curves | None:
    """A curve for each model that searched the parameter; None if none did."""
    found = {}
    for model in comparison.models:
        own = [t for t in trials if t["model"] == model.name and t["status"] == "ok"]
        axes = searched_axes(model.ranked, own)
        if parameter in axes:
            found[comparison.display(model.name)] = _through_choice(own, axes, parameter)
    if not found:
        return None
    values = in_axis_order([t["params"][parameter] for own, _ in found.values() for t in own])
    numbers = [value for value in values if type(value) in (int, float)]
    evenly = len(values) <= MOST_TICKS or len(numbers) < len(values)

    def place(trial: Trial) -> float:
        value = trial["params"][parameter]
        return values.index(value) if evenly else float(value)

    objectives = {
        name: metric_label(own[0]["metric"], own[0]["k"], comparison.display_names)
        for name, (own, _) in found.items()
    }
    shared = len(set(objectives.values())) == 1
    curves = [
        Curve(
            name if shared else f"{name}, {objectives[name]}",
            sorted((place(trial), trial["value"]) for trial in own),
            joined,
            next(((place(trial), trial["value"]) for trial in own if trial["best"]), None),
        )
        for name, (own, joined) in found.items()
    ]
    return Curves(
        title=f"{comparison.label}: accuracy against {comparison.display(parameter)}",
        x_label=comparison.display(parameter),
        y_label=f"{next(iter(objectives.values())) if shared else 'Score'} in tuning",
        ticks=[parameter_value(value) for value in values] if evenly else [],
        log=not evenly and 0 < LOG_RATIO * numbers[0] < numbers[-1],
        curves=curves,
    )


def _through_choice(
    trials: Sequence[Trial], axes: Sequence[str], parameter: str
) -> tuple[Sequence[Trial], bool]:
    """The trials that differ from the chosen one in `parameter` alone, and True.

    A random search has none, so it gives all its trials, and False: no line should join them.
    """

    def others(trial: Trial) -> list[Any]:
        return [trial["params"].get(key) for key in axes if key != parameter]

    chosen = max(trials, key=lambda trial: (trial["best"], trial["value"]))
    alike = [trial for trial in trials if others(trial) == others(chosen)]
    return (alike, True) if len(alike) > 1 else (trials, False)
