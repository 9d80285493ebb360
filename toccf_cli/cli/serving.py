"""`toccf recommend` and `toccf similar`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import option

if TYPE_CHECKING:
    from toccf_cli.experiment.config import Config
    from toccf_cli.experiment.recommender import Columns

model_flags = flags.together(
    flags.dataset,
    option(
        "-m --model", "model", "MODEL", "A name, or a saved model's folder (default: the best)."
    ),
    option("-k", "k", click.IntRange(min=1), "How many items (default: 10).", default=10),
)
listing_flags = flags.together(
    option("--allow", "allow", flags.FILE, "Offer only the items in this file."),
    option("--deny", "deny", flags.FILE, "Never offer the items in this file."),
    option("--titles --items", "titles", flags.FILE, "Join titles from an items file."),
    option("--out", "out", flags.FILE, "Write a .csv, .jsonl or .parquet file (default: stdout)."),
    option("--format", "format", ["csv", "jsonl", "parquet"], "Default: by the ending, else csv."),
    flags.raw,
    flags.workers,
    flags.common,
)


@click.command()
@model_flags
@option("--user", "users", "ID", "A user; repeats (default: everyone).", multiple=True)
@option("--history", "history", "FILE", "Events of new users, or fresh ones of known users.")
@option("--cold", "cold", None, "The list for a user with no history.")
@option("--explain", "explain", None, "Name the history items that contributed most.")
@listing_flags
def recommend(**given: Any) -> None:
    """List the top items for some users or for everyone.

    \b
    Examples:
      toccf recommend -m tsl --user 42 --titles movies.csv --explain
      toccf recommend --history new-customers.csv
      toccf recommend -k 20 --deny sold-out.txt --out lists.parquet
    """
    from toccf_cli.experiment.recommend import make_query, open_recommender, output_format

    form = output_format(given["out"], given["format"])
    config = flags.config_of(given)
    recommender = open_recommender(config, given["dataset"], given["model"])
    query = make_query(
        recommender,
        users=given["users"] or None,
        cold=bool(given["cold"]),
        explain=bool(given["explain"]),
        **{key: given[key] for key in ("k", "history", "allow", "deny", "titles")},
    )
    _write(recommender.recommend(query), form, given, config)


@click.command()
@click.argument("item")
@model_flags
@listing_flags
def similar(item: str, **given: Any) -> None:
    """List the items most like ITEM, by the model's own similarity.

    \b
    Examples:
      toccf similar 260 -m tsl --titles movies.csv
    """
    from toccf_cli.experiment.recommend import make_query, open_recommender, output_format

    form = output_format(given["out"], given["format"])
    config = flags.config_of(given)
    recommender = open_recommender(config, given["dataset"], given["model"])
    query = make_query(recommender, **{key: given[key] for key in ("k", "allow", "deny", "titles")})
    _write([recommender.similar(item, query)], form, given, config)


def _write(blocks: Iterable[Columns], form: str, given: flags.Flags, config: Config) -> None:
    from toccf_cli.experiment.recommend import write_file, write_stream

    if given["out"]:
        write_file(given["out"], blocks, form, config.evaluate.raw)
    else:
        write_stream(sys.stdout, blocks, form, config.evaluate.raw)
