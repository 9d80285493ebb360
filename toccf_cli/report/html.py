"""The report: one HTML file that needs nothing else, and its figures as PDF and PNG."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from jinja2.filters import do_mark_safe

from toccf_cli.atomic import write_text
from toccf_cli.data.manifest import audit_sections
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.report import breakdowns, figures, findings
from toccf_cli.report.charts import Chart
from toccf_cli.report.dataset_table import split_name
from toccf_cli.report.drawing import save
from toccf_cli.report.fold_tables import Fold, backtest_chart, build_backtest_table, conclusion
from toccf_cli.report.heatmaps import Trial, tuning_grids
from toccf_cli.report.result_tables import build_table
from toccf_cli.report.table_formats import ARROWS, from_rows
from toccf_cli.report.wording import metric_label
from toccf_cli.version import __version__

METRIC = "ndcg"  # the one that the findings are about, at the smallest K


@dataclass(frozen=True, eq=False)
class Section:
    """One data set's part of the report."""

    comparison: Comparison
    tuning: list[Trial]  # the rows of tuning.csv, with `params` as a dict
    commands: list[str]  # those that reproduce it
    backtest: list[Fold] = field(default_factory=list)
    ks: Sequence[int] = ()  # those of the first table; by default the smallest


def write_report(path: Path, sections: Sequence[Section]) -> None:
    """Write the page, and each figure to `figures/<data set>-<figure>` beside it."""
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
    models = [model.name for comparison in comparisons for model in comparison.models]
    page = environment.get_template("report.html").render(
        sections=[_contents(section, path.parent / "figures", models) for section in sections],
        arrows=ARROWS,
        version=__version__,
    )
    write_text(path, page)


def _mark_flags(text: str) -> str:
    """Escape the text, and keep a browser from breaking the line inside a --flag."""
    flag = r"(?<!\S)--?[a-z][a-z-]*"
    return do_mark_safe(re.sub(flag, r'<code class="flag">\g<0></code>', escape(text)))


def _contents(section: Section, folder: Path, models: Sequence[str]) -> dict[str, Any]:
    comparison, folds = section.comparison, section.backtest
    manifest = comparison.manifest
    k = min(comparison.ks)
    fold_k = min(folds[0].comparison.ks) if folds else k
    charts: dict[str, Chart | None] = {
        "ndcg-by-k": figures.ndcg_by_k(comparison),
        "timeline": figures.timeline(comparison),
        "warm-cold": figures.warm_and_cold(comparison, METRIC, k),
        "tuning": tuning_grids(comparison.label, section.tuning),
        "days-since-cut": figures.hits_since_cut(comparison, k),
        "backtest": backtest_chart(folds, METRIC, fold_k) if folds else None,
    }
    prefix = quote(comparison.dataset, safe="")
    return {
        "comparison": comparison,
        "manifest": manifest,
        "split": split_name(manifest),
        "metric": metric_label(METRIC, k),
        "k": k,
        "finding": findings.finding(comparison, METRIC, k),
        "caveats": findings.caveats(comparison, METRIC, k),
        "results": build_table([comparison], "html", ks=section.ks),
        "differences": breakdowns.differences_table(comparison, METRIC, k),
        "measures": breakdowns.measures_table(comparison, k),
        "history": breakdowns.history_table(comparison, METRIC, k),
        "warm_finding": (
            findings.against_trending(comparison, "warm", METRIC, k)
            if "warm" in comparison.users
            else None
        ),
        "backtest": build_backtest_table(folds, "html", METRIC, [fold_k]) if folds else None,
        "backtest_finding": conclusion(folds, METRIC, fold_k) if folds else None,
        "figures": {
            name: _figure(chart, folder / f"{prefix}-{name}", models)
            for name, chart in charts.items()
            if chart is not None
        },
        "audit": [from_rows(rows, title=title) for title, rows in audit_sections(manifest)],
        "commands": section.commands,
    }


def _figure(chart: Chart, stem: Path, models: Sequence[str]) -> dict[str, str]:
    return {"svg": b64encode(save(chart, stem, models)).decode(), "file": f"figures/{stem.name}"}
