"""Writes the report as one self-contained HTML file, and its figures as PDF and PNG."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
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
from toccf_cli.evaluation.backtest import Backtest
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.report import breakdowns, figures, findings
from toccf_cli.report.backtest_tables import BacktestTables
from toccf_cli.report.charts import Chart
from toccf_cli.report.drawing import save
from toccf_cli.report.heatmaps import Trial, searched_axes, tuning_grids
from toccf_cli.report.long_table import long_table
from toccf_cli.report.opening import opening_of
from toccf_cli.report.parameter_curves import parameter_curves
from toccf_cli.report.refresh_record import Score, refresh_chart
from toccf_cli.report.split_notes import describe_split
from toccf_cli.report.table_formats import ARROWS, TextTable, from_rows
from toccf_cli.report.tables import lead_metric, selection
from toccf_cli.report.wide_table import wide_table
from toccf_cli.report.wording import listing
from toccf_cli.version import __version__

LONGEST_STEM = 251  # bytes; with its suffix, the most that a file's name can have


@dataclass(frozen=True, eq=False)
class Section:
    """Holds one data set's part of the report."""

    evaluation: Evaluation
    tuning: list[Trial]  # the rows of tuning.csv, with `params` as a dict
    commands: list[str]  # the commands that reproduce the section
    backtests: Sequence[Backtest] = ()  # one for each set of list rules
    refreshes: Sequence[Score] = ()  # the rows of refresh.csv
    titles: Mapping[str, str] = field(default_factory=dict)  # the items' titles, by ID
    signals: Evaluation | None = None  # one model without the signals, and then with them


@dataclass(frozen=True)
class Options:
    """Holds the options that apply to the whole report."""

    ks: Sequence[int] = ()  # the cut-offs of the main tables; by default the smallest
    groups: Sequence[str] = ()  # the groups of users in the backtests' tables; by default all
    # The model whose gain over the best other one is shown in the table of several data sets.
    gain_of: str | None = None
    caption: str = ""  # that table's caption
    curves: Sequence[str] = ()  # the parameters to draw accuracy against
    titles: bool = True  # whether figures have titles


def write_report(path: Path, sections: Sequence[Section], options: Options | None = None) -> None:
    """Writes the page, and each figure to `figures/<data set>-<figure>` beside it."""
    options = options or Options()
    _check_curves(sections, options.curves)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("toccf_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["flags"] = _mark_flags
    summaries = [section.evaluation.summary for section in sections]
    summaries += [backtest.summary for section in sections for backtest in section.backtests]
    models = [summary.display(model) for summary in summaries for model in summary.models]
    page = environment.get_template("report.html").render(
        overview=_overview(sections, options) if len(sections) > 1 else None,
        sections=[
            _contents(section, options, path.parent / "figures", models) for section in sections
        ],
        arrows=ARROWS,
        version=__version__,
    )
    write_text(path, page)


def _mark_flags(text: str) -> str:
    """Escapes the text, and keeps a browser from breaking the line inside a --flag."""
    flag = r"(?<![^\s(])--?[a-z][a-z-]*"
    return do_mark_safe(re.sub(flag, r'<code class="flag">\g<0></code>', escape(text)))


def _check_curves(sections: Sequence[Section], parameters: Sequence[str]) -> None:
    """Refuses a --curve parameter that no model in the report was tuned over."""
    searched = {
        axis: None
        for section in sections
        for model in section.evaluation.models
        for axis in searched_axes(model, [t for t in section.tuning if t["model"] == model.name])
    }
    for parameter in parameters:
        if parameter not in searched:
            raise UsageError(
                f"--curve {parameter!r}: no model in the report was tuned over that; run `toccf "
                "tune` with it as a --grid"
                + (f", or choose from {listing(searched)}." if searched else ".")
            )


def _overview(sections: Sequence[Section], options: Options) -> TextTable:
    """Returns the table that compares the models across all the data sets."""
    evaluations = [section.evaluation for section in sections]
    summaries = [evaluation.summary for evaluation in evaluations]
    shown = selection(summaries, metrics=evaluations[0].metrics, ks=options.ks)
    table = wide_table(evaluations, "html", shown, options.gain_of)
    return replace(table, caption=options.caption)


def _contents(
    section: Section, options: Options, folder: Path, models: Sequence[str]
) -> dict[str, Any]:
    """Draws a section's figures, and returns all that the template needs for it."""
    evaluation = section.evaluation
    summary, manifest = evaluation.summary, evaluation.manifest
    metric, k = lead_metric(summary, evaluation.metrics), summary.ks[0]
    # Each key is the suffix of that backtest's figure names: "", "-2", "-3" and so on.
    backtests = {
        f"-{number}" * (number > 1): BacktestTables(
            backtest,
            options.groups,
            evaluation.metrics if backtest.pooled else [metric],
            options.ks,
        )
        for number, backtest in enumerate(section.backtests, 1)
    }
    charts: dict[str, Chart | None] = {
        **{
            f"{name}-by-k": figures.accuracy_by_k(evaluation, name)
            for name in dict.fromkeys(["ndcg", metric])
        },
        "timeline": figures.timeline(evaluation),
        "warm-cold": figures.warm_and_cold(evaluation, metric, k),
        "tuning": tuning_grids(evaluation, section.tuning),
        **{
            f"curve-{key}": parameter_curves(evaluation, section.tuning, key)
            for key in options.curves
        },
        "days-since-cut": figures.hits_since_cut(evaluation, k),
        "refresh": refresh_chart(evaluation.label, section.refreshes, metric, k),
    }
    for ending, tables in backtests.items():
        charts[f"backtest{ending}"] = tables.curve()
        charts[f"waiting{ending}"] = ageing.curve() if (ageing := tables.ageing()) else None
    # Without its title, a figure must still say that its data is made up.
    footnote = "Synthetic data" if manifest.synthetic and not options.titles else ""
    drawn = {}
    for name, chart in charts.items():
        if chart is not None:
            stem = folder / figure_stem(evaluation.dataset, name)
            titled = chart if options.titles else chart._replace(title="")
            svg = save(titled, stem, models, footnote)
            drawn[name] = {"svg": b64encode(svg).decode(), "file": f"figures/{stem.name}"}
    shown = selection([summary], metrics=evaluation.metrics, ks=options.ks)
    return {
        "evaluation": evaluation,
        "opening": opening_of(evaluation, section.backtests, options.ks, section.titles),
        "summary": summary,
        "manifest": manifest,
        "split": describe_split(manifest),
        "warmth": findings.warm_user_definition(evaluation),
        "metric": summary.label(metric, k),
        "by_k": f"{metric}-by-k",
        "any_k": summary.label(metric, "K"),
        "finding": findings.finding(evaluation, metric, k),
        "caveats": findings.caveats(evaluation, metric, k),
        "results": long_table([evaluation], "html", shown),
        "unseen": breakdowns.unseen_table([evaluation], k),
        "repeats": breakdowns.repeats_table([evaluation], ["all"], k),
        "differences": breakdowns.differences_table(summary, metric, k),
        "more_metrics": breakdowns.more_metrics_table(summary, k),
        "feature_importance": breakdowns.feature_importance_table(evaluation),
        "signals": breakdowns.signals_table(section.signals, metric, k),
        "tail": breakdowns.tail_table(evaluation, k),
        "history": breakdowns.history_table(evaluation, metric, k),
        "segments": breakdowns.segments_table(summary, metric, k),
        "warm_finding": findings.against_baseline(summary, ("warm", metric, k)),
        "backtests": backtests,
        "figures": drawn,
        "curves": [key for key in options.curves if f"curve-{key}" in drawn],
        "audit": [from_rows(rows, title=title) for title, rows in audit_sections(manifest)],
        "commands": section.commands,
    }


def figure_stem(dataset: str, figure: str) -> str:
    """Returns a figure's file name, percent-encoded unless that could make it too long."""
    name, kind = quote(dataset, safe=""), quote(figure, safe="")[:100]
    # Room is left for a long figure name, so that the usual figures spell the data set alike.
    if len(name) + 1 + max(len(kind), len("days-since-cut")) > LONGEST_STEM:
        name = dataset  # it already names a folder, in at most 120 bytes
    return f"{name}-{kind}"
