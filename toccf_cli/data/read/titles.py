"""Where a table has its items' titles, and titles whose separators nobody quoted."""

import csv
import re
from itertools import islice

from toccf_cli.data.read.dialect import split_line, unquoted
from toccf_cli.data.read.tables import RawTable, head


def first_column_of_words(table: RawTable) -> int:
    """In a table without a header, after the item's. A year may come between them."""
    layout = table.layout
    assert layout is not None
    lines = head(table.file)[layout.skip :]
    rows = [split_line(line, layout.separator, layout.quoted) for line in lines if line.strip()]
    for n in range(1, len(table.cells)):
        cells = [row[n] for row in rows if len(row) > n and row[n].upper() not in ("NULL", "NA")]
        if 2 * sum(bool(re.search(r"[^\W\d]", cell)) for cell in cells) > len(cells):
            return n
    return 1


def overflowing_titles(table: RawTable, item: int, title: int) -> list[tuple[str, str]] | None:
    """Items and titles, if the title is the last column and runs on over separators."""
    layout = table.layout
    if table.file.kind != "text" or layout is None or title != layout.width - 1:
        return None
    with table.file.path.open(encoding="utf-8", newline="\n") as file:
        lines = list(islice(file, layout.skip, None))
    rows = csv.reader(
        (line.replace(layout.separator, "\x1f") for line in lines),
        delimiter="\x1f",
        skipinitialspace=True,
    )
    try:
        if not any("".join(row[layout.width :]).strip() for row in rows):
            return None
    except csv.Error:  # a quote that is never closed, which the usual reading reports
        return None
    cells = [line.split(layout.separator, title) for line in lines if line.strip()]
    if any(len(row) < layout.width for row in cells):
        return None
    return [(unquoted(row[item].strip()), unquoted(row[title].strip())) for row in cells]
