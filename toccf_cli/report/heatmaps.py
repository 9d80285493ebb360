"""Turns the rows of tuning.csv into a heatmap of scores for each model."""

import math
from collections.abc import Sequence
from typing import Any

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.report.charts import Grid, Grids
from toccf_cli.report.wording import parameter_value

Trial = dict[str, Any]  # a row of tuning.csv: model, params, metric, k, value, status, best

# A heatmap's axis with more distinct numbers than this is binned into ranges.
MOST_ROWS = 10
MOST_COLUMNS = 5


def tuning_grids(evaluation: Evaluation, trials: Sequence[Trial]) -> Grids | None:
    """Returns a heatmap for each model that tried several settings, or None if none did."""
    by_model: dict[str, list[Trial]] = {}
    for trial in trials:
        by_model.setdefault(trial["model"], []).append(trial)
    objectives = {
        name: evaluation.summary.label(tried[0]["metric"], tried[0]["k"])
        for name, tried in by_model.items()
    }
    same_objective = len(set(objectives.values())) == 1
    panels = [
        _grid(evaluation, name, "" if same_objective else f", {objectives[name]}", tried, axes)
        for name, tried in by_model.items()
        if (model := evaluation.model(name)) and (axes := searched_axes(model, tried))
    ]
    if not panels:
        return None
    objective = next(iter(objectives.values())) if same_objective else "scores"
    where = "on valid" if evaluation.manifest.options.horizon is None else "in tuning"
    title = f"{evaluation.label}: {objective} {where}"
    return Grids(title, sorted(panels, key=lambda panel: len(panel.rows)))


def searched_axes(ranked: Ranked, trials: Sequence[Trial]) -> list[str]:
    """Returns the tuned parameters that took several values, the one with most values first."""
    sizes = {key: len({repr(t["params"].get(key)) for t in trials}) for key in ranked.tuned}
    epochs = ranked.algorithm.epochs if ranked.algorithm else None
    return sorted(
        (key for key in sizes if sizes[key] > 1), key=lambda key: (-sizes[key], key == epochs)
    )


def in_axis_order(values: Sequence[Any]) -> list[Any]:
    """Returns each value once: the numbers ascending, and then any others, such as None."""
    numbers = sorted({value for value in values if type(value) in (int, float)})
    others = {repr(value): value for value in values if type(value) not in (int, float)}
    return [*numbers, *others.values()]


def _grid(
    evaluation: Evaluation, name: str, suffix: str, trials: Sequence[Trial], axes: Sequence[str]
) -> Grid:
    """Places a model's trials in a heatmap over the first two `axes`. `suffix` ends its title.

    A cell that several trials share shows the chosen one, or else the best.
    """
    down, across, *_ = *axes, ""
    rows, row_labels = _places([trial["params"].get(down) for trial in trials], MOST_ROWS)
    columns, labels = _places([trial["params"].get(across, "") for trial in trials], MOST_COLUMNS)
    cells: dict[tuple[int, int], float | str] = {}
    chosen = None
    placed = zip(zip(rows, columns, strict=True), trials, strict=True)
    for place, trial in sorted(placed, key=lambda pair: _priority(pair[1])):
        cells[place] = float(trial["value"]) if trial["status"] == "ok" else trial["status"]
        chosen = place if trial["best"] else chosen
    name, down, across = map(evaluation.display, (name, down, across))
    return Grid(name + suffix, down, row_labels, across, labels, cells, chosen)


def _priority(trial: Trial) -> tuple[bool, float]:
    """Returns a sort key that puts failed trials first, better ones later, the chosen one last."""
    scored = trial["status"] == "ok"
    return trial["best"], trial.get("sign", 1) * trial["value"] if scored else -math.inf


def _places(values: Sequence[Any], most: int) -> tuple[list[int], list[str]]:
    """Returns each value's index on an axis, and the axis's labels.

    If there are more than `most` distinct numbers, they are binned into ranges.
    """
    if not all(type(value) in (int, float) for value in values):
        texts = [parameter_value(value) for value in values]
        labels = list(dict.fromkeys(map(parameter_value, in_axis_order(values))))
        return [labels.index(text) for text in texts], labels
    distinct = sorted(set(values))
    if len(distinct) <= most:
        return [distinct.index(v) for v in values], [parameter_value(v) for v in distinct]
    place = {value: index * MOST_COLUMNS // len(distinct) for index, value in enumerate(distinct)}
    starts = [next(v for v in distinct if place[v] == index) for index in range(MOST_COLUMNS)]
    return [place[value] for value in values], [f"≥{float(f'{v:.2g}'):g}" for v in starts]
