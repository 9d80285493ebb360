"""The lines of a table's file: which ones DuckDB rejected or joined, and where a row is."""

import csv
from collections.abc import Iterator
from itertools import islice

from toccf_cli.data.read.database import Database, literal
from toccf_cli.data.read.tables import RawTable
from toccf_cli.errors import ToccfError


def count_ragged_rows(db: Database, table: RawTable, skip: bool, remedy: str) -> int:
    """After a scan of `checked_rows`: how many rows it left out; an error unless `skip`."""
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
    # that runs past the end of a buffer, DuckDB reports the sound line before it.
    misquoted = "SELECT position, text FROM ragged WHERE quoting ORDER BY position"
    for position, text in db.execute(misquoted).fetchall():
        alone = "\n" not in text and not _is_open(text, separator) and _misquoted(text, separator)
        if not (skip and alone):
            place = table.file.place(_misquoted_line(table, separator, position))
            raise ToccfError(
                f"{place} has a quote that is not closed properly; "
                f"if quotes are ordinary characters there, give `prepare` --no-quotes; else "
                f"{remedy if alone else 'mend it'}."
            )
    first = db.execute("SELECT position, short FROM ragged ORDER BY position LIMIT 1").fetchone()
    if first and not skip:
        place = table.file.place(next(_lines_from(table, first[0]))[0])
        width = table.layout.width - (table.file.kind == "netflix")
        count = "fewer" if first[1] else "more"
        raise ToccfError(f"{place} has {count} than the {width} fields expected; {remedy}.")
    return int(db.execute("SELECT count(*) FROM ragged").fetchall()[0][0])


def _lines_from(table: RawTable, position: int) -> Iterator[tuple[int, str]]:
    """Offsets and lines. DuckDB's position of a row may lie on the line ends before it."""
    with table.file.path.open("rb") as file:
        file.seek(max(0, position - 1))
        for line in file:
            if line != b"\n":
                yield file.tell() - len(line), line.decode(errors="replace")


def _misquoted_line(table: RawTable, separator: str, position: int) -> int:
    nearby = islice(_lines_from(table, position), 10)
    return next((offset for offset, line in nearby if _misquoted(line, separator)), position)


def joined_lines(table: RawTable, rows: int) -> int:
    """How many lines were read as part of a quoted cell, given the number of rows read."""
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


def swallowed_rows(db: Database, table: RawTable, time: int) -> dict[int, int]:
    """By column, the lines inside quoted cells that have a row's fields, with a time in place."""
    assert table.layout is not None
    width, separator = table.layout.width, literal(table.layout.separator)
    cells = ", ".join(f"c{n}" for n in range(width))
    # The line with the closing quote has only the fields up to that cell's own.
    return dict(
        db.execute(rf"""SELECT n, count(*) FROM (
            SELECT n, string_split(unnest(string_split(cell, chr(10))[2:]), {separator}) AS fields
            FROM (SELECT unnest([{cells}]) AS cell, unnest(range({width})) AS n FROM {table.rows})
            WHERE contains(cell, chr(10)))
        WHERE len(fields) > n AND regexp_matches(fields[{time + 1}], '^ *\d[\d/.:-]{{5}}')
        GROUP BY n""").fetchall()
    )


def place_of_row(table: RawTable, row: int) -> str:
    """Where the row with this number (from 1) among `rows` is in the user's file."""
    if table.file.kind in ("parquet", "json array"):
        return f"{table.label}, row {row}"
    if table.file.kind == "sheet" and table.layout:
        return f"{table.label}, row {table.layout.skip + row}"
    offset = next(islice(_row_offsets(table), row - 1, None), None)
    return f"{table.label}, row {row}" if offset is None else table.file.place(offset)


def _row_offsets(table: RawTable) -> Iterator[int]:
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
    """Whether the line ends inside a quoted cell."""
    reader = csv.reader(
        [line.replace(separator, "\x1f"), ""], delimiter="\x1f", skipinitialspace=True
    )
    try:
        next(reader)
    except csv.Error:
        return False
    return reader.line_num > 1


def _misquoted(line: str, separator: str) -> bool:
    text = line.replace(separator, "\x1f")
    try:
        next(csv.reader([text], delimiter="\x1f", skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False
