"""Describes each kind of figure as plain data, which `drawing` turns into files."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

MOST_TICKS = 9  # the most labels on an x axis


class Series(NamedTuple):
    """Holds one model's values in a chart. None leaves a gap."""

    name: str
    values: Sequence[float | None]
    variant_of: str = ""  # if set, the line is dotted, in this model's colour and marker


class Lines(NamedTuple):
    """Describes a chart with a line for each model."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[float]
    ticks: Sequence[str]  # a label for each of `x`
    series: Sequence[Series]


class Curve(NamedTuple):
    """Holds one model's scores against a parameter, with the point that tuning chose."""

    name: str
    points: Sequence[tuple[float, float]]
    joined: bool  # whether a line joins the points
    chosen: tuple[float, float] | None
    intervals: Sequence[tuple[float, float, float]] = ()  # thin bars: x, low and high
    spreads: Sequence[tuple[float, float, float]] = ()  # thick bars: the spread over seeds


class Curves(NamedTuple):
    """Describes a chart of scores against a parameter. Models may have tried different values."""

    title: str
    x_label: str
    y_label: str
    ticks: Sequence[str]  # the labels at x = 0, 1, 2 and so on; empty if x is the value itself
    log: bool  # whether x has a log scale
    curves: Sequence[Curve]


class ErrorBar(NamedTuple):
    """Holds a value and its interval."""

    value: float
    low: float | None
    high: float | None


class Intervals(NamedTuple):
    """Describes a chart with an error bar for each model, in panels side by side."""

    title: str
    x_label: str
    names: Sequence[str]
    baseline: str | None  # the one of `names` whose value is marked by a line
    panels: dict[str, Sequence[ErrorBar]]  # by title: a bar for each of `names`


class Histogram(NamedTuple):
    """Describes a chart of event rates over time, with train, valid and test stacked."""

    title: str
    y_label: str
    edges: Sequence[datetime]  # of the bins
    rates: dict[str, list[float]]  # by part: each bin's events per unit of time


class Grid(NamedTuple):
    """Holds one model's tuning scores over one or two parameters."""

    name: str
    row_label: str
    rows: Sequence[str]
    column_label: str
    columns: Sequence[str]
    cells: dict[tuple[int, int], float | str]  # by row and column; text says why there is no score
    chosen: tuple[int, int] | None  # the cell that tuning chose


class Grids(NamedTuple):
    """Describes a chart with a heatmap for each tuning grid."""

    title: str
    panels: Sequence[Grid]


Chart = Lines | Curves | Intervals | Histogram | Grids


def thinned_ticks(labels: Sequence[str]) -> list[str]:
    """Keeps at most MOST_TICKS evenly spaced labels, from the first, and blanks the others."""
    step = -(-len(labels) // MOST_TICKS)
    return [label * (place % step == 0) for place, label in enumerate(labels)]
