"""Declares `toccf status`, `toccf datasets`, `toccf models` and `toccf init`.

A stored file is stale if newer data, newer code or a later run has made it obsolete.
"""

import json
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from toccf_cli import atomic
from toccf_cli.cli import flags
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import ToccfError, UsageError

if TYPE_CHECKING:
    from toccf_cli.config.model_specs import ModelSpec

every_dataset = flags.option(
    "-d --dataset", "datasets", "NAME", "A data set; repeats (default: all).", multiple=True
)


@command("--dataset --prune")
@every_dataset
@flags.option("--prune", "prune", None, "Delete what is stale.")
@flags.listed("--drop-lists", "drop_lists", "NAME", "Forget another tool's stored lists; repeats.")
@flags.text_or_json
@flags.common
def status(**args: Any) -> None:
    """Show the data sets, models, trials and what is stale.

    \b
    Examples:
      toccf status
      toccf status -d shop --prune
      toccf status --prune --drop-lists als --format json
    """
    from toccf_cli.store.workdir import find_workdir, latest_name
    from toccf_cli.workflows import status
    from toccf_cli.workflows.datasets import open_all
    from toccf_cli.workflows.superseded import drop_outside

    config, as_json = flags.config_of(args), args["format"] == "json"
    datasets, workdir = open_all(config, args["datasets"]), find_workdir(config.workdir)
    if not datasets:
        click.echo(
            f"No data set is prepared in {workdir}; start with `toccf prepare`.", err=as_json
        )
    if args["drop_lists"]:
        drop_outside(datasets, list(args["drop_lists"]), config.evaluate.raw)
    states = []
    for dataset in datasets:
        freed = status.prune(dataset) if args["prune"] else 0
        last = dataset.name == latest_name(workdir)
        states.append(status.describe(dataset) | {"prepared_last": last, "deleted_size": freed})
        if not as_json:
            _print_status(states[-1])
    if as_json:
        click.echo(json.dumps(states, indent=1))


def _print_status(state: dict[str, Any]) -> None:
    """Prints one data set's models, sizes and stale files, from its entry in the JSON output."""
    from toccf_cli.report.table_formats import plain_table

    labels = [f"{state['split']} split"]
    labels += ["synthetic"] * state["synthetic"] + ["prepared last"] * state["prepared_last"]
    parts = ", ".join(f"{name} {pairs:,}" for name, pairs in state["pairs"].items())
    click.echo(f"{state['dataset']} ({', '.join(labels)}): {parts} pairs")
    keys = ("name", "fit", "final", "finished", "missing", "results")
    rows = [[*(str(row[key]) for key in keys), _size_text(row["size"])] for row in state["models"]]
    header = ["model", "fit", "final", "finished trials", "missing trials", "scored on", "size"]
    click.echo(plain_table([header, *rows]).rstrip() if rows else "No models yet.")
    total, cache = _size_text(state["size"]), _size_text(state["checkpoints_size"])
    click.echo(f"On disk: {total}, of which checkpoints {cache}.")
    if state["can_roll_back"]:
        click.echo("`toccf refresh --rollback` restores the previous final models.")
    if state["stale"]:
        size = _size_text(state["stale_size"])
        click.echo(
            f"Stale: {state['stale']} models, trials and results, {size}; --prune deletes them."
        )
    click.echo(f"Deleted {_size_text(state['deleted_size'])}.\n" if state["deleted_size"] else "")


def _size_text(size: int) -> str:
    """Formats a number of bytes in kB or MB."""
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:.0f} kB"


@command("--dataset")
@every_dataset
@flags.table_format
@flags.common
def datasets(**args: Any) -> None:
    """Print the data sets' statistics, as papers give them.

    \b
    Examples:
      toccf datasets -d ml10m -d netflix --format latex
    """
    from toccf_cli.report.dataset_table import datasets_table
    from toccf_cli.workflows.datasets import open_all, open_datasets

    config = flags.config_of(args)
    opened = open_all(config, args["datasets"]) or open_datasets(config)
    manifests = {dataset.name: dataset.manifest for dataset in opened}
    click.echo(datasets_table(manifests, config.evaluate.format).rstrip())


@command("--check")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@flags.option("--check", "check", None, "Try the models on a synthetic log, and say what is wrong.")
@flags.common
def models(check: bool | None, **args: Any) -> None:
    """List the models with their parameters and defaults.

    \b
    Examples:
      toccf models tsl ease
      toccf models --check recent.py:MODEL
    """
    from toccf_cli.config.model_specs import find_spec
    from toccf_cli.models.plugins.references import installed_models
    from toccf_cli.models.registry import MODELS
    from toccf_cli.models.settings import as_text
    from toccf_cli.report.table_formats import plain_table

    config = flags.config_of(args)
    if check and not args["models"]:
        raise UsageError("--check needs a model, as in `toccf models --check FILE.py:NAME`.")
    names = args["models"] or {**MODELS, **installed_models(), **config.models}
    specs = [find_spec(name, config.models) for name in names]
    if check:
        _print_checks(specs)
        return
    for spec in specs:
        schema, values = spec.schema, spec.params().model_dump()
        axes = f" (a bare tune searches {', '.join(schema.default_axes)})" * bool(
            schema.default_axes
        )
        rows = [
            [key, as_text(values[key]), field.description or ""]
            for key, field in schema.model_fields.items()
        ]
        table = plain_table([["parameter", "default", "meaning"], *rows]).rstrip()
        click.echo(f"{spec.name}{axes}\n{table if rows else 'No parameters.'}\n")


def _print_checks(specs: list["ModelSpec"]) -> None:
    """Checks each model, prints the outcomes, and fails if any check did."""
    from toccf_cli.workflows.check_model import check_model

    failed = {}
    for spec in specs:
        for check, fault in check_model(spec):
            click.echo(f"{'FAILED' if fault else 'ok':6}  {spec.name} {check}")
            if fault:
                click.echo(indent(fault, " " * 8))
                failed[spec.name] = fault
    if failed:
        raise ToccfError(f"{', '.join(failed)} did not pass; mend what is named above.")


@click.command()
@click.argument("path", type=flags.FILE, required=False)
@flags.common
def init(path: Path | None, **args: Any) -> None:
    """Write a commented starter config (default: toccf.yaml).

    \b
    Examples:
      toccf init && toccf run toccf.yaml
    """
    path = path or args["config"] or Path("toccf.yaml")
    if path.exists():
        raise ToccfError(f"{path} exists already; name another file, or delete that one.")
    atomic.write_text(path, Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8"))
    click.echo(f"Wrote {path}; edit it, then run `toccf run {path}`.")
