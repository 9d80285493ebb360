"""Reads a table of items: the columns that list rules test, and the items' titles.

Throughout, `items` holds the log's item IDs, and `item` is the index of the table's column of IDs.
"""

import re
from collections.abc import Mapping

from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.columns import listed
from toccf_cli.data.read.matching import EMPTY
from toccf_cli.data.read.side_tables import SideTable, Source, side_file
from toccf_cli.errors import ToccfError

NOT_WORDS = re.compile(r"[\W\d]*|\w+://.*|\d+[-/ ]\w+[-/ ]\d+|NA")  # numbers, addresses and dates


def read_catalog(
    source: Source, flags: Mapping[str, str], items: KnownIds, encoding: str | None = None
) -> dict[str, dict[str, str]]:
    """Returns the cells by column name and then by item ID.

    `flags` maps each column to read to the flag that asked for it. An item may have several rows,
    as long as their filled cells agree.
    """
    with side_file(source, encoding) as (db, file):
        table = SideTable.load(db, file, list(flags), items)
        item = table.item_column(items)
        catalog: dict[str, dict[str, str]] = {}
        for name, flag in flags.items():
            cells = catalog[name] = {}
            for item_id, cell, _ in _rows(table, item, table.column(name, flag), items):
                if cell and (earlier := cells.get(item_id)) and earlier != cell:
                    if item_id in items.ids:
                        raise ToccfError(several_rows(table.label, item_id, name, earlier, cell))
                elif cell or item_id not in cells:
                    cells[item_id] = cell
    return catalog


def several_rows(label: str, item_id: str, column: str, one: str, other: str) -> str:
    """Returns the message for an item that has both `one` and `other` in the table `label`."""
    return (
        f"{label} has rows for the item {item_id!r} with the {column} {one[:40]!r} and with "
        f"{other[:40]!r}. Keep one row for each item: its latest, or one with its values joined, "
        "as in Tea|Home."
    )


def read_titles(
    source: Source, items: KnownIds, column: str | None = None, encoding: str | None = None
) -> dict[str, str]:
    """Returns each item's title. If an item's rows differ, its most frequent title is used.

    `column` is the titles' column, by name or position. Without it, that column is inferred.
    """
    with side_file(source, encoding) as (db, file):
        table = SideTable.load(db, file, [column] if column else [], items, may_run_on=True)
        item = table.item_column(items)
        title = table.column(column, "--title-column") if column else title_column(table, item)
        if table.ran_on and title != table.width - 1:
            SideTable.load(db, file, [], items)  # refuses the row that has too many cells
        db.execute(f"UPDATE cells SET c{title} = NULL WHERE c{title} IN {EMPTY}")
        rows = sorted(_rows(table, item, title, items), key=lambda row: (-row[2], row[1]))
    if titles := {item_id: text for item_id, text, _ in reversed(rows) if text}:
        return titles
    raise ToccfError(f"{table.label} has no row with an item and a title; name a file that has.")


def _rows(table: SideTable, item: int, column: int, items: KnownIds) -> list[tuple[str, str, int]]:
    """Returns the distinct (item ID, cell, count) rows, with each ID as the log spells it."""
    rows = table.count_rows(item, column)
    ids = matched_ids(table, item, [row[0] for row in rows], items)
    return [(item_id, cell, count) for item_id, (_, cell, count) in zip(ids, rows, strict=True)]


def matched_ids(table: SideTable, item: int, table_ids: list[str], items: KnownIds) -> list[str]:
    """Returns `table_ids`, from the column `item`, as the log spells them.

    Refuses a table that has none of the log's items.
    """
    table.check_ids(item, items)
    if not table_ids:
        raise ToccfError(f"{table.label} has no row with an item; name a file that has.")
    ids = items.matched(table_ids, table.label)
    if not any(item_id in items.ids for item_id in ids):
        raise ToccfError(
            f"{table.label} names none of the log's items: its IDs read like {ids[0]!r}, and the "
            f"log's like {next(iter(items.ids))!r}. Its column `item` must hold the log's IDs."
        )
    return ids


def title_column(table: SideTable, item: int) -> int:
    """Finds the column of titles by its name or, without a header, by which column holds words."""
    remedy = "choose with --title-column"
    if table.names:
        if (title := table.usual_column("title", remedy)) is None:
            raise ToccfError(
                f"{table.label} has the columns {listed(table.names)}, and none is clearly the "
                f"title; {remedy}."
            )
        return title
    others = [n for n in range(table.width) if n != item]
    if table.raw.layout and table.raw.layout.separator == "::":  # MovieLens: ID, title and genres
        return others[0]
    texts = {n: sorted(table.distinct(n)) for n in others}
    with_words = [n for n in others if 2 * sum(map(_is_words, texts[n])) > len(texts[n])] or others
    if len(with_words) > 1:
        choices = ", or ".join(f"{n + 1} for {listed(texts[n][:2])}" for n in with_words)
        raise ToccfError(
            f"{table.label} has no header to say which column is the title; {remedy}: {choices}."
        )
    return with_words[0]


def _is_words(cell: str) -> bool:
    return not NOT_WORDS.fullmatch(cell)
