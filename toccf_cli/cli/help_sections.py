"""Groups a command's flags into sections for `--help`, with those that most users need first."""

from collections.abc import Callable
from typing import Any

import click

MAIN, OTHER = "Main options", "Other options"

# Maps each heading to its flags' parameter names, which are `section__key` for config keys.
# A name that ends in `__` matches every flag of that config section that is not listed elsewhere.
SECTIONS = {
    "Sources": "data__from data__table data__query data__train data__valid data__test data__as "
    "log_table log_query",
    "Reading the log": "data__",
    "The table of items": (
        "data__catalog data__catalog_table data__catalog_query data__features data__added"
    ),
    "Splitting": (
        "data__split data__horizon data__shares data__valid_from data__test_from data__test_until "
        "data__targets data__valid_as data__ties data__core data__k_core data__window "
        "data__repeats data__seed"
    ),
    "The demo log": "data__events data__users data__items",
    "Periods": "backtest__",
    "Fitting": "models assigned seed seeds",
    "Searching": "tune__ grid values",
    "Scoring": "evaluate__k evaluate__on evaluate__metric metrics evaluate__baseline "
    "evaluate__group evaluate__lists",
    "List rules": "rules__",
    "Output": "evaluate__ report__ out table format titles rules__title_column mark_repeats",
    "Computing": "tune__workers tune__scheduler force",
}
SECTION_OF = {name: title for title, names in SECTIONS.items() for name in names.split()}


class SectionedCommand(click.Command):
    """Shows its `main_flags` first, in that order, and then the others by subject."""

    def __init__(self, *args: Any, main_flags: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.main_flags = main_flags

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        by_flag = {flag: option for option in options for flag in option.opts}
        sections = {MAIN: [by_flag[flag] for flag in self.main_flags]}
        sections |= {title: [] for title in (*SECTIONS, OTHER)}
        for option in options:
            if option not in sections[MAIN]:
                sections[_section_of(option.name or "")].append(option)
        for title, members in sections.items():
            if rows := [row for option in members if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def command(main_flags: str) -> Callable[[Callable[..., Any]], SectionedCommand]:
    """Declares a command. `main_flags` lists the flags to show first, separated by spaces."""
    return click.command(cls=SectionedCommand, main_flags=main_flags.split())


def _section_of(name: str) -> str:
    """Returns the heading under which the flag with this parameter name is shown."""
    config_section = "".join(name.partition("__")[:2])
    return SECTION_OF.get(name) or SECTION_OF.get(config_section, OTHER)
