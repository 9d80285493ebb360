"""Declares `toccf prepare`."""

from __future__ import annotations

import json
import logging
from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import Decorator, option
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from toccf_cli.store.dataset import Dataset

log = logging.getLogger(__name__)


def _data(name: str, metavar: Any, text: str, **more: Any) -> Decorator:
    """Declares a flag that sets the key of the same name in the config's `data` section."""
    return option(f"--{name}", f"data__{name.replace('-', '_')}", metavar, text, **more)


data_flags = flags.together(
    _data(
        "from",
        "PATH",
        "A file, archive, folder, glob or database URL, or - for stdin; repeats.",
        multiple=True,
    ),
    _data("table", "NAME", "The log's table or view, if --from is a database."),
    _data("query", "SQL", "A SELECT that gives the log, in place of --table."),
    _data("train", "FILE", "The training part of a split that you already have."),
    _data("valid", "FILE", "Its validation part, if it has one."),
    _data("test", "FILE", "Its test part."),
    _data("as", "OTHER", "Store it under this name, to keep several splits of one log."),
    _data("user", "COLUMN", "The user column, by name or by position from 1."),
    _data("item", "COLUMN", "The item column."),
    _data("time", "COLUMN", "The time column, or DATE+TIME for two."),
    _data("rating", "COLUMN", "The column that --rating-above tests."),
    _data("rating-above", "X", "Keep ratings above X (4 for known data sets).", type=float),
    _data("quantity", "COLUMN", "Drop rows where it is 0 or less (default: by its name)."),
    _data("order", "COLUMN", "Which lines were bought together (default: those at one time)."),
    _data("value", "COLUMN", "Each event's worth, or a product: 'Quantity*Price'."),
    _data("segment", "COLUMN", "The user's segment, such as a country, for --group segment."),
    _data("where", "CONDITION", "Keep only such rows, as 'price>0'; repeats.", multiple=True),
    _data("target", "CONDITION", "Predict such rows, and learn from all; repeats.", multiple=True),
    _data("event", "COLUMN", "Each row's kind of event (default: the column of --target)."),
    _data("all-rows", None, "Count rows whatever their kind, label or quantity."),
    _data("verbatim-ids", None, "Keep IDs that look missing, rounded or like lists."),
    _data("encoding", "NAME", "The text encoding, if it is not UTF-8."),
    _data("separator", "TEXT", "The column separator, if it is not found."),
    _data("time-format", "FORMAT", "Such as '%d/%m/%Y %H:%M', day-first or month-first."),
    _data("time-unit", "UNIT", "For numbers: s, ms, us, ns, minutes, hours, days, weeks, excel."),
    _data("time-zone", "ZONE", "The zone of local times, as Europe/London (default: UTC)."),
    _data("sheet", "NAME", "A workbook's sheet with the events; repeats.", multiple=True),
    _data("no-quotes", None, "Read quotes as ordinary characters."),
    _data("fill-down", "COLUMN", "Fill empty cells from the lines above with the same COLUMN."),
    _data("skip-bad-rows", None, "Drop and count malformed rows."),
    _data("strict", None, "Fail if there is a warning about the reading."),
    _data("catalog", "FILE", "A table of items, for models, rules and titles."),
    _data("catalog-table", "NAME", "Its table in a database: the log's, or that of --catalog."),
    _data("catalog-query", "SQL", "A SELECT that gives it, in place of --catalog-table."),
    _data("features", "COLUMN", "Its columns for models (default: text); repeats.", multiple=True),
    _data("added", "COLUMN", "Its column that says when each item went on offer."),
    _data(
        "split",
        ["paper", "chronological", "last-out", "last-basket", "next-item"],
        "Default: chronological; paper for known data sets.",
    ),
    _data("targets", ["last", "every"], "Under next-item: a user's last event, or each in turn."),
    _data("horizon", "7d", "Split into periods that a list must last: 12h, 7d, 2w or 2%."),
    _data("shares", "60/20/20", "Percent of the events in train, valid and test."),
    _data("valid-from", "DATE", "Chronological split: when valid starts."),
    _data("test-from", "DATE", "Chronological split: when test starts."),
    _data("test-until", "DATE", "Score no event from this date on."),
    _data("valid-as", ["refit", "history", "unused"], "What valid is when test is scored."),
    _data("ties", ["hash", "file"], "The order of events at one time (default: hash)."),
    _data("core", "K", "Keep the whole log's K-core, as papers do, and then split.", type=int),
    _data("k-core", "K", "Every fit learns from users and items with K pairs or more.", type=int),
    _data("window", "DAYS", "Every fit learns from its last DAYS only.", type=float),
    _data("repeats", ["drop", "keep"], "Whether choosing again counts (default: if common)."),
    _data("events", "N", "Events in the demo log.", type=int),
    _data("users", "N", "Users in the demo log.", type=int),
    _data("items", "N", "Items in the demo log.", type=int),
)


@command("--from --user --item --time --where --target --rating-above --horizon")
@click.argument("data__name", metavar="NAME", required=False)
@option("-d --dataset", "datasets", "NAME", "As NAME; repeats.", multiple=True)
@data_flags
@_data("seed", "N", "The seed of the split and of the demo log (default: 0).", type=int)
@flags.text_or_json
@flags.common
def prepare(**args: Any) -> None:
    """Read a log, split it and audit the split.

    NAME is a known data set (ml100k, ml1m, ml10m, ml20m, ml25m, ml32m, ml-small, netflix),
    demo (synthetic), or your name for your own log.

    \b
    Examples:
      toccf prepare ml10m
      toccf prepare shop --from orders.csv --split chronological --repeats keep
      toccf prepare shop --from orders.csv --catalog products.csv --added launched
      toccf prepare shop --from postgresql://analyst@db/shop --table orders
      toccf prepare ml100k --train u1.base --test u1.test --rating-above 3
    """
    from toccf_cli.store.workdir import find_workdir
    from toccf_cli.workflows.prepare import prepare

    names = [name for name in (args["data__name"], *args["datasets"]) if name is not None]
    configs = [flags.config_of(args | {"data__name": name}) for name in names or [None]]
    data_options = [options for config in configs for options in config.data]
    if len({options.stored_name for options in data_options}) < len(data_options):
        raise UsageError("Two of the data sets would be stored under one name; prepare each once.")
    manifests, as_json = [], args["format"] == "json"
    for options in data_options:
        dataset = prepare(options, find_workdir(configs[0].workdir))
        print_audit(dataset, err=as_json)
        manifest = dataset.manifest.model_dump(mode="json", by_alias=True)
        manifests.append({"dataset": dataset.name, **manifest})
    if as_json:
        click.echo(json.dumps(manifests if len(manifests) > 1 else manifests[0], indent=1))


def print_audit(dataset: Dataset, err: bool = False) -> None:
    """Prints what was read, how it was split, and the warnings. `err` prints to stderr."""
    from toccf_cli.data.manifest import audit_sections, column_rows
    from toccf_cli.report.table_formats import plain_table

    for note in dataset.manifest.inferred:
        log.info("%s", note)
    click.echo(f"Prepared {dataset.name} in {dataset.folder}\n", err=err)
    if dataset.manifest.columns:
        click.echo(f"Columns\n{plain_table(column_rows(dataset.manifest)).rstrip()}\n", err=err)
    for title, rows in audit_sections(dataset.manifest):
        click.echo(f"{title}\n{plain_table(rows).rstrip()}\n", err=err)
    for warning in dataset.manifest.warnings:
        log.warning("%s", warning)
