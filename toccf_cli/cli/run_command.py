"""Declares `toccf run`."""

from pathlib import Path
from typing import Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.compare_commands import print_results
from toccf_cli.cli.fit_commands import each_announced, print_fits
from toccf_cli.cli.help_sections import command
from toccf_cli.cli.prepare_command import data_flags, print_audit
from toccf_cli.errors import UsageError


@command("--from --model --user --item --time --horizon")
@click.argument("target", metavar="NAME_OR_CONFIG", required=False)
@flags.datasets
@data_flags
@flags.models
@flags.searching
@flags.fitting
@flags.cutoffs
@flags.baseline
@flags.table_format
@flags.paper_table
@flags.raw
@flags.common
def run(target: str | None, **args: Any) -> None:
    """Prepare, tune, evaluate and report in one go.

    A data set that is already prepared is used as it is, unless a source or other options
    are given. --seed is the training seed; the config's data.seed governs the split.

    \b
    Examples:
      toccf run demo
      toccf run shop --from orders.csv --split chronological
      toccf run configs/best.yaml -d shop
    """
    from toccf_cli.store.workdir import dataset_names, find_workdir, note_latest
    from toccf_cli.workflows.datasets import open_to_score
    from toccf_cli.workflows.prepare import is_prepared, prepare
    from toccf_cli.workflows.report import report
    from toccf_cli.workflows.train import train
    from toccf_cli.workflows.tune import tune_all

    if target and (target.lower().endswith((".yaml", ".yml")) or Path(target).name != target):
        if args["config"]:
            raise UsageError("Give the config once: as the argument or with -c.")
        args["config"] = Path(target)
    else:
        args["data__name"] = target
    if args["datasets"] and any(v not in (None, ()) for k, v in args.items() if "data__" in k):
        raise UsageError(
            "-d takes a prepared data set as it is; to prepare one, give its name as the "
            "argument, and any config with -c."
        )
    config, request = flags.config_of(args), flags.request_of(args)
    workdir = find_workdir(config.workdir)
    names = args["datasets"]
    for options in config.data:
        name = options.stored_name
        if names:  # a data set in -d is prepared only if it does not exist yet
            needed = name in names and name not in dataset_names(workdir)
        else:
            needed = bool(options.model_fields_set) and not is_prepared(options, workdir)
        if needed:
            print_audit(prepare(options, workdir), err=True)
        elif name and not names:
            note_latest(workdir, name)
    datasets = open_to_score(config, names)
    for dataset in each_announced(datasets, err=True):
        if dataset.manifest.has_valid:
            print_fits(tune_all(dataset, config, request), args["tune__metric"], err=True)
        else:
            click.echo(
                "There is no `valid` part, so the models are trained without tuning.", err=True
            )
            print_fits(train(dataset, config, request), err=True)
    path, evaluations, rows = report(datasets, config, request.models)
    click.echo(f"Report: {path}\n", err=True)
    print_results(evaluations, rows, config, args)
