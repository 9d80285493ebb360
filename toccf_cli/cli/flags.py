"""Declares the flags that commands share.

A flag whose value is named `section__key` overrides that key of the config.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toccf_cli.errors import UsageError

if TYPE_CHECKING:
    from toccf_cli.config.model_specs import Request
    from toccf_cli.config.schema import Config

Decorator = Callable[[Any], Any]
Flags = dict[str, Any]  # a command's parsed values, by the `target` of each flag


def option(names: str, target: str, metavar: Any, text: str, **more: Any) -> Decorator:
    """Declares a flag whose value reaches the command as `target`.

    `names` are its spellings, such as "-m --model", and `text` is its help. `metavar` is a
    placeholder, a list of choices, a Click type, or None for a switch.
    """
    if metavar is None:
        more |= {"is_flag": True, "default": None}
    elif isinstance(metavar, str):
        more["metavar"] = metavar
    else:
        more["type"] = click.Choice(metavar) if isinstance(metavar, list) else metavar
    return click.option(*names.split(), target, help=text, **more)


def together(*decorators: Decorator) -> Decorator:
    """Joins several flags into one decorator, which keeps their order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def words(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """Returns the words of a flag that may be repeated, or separated by commas."""
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def integers(ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    """Returns the whole numbers of a flag that may be repeated, or separated by commas."""
    return [click.INT(word, parameter, ctx) for word in words(ctx, parameter, texts)]


def pairs(_: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Returns the KEY=VALUE pairs of a repeated flag, and refuses a key that is given twice."""
    by_key: dict[str, str] = {}
    for text in texts:
        key, _sign, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise UsageError(f"{parameter.opts[0]} {text!r} must be written {parameter.metavar}.")
        if key in by_key:
            raise UsageError(f"{parameter.opts[0]} gives {key!r} twice; keep one.")
        by_key[key] = value
    return by_key


def listed(names: str, target: str, metavar: str, text: str, parse: Any = words) -> Decorator:
    """Declares a flag that may be repeated, and whose values `parse` collects."""
    return option(names, target, metavar, text, multiple=True, callback=parse)


FILE = click.Path(dir_okay=False, path_type=Path)

common = together(
    option("-c --config", "config", FILE, "A YAML config; flags override it."),
    option(
        "--workdir",
        "workdir",
        click.Path(file_okay=False),
        "The work directory (default: TOCCF_WORKDIR, else ./toccf-work).",
    ),
)
_DATASET_HELP = "The data set (default: the config's, else the one prepared last)"
# `dataset` also collects every -d, so that a second one is refused instead of silently dropped.
dataset = option("-d --dataset", "datasets", "NAME", f"{_DATASET_HELP}.", multiple=True)
datasets = option("-d --dataset", "datasets", "NAME", f"{_DATASET_HELP}; repeats.", multiple=True)
models = option(
    "-m --model",
    "models",
    "MODEL",
    "A model, or your own as FILE.py:NAME; repeats (default: the experiment's).",
    multiple=True,
)
raw = option("--raw", "evaluate__raw", None, "In CSV, leave cells like =1+1 unguarded.")
final_model_code = option(
    "-m --model",
    "models",
    "FILE.py:NAME",
    "The code of a final model of your own; repeats.",
    multiple=True,
)
workers = option("--workers", "tune__workers", "N", "Threads (default: all cores).", type=int)
fitting = together(
    listed("--set", "assigned", "KEY=VALUE", "Fix a parameter; repeats.", pairs),
    option("--seed", "seed", "N", "The training seed (default: 0).", type=int),
    option("--seeds", "seeds", "N", "Fit the chosen setting with N seeds.", type=int),
    workers,
    option("--scheduler", "tune__scheduler", "ADDRESS", "Run the trials on this Dask scheduler."),
    option("--force", "force", None, "Compute finished trials again."),
)
search_method = together(
    listed("--grid", "grid", "AXES", "The axes to search, such as alpha,T."),
    listed("--values", "values", "AXIS=A,B", "An axis and its values; repeats.", pairs),
    option("--search", "tune__search", ["grid", "tpe"], "How to search (default: grid)."),
    option("--trials", "tune__trials", "N", "How many trials TPE makes (default: 30).", type=int),
    option(
        "--periods", "tune__periods", "N", "Under a horizon, pool N periods (default: 4).", type=int
    ),
)
searching = together(
    search_method,
    option("--metric", "tune__metric", "NAME@K", "The objective on valid (default: ndcg@5)."),
)
cutoffs = listed("-k", "evaluate__k", "5,10,15", "The list lengths to score at.", integers)
FORMATS = ["table", "csv", "json", "markdown", "latex"]
table_format = option("--format", "evaluate__format", FORMATS, "What to print (default: table).")
text_or_json = option("--format", "format", ["table", "json"], "What to print (default: table).")
baseline = option(
    "--baseline",
    "evaluate__baseline",
    "MODEL",
    "Test the others against it (default: trending); `best` is each column's strongest other.",
)
wording = together(
    listed(
        "--names",
        "evaluate__names",
        "NAME=TEXT",
        "Show a model, data set or metric as TEXT; repeats.",
        pairs,
    ),
    option("--caption", "evaluate__caption", "TEXT", "The table's caption."),
    option(
        "--gain-of",
        "evaluate__gain_of",
        "MODEL",
        "Whose gain the wide table shows (default: the best's).",
    ),
)
paper_table = together(
    option(
        "--layout",
        "evaluate__layout",
        ["long", "wide"],
        "wide puts data sets side by side (default: long).",
    ),
    wording,
    option("--label", "evaluate__label", "LABEL", "The table's label in LaTeX."),
)
item_rules = together(
    option("--allow", "rules__allow", "FILE", "List only the items in this file."),
    option("--deny", "rules__deny", "FILE", "Never list the items in this file."),
    option("--catalog", "rules__catalog", "FILE", "A table of items (default: the data set's)."),
    option("--catalog-table", "rules__catalog_table", "NAME", "Its table, if it is a database."),
    option("--catalog-query", "rules__catalog_query", "SQL", "Or a SELECT that gives it."),
    option(
        "--only",
        "rules__only",
        "CONDITION",
        "List only such items, as 'stock>0'; repeats.",
        multiple=True,
    ),
    option("--cap", "rules__cap", "COLUMN=N", "At most N with one value; repeats.", multiple=True),
    option(
        "--at-least",
        "rules__at_least",
        "CONDITION:N",
        "Reserve N places for such items, as unseen=yes:2; repeats.",
        multiple=True,
    ),
    option(
        "--constant",
        "rules__constant",
        "COLUMN",
        "A column that never changes, so --only holds in past periods; repeats.",
        multiple=True,
    ),
    option("--encoding", "rules__encoding", "NAME", "These files' encoding, if it is not UTF-8."),
)
max_repeats = option(
    "--max-repeats", "rules__max_repeats", "N", "At most N of a user's own items.", type=int
)
rules = together(max_repeats, item_rules)


def config_of(flags: Flags) -> Config:
    """Loads the config, and overrides it with the flags.

    A user's own model in -m is added to the config's `models`. This also changes `flags["models"]`,
    where the model's name replaces its FILE.py:NAME.
    """
    from toccf_cli.config.loading import load_config, load_named_plugins

    nested: Flags = {key: flags.get(key) for key in ("workdir", "seed", "seeds")}
    for name, value in flags.items():
        section, separator, key = name.partition("__")
        if separator and value not in (None, (), [], {}):
            nested.setdefault(section, {})[key] = list(value) if isinstance(value, tuple) else value
    config = load_config(flags["config"], nested)
    if flags.get("tune__trials") and config.tune.search != "tpe":
        raise UsageError("--trials applies only to --search tpe; add that, or leave it out.")
    config, flags["models"] = load_named_plugins(
        config, flags.get("models", ()), flags.get("assigned")
    )
    return config


def request_of(flags: Flags) -> Request:
    """Collects the flags that say which models to fit, and with which parameters."""
    from toccf_cli.config.model_specs import Request
    from toccf_cli.config.yaml_text import parse_value

    return Request(
        models=flags["models"],
        assigned={key: parse_value(text) for key, text in flags["assigned"].items()},
        grid=flags.get("grid", ()),
        values={
            axis: [parse_value(word) for word in text.strip(",").split(",")]
            for axis, text in flags.get("values", {}).items()
        },
        force=bool(flags["force"]),
    )
