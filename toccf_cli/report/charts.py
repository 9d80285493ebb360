"""The kinds of figure, as plain data. `drawing` turns them into files."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

MOST_TICKS = 9


class Series(NamedTuple):
    """One model's values in a chart. None leaves a gap."""

    name: str
    values: Sequence[float | None]
    variant_of: str = ""  # the model whose look it takes, with a dotted line


class Lines(NamedTuple):
    """A line for each model."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[float]
    ticks: Sequence[str]
    series: Sequence[Series]


class Curve(NamedTuple):
    """One model's scores along a parameter, with the point that tuning chose."""

    name: str
    points: Sequence[tuple[float, float]]
    joined: bool
    chosen: tuple[float, float] | None
    intervals: Sequence[tuple[float, float, float]] = ()  # thin bars: x, low and high
    spreads: Sequence[tuple[float, float, float]] = ()  # thick ones


class Curves(NamedTuple):
    """Scores against a parameter, of which each model may have tried other values."""

    title: str
    x_label: str
    y_label: str
    ticks: Sequence[str]  # if there are any, x counts them from 0
    log: bool
    curves: Sequence[Curve]


class ErrorBar(NamedTuple):
    """A value and its interval."""

    value: float
    low: float | None
    high: float | None


class Intervals(NamedTuple):
    """A row for each model, in panels side by side."""

    title: str
    x_label: str
    names: Sequence[str]
    baseline: str | None
    panels: dict[str, Sequence[ErrorBar]]


class Histogram(NamedTuple):
    """Rates of events over time, stacked by part."""

    title: str
    y_label: str
    edges: Sequence[datetime]
    rates: dict[str, list[float]]


class Grid(NamedTuple):
    """One model's tuning scores over one or two parameters."""

    name: str
    row_label: str
    rows: Sequence[str]
    column_label: str
    columns: Sequence[str]
    cells: dict[tuple[int, int], float | str]  # by row and column; text says why there is no score
    chosen: tuple[int, int] | None


class Grids(NamedTuple):
    """A chart of tuning grids, with a heatmap for each."""

    title: str
    panels: Sequence[Grid]


Chart = Lines | Curves | Intervals | Histogram | Grids


def thinned_ticks(labels: Sequence[str]) -> list[str]:
    """Blanks labels at even steps from the first, so that the rest have room."""
    step = -(-len(labels) // MOST_TICKS)
    return [label * (place % step == 0) for place, label in enumerate(labels)]
