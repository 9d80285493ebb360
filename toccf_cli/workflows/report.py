"""Gathers a data set's results for the HTML report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from toccf_cli.config.schema import Config, RuleOptions
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.frames import Frame
from toccf_cli.data.read.side_tables import Source
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.report.html import Options, Section, write_report
from toccf_cli.store import result_store
from toccf_cli.store.backtests import read_backtests
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.prepared_data import read_item_ids
from toccf_cli.store.refresh_record import read_refresh_record
from toccf_cli.store.saved_models import current_models
from toccf_cli.workflows.evaluate import evaluate, shown_ks
from toccf_cli.workflows.list_rules import under_rules
from toccf_cli.workflows.recommend import titles_by_item
from toccf_cli.workflows.reproduce import commands
from toccf_cli.workflows.signal_worth import with_and_without_signals

CURVE_DEPTH = 15  # the lists are at least this long, for the curves over K


def report(
    datasets: Sequence[Dataset],
    config: Config,
    models: Sequence[str] = (),
    out: Path | None = None,
    catalog: Source | None = None,
    frames: Mapping[str, Frame] | None = None,
) -> tuple[Path, list[Evaluation], list[result_store.Row]]:
    """Writes the HTML report, and returns its path, the evaluations and their metrics.csv rows.

    The saved fits are scored first, so that the report and metrics.csv always agree. `catalog`
    replaces the rules' catalogue as the source of titles. `frames` holds other tools' lists.
    """
    sections, rows = [], []
    datasets = [under_rules(dataset, config.rules, ks=config.evaluate.k) for dataset in datasets]
    for dataset in datasets:
        titles = _titles(dataset, config.rules, catalog)
        evaluation, metric_rows = evaluate(dataset, config, models, CURVE_DEPTH, frames)
        rows += metric_rows
        # Under a config, the table may show another choice than the one that was saved last.
        params = {model.name: model.params for model in evaluation.models}
        saved = (model.choice for model in current_models(dataset).values())
        choices = {fit.name: fit for fit in saved if params.get(fit.name) == fit.params}
        tuned = {name for name, choice in choices.items() if choice.search}
        # A block is one model's rows of tuning.csv.
        blocks = [b for b in result_store.read_blocks(dataset, "tuning") if b["model"] in tuned]
        backtests = read_backtests(dataset, config.evaluate.names)
        sections.append(
            Section(
                evaluation,
                tuning=result_store.flat_rows(dataset, blocks),
                commands=commands(evaluation, choices, config, backtests),
                backtests=[backtest for backtest, _ in backtests],
                refreshes=read_refresh_record(dataset),
                titles=titles,
                signals=with_and_without_signals(dataset, config, evaluation),
            )
        )
    path = out or datasets[0].results / "report.html"
    tables, figures = config.evaluate, config.report
    options = Options(
        ks=shown_ks(tables),
        groups=tables.group,
        gain_of=tables.gain_of,
        caption=tables.caption,
        curves=figures.curve,
        titles=not figures.untitled,
    )
    write_report(path, sections, options)
    return path, [section.evaluation for section in sections], rows


def _titles(dataset: Dataset, rules: RuleOptions, catalog: Source | None) -> dict[str, str]:
    """Takes the titles from the rules' title column, or else from the data set's table of items."""
    source = None
    if rules.title_column:
        source = rules.catalog_source() if catalog is None else catalog
    item_ids = () if source is None else read_item_ids(dataset.folder / "data")
    items = KnownIds("item", dict.fromkeys(item_ids), dataset.options.item)
    return titles_by_item(source, dataset.catalog(), items, rules) or {}
