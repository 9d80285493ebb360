"""A staged file of any format as a table of text cells, and its rows' places in the file."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import duckdb

from toccf_cli.data.database import Database, file_literal, first_line, literal
from toccf_cli.data.layout import MAX_COLUMNS, SAMPLE_LINES, Layout, find_layout
from toccf_cli.data.staging import MAX_LINE, Staged
from toccf_cli.errors import ToccfError

NETFLIX_LAYOUT = Layout(",", False, 4, ["user", "rating", "date", "movie"])
SKIP_REMEDY = "mend it, or pass --skip-bad-rows"


@dataclass(frozen=True)
class Table:
    file: Staged
    names: list[str]  # empty without a header
    cells: list[str]  # SQL for each column as text, NULL where empty
    rows: str  # SQL for the well-formed rows
    layout: Layout | None = None
    moments: dict[int, str] = field(default_factory=dict)  # SQL for columns stored as times
    unparsed: str = "false"  # SQL for whether a row could not be parsed

    @property
    def label(self) -> str:
        return self.file.label

    @property
    def checked_rows(self) -> str:
        """As `rows`, but leaves the others for `count_ragged_rows`."""
        return self.rows.removesuffix(_IGNORE) + _STORE if self.layout else self.rows


_IGNORE = "ignore_errors = true)"
_STORE = "store_rejects = true)"


def head(file: Staged, lines: int = SAMPLE_LINES) -> list[str]:
    with file.path.open(encoding="utf-8", newline="\n") as text:
        return [line.rstrip("\n") for line in islice(text.readlines(2 * MAX_LINE), lines)]


def open_table(db: Database, file: Staged, separator: str | None, named: list[str]) -> Table:
    if file.kind == "parquet":
        return _parquet(db, file)
    if file.kind == "netflix":
        return _delimited(file, NETFLIX_LAYOUT)
    lines = head(file)
    start = "".join("".join(lines[:20]).split())[:3]
    objects = sum(line.startswith('{"') and line.endswith("}") for line in lines)
    if start.startswith('{"') or 2 * objects > len(lines):
        return _json_lines(file)
    if start == '[{"':
        raise ToccfError(
            f"{file.label} is a JSON array; save it as JSON Lines, with one object on each line."
        )
    return _delimited(file, find_layout(lines, file.label, separator, named))


def _delimited(file: Staged, layout: Layout) -> Table:
    quote = literal('"' if layout.quoted else "")
    columns = ", ".join(f"c{n}: 'VARCHAR'" for n in range(layout.width))
    rows = f"""read_csv({file_literal(file.path)}, auto_detect = false, header = false,
        delim = {literal(layout.separator)}, quote = {quote}, escape = {quote}, new_line = '\\n',
        skip = {layout.skip}, columns = {{{columns}}}, max_line_size = {4 * MAX_LINE},
        buffer_size = {8 * MAX_LINE}, compression = 'none', hive_partitioning = false, {_IGNORE}"""
    cells = [f"nullif(trim(c{n}), '')" if file.spaced else f"c{n}" for n in range(layout.width)]
    return Table(file, layout.names, cells, rows, layout)


def _json_lines(file: Staged) -> Table:
    keys: dict[str, None] = {}
    for line in head(file, 2_000):
        try:
            keys.update(dict.fromkeys(json.loads(line).keys()))
        except (ValueError, AttributeError, RecursionError):
            continue  # reported with its line when the whole file is read
    if not 0 < len(keys) <= MAX_COLUMNS:
        raise ToccfError(
            f"{file.label} is not JSON Lines; it needs one object on each line, "
            f"with at most {MAX_COLUMNS:,} keys."
        )
    pointers = ("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
    cells = [f"nullif(json_extract_string(json, {literal(p)}), '')" for p in pointers]
    rows = f"""read_ndjson_objects({file_literal(file.path)}, compression = 'uncompressed',
        hive_partitioning = false, ignore_errors = true)"""
    return Table(file, list(keys), cells, rows, unparsed="NOT coalesce(json LIKE '{%', false)")


def _parquet(db: Database, file: Staged) -> Table:
    source = f"read_parquet({file_literal(file.path)}, hive_partitioning = false)"
    try:
        schema = [
            (name, kind) for name, kind, *_ in db.execute(f"DESCRIBE FROM {source}").fetchall()
        ]
    except duckdb.Error as error:
        raise unreadable(file, error) from None
    cells, moments = [], {}
    for n, (_, kind) in enumerate(schema):
        cells.append(_as_text(f"c{n}", kind))
        if kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]"):
            moments[n] = f"epoch_us(c{n})"
    rows = f"{source} AS parquet({', '.join(f'c{n}' for n in range(len(schema)))})"
    return Table(file, [name for name, _ in schema], cells, rows, moments=moments)


def _as_text(column: str, kind: str) -> str:
    if kind in ("FLOAT", "DOUBLE"):
        # One missing value turns a pandas column of whole IDs into floats; 17850 must stay 17850.
        return f"""CASE WHEN isnan({column}) THEN NULL
            WHEN {column} = trunc({column}) AND abs({column}) <= {2**53}
            THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"""
    text = f"try(decode({column}))" if kind == "BLOB" else f"{column}::VARCHAR"
    return f"nullif({text}, '')"


def unreadable(file: Staged, error: Exception) -> ToccfError:
    cause = first_line(error).replace(str(file.path), file.label)
    return ToccfError(f"{file.label} is truncated or damaged ({cause}); get a fresh copy.")


def count_ragged_rows(db: Database, table: Table, skip: bool, remedy: str = SKIP_REMEDY) -> int:
    """After a scan of `checked_rows`: how many rows it left out; an error unless `skip`."""
    if table.layout is None:
        return 0
    # A quote that is never closed swallows the rows after it, so those cannot be counted.
    db.execute(f"""CREATE OR REPLACE TEMP TABLE ragged AS
        SELECT line_byte_position AS position, bool_or(fault LIKE '%COLUMNS') AS fields,
            bool_or(fault NOT LIKE '%COLUMNS' AND chr(10) IN trim(csv_line, chr(10))) AS swallows,
            bool_or(fault LIKE 'MISSING%') AS short
        FROM (SELECT *, error_type::VARCHAR AS fault FROM reject_errors)
        WHERE trim(csv_line, {literal(table.layout.separator + " " + chr(9) + chr(10))}) <> ''
        GROUP BY ALL;
        DROP TABLE reject_errors; DROP TABLE reject_scans""")
    fatal = db.execute(
        f"FROM ragged WHERE swallows OR {not skip} ORDER BY position LIMIT 1"
    ).fetchone()
    if fatal:
        position, fields, swallows, short = fatal
        place = table.file.place(_line_start(table, position))
        if swallows or not fields:
            raise ToccfError(f"{place} has a quote that is not closed properly; mend it.")
        width = table.layout.width - (table.file.kind == "netflix")
        count = "fewer" if short else "more"
        raise ToccfError(f"{place} has {count} than the {width} fields expected; {remedy}.")
    return int(db.execute("SELECT count(*) FROM ragged").fetchall()[0][0])


def _line_start(table: Table, position: int) -> int:
    """DuckDB's position of a row may lie on the line ends before it."""
    with table.file.path.open("rb") as file:
        file.seek(position)
        ahead = file.read(MAX_LINE)
    return position + len(ahead) - len(ahead.lstrip(b"\n"))


def place_of_row(table: Table, row: int) -> str:
    """Where the row with this number (from 1) among `rows` is in the user's file."""
    if table.file.kind == "parquet":
        return f"{table.label}, row {row}"
    offset = next(islice(_row_offsets(table), row - 1, None), None)
    return f"{table.label}, row {row}" if offset is None else table.file.place(offset)


def _row_offsets(table: Table) -> Iterator[int]:
    layout = table.layout
    with table.file.path.open("rb") as file:
        offset = sum(map(len, islice(file, layout.skip if layout else 0)))
        for line in file:
            start, offset = offset, offset + len(line)
            if layout is None:
                if line.strip():
                    yield start
                continue
            while layout.quoted and b'"' in line and _is_open(line, layout.separator):
                if not (more := file.readline()):
                    break
                line, offset = line + more, offset + len(more)
            if line.count(layout.separator.encode()) >= layout.width - 1:
                yield start


def _is_open(line: bytes, separator: str) -> bool:
    """Whether the line ends inside a quoted cell."""
    text = line.decode().replace(separator, "\x1f").splitlines(keepends=True)
    reader = csv.reader([*text, ""], delimiter="\x1f", skipinitialspace=True)
    try:
        next(reader)
    except csv.Error:
        return False
    return reader.line_num > len(text)
