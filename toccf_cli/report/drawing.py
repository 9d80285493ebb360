"""Draws charts with Matplotlib. Each model has a marker and a label, so they read in grey too."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import colormaps, dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from toccf_cli.atomic import replacing
from toccf_cli.report.charts import Chart, Curves, Grid, Grids, Histogram, Intervals, Lines
from toccf_cli.report.escaping import printable

WIDTH = 7.0  # inches: the text width of a two-column paper
LONGEST_NAME = 28  # characters; a longer label loses its middle
MOST_TICKS = 12
# Okabe and Ito's colour-blind-safe palette, with Tol's wine for its yellow, which fades in print.
COLOURS = ("#E69F00", "#000000", "#56B4E9", "#CC79A7", "#009E73", "#0072B2", "#D55E00", "#882255")
MARKERS = "os^vDPX<>*phd"
DASHES = ("-", "--", ":")
# The colour and the hatching of each part of the split.
PART_FILLS = {"train": ("#C4C9CF", ""), "valid": ("#56B4E9", "////"), "test": ("#B04A00", "")}
STYLE = {
    "text.parse_math": False,  # a name with $ in it stays text
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "hatch.color": "white",
    "figure.titlesize": 10,
    "figure.titleweight": "bold",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "toccf",  # fixed, so that equal runs give identical files
}


def save(chart: Chart, stem: Path, models: Sequence[str] = (), footnote: str = "") -> bytes:
    """Writes `stem`.pdf and `stem`.png, and returns the figure as SVG.

    Figures that are given the same `models` use the same colour and marker for each model.
    """
    with matplotlib.style.context(["default", STYLE]):
        figure = draw(chart, models)
        if footnote:
            figure.supxlabel(footnote, x=0.99, ha="right", size=7, color="#555555")
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            with replacing(stem.with_name(f"{stem.name}.{suffix}")) as scratch:
                figure.savefig(scratch, dpi=200, metadata=metadata)
            figure.set_layout_engine("none")  # laying out is slow, and once is enough
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def draw(chart: Chart, models: Sequence[str] = ()) -> Figure:
    """Returns the Matplotlib figure of a chart. The order of `models` sets their styles."""
    match chart:
        case Lines():
            names = [line.variant_of or line.name for line in chart.series]
            figure = _lines(chart, _styles(names, models))
        case Curves():
            figure = _curves(chart, _styles([curve.name for curve in chart.curves], models))
        case Intervals():
            figure = _intervals(chart, _styles(chart.names, models))
        case Histogram():
            figure = _histogram(chart)
        case Grids():
            figure = _grids(chart)
    if chart.title:
        figure.suptitle(_text(chart.title, 80), x=0.01, ha="left")
    return figure


def _figure(height: float) -> Figure:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    FigureCanvasAgg(figure)  # keeps one renderer for measuring text
    return figure


def _text(text: str, longest: int = LONGEST_NAME) -> str:
    """Shortens a label, and spells out the code point of any character that the font lacks."""
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    text = "".join(c if font.get_char_index(ord(c)) else f"[U+{ord(c):X}]" for c in printable(text))
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def _styles(names: Sequence[str], models: Sequence[str]) -> list[int]:
    """Returns each name's style number, which is its place in `models` or after them."""
    order = list(dict.fromkeys([*models, *names]))
    return [order.index(name) for name in names]


def _colour_and_marker(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _lines(chart: Lines, styles: Sequence[int]) -> Figure:
    height = max(3.6, 1.2 + 0.22 * len(chart.series))
    figure = _figure(height)
    axes = figure.subplots()
    ends = []  # each line's last point, as (y, x, the line's index)
    for index, series in enumerate(chart.series):
        values = [math.nan if value is None else value for value in series.values]
        dashes = ":" if series.variant_of else DASHES[styles[index] // len(COLOURS) % len(DASHES)]
        look = _colour_and_marker(styles[index])
        axes.plot(chart.x, values, dashes, lw=1.3, ms=4, clip_on=False, **look)
        points = [point for point in zip(chart.x, values, strict=True) if not math.isnan(point[1])]
        x, y = points[-1]
        ends.append((y, x, index))
    axes.set(xlabel=chart.x_label, ylabel=_text(chart.y_label, 60))
    bottom = 0 if axes.dataLim.y0 >= 0 else axes.get_ylim()[0]
    span = (axes.get_ylim()[1] - bottom) * 1.04
    axes.set_ylim(bottom, bottom + span)
    slanted = sum(len(tick) + 2 for tick in chart.ticks) > 75
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if slanted else {}
    axes.set_xticks(chart.x, chart.ticks, **slant)
    axes.grid(axis="y")

    # Each line is labelled at its end, because a legend of many models is hard to read.
    ends.sort()
    places = _spaced_out([(y - bottom) / span for y, _, _ in ends], 0.17 / (height - 1))
    for (y, x, index), place in zip(ends, places, strict=True):
        look = _colour_and_marker(styles[index])
        link = {"arrowstyle": "-", "color": look["color"], "lw": 0.5, "ls": ":", "shrinkA": 3}
        axes.annotate("", (x, y), (1.03, place), textcoords=axes.transAxes, arrowprops=link)
        axes.plot(1.03, place, ms=5, transform=axes.transAxes, clip_on=False, **look)
        name = _text(chart.series[index].name)
        axes.text(1.048, place, name, va="center", transform=axes.transAxes)
    return figure


def _curves(chart: Curves, styles: Sequence[int]) -> Figure:
    figure = _figure(3.0)
    axes = figure.subplots()
    lines = []
    for curve, style in zip(chart.curves, styles, strict=True):
        look = _colour_and_marker(style)
        x, y = zip(*curve.points, strict=True)
        lines += axes.plot(x, y, ls="-" if curve.joined else "none", lw=1.3, ms=4, **look)
        for bars, width, alpha in ((curve.intervals, 0.7, 1), (curve.spreads, 4, 0.5)):
            for place, low, high in bars:
                axes.vlines(place, low, high, colors=look["color"], lw=width, alpha=alpha)
        if curve.chosen:
            axes.plot(*curve.chosen, "o", ms=11, mfc="none", mec=look["color"])
    axes.set(xlabel=_text(chart.x_label), ylabel=_text(chart.y_label, 60))
    if chart.log:
        axes.set_xscale("log")
        # The default labels are mathematical text, which is switched off.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if chart.ticks:
        step = -(-len(chart.ticks) // MOST_TICKS)
        places = range(len(chart.ticks) - 1, -1, -step)
        axes.set_xticks(places, [_text(chart.ticks[place], 12) for place in places])
    axes.margins(y=0.08)
    axes.grid(axis="y")
    names = [_text(curve.name) for curve in chart.curves]
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _spaced_out(wanted: Sequence[float], gap: float) -> list[float]:
    """Returns heights up to 1 for labels, near the `wanted` ones and at least `gap` apart."""
    places = list(wanted)
    for index in range(1, len(places)):
        places[index] = max(places[index], places[index - 1] + gap)
    return [min(place, 1 - gap * (len(places) - 1 - index)) for index, place in enumerate(places)]


def _intervals(chart: Intervals, styles: Sequence[int]) -> Figure:
    figure = _figure(1.1 + 0.25 * len(chart.names))
    panels = figure.subplots(1, len(chart.panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, estimates) in zip(panels, chart.panels.items(), strict=True):
        for index, (name, estimate) in enumerate(zip(chart.names, estimates, strict=True)):
            look = _colour_and_marker(styles[index])
            if estimate.low is not None:
                axes.plot([estimate.low, estimate.high], [index] * 2, lw=1.3, c=look["color"])
            axes.plot(estimate.value, index, ms=5, clip_on=False, **look)
            if name == chart.baseline:
                axes.axvline(estimate.value, color="#777777", lw=0.8, ls="--", zorder=1)
        axes.set(title=title, xlabel=chart.x_label)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y")
    panels[0].set_yticks(range(len(chart.names)), [_text(name) for name in chart.names])
    panels[0].set_ylim(len(chart.names) - 0.5, -0.5)
    if all(bar.value >= 0 for bars in chart.panels.values() for bar in bars):
        panels[0].set_xlim(left=0)
    return figure


def _histogram(chart: Histogram) -> Figure:
    figure = _figure(2.6)
    axes = figure.subplots()
    edges = dates.date2num(chart.edges)  # type: ignore[no-untyped-call]
    below = [0.0] * (len(edges) - 1)
    for part, rates in chart.rates.items():
        above = [a + b for a, b in zip(below, rates, strict=True)]
        colour, hatch = PART_FILLS[part]
        axes.stairs(
            above, edges, baseline=below, fill=True, facecolor=colour, hatch=hatch, label=part
        )
        below = above
    locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.set(xlabel="Time (UTC)", ylabel=chart.y_label)
    axes.margins(x=0)
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _grids(chart: Grids) -> Figure:
    widest = max(len(panel.columns) for panel in chart.panels)
    across = min(len(chart.panels), 3 if widest <= 3 else 2)
    rows = [chart.panels[start : start + across] for start in range(0, len(chart.panels), across)]
    cells_down = [max(len(panel.rows) for panel in row) for row in rows]
    figure = _figure(0.3 + sum(0.75 + 0.26 * cells for cells in cells_down))
    places = figure.add_gridspec(len(rows), max(across, 2), height_ratios=cells_down)
    for index, panel in enumerate(chart.panels):
        place = places[index // across, index % across]
        # Beside a tall grid, a short one leaves room below it and keeps its cells' height.
        if spare := cells_down[index // across] - len(panel.rows):
            place = place.subgridspec(2, 1, height_ratios=[len(panel.rows), spare], hspace=0)[0]
        _grid(figure.add_subplot(place), panel)
    return figure


def _grid(axes: Axes, grid: Grid) -> None:
    scores = [score for score in grid.cells.values() if not isinstance(score, str)]
    least, most = min(scores, default=0), max(scores, default=0)
    for (row, column), score in grid.cells.items():
        if isinstance(score, str):
            text, shade = score, 0.0
        else:
            text, shade = f"{score:.4f}", 0.1 + 0.4 * (score - least) / (most - least or 1)
        chosen = (row, column) == grid.chosen
        box = Rectangle((column - 0.48, row - 0.46), 0.96, 0.92, fc=colormaps["Blues"](shade))
        box.set(edgecolor="black" if chosen else "none", linewidth=1.3, clip_on=False)
        axes.add_artist(box)
        weight = "bold" if chosen else "normal"
        axes.text(column, row, text, ha="center", va="center", size=7.5, weight=weight)
    axes.set_title(_text(grid.name), weight="bold")
    axes.set(xlabel=_text(grid.column_label), ylabel=_text(grid.row_label))
    axes.set(xlim=(-0.5, len(grid.columns) - 0.5), ylim=(len(grid.rows) - 0.5, -0.5))
    axes.set_xticks(range(len(grid.columns)), [_text(text, 16) for text in grid.columns], size=8)
    axes.set_yticks(range(len(grid.rows)), [_text(text, 16) for text in grid.rows], size=8)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
