"""Finds the lines that DuckDB rejected or merged into one row, and locates a row in its file.

DuckDB's own line numbers are not used: they count a cell with line breaks as one line, and know
nothing of the user's files behind a staged copy.
"""

import csv
from collections.abc import Iterator
from itertools import islice

from toccf_cli.data.interactions import DAY
from toccf_cli.data.read.database import Database, literal
from toccf_cli.data.read.tables import RawTable
from toccf_cli.data.read.times import TimeParser
from toccf_cli.errors import ToccfError


def count_ragged_rows(db: Database, table: RawTable, skip: bool, remedy: str) -> int:
    """Counts the rows that DuckDB rejected for their width or quotes when it last read the table.

    That reading must have used `table.checked_rows`, which records them. Unless `skip` is set, the
    first such row raises an error that ends with `remedy`.
    """
    if table.layout is None:
        return 0
    separator = table.layout.separator
    blank = literal(separator + " \t\n")
    db.execute(f"""CREATE OR REPLACE TEMP TABLE ragged AS
        SELECT line_byte_position AS position, trim(any_value(csv_line), chr(10)) AS text,
            bool_or(fault NOT LIKE '%COLUMNS') AS quoting, bool_or(fault LIKE 'MISSING%') AS short
        FROM (SELECT *, error_type::VARCHAR AS fault FROM reject_errors)
        WHERE trim(csv_line, {blank}) <> '' OR fault NOT LIKE '%COLUMNS'
        GROUP BY position;
        DROP TABLE reject_errors; DROP TABLE reject_scans""")
    # A quote that is never closed swallows the rows after it, so those cannot be counted. Where
    # that runs past the end of a buffer, DuckDB reports the valid line before it.
    misquoted = """SELECT position, text FROM ragged
        WHERE quoting OR (contains(text, chr(10)) AND contains(text, '"')) ORDER BY position"""
    for position, text in db.execute(misquoted).fetchall():
        can_skip = (
            "\n" not in text and not _is_open(text, separator) and _misquoted(text, separator)
        )
        if not (skip and can_skip):
            place = table.file.place(_misquoted_line(table, separator, position))
            raise ToccfError(
                f"{place} has a quote that is not closed properly; "
                f"if quotes are ordinary characters there, give `prepare` `--no-quotes`; else "
                f"{remedy if can_skip else 'mend it'}."
            )
    first = db.execute("SELECT position, short FROM ragged ORDER BY position LIMIT 1").fetchone()
    if first and not skip:
        place = table.file.place(next(_lines_from(table, first[0]))[0])
        # The copy of a Netflix file has a movie column that the user's file lacks.
        width = table.layout.width - (table.file.kind == "netflix")
        count = "fewer" if first[1] else "more"
        raise ToccfError(f"{place} has {count} than the {width} fields expected; {remedy}.")
    return int(db.execute("SELECT count(*) FROM ragged").fetchall()[0][0])


def _lines_from(table: RawTable, position: int) -> Iterator[tuple[int, str]]:
    """Yields the byte offset and text of each line that is not empty, from `position` on.

    DuckDB's position of a row may point at the line ends before it.
    """
    with table.file.path.open("rb") as file:
        file.seek(max(0, position - 1))
        for line in file:
            if line != b"\n":
                yield file.tell() - len(line), line.decode(errors="replace")


def _misquoted_line(table: RawTable, separator: str, position: int) -> int:
    """Returns the offset of the first badly quoted line near `position`, or else `position`."""
    nearby = islice(_lines_from(table, position), 10)
    return next((offset for offset, line in nearby if _misquoted(line, separator)), position)


def joined_lines(table: RawTable, rows: int) -> int:
    """Returns how many lines were read as part of a quoted cell, given the number of rows read."""
    if not (table.file.kind == "text" and table.file.has_quotes):
        return 0
    if not (table.layout and table.layout.quoted):
        return 0
    with table.file.path.open("rb") as file:
        lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
        if lines - table.layout.skip <= rows:
            return 0
        file.seek(0)
        filled = sum(1 for line in islice(file, table.layout.skip, None) if line.strip())
    return max(0, filled - rows)


def refuse_swallowed_rows(
    db: Database, table: RawTable, time: int | None, time_parser: TimeParser
) -> None:
    """Refuses a table in which a quoted cell holds lines that are really rows.

    A real cell can have several lines and separators too. So a line counts as a row only if it has
    a time in the column `time`, within a year of the events read so far, which are in the table
    `kept`. Without such a column, the lines count as rows if they have a row's number of fields.
    """
    assert table.layout is not None
    width, separator = table.layout.width, literal(table.layout.separator)
    cells = f"""SELECT row, unnest([{", ".join(f"c{n}" for n in range(width))}]) AS cell,
            unnest(range({width})) AS n
        FROM (SELECT *, row_number() OVER () AS row FROM {table.rows})"""
    # The first line lacks the fields before the cell. The last has only those up to the cell.
    lines = f"""SELECT row, n, if(number = 1, n, 0) AS before,
            string_split(line, {separator}) AS fields
        FROM (SELECT row, n, unnest(lines) AS line, generate_subscripts(lines, 1) AS number
            FROM (SELECT *, string_split(cell, chr(10)) AS lines FROM ({cells})
                WHERE contains(cell, chr(10))))"""
    if time is None or time >= width:
        rows = f"""SELECT row FROM ({lines}) GROUP BY row, n
            HAVING bool_and(before + len(fields) IN ({width}, n + 1))
                AND max(before + len(fields)) = {width}"""
    else:
        texts = f"""SELECT row, trim(fields[{time + 1} - before]) AS t FROM ({lines})
            WHERE before <= {time} AND before + len(fields) >= if({time} > n, {width}, n + 1)"""
        rows = f"""SELECT row FROM (SELECT *, {time_parser.tidied} AS s FROM ({texts}))
            WHERE ({time_parser.sql}) BETWEEN (SELECT min(t) - {366 * DAY} FROM kept)
                AND (SELECT max(t) + {366 * DAY} FROM kept)"""
    if row := db.execute(f"SELECT min(row) FROM ({rows})").fetchall()[0][0]:
        raise ToccfError(
            f"{place_of_row(table, row)} has a stray quote, which makes the rows after it the text "
            "of one cell; if quotes are ordinary characters there, give `prepare` `--no-quotes`; "
            "else mend it."
        )


def place_of_row(table: RawTable, row: int) -> str:
    """Returns the file and line of a row of `table.rows`, for a message. Rows count from 1."""
    if table.file.kind in ("parquet", "json array"):
        return f"{table.label}, row {row}"
    if table.file.kind == "sheet" and table.layout:
        return f"{table.label}, row {table.layout.skip + row}"
    offset = next(islice(_row_offsets(table), row - 1, None), None)
    return f"{table.label}, row {row}" if offset is None else table.file.place(offset)


def _row_offsets(table: RawTable) -> Iterator[int]:
    """Yields the byte offset at which each row starts. A row may span several lines."""
    layout = table.layout
    with table.file.path.open("rb") as file:
        offset = sum(map(len, islice(file, layout.skip if layout else 0)))
        for line in file:
            start, offset = offset, offset + len(line)
            if layout is None:
                if line.strip():
                    yield start
                continue
            while layout.quoted and b'"' in line and _is_open(line.decode(), layout.separator):
                if not (more := file.readline()):
                    break
                line, offset = line + more, offset + len(more)
            if line.count(layout.separator.encode()) >= layout.width - 1:
                yield start


def _is_open(line: str, separator: str) -> bool:
    """Says whether the line ends inside a quoted cell."""
    reader = csv.reader(
        [line.replace(separator, "\x1f"), ""], delimiter="\x1f", skipinitialspace=True
    )
    try:
        next(reader)
    except csv.Error:
        return False
    return reader.line_num > 1


def _misquoted(line: str, separator: str) -> bool:
    """Says whether the line's quotes break the rules of CSV."""
    text = line.replace(separator, "\x1f")
    try:
        next(csv.reader([text], delimiter="\x1f", skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False
