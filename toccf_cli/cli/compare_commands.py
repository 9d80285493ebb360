"""Declares `toccf evaluate` and `toccf report`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import listed, option
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from toccf_cli.config.schema import Config
    from toccf_cli.evaluation.evaluation import Evaluation
    from toccf_cli.store.result_store import Row

scoring_flags = flags.together(
    flags.datasets,
    flags.models,
    flags.cutoffs,
    option("--on", "evaluate__on", ["test", "valid"], "The part to score on (default: test)."),
    flags.baseline,
    listed("--lists", "evaluate__lists", "NAME=FILE", "Score another tool's lists.", flags.pairs),
    listed(
        "--metric",
        "evaluate__metric",
        "NAMES",
        "Show these metrics, or your own as FILE.py:NAME (default: the paper's five).",
    ),
    flags.rules,
)


@command("--model -k --metric --group --format")
@scoring_flags
@flags.table_format
@listed("--group", "evaluate__group", "GROUPS", "Show all (default), warm, cold, history, segment.")
@flags.paper_table
@option("--save-lists", "evaluate__save_lists", None, "Write each model's lists as CSV.")
@option("--trec", "evaluate__trec", None, "Write TREC runs and qrels.")
@flags.raw
@flags.workers
@flags.common
def evaluate(**args: Any) -> None:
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
    from toccf_cli.workflows.datasets import open_to_score
    from toccf_cli.workflows.evaluate import evaluate

    config = flags.config_of(args)
    if args["evaluate__gain_of"] and config.evaluate.layout != "wide":
        raise UsageError("--gain-of applies only to --layout wide; add that, or leave it out.")
    datasets = open_to_score(config, args["datasets"])
    scored = [evaluate(dataset, config, args["models"]) for dataset in datasets]
    rows = chosen_rows([row for _, rows in scored for row in rows], config, args)
    print_results([evaluation for evaluation, _ in scored], rows, config, args)


@command("--model --out")
@scoring_flags
@flags.wording
@listed("--curve", "report__curve", "PARAMETERS", "Draw accuracy against these tuned parameters.")
@option("--untitled", "report__untitled", None, "Leave out the figures' titles, for a paper.")
@option("--title-column", "rules__title_column", "COLUMN", "The titles, in the table of items.")
@option("--out", "out", flags.FILE, "Where to write it (default: results/report.html).")
@flags.workers
@flags.common
def report(**args: Any) -> None:
    """Write a self-contained HTML report, and print its path.

    \b
    Examples:
      toccf report
      toccf report -d ml10m -d netflix --out paper/report.html
      toccf report --metric recall --curve alpha --untitled
    """
    from toccf_cli.workflows.datasets import open_to_score
    from toccf_cli.workflows.report import report

    config = flags.config_of(args)
    datasets = open_to_score(config, args["datasets"])
    click.echo(report(datasets, config, args["models"], args["out"])[0])


def chosen_rows(rows: list[Row], config: Config, args: flags.Flags) -> list[Row]:
    """Keeps the rows that --group and --metric ask for.

    In a config file, `group` and `metric` drop no row, so a config cannot hide rows from a script.
    """
    from toccf_cli.evaluation.groups import family

    groups, metrics = (
        args.get("evaluate__group"),
        args["evaluate__metric"] and config.evaluate.metric,
    )
    return [
        row
        for row in rows
        if (not groups or family(row["group"]) in groups)
        and (not metrics or row["metric"] in metrics)
    ]


def print_results(
    evaluations: list[Evaluation], rows: list[Row], config: Config, args: flags.Flags
) -> None:
    """Prints the results as tables, or as rows of CSV or JSON."""
    from toccf_cli.report.tables import selection
    from toccf_cli.report.wide_table import wide_rows
    from toccf_cli.store.result_store import METRIC_COLUMNS
    from toccf_cli.workflows.evaluate import shown_ks, tables_text

    options = config.evaluate
    if options.format not in ("csv", "json"):
        click.echo(tables_text(evaluations, options))
    elif args["evaluate__layout"] == "wide":  # only the flag, not a config, reshapes CSV and JSON
        summaries = [evaluation.summary for evaluation in evaluations]
        shown = selection(summaries, options.group, options.metric, shown_ks(options))
        rows = wide_rows(evaluations, shown)
        print_rows(list(rows[0]), rows, config)
    else:
        print_rows(METRIC_COLUMNS, rows, config)


def print_rows(columns: Sequence[str], rows: list[Row], config: Config) -> None:
    """Prints rows as CSV or JSON, as the config's format says."""
    from toccf_cli.store.result_store import columns_of, csv_text

    if config.evaluate.format == "csv":
        click.echo(csv_text(columns, rows, config.evaluate.raw), nl=False)
    else:
        columns = columns_of(columns, rows)
        click.echo(json.dumps([{name: row[name] for name in columns} for row in rows], indent=1))
