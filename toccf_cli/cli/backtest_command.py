"""Declares `toccf backtest`."""

from typing import Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.compare_commands import chosen_rows, print_rows
from toccf_cli.cli.flags import listed, option
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import UsageError


@command("--model --horizon --folds")
@flags.datasets
@flags.models
@option(
    "--horizon", "backtest__horizon", "7d", "How long a list must last (default: the data set's)."
)
@option(
    "--folds",
    "backtest__folds",
    "N",
    "Periods to score (default: 12; with no horizon, 4).",
    type=int,
)
@option("--stale", "backtest__stale", "N", "Also score fits that are 1 to N periods old.", type=int)
@option("--tune-until", "backtest__tune_until", "DATE", "Tune on the periods before this date.")
@listed(
    "--cuts", "backtest__cuts", "DATES", "In place of a horizon: the dates on which folds start."
)
@flags.search_method
@listed("--metric", "metrics", "NAMES", "Show these metrics; one written NAME@K is the objective.")
@listed("--group", "evaluate__group", "GROUPS", "Show all (default), warm, cold, history, segment.")
@option("--save-lists", "evaluate__save_lists", None, "Write each model's lists as CSV.")
@flags.fitting
@flags.cutoffs
@flags.baseline
@flags.table_format
@flags.rules
@flags.raw
@flags.common
def backtest(**args: Any) -> None:
    """Score models as they will be used: refitted at each cut, on the period after it.

    With a horizon, parameters are chosen once, before the first period. Without one, the periods
    are a few long folds, and parameters are chosen anew before each.

    \b
    Examples:
      toccf backtest --horizon 7d --folds 26 --stale 4
      toccf backtest --horizon 2% --group warm,cold --metric ndcg,recall
      toccf backtest -m trending -m tsl --cuts 2011-06-01,2011-08-01,2011-10-01
    """
    from toccf_cli.report.table_formats import render
    from toccf_cli.store.backtests import PERIOD_COLUMNS, backtest_rows
    from toccf_cli.workflows.backtest import backtest, backtest_tables
    from toccf_cli.workflows.datasets import open_datasets
    from toccf_cli.workflows.list_rules import under_rules

    if args["backtest__folds"] and args["backtest__cuts"]:
        raise UsageError("--folds and --cuts both choose the cuts; keep one.")
    # An objective has an @ in its name, as opposed to the path of a FILE.py:NAME.
    objectives = [name for name in args["metrics"] if "@" in name.rpartition(":")[2]]
    args["tune__metric"] = objectives[-1] if objectives else None
    args["evaluate__metric"] = [name for name in args["metrics"] if name not in objectives]
    config = flags.config_of(args)
    output_format, rows = config.evaluate.format, []
    as_rows = output_format in ("csv", "json")
    for number, opened in enumerate(open_datasets(config, args["datasets"])):
        dataset = under_rules(opened, config.rules, ks=config.evaluate.k)
        result = backtest(dataset, config, flags.request_of(args))
        if as_rows:
            rows += backtest_rows(dataset, result)["periods"]
        else:
            texts = (
                render(table, output_format)
                for table in backtest_tables(result, config).all(output_format)
            )
            click.echo("\n" * bool(number) + "\n\n".join(texts))
        click.echo(f"Plot: {dataset.results / 'figures' / 'backtest.png'}", err=True)
    if as_rows:
        print_rows(PERIOD_COLUMNS, chosen_rows(rows, config, args), config)
