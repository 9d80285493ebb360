"""`toccf backtest`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.compare_commands import chosen_rows, print_rows
from toccf_cli.cli.flags import listed, option
from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from toccf_cli.config.schema import Config
    from toccf_cli.store.dataset import Dataset
    from toccf_cli.workflows.backtest import Backtest


@click.command()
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
@listed("--group", "evaluate__group", "GROUPS", "Show all, warm, cold or history (default: all).")
@option("--save-lists", "evaluate__save_lists", None, "Write each model's lists as CSV.")
@flags.fitting
@flags.cutoffs
@flags.baseline
@flags.table_format
@flags.rules
@flags.raw
@flags.common
def backtest(**given: Any) -> None:
    """Score models as they will be used: refitted at each cut, on the period after it.

    With a horizon, parameters are chosen once, before the first period. Without one, the whole
    experiment is repeated in each of a few long folds.

    \b
    Examples:
      toccf backtest --horizon 7d --folds 26 --stale 4
      toccf backtest --horizon 2% --group warm,cold --metric ndcg,recall
      toccf backtest -m trending -m tsl --cuts 2011-06-01,2011-08-01,2011-10-01
    """
    from toccf_cli.workflows.backtest import backtest, horizon_of
    from toccf_cli.workflows.backtest_record import COLUMNS
    from toccf_cli.workflows.datasets import open_datasets
    from toccf_cli.workflows.list_rules import under_rules

    if given["backtest__folds"] and given["backtest__cuts"]:
        raise UsageError("--folds and --cuts both choose the cuts; keep one.")
    objectives = [name for name in given["metrics"] if "@" in name]
    given["tune__metric"] = objectives[-1] if objectives else None
    given["evaluate__metric"] = [name for name in given["metrics"] if "@" not in name]
    config = flags.config_of(given)
    datasets, as_rows = (
        open_datasets(config, given["datasets"]),
        config.evaluate.format in ("csv", "json"),
    )
    if given["evaluate__group"] and not (as_rows or all(horizon_of(d, config) for d in datasets)):
        raise UsageError(
            "The table of folds is of all users; for --group, give a --horizon or --format csv."
        )
    rows = []
    for number, opened in enumerate(datasets):
        dataset = under_rules(opened, config.rules)
        result = backtest(dataset, config, flags.request_of(given))
        rows += result.rows
        if not as_rows:
            click.echo("\n" * bool(number) + _tables(result, dataset, config))
        click.echo(f"Plot: {dataset.results / 'figures' / 'backtest.png'}", err=True)
    if as_rows:
        print_rows(COLUMNS, chosen_rows(rows, config, given), config)


def _tables(result: Backtest, dataset: Dataset, config: Config) -> str:
    from toccf_cli.report.fold_tables import backtest_table
    from toccf_cli.report.table_formats import render
    from toccf_cli.workflows.evaluate import shown_ks
    from toccf_cli.workflows.fold_backtest import shown_metric
    from toccf_cli.workflows.rolling_backtest import view_of

    form = config.evaluate.format
    if result.rolling is None:
        return backtest_table(result.folds, form, shown_metric(config), shown_ks(config.evaluate))
    tables = view_of(result.rolling, dataset, config).tables(form)
    return "\n\n".join(render(table, form) for table in tables)
