"""The rows of tuning.csv as one grid of scores per model."""

from collections.abc import Sequence
from typing import Any

from toccf_cli.report.charts import Grid, Grids
from toccf_cli.report.wording import metric_label, parameter_value

Trial = dict[str, Any]  # model, params, metric, k, value, status, best

MOST_ROWS = 10
MOST_COLUMNS = 5


def tuning_grids(label: str, trials: Sequence[Trial]) -> Grids | None:
    """None if no model had more than one setting to choose from."""
    by_model: dict[str, list[Trial]] = {}
    for trial in trials:
        by_model.setdefault(trial["model"], []).append(trial)
    objectives = {name: metric_label(t[0]["metric"], t[0]["k"]) for name, t in by_model.items()}
    shared = len(set(objectives.values())) == 1
    panels = [
        _grid(name if shared else f"{name}, {objectives[name]}", own)
        for name, own in by_model.items()
        if _axes(own)
    ]
    if not panels:
        return None
    objective = next(iter(objectives.values())) if shared else "scores"
    return Grids(f"{label}: {objective} on valid", sorted(panels, key=lambda p: len(p.rows)))


def _axes(trials: Sequence[Trial]) -> list[str]:
    """The parameters that vary, those with the most values first."""
    keys = dict.fromkeys(key for trial in trials for key in trial["params"])
    sizes = {key: len({repr(trial["params"].get(key)) for trial in trials}) for key in keys}
    return sorted(
        (key for key in keys if sizes[key] > 1), key=lambda key: (-sizes[key], key == "T")
    )


def _grid(name: str, trials: Sequence[Trial]) -> Grid:
    """A cell that several trials share shows the chosen one, or else the best."""
    down, across, *_ = *_axes(trials), ""
    rows, row_labels = _places([trial["params"].get(down) for trial in trials], MOST_ROWS)
    columns, labels = _places([trial["params"].get(across, "") for trial in trials], MOST_COLUMNS)
    cells: dict[tuple[int, int], float | str] = {}
    chosen = None
    placed = zip(zip(rows, columns, strict=True), trials, strict=True)
    for place, trial in sorted(placed, key=lambda pair: _merit(pair[1])):
        cells[place] = float(trial["value"]) if trial["status"] == "ok" else trial["status"]
        chosen = place if trial["best"] else chosen
    return Grid(name, down, row_labels, across, labels, cells, chosen)


def _merit(trial: Trial) -> tuple[bool, float]:
    return trial["best"], trial["value"] if trial["status"] == "ok" else -1


def _places(values: Sequence[Any], most: int) -> tuple[list[int], list[str]]:
    """Each value's place on an axis, and the axis's labels. Too many numbers become ranges."""
    if not all(type(value) in (int, float) for value in values):
        texts = [parameter_value(value) for value in values]
        labels = list(dict.fromkeys(texts))
        return [labels.index(text) for text in texts], labels
    distinct = sorted(set(values))
    if len(distinct) <= most:
        return [distinct.index(v) for v in values], [parameter_value(v) for v in distinct]
    place = {value: index * MOST_COLUMNS // len(distinct) for index, value in enumerate(distinct)}
    starts = [next(v for v in distinct if place[v] == index) for index in range(MOST_COLUMNS)]
    return [place[value] for value in values], [f"≥{float(f'{v:.2g}'):g}" for v in starts]
