"""`toccf evaluate`, `toccf report` and `toccf backtest`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import listed, option
from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from toccf_cli.config.schema import Config
    from toccf_cli.evaluation.comparison import Comparison
    from toccf_cli.store.dataset import Dataset
    from toccf_cli.store.result_store import Row

scoring_flags = flags.together(
    flags.datasets,
    flags.models,
    flags.cutoffs,
    option("--on", "evaluate__on", ["test", "valid"], "The part to score on (default: test)."),
    flags.baseline,
    listed("--lists", "evaluate__lists", "NAME=FILE", "Score another tool's lists.", flags.pairs),
    listed(
        "--metric", "evaluate__metric", "NAMES", "Show these metrics (default: the paper's five)."
    ),
    flags.rules,
)


@click.command()
@scoring_flags
@flags.table_format
@listed("--group", "evaluate__group", "GROUPS", "Show all, warm, cold or history (default: all).")
@flags.paper_table
@option("--save-lists", "evaluate__save_lists", None, "Write each model's lists as CSV.")
@option("--trec", "evaluate__trec", None, "Write TREC runs and qrels.")
@flags.raw
@flags.workers
@flags.common
def evaluate(**given: Any) -> None:
    """Score the fitted models, and print the comparison.

    \b
    Examples:
      toccf evaluate
      toccf evaluate --group warm,cold --metric ndcg,map -k 5,10
      toccf evaluate --metric repeat-share,new-recall,tail-ndcg,gini
      toccf evaluate -d ml10m -d netflix --layout wide --baseline best --format latex
      toccf evaluate --max-repeats 5 --catalog items.csv --cap category=2 -k 10
      toccf evaluate --lists als=als.csv --baseline tsl
    """
    from toccf_cli.workflows.evaluate import evaluate

    config = flags.config_of(given)
    if given["evaluate__gain_of"] and config.evaluate.layout != "wide":
        raise UsageError("--gain-of applies only to --layout wide; add that, or leave it out.")
    scored = [evaluate(dataset, config, given["models"]) for dataset in _datasets(config, given)]
    rows = _chosen_rows([row for _, own in scored for row in own], config, given)
    print_results([comparison for comparison, _ in scored], rows, config, given)


@click.command()
@scoring_flags
@flags.wording
@listed("--curve", "report__curve", "PARAMETERS", "Draw accuracy against these tuned parameters.")
@option("--untitled", "report__untitled", None, "Leave out the figures' titles, for a paper.")
@option("--out", "out", flags.FILE, "Where to write it (default: results/report.html).")
@flags.workers
@flags.common
def report(**given: Any) -> None:
    """Write a self-contained HTML report, and print its path.

    \b
    Examples:
      toccf report
      toccf report -d ml10m -d netflix --out paper/report.html
      toccf report --metric recall --curve alpha --untitled
    """
    from toccf_cli.workflows.report import report

    config = flags.config_of(given)
    click.echo(report(_datasets(config, given), config, given["models"], given["out"])[0])


@click.command()
@flags.datasets
@flags.models
@option("--folds", "backtest__folds", "N", "How many cuts to make (default: 4).", type=int)
@listed("--cuts", "backtest__cuts", "DATES", "The dates on which the test periods start.")
@flags.searching
@flags.fitting
@flags.cutoffs
@flags.baseline
@flags.rules
@flags.table_format
@flags.raw
@flags.common
def backtest(**given: Any) -> None:
    """Repeat the experiment over successive cut dates.

    \b
    Examples:
      toccf backtest -m trending -m tsl
      toccf backtest --cuts 2011-06-01,2011-08-01,2011-10-01
    """
    from toccf_cli.report.fold_tables import backtest_table
    from toccf_cli.workflows.evaluate import shown_ks
    from toccf_cli.workflows.fold_backtest import COLUMNS, backtest, shown_metric
    from toccf_cli.workflows.list_rules import under_rules
    from toccf_cli.workflows.opening import open_datasets

    if given["backtest__folds"] and given["backtest__cuts"]:
        raise UsageError("--folds and --cuts both choose the cuts; keep one.")
    config = flags.config_of(given)
    form, rows = config.evaluate.format, []
    for opened in open_datasets(config, given["datasets"]):
        dataset = under_rules(opened, config.rules)
        folds, own_rows = backtest(dataset, config, flags.request_of(given))
        rows += own_rows
        if form != "csv" and form != "json":
            click.echo(backtest_table(folds, form, shown_metric(config), shown_ks(config.evaluate)))
        click.echo(f"Plot: {dataset.results / 'figures' / 'backtest.png'}", err=True)
    if form == "csv" or form == "json":
        _print_rows(COLUMNS, rows, config)


def _datasets(config: Config, given: flags.Flags) -> list[Dataset]:
    from toccf_cli.workflows.opening import open_datasets

    if len(set(given["datasets"]) or config.data) > 1 and config.evaluate.lists:
        raise UsageError(
            "--lists belong to one data set. Score them with a single -d; "
            "later tables of several data sets will include them."
        )
    return open_datasets(config, given["datasets"])


def _chosen_rows(rows: list[Row], config: Config, given: flags.Flags) -> list[Row]:
    """Only typed flags narrow CSV and JSON, so that a config cannot hide rows from a script."""
    groups, metrics = given["evaluate__group"], given["evaluate__metric"] and config.evaluate.metric
    return [
        row
        for row in rows
        if (not groups or row["group"].partition("-")[0] in groups)
        and (not metrics or row["metric"] in metrics)
    ]


def print_results(
    comparisons: list[Comparison], rows: list[Row], config: Config, given: flags.Flags
) -> None:
    from toccf_cli.report.result_tables import selection
    from toccf_cli.report.wide_table import wide_rows
    from toccf_cli.store.result_store import METRIC_COLUMNS
    from toccf_cli.workflows.evaluate import shown_ks, tables_text

    options = config.evaluate
    if options.format not in ("csv", "json"):
        click.echo(tables_text(comparisons, options))
    elif given["evaluate__layout"] == "wide":  # nor may a config reshape them
        shown = selection(comparisons, options.group, options.metric, shown_ks(options))
        rows = wide_rows(comparisons, shown)
        _print_rows(list(rows[0]), rows, config)
    else:
        _print_rows(METRIC_COLUMNS, rows, config)


def _print_rows(columns: Sequence[str], rows: list[Row], config: Config) -> None:
    from toccf_cli.store.result_store import columns_of, csv_text

    if config.evaluate.format == "csv":
        click.echo(csv_text(columns, rows, config.evaluate.raw), nl=False)
    else:
        columns = columns_of(columns, rows)
        click.echo(json.dumps([{name: row[name] for name in columns} for row in rows], indent=1))
