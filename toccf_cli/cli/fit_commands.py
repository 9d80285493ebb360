"""Declares `toccf train` and `toccf tune`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.help_sections import command

if TYPE_CHECKING:
    from collections.abc import Iterator

    from toccf_cli.store.choices import Choice
    from toccf_cli.store.dataset import Dataset


@command("--model --final --set")
@flags.datasets
@flags.models
@flags.option("--final", "final", None, "Fit the current parameters on every event, to recommend.")
@flags.fitting
@flags.common
def train(**args: Any) -> None:
    """Fit models with fixed parameters.

    \b
    Examples:
      toccf train -m tsl --set alpha=0.001 --set T=500
      toccf train -m tsl --final
    """
    from toccf_cli.workflows.datasets import open_datasets
    from toccf_cli.workflows.train import train

    config = flags.config_of(args)
    request, final = flags.request_of(args), bool(args["final"])
    for dataset in each_announced(open_datasets(config, args["datasets"])):
        print_fits(train(dataset, config, request, final))


@command("--model --grid --values --metric")
@flags.datasets
@flags.models
@flags.searching
@flags.fitting
@flags.raw
@flags.common
def tune(**args: Any) -> None:
    """Choose parameters on valid, and keep the winners.

    Finished trials are never run twice, so the same command resumes after any interruption.

    \b
    Examples:
      toccf tune --grid alpha,T
      toccf tune -m tsl --values alpha=0.01,0.1 --values d=20,64 --seeds 3
      toccf tune -m blend
    """
    from toccf_cli.workflows.datasets import open_datasets
    from toccf_cli.workflows.tune import tune

    config = flags.config_of(args)
    for dataset in each_announced(open_datasets(config, args["datasets"])):
        print_fits(tune(dataset, config, flags.request_of(args)), args["tune__metric"])


def each_announced(datasets: list[Dataset], err: bool = False) -> Iterator[Dataset]:
    """Yields each data set, after printing its name (to stderr if `err`) if there are several."""
    for number, dataset in enumerate(datasets):
        if len(datasets) > 1:
            click.echo("\n" * bool(number) + f"{dataset.name}:", err=err)
        yield dataset


def print_fits(choices: list[Choice], typed_metric: str | None = None, err: bool = False) -> None:
    """Prints a table of each model's parameters and, if it was tuned, its score on `valid`.

    `typed_metric` is the value of --metric, which heads the scores. `err` prints to stderr.
    """
    from toccf_cli.report.table_formats import plain_table

    metrics = [typed_metric or choice.search["metric"] for choice in choices if choice.search]
    rows = [["model", f"{metrics[0]} on valid", "chosen"] if metrics else ["model", "parameters"]]
    for choice in choices:
        score = "" if choice.valid_score is None else f"{choice.valid_score:.4f}"
        rows.append([choice.name, *([score] if metrics else []), choice.summary()])
    click.echo(plain_table(rows).rstrip(), err=err)
