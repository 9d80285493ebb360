"""Declares `toccf refresh`, the weekly job.

The final models are those fitted on every event, and a delivery is the log as newly read.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import option
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from toccf_cli.workflows.refresh import RefreshResult

SOURCE_FLAGS = ("sources", "log_table", "log_query")
SEARCH_FLAGS = ("grid", "values", "tune__metric", "tune__search", "tune__trials", "tune__periods")


@command("--from --force --retune --rollback")
@flags.dataset
@option("--from", "sources", "PATH", "The whole log, if it has moved; repeats.", multiple=True)
@option("--table", "log_table", "NAME", "The log's table in a database, if it has changed.")
@option("--query", "log_query", "SQL", "Likewise, a SELECT that gives the log.")
@flags.final_model_code
@option("--retune", "retune", None, "Search again, and change parameters if the new ones win.")
@option("--rollback", "rollback", None, "Restore the previous final models.")
@option(
    "--force",
    "force",
    "[CHECK]",
    "Accept a delivery that fails this check, which the refusal names; repeats. Without a name, "
    "override every check.",
    multiple=True,
    callback=flags.words,
    is_flag=False,
    flag_value="all",
)
@flags.searching
@flags.cutoffs
@option("--baseline", "evaluate__baseline", "MODEL", "Score this beside them (default: trending).")
@flags.rules
@flags.workers
@flags.text_or_json
@flags.common
def refresh(**args: Any) -> None:
    """Read the sources again, and replace the final models safely.

    The previous models are first scored on the new events. A delivery that looks broken is
    refused, with exit code 1 and nothing changed.

    \b
    Examples:
      toccf refresh -d shop && toccf recommend -d shop --out lists.csv
      toccf refresh --retune --format json
      toccf refresh --force heavy-user
      toccf refresh --rollback
    """
    from toccf_cli.workflows.datasets import open_dataset
    from toccf_cli.workflows.list_rules import under_rules
    from toccf_cli.workflows.refresh import RefreshRequest, refresh, roll_back

    if args["rollback"] and any(args[key] for key in ("retune", *SOURCE_FLAGS)):
        raise UsageError(
            "--rollback reads and fits nothing; leave out --from and --retune, --table and --query."
        )
    if not args["retune"] and (named := [key for key in SEARCH_FLAGS if args[key]]):
        flag = f"--{named[0].removeprefix('tune__')}"
        raise UsageError(f"{flag} applies only with --retune; add that, or leave it out.")
    for name in (name for name in args["models"] if ":" not in name):
        raise UsageError(f"Every final model is refreshed, so leave out `-m {name}`.")
    config = flags.config_of(args)
    dataset = open_dataset(config, args["datasets"])
    if args["rollback"]:
        result = roll_back(dataset, bool(args["force"]))
    else:
        search = flags.request_of(args | {"models": (), "assigned": {}, "force": None})
        request = RefreshRequest(
            args["sources"],
            None,
            search if args["retune"] else None,
            args["force"],
            catalog=config.rules.catalog_source() if args["rules__catalog"] else None,
            table=args["log_table"],
            query=args["log_query"],
        )
        result = refresh(under_rules(dataset, config.rules, ks=config.evaluate.k), config, request)
    if args["format"] == "json":
        click.echo(json.dumps(result.as_dict(), indent=1))
    else:
        _print(result)


def _print(result: RefreshResult) -> None:
    """Prints how the replaced models scored on the new events, and a line on what was done."""
    from toccf_cli.report.refresh_record import previous_models_table
    from toccf_cli.report.table_formats import render

    if result.scores:
        click.echo(render(previous_models_table(result.scores), "table") + "\n")
    models = ", ".join(result.as_dict()["models"]) or "the audiences"
    if result.status == "refreshed":
        gone = f", and {result.changes.gone:,} old ones gone" * bool(result.changes.gone)
        click.echo(f"Refreshed {models} with {result.changes.added:,} new events{gone}.")
    else:
        click.echo(f"{result.status.capitalize()}: {models}.")
