"""Declares `toccf sweep`."""

from typing import Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.compare_commands import chosen_rows, print_rows
from toccf_cli.cli.flags import listed, option
from toccf_cli.cli.help_sections import command


@command("--model --values --seeds --metric -k --on")
@flags.dataset
@option("-m --model", "models", "MODEL", "The model, or your own as FILE.py:NAME.", multiple=True)
@listed("--values", "values", "KEY=A,B,C", "A parameter and its values; at most two.", flags.pairs)
@option("--on", "sweep__on", ["valid", "test"], "The part to score on (default: valid).")
@listed("--metric", "evaluate__metric", "NAMES", "Show these, and draw the first (default: ndcg).")
@flags.cutoffs
@flags.fitting
@flags.table_format
@option("--untitled", "report__untitled", None, "Leave out the figure's title, for a paper.")
@flags.raw
@flags.common
def sweep(**args: Any) -> None:
    """Score a model at other values of one or two parameters.

    Its other parameters keep their chosen values. It writes results/sweeps/MODEL.csv and a figure
    with error bars, and changes no choice and no saved model.

    \b
    Examples:
      toccf sweep -m tsl --values alpha=0.001,0.01,0.1 --seeds 5
      toccf sweep -m tsl --values d=10,20,40 --values alpha=0.01,0.1 --metric recall -k 10
    """
    from toccf_cli.report.sweeps import sweep_table
    from toccf_cli.report.table_formats import render
    from toccf_cli.workflows.datasets import open_dataset
    from toccf_cli.workflows.list_rules import under_rules
    from toccf_cli.workflows.sweep import shown_in_sweep, sweep, sweep_rows

    config = flags.config_of(args)
    options = config.evaluate
    dataset = under_rules(open_dataset(config, args["datasets"]), config.rules, ks=options.k)
    result = sweep(dataset, config, flags.request_of(args))
    if options.format in ("csv", "json"):
        rows = sweep_rows(dataset, result)
        print_rows(list(rows[0]), chosen_rows(rows, config, args), config)
    else:
        click.echo(render(sweep_table(result, shown_in_sweep(config)), options.format))
