"""The report: one HTML file that needs nothing else, and its figures as PDF and PNG."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from jinja2.filters import do_mark_safe

from toccf_cli.atomic import write_text
from toccf_cli.data.manifest import audit_sections
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.metric_names import STANDARD_METRICS, is_accuracy
from toccf_cli.report import breakdowns, figures, findings
from toccf_cli.report.charts import Chart
from toccf_cli.report.drawing import save
from toccf_cli.report.fold_tables import Fold, backtest_chart, build_backtest_table, conclusion
from toccf_cli.report.heatmaps import Trial, searched_axes, tuning_grids
from toccf_cli.report.parameter_curves import parameter_curves
from toccf_cli.report.result_tables import long_table, selection
from toccf_cli.report.rolling_tables import RollingView
from toccf_cli.report.service_record import Score, service_chart
from toccf_cli.report.split_words import describe_split
from toccf_cli.report.table_formats import ARROWS, TextTable, from_rows
from toccf_cli.report.wide_table import wide_table
from toccf_cli.report.wording import listing, metric_label
from toccf_cli.version import __version__

LONGEST_STEM = 251  # bytes; with its suffix, the most that a file's name can have


@dataclass(frozen=True, eq=False)
class Section:
    """One data set's part of the report."""

    comparison: Comparison
    tuning: list[Trial]  # the rows of tuning.csv, with `params` as a dict
    commands: list[str]  # those that reproduce it
    backtest: list[Fold] = field(default_factory=list)
    ks: Sequence[int] = ()  # those of the first table; by default the smallest
    rolling: RollingView | None = None  # a backtest under a horizon, in place of folds
    service: Sequence[Score] = ()  # the rows of refresh.csv


@dataclass(frozen=True)
class Wishes:
    """What the user asked of the whole report."""

    metrics: Sequence[str] = ()  # those of the tables of results; by default the paper's
    gain_of: str | None = None  # for the table of several data sets
    caption: str = ""  # likewise
    curves: Sequence[str] = ()  # the parameters to draw accuracy against
    titles: bool = True  # whether figures have them


def write_report(path: Path, sections: Sequence[Section], wishes: Wishes | None = None) -> None:
    """Write the page, and each figure to `figures/<data set>-<figure>` beside it."""
    wishes = wishes or Wishes()
    _check_curves(sections, wishes.curves)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("toccf_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["flags"] = _mark_flags
    comparisons = [
        comparison
        for section in sections
        for comparison in (section.comparison, *(fold.comparison for fold in section.backtest))
    ]
    models = [c.display(model.name) for c in comparisons for model in c.models]
    page = environment.get_template("report.html").render(
        overview=_overview(sections, wishes) if len(sections) > 1 else None,
        sections=[_contents(one, wishes, path.parent / "figures", models) for one in sections],
        arrows=ARROWS,
        version=__version__,
    )
    write_text(path, page)


def _mark_flags(text: str) -> str:
    """Escape the text, and keep a browser from breaking the line inside a --flag."""
    flag = r"(?<![^\s(])--?[a-z][a-z-]*"
    return do_mark_safe(re.sub(flag, r'<code class="flag">\g<0></code>', escape(text)))


def _check_curves(sections: Sequence[Section], parameters: Sequence[str]) -> None:
    searched = {
        axis: None
        for section in sections
        for model in section.comparison.models
        for axis in searched_axes(
            model.ranked, [t for t in section.tuning if t["model"] == model.name]
        )
    }
    for parameter in parameters:
        if parameter not in searched:
            raise UsageError(
                f"--curve {parameter!r}: no model in the report was tuned over that; run `toccf "
                "tune` with it as a --grid"
                + (f", or choose from {listing(searched)}." if searched else ".")
            )


def _overview(sections: Sequence[Section], wishes: Wishes) -> TextTable:
    comparisons = [section.comparison for section in sections]
    shown = selection(comparisons, metrics=wishes.metrics, ks=sections[0].ks)
    return replace(wide_table(comparisons, "html", shown, wishes.gain_of), caption=wishes.caption)


def _lead_metric(comparison: Comparison, asked: Sequence[str]) -> str:
    """The one that the findings are about. As in a table's notes, NDCG unless it is left out."""
    usable = [
        metric for metric in asked if is_accuracy(metric) and comparison.judged("all", metric)
    ]
    return "ndcg" if "ndcg" in usable or not usable else usable[0]


def _contents(
    section: Section, wishes: Wishes, folder: Path, models: Sequence[str]
) -> dict[str, Any]:
    comparison, folds = section.comparison, section.backtest
    manifest = comparison.manifest
    metric, k = _lead_metric(comparison, wishes.metrics), min(comparison.ks)
    fold_metric = metric if metric in STANDARD_METRICS else "ndcg"  # which every period has
    fold_k = min(folds[0].comparison.ks) if folds else k
    charts: dict[str, Chart | None] = {
        **{
            f"{name}-by-k": figures.accuracy_by_k(comparison, name)
            for name in dict.fromkeys(["ndcg", metric])
        },
        "timeline": figures.timeline(comparison),
        "warm-cold": figures.warm_and_cold(comparison, metric, k),
        "tuning": tuning_grids(comparison, section.tuning),
        **{
            f"curve-{key}": parameter_curves(comparison, section.tuning, key)
            for key in wishes.curves
        },
        "days-since-cut": figures.hits_since_cut(comparison, k),
        "backtest": backtest_chart(folds, fold_metric, fold_k) if folds else None,
        "refresh": service_chart(comparison.label, section.service, metric, k),
    }
    if rolling := section.rolling:
        charts |= {"backtest": rolling.curve(), "waiting": rolling.ageing_curve()}
    # Without its title, a figure must still say that its data is made up.
    footnote = "Synthetic data" if manifest.synthetic and not wishes.titles else ""
    drawn = {}
    for name, chart in charts.items():
        if chart is not None:
            stem = folder / figure_stem(comparison.dataset, name)
            svg = save(chart if wishes.titles else chart._replace(title=""), stem, models, footnote)
            drawn[name] = {"svg": b64encode(svg).decode(), "file": f"figures/{stem.name}"}
    shown = selection([comparison], metrics=wishes.metrics, ks=section.ks)
    return {
        "comparison": comparison,
        "manifest": manifest,
        "split": describe_split(manifest),
        "warmth": findings.warmth(comparison),
        "metric": metric_label(metric, k, comparison.display_names),
        "by_k": f"{metric}-by-k",
        "any_k": metric_label(metric, "K", comparison.display_names),
        "k": k,
        "finding": findings.finding(comparison, metric, k),
        "caveats": findings.caveats(comparison, metric, k),
        "results": long_table([comparison], "html", shown),
        "repeats": breakdowns.repeats_table([comparison], ["all"], k),
        "differences": breakdowns.differences_table(comparison, metric, k),
        "measures": breakdowns.measures_table(comparison, k),
        "feature_importance": breakdowns.feature_importance_table(comparison),
        "tail": breakdowns.tail_table(comparison, k),
        "history": breakdowns.history_table(comparison, metric, k),
        "warm_finding": findings.against_baseline(comparison, "warm", metric, k),
        "backtest": build_backtest_table(folds, "html", fold_metric, [fold_k]) if folds else None,
        "backtest_finding": conclusion(folds, fold_metric, fold_k) if folds else None,
        "rolling": rolling,
        "figures": drawn,
        "curves": [key for key in wishes.curves if f"curve-{key}" in drawn],
        "audit": [from_rows(rows, title=title) for title, rows in audit_sections(manifest)],
        "commands": section.commands,
    }


def figure_stem(dataset: str, figure: str) -> str:
    """Percent-encoded, unless that would make the longest of a data set's names too long."""
    name, kind = quote(dataset, safe=""), quote(figure, safe="")[:100]
    if len(name) + 1 + max(len(kind), len("days-since-cut")) > LONGEST_STEM:
        name = dataset  # it already names a folder, in at most 120 bytes
    return f"{name}-{kind}"
