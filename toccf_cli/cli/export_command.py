"""Declares `toccf export`."""

from pathlib import Path
from typing import Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import option
from toccf_cli.cli.help_sections import command

FOLDER = click.Path(file_okay=False, path_type=Path)


@command("--format --out --max-history")
@flags.dataset
@option("--format", "format", ["recbole"], "The library (default: recbole).")
@option("--out", "out", FOLDER, "The folder to write into.", required=True)
@option(
    "--max-history",
    "history",
    "N",
    "The earlier events in a sequential model's row; 0 writes no such rows (default: 50).",
    type=int,
    default=50,
)
@flags.common
def export(**args: Any) -> None:
    """Write the split for another library, and print its folder.

    That library's lists come back through `toccf evaluate --lists`.

    \b
    Examples:
      toccf export --format recbole --out recbole
    """
    from toccf_cli.workflows.datasets import open_dataset
    from toccf_cli.workflows.export import export_recbole

    dataset = open_dataset(flags.config_of(args), args["datasets"])
    click.echo(export_recbole(dataset, args["out"], args["history"]))
