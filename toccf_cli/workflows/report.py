"""Gather a data set's results for the HTML report."""

from collections.abc import Sequence
from pathlib import Path

from toccf_cli.config.schema import Config
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.report.html import Section, Wishes, write_report
from toccf_cli.store import result_store
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.refresh_record import read_refresh_record
from toccf_cli.store.saved_models import current_models
from toccf_cli.workflows.backtest import latest_backtest
from toccf_cli.workflows.evaluate import evaluate, shown_ks
from toccf_cli.workflows.list_rules import under_rules
from toccf_cli.workflows.reproduce import commands
from toccf_cli.workflows.rolling_backtest import view_of

CURVE_DEPTH = 15


def report(
    datasets: Sequence[Dataset], config: Config, models: Sequence[str] = (), out: Path | None = None
) -> tuple[Path, list[Comparison], list[result_store.Row]]:
    """Scores the saved fits first, so that the report and metrics.csv always agree."""
    sections, rows = [], []
    datasets = [under_rules(dataset, config.rules) for dataset in datasets]
    for dataset in datasets:
        comparison, own_rows = evaluate(dataset, config, models, CURVE_DEPTH)
        rows += own_rows
        names = {measured.name for measured in comparison.models}
        choices = {name: m.choice for name, m in current_models(dataset).items() if name in names}
        tuned = {name for name, choice in choices.items() if choice.search}
        blocks = [b for b in result_store.read_blocks(dataset, "tuning") if b["model"] in tuned]
        backtest = latest_backtest(dataset, config)
        sections.append(
            Section(
                comparison,
                tuning=result_store.flat_rows(dataset, blocks),
                commands=commands(comparison, choices, config, backtest.asked),
                backtest=backtest.folds,
                rolling=view_of(backtest.rolling, dataset, config) if backtest.rolling else None,
                ks=shown_ks(config.evaluate),
                service=read_refresh_record(dataset),
            )
        )
    path = out or datasets[0].results / "report.html"
    tables, figures = config.evaluate, config.report
    wishes = Wishes(
        tables.metric, tables.gain_of, tables.caption, figures.curve, not figures.untitled
    )
    write_report(path, sections, wishes)
    return path, [section.comparison for section in sections], rows
