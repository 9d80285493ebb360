"""A file of item IDs: a bare list, or a table with an item column."""

import logging
import re
from itertools import product

from toccf_cli.data.read.columns import ALL_USUAL_NAMES, USUAL_NAMES, listed, plain
from toccf_cli.data.read.dialect import SEPARATORS, split_line, unquoted
from toccf_cli.data.read.tables import RawTable

log = logging.getLogger(__name__)

ITEM_NAMES = set.union(*USUAL_NAMES["item"])
TOP_LINES = 10  # in which a header is looked for


def header_with_items(lines: list[str]) -> list[str] | None:
    """The column names if these lines start a table (none for JSON), and None for a bare list."""
    if "".join(lines).lstrip().startswith('{"'):
        return []
    for line, separator in product(lines, SEPARATORS[:-1]):
        names = list(filter(None, split_line(line, separator, True)))
        if len(names) > 1 and ITEM_NAMES & set(map(plain, names)):
            return names
    return None


def bare_list(text: str, label: str) -> list[str]:
    """The IDs of a text with one on each line."""
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    tops = enumerate(lines[:TOP_LINES])
    header = next((n for n, line in tops if plain(line) in ITEM_NAMES), None)
    # Lower down, such a word is an ID, unless all that is above it reads like a title.
    if header is not None and all(_is_title(line, lines[header + 1 :]) for line in lines[:header]):
        if header:
            log.warning(f"Skipped the title {lines[0][:60]!r} in {label}.")
        # A spreadsheet may end the header, and so every line, with separators.
        ending = lines[header][len(lines[header].rstrip(",;|")) :]
        lines = [line.removesuffix(ending) for line in lines[header + 1 :]]
    elif lines and _is_title(lines[0], lines[1:]):
        log.warning(
            f"The first line of {label}, {lines[0][:60]!r}, is unlike the others but counts as an "
            "item; if it is a title, delete it or make it `item`."
        )
    return list(filter(None, map(unquoted, lines)))


def _is_title(line: str, ids: list[str]) -> bool:
    """Whether it has words where nearly all the IDs have no space, or no letter."""
    return any(
        re.search(mark, line)
        and 10 * sum(bool(re.search(mark, t)) for t in ids[:100]) < len(ids[:100])
        for mark in (r"\w\W* \W*\w", r"[^\W\d]")
    )


def warn_of_unread_columns(table: RawTable, item: int) -> None:
    """A stock table lists what is sold out too."""
    others = [name for n, name in enumerate(table.names) if name and n != item]
    if unread := [name for name in others if plain(name) not in ALL_USUAL_NAMES | {"because"}]:
        log.warning(
            f"Every item in {table.label} counts, whatever it has under {listed(unread)}; keep "
            "only the rows that you mean, or use --catalog with --only COLUMN=VALUE."
        )
