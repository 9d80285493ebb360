"""From the options on lists to the rules themselves, and the titles that a catalogue gives."""

import logging
from collections import Counter

from toccf_cli.config.schema import RuleOptions
from toccf_cli.data.conditions import by_column, parse_conditions
from toccf_cli.data.read.side_files import Source, read_columns
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.store.dataset import Dataset

log = logging.getLogger(__name__)


def read_rules(
    options: RuleOptions, catalog: Source | None = None, encoding: str | None = None
) -> ListRules:
    """`catalog` stands in for the options' own. The rules' catalogue has the title column too."""
    only = parse_conditions(options.only, "--only")
    caps: dict[str, int] = {}
    for column, value in _pairs(options.cap, "--cap", "COLUMN=N"):
        if column in caps or not (value.isdecimal() and len(value) < 10 and int(value)):
            raise UsageError(f"--cap {column}={value}: give each column one whole number, from 1.")
        caps[column] = int(value)
    catalog = options.catalog if catalog is None else catalog
    ruled = [*by_column(only), *caps]
    names = list(dict.fromkeys([*ruled, *filter(None, [options.title_column])]))
    if not names:
        if catalog is not None:
            log.warning("--catalog has no effect without --only, --cap or --title-column.")
        return ListRules(options.max_repeats)
    if catalog is None:
        raise UsageError(f"{names[0]!r} must be a column of a table of items; add --catalog FILE.")
    items, cells = read_columns(catalog, names, encoding)
    columns = {name: _by_item(items, cells[name], name, name in ruled) for name in names}
    return ListRules(options.max_repeats, only, caps, columns)


def under_rules(dataset: Dataset, options: RuleOptions, catalog: Source | None = None) -> Dataset:
    """The data set, for measuring lists as they would be sent."""
    if dataset.rules:
        return dataset
    rules = read_rules(options, catalog)
    note_idle_rules(rules, dataset.keeps_repeats)
    return dataset.under(rules) if rules else dataset


def note_idle_rules(rules: ListRules, keeps_repeats: bool) -> None:
    if rules.max_repeats and not keeps_repeats:
        log.warning(
            "--max-repeats has no effect: users' own items are never listed, unless the data is "
            "prepared with --repeats keep."
        )


def _pairs(texts: list[str], flag: str, form: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        column, equals, value = text.partition("=")
        if not equals or not column.strip():
            raise UsageError(f"{flag} {text!r} must be written {form}.")
        pairs.append((column.strip(), value.strip()))
    return pairs


def _by_item(items: list[str], cells: list[str], column: str, ruled: bool) -> dict[str, str]:
    """Where an item has several rows, its most frequent cell that is not empty, else the first."""
    found = dict(zip(items, cells, strict=True))
    if len(found) == len(items):
        return found
    counts = Counter(zip(items, cells, strict=True))
    ordered = sorted(counts, key=lambda pair: (not pair[1], -counts[pair]))
    found = dict(reversed(ordered))
    if ruled and (mixed := {item for item, cell in counts if cell != found[item]}):
        log.warning(
            f"{len(mixed):,} items of the catalogue have rows that differ in {column}, such as "
            f"{min(mixed)!r}; the most frequent value counts."
        )
    return found
