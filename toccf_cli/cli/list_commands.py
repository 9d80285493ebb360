"""Declares `toccf recommend`, `toccf similar` and `toccf audience`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import option
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from toccf_cli.config.schema import RuleOptions
    from toccf_cli.serving.list_files import Columns
    from toccf_cli.serving.recommender import Recommender

_MODEL_HELP = "A name, or a saved model's folder (default: the best on valid)."
model_flags = flags.together(
    flags.dataset,
    option("-m --model", "models", "MODEL", _MODEL_HELP, multiple=True),
    option("-k", "k", click.IntRange(min=1), "How many items (default: 10).", default=10),
    option("--evaluated", "evaluated", None, "Use the scored fit, which lacks the latest events."),
)
output_flags = flags.together(
    option(
        "--out",
        "out",
        click.Path(dir_okay=False),  # as text, since a Path would respell a URL
        "A .csv, .jsonl or .parquet file, or a database (default: stdout).",
    ),
    option("--table", "table", "NAME", "The table to replace, if --out is a database."),
    option("--format", "format", ["csv", "jsonl", "parquet"], "Default: by the ending, else csv."),
    flags.raw,
)
listing_flags = flags.together(
    option("--titles", "titles", flags.FILE, "Join titles from an items file."),
    flags.item_rules,
    option(
        "--title-column", "rules__title_column", "COLUMN", "Its titles, in --titles or --catalog."
    ),
    output_flags,
    flags.workers,
    flags.common,
)


@command("--model -k --user --history --titles --explain --out")
@model_flags
@option("--user", "users", "ID", "A user; repeats (default: everyone).", multiple=True)
@option("--history", "history", "FILE", "Events of new users, or fresh ones of known users.")
@option("--basket", "basket", "FILE", "As --history, but its items are never listed.")
@option("--cold", "cold", None, "The list for a user with no history.")
@option("--explain", "explain", None, "Name the history items or features that counted.")
@option("--mark-repeats", "mark_repeats", None, "Add a column: 1 for a user's own item.")
@flags.max_repeats
@listing_flags
def recommend(**args: Any) -> None:
    """List the top items for some users or for everyone.

    \b
    Examples:
      toccf recommend -m tsl --user 42 --titles movies.csv --explain
      toccf recommend --history new-customers.csv
      toccf recommend --basket open-carts.csv -k 4
      toccf recommend -k 20 --deny sold-out.txt --out lists.parquet
      toccf recommend --out postgresql://analyst@db/shop --table lists
      toccf recommend --max-repeats 5 --catalog items.csv --only stock=yes --cap category=2
    """
    from toccf_cli.workflows.recommend import make_lists, make_query

    def lists(recommender: Recommender, rules: RuleOptions) -> Iterable[Columns]:
        files = {key: args[key] for key in ("history", "basket", "titles")}
        switches: flags.Flags = {
            key: bool(args[key]) for key in ("cold", "explain", "mark_repeats")
        }
        query = make_query(
            recommender, args["k"], args["users"] or None, rules=rules, **files, **switches
        )
        return make_lists(recommender, query)

    _serve(args, lists)


@command("--all --together --model -k --titles --out")
@click.argument("item", required=False)
@model_flags
@option("--all", "all", None, "List them for every item.")
@option("--together", "together", None, "Go by being in one order, which needs no model.")
@listing_flags
def similar(item: str | None, **args: Any) -> None:
    """List the items most like ITEM, by the model's own similarity.

    \b
    Examples:
      toccf similar 260 -m tsl --titles movies.csv
      toccf similar --all --together -k 4 --out bought-together.csv
    """
    from toccf_cli.serving.similar import similar_to, similar_to_all
    from toccf_cli.workflows.recommend import make_query

    if (item is None) != bool(args["all"]):
        raise UsageError("Give either one ITEM or --all.")

    def lists(recommender: Recommender, rules: RuleOptions) -> Iterable[Columns]:
        query = make_query(recommender, args["k"], rules=rules, titles=args["titles"])
        if item is None:
            return similar_to_all(recommender, query, bool(args["together"]))
        return [similar_to(recommender, item, query, bool(args["together"]))]

    _serve(args, lists)


@command("-k --horizon --out")
@click.argument("items", nargs=-1, required=True, metavar="ITEM...")
@flags.dataset
@option("-k", "audience__k", click.IntRange(min=1), "How many users for each item (default: 100).")
@option("--horizon", "audience__horizon", "7d", "The period (default: the data set's, else 7d).")
@option("--evaluated", "evaluated", None, "Use only the events from before `test`.")
@output_flags
@flags.workers
@flags.common
def audience(items: tuple[str, ...], **args: Any) -> None:
    """List the users most likely to choose each ITEM in the next period.

    A score is a probability, so the scores add up to the number of buyers to expect. It needs no
    model: it fits its own on first use, and says how that did in past periods.

    \b
    Examples:
      toccf audience 85123A 22423 -k 500 --out campaign.csv
      toccf audience 85123A --horizon 28d
    """
    from toccf_cli.serving.destinations import list_writer
    from toccf_cli.workflows.audience import audience
    from toccf_cli.workflows.datasets import open_dataset

    config = flags.config_of(args)
    write = list_writer(args["out"], args["table"], args["format"], config.evaluate.raw)
    dataset = open_dataset(config, args["datasets"])
    write(audience(dataset, config, items, bool(args["evaluated"])))


def _serve(
    args: flags.Flags, lists: Callable[[Recommender, RuleOptions], Iterable[Columns]]
) -> None:
    """Opens the one model that the flags name, and writes the lists that `lists` makes with it."""
    from toccf_cli.serving.destinations import list_writer
    from toccf_cli.workflows.serving_model import open_log, open_recommender

    # `config_of` replaces each FILE.py:NAME in `args` by the name of its model.
    as_typed = args["models"]
    config = flags.config_of(args)
    write = list_writer(args["out"], args["table"], args["format"], config.evaluate.raw)
    # Next to a saved model's folder or a blend, -m FILE.py:NAME only loads code that it needs.
    named_models = [name for name in args["models"] if name in as_typed]
    model, *others = named_models or args["models"] or [None]
    if others:
        raise UsageError("Lists come from one model; give -m once.")
    if args.get("together") and model is None:
        recommender = open_log(config, args["datasets"], bool(args["evaluated"]))
    else:
        recommender = open_recommender(config, args["datasets"], model, bool(args["evaluated"]))
    write(lists(recommender, config.rules))
