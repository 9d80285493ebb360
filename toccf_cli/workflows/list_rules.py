"""Builds the list rules from their options, and from the catalogue that those options name.

The rules limit what a list may hold: --only, --cap, --at-least, --max-repeats, --allow and --deny.
Their conditions may also test the built-in column `unseen`, which is yes for an item with no event.
"""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from toccf_cli.config.schema import RuleOptions
from toccf_cli.data.conditions import Condition, by_column, parse_conditions
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.catalogs import read_catalog
from toccf_cli.data.read.columns import by_name, listed, plain
from toccf_cli.data.read.side_tables import Source
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.rules import UNSEEN, ListRules, Reservation
from toccf_cli.serving.recipients import COLD_USER
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.prepared_data import read_item_ids, read_user_ids
from toccf_cli.workflows.given_ids import Items, given_items

log = logging.getLogger(__name__)


def read_rules(
    options: RuleOptions,
    items: KnownIds,
    catalog: Source | None = None,
    table: ItemTable | None = None,
) -> ListRules:
    """Returns the rules for lists of the log's `items`.

    `catalog` replaces the catalogue that the options name. If there is neither, the data set's
    `table` of items is used.
    """
    only, caps = parse_conditions(options.only, "--only"), _parse_caps(options.cap)
    catalog = options.catalog_source() if catalog is None else catalog
    at_least = list(dict.fromkeys(map(_parse_reservation, options.at_least)))
    conditions = [*only, *(rule.condition for rule in at_least)]
    # Names of columns are matched without regard to case and spacing.
    spellings = {plain(c.column) or c.column: c.column for c in reversed(conditions)}
    spellings[UNSEEN] = UNSEEN

    def spelled(condition: Condition) -> Condition:
        """Gives the condition's column the spelling that it has in the first rule to name it."""
        condition = replace(
            condition, column=spellings[plain(condition.column) or condition.column]
        )
        if condition.column == UNSEEN:
            _check_unseen(condition, table)
        return condition

    only = list(map(spelled, only))
    at_least = [rule._replace(condition=spelled(rule.condition)) for rule in at_least]
    constant = [spellings.get(plain(name) or name, name) for name in options.constant]
    # `flags` maps each column to the flag that asked for it, for error messages.
    flags = dict.fromkeys(by_column(only), "--only") | dict.fromkeys(caps, "--cap")
    flags = dict.fromkeys((rule.condition.column for rule in at_least), "--at-least") | flags
    may_list_unseen = flags.pop(UNSEEN, None) or at_least
    table_key = table.key if table and may_list_unseen else ""
    rules = ListRules(options.max_repeats, only, caps, at_least=at_least, table_key=table_key)
    if not flags:
        if catalog is not None and not options.title_column:
            log.warning("--catalog has no effect without --only, --cap or --title-column.")
        return rules
    first_column, flags = next(iter(flags)), dict.fromkeys(constant, "--constant") | flags
    if catalog is not None:
        cells = read_catalog(catalog, flags, items, options.encoding)
    elif table is not None:
        cells = table_columns(table, flags)
    else:
        raise without_catalog(first_column)
    return replace(rules, catalog=cells, constant=constant, from_dataset=catalog is None)


def table_columns(table: ItemTable, flags: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Returns each item's cell, by column. `flags` has the flag that asked for each column."""
    columns = {}
    for name, flag in flags.items():
        column = table_column(table, name, flag)
        if column in table.conflicts:
            raise ToccfError(table.conflicts[column])
        columns[name] = table.by_item(column)
    return columns


def table_column(table: ItemTable, name: str, flag: str) -> str:
    """Returns the table's spelling of a column's name, which `flag` asked for."""
    names, label = list({**table.cells, **table.conflicts}), "the data set's table of items"
    if (position := by_name(name, names, label)) is None:
        raise UsageError(
            f"{flag} names {name!r}, but {label} has only {listed(names) or 'IDs'}; choose one of "
            "those, or give another table with --catalog."
        )
    return names[position]


def without_catalog(column: str) -> UsageError:
    """Returns the error for a column that was named although there is no table of items."""
    return UsageError(f"{column!r} must be a column of a table of items; add --catalog FILE.")


def item_list_sources(
    options: RuleOptions, allow: Items | None = None, deny: Items | None = None
) -> dict[str, Items]:
    """Returns the items to allow and to deny, by name. The arguments replace the options' files."""
    sources = {
        "allow": options.allow if allow is None else allow,
        "deny": options.deny if deny is None else deny,
    }
    return {name: source for name, source in sources.items() if source is not None}


def under_rules(
    dataset: Dataset,
    options: RuleOptions,
    catalog: Source | None = None,
    allow: Items | None = None,
    deny: Items | None = None,
    *,
    ks: Sequence[int],
) -> Dataset:
    """Returns the data set with list rules attached, or unchanged if it has some already.

    The rules are for scoring the past, so conditions on columns that may change are not applied.

    `ks` are the cut-offs to be scored. `catalog`, `allow` and `deny` replace the options' files.
    """
    if dataset.rules:
        return dataset
    has_catalog = options.catalog is not None or catalog is not None
    sources = item_list_sources(options, allow, deny)
    item_ids = read_item_ids(dataset.folder / "data") if has_catalog or sources else ()
    items = KnownIds("item", dict.fromkeys(item_ids), dataset.options.item)
    rules = read_rules(options, items, catalog, dataset.catalog()).for_past()
    if sources:
        user_ids = read_user_ids(dataset.folder / "data")
        users = KnownIds("user", dict.fromkeys([*user_ids, COLD_USER]), dataset.options.user)
        lists = {
            name: given_items(source, f"--{name}", items, users, options.encoding)
            for name, source in sources.items()
        }
        rules = replace(rules, allow=lists.get("allow"), deny=lists.get("deny"))
    if rules.at_least:
        rules = replace(rules, smallest_k=min(ks))
        rules.check_room(min(ks))
    note_idle_rules(rules, dataset.keeps_repeats)
    if rules.set_aside:
        log.info(
            "Today's catalogue knows the future of past periods, so it is not used for "
            f"{rules.set_aside} in them. If a column never changes, say so "
            f"with --constant {shlex.quote(rules.columns_set_aside[0])}."
        )
    return dataset.under(rules) if rules else dataset


def note_idle_rules(rules: ListRules, keeps_repeats: bool) -> None:
    """Warns if --max-repeats can have no effect, because the data set drops repeats."""
    if rules.max_repeats and not keeps_repeats:
        log.warning(
            "--max-repeats has no effect: users' own items are never listed, unless the data is "
            "prepared with --repeats keep."
        )


def _parse_reservation(text: str) -> Reservation:
    """Parses a value of --at-least, which reserves N places for items that meet a condition."""
    condition, _, count = (part.strip() for part in text.rpartition(":"))
    if not (condition and count.isdecimal() and len(count) < 10 and int(count)):
        raise UsageError(
            f"--at-least {text!r} must be written CONDITION:N, with N from 1, as in unseen=yes:2."
        )
    return Reservation(Condition.parse(condition, "--at-least"), int(count))


def _check_unseen(condition: Condition, table: ItemTable | None) -> None:
    if condition.is_ordering or condition.value.lower() not in ("yes", "no"):
        raise UsageError(f"{str(condition)!r} must be unseen=yes or unseen=no.")
    if table is None:
        raise UsageError(
            f"{str(condition)!r} needs the data set's own table of items, to know of those without "
            "events; run `toccf prepare` with --catalog FILE."
        )


def _parse_caps(texts: list[str]) -> dict[str, int]:
    caps: dict[str, int] = {}
    for text in texts:
        column, _, count = (part.strip() for part in text.rpartition("="))
        if not column or column[-1] in "!<>":
            raise UsageError(f"--cap {text!r} must be written COLUMN=N.")
        if column in caps or not (count.isdecimal() and len(count) < 10 and int(count)):
            raise UsageError(f"--cap {column}={count}: give each column one whole number, from 1.")
        caps[column] = int(count)
    return caps
