"""Opens a file of any format as a table of text cells, once it is staged in the scratch folder."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice

import duckdb

from toccf_cli.data.read.columns import no_such_column, plain
from toccf_cli.data.read.database import Database, file_literal, first_line, literal
from toccf_cli.data.read.decoding import MAX_LINE
from toccf_cli.data.read.dialect import MAX_COLUMNS, SAMPLE_LINES, Layout, find_layout, squeezed
from toccf_cli.data.read.parquet import parquet_columns
from toccf_cli.data.read.staging import Staged
from toccf_cli.errors import ToccfError

SAMPLE_ROWS = 2_000
NETFLIX_LAYOUT = Layout(",", False, 4, ["user", "rating", "date", "movie"])

Cells = list[list[str | None]]  # by column, and then by row


@dataclass(frozen=True)
class RawTable:
    """Holds the SQL for a file's rows and columns, before it is known what each column means."""

    file: Staged
    names: list[str]  # empty without a header
    cells: list[str]  # SQL for each column as text, NULL where empty
    rows: str  # SQL for the well-formed rows
    layout: Layout | None = None  # the separator and header, or None for Parquet and JSON
    # SQL for the columns that are stored as times, and whether each has a zone
    moments: dict[int, tuple[str, bool]] = field(default_factory=dict)
    unparsed: str = "false"  # SQL for whether a row could not be parsed
    # For the columns that are stored as floats, the size from which they round whole numbers
    float_limits: dict[int, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """Returns what messages call the file."""
        return self.file.label

    def title(self, column: int) -> str:
        """Returns a column's name as messages show it."""
        return repr(self.names[column]) if self.names else f"column {column + 1}"

    def name(self, column: int) -> str:
        """Returns what an option calls the column: its name if that is clear, or its position."""
        name = self.names[column] if self.names else ""
        is_clear = plain(name) and self.names.count(name) == 1 and "=" not in name
        return name if is_clear else str(column + 1)

    def no_such_column(self, flag: str, wanted: str) -> ToccfError:
        """Returns the error for a flag that asks for the column `wanted`, which is not here."""
        return no_such_column(flag, wanted, self.names, len(self.cells), self.label)

    def sample(self, db: Database) -> Cells:
        """Returns the first rows' cells by column, each cut to 100 characters."""
        cells = ", ".join(f"left({cell}, 100)" for cell in self.cells)
        rows = db.execute(f"SELECT {cells} FROM {self.rows} LIMIT {SAMPLE_ROWS}").fetchall()
        return [[row[n] for row in rows] for n in range(len(self.cells))]

    @property
    def checked_rows(self) -> str:
        """Returns SQL like `rows`, which also has DuckDB record the malformed rows it skips."""
        return self.rows.removesuffix(_IGNORE) + _STORE if self.layout else self.rows


# The two endings of DuckDB's `read_csv(...)`: one skips malformed rows, one records them too.
_IGNORE = "ignore_errors = true)"
_STORE = "store_rejects = true)"


def head(file: Staged, lines: int = SAMPLE_LINES) -> list[str]:
    """Returns a text file's first lines, without their line ends."""
    with file.path.open(encoding="utf-8", newline="\n") as text:
        first = islice(text.readlines(2 * MAX_LINE), lines)
        return [line.rstrip("\n").replace("\r", " ") for line in first]


def open_table(
    db: Database, file: Staged, named: list[str], separator: str | None = None, quotes: bool = True
) -> RawTable:
    """Finds a file's columns. `named` are the column names that the user gave.

    A `separator` of None is inferred. Without `quotes`, double quotes are ordinary characters.
    """
    if file.kind == "parquet":
        with naming_file_in_errors(file):
            parquet = parquet_columns(db, file.path)
        table = RawTable(file, parquet.names, parquet.cells, parquet.rows)
        return replace(table, moments=parquet.moments, float_limits=parquet.float_limits)
    if file.kind == "json array":
        return _json_array(db, file)
    if file.kind == "netflix":
        return _delimited(file, NETFLIX_LAYOUT)
    lines = head(file)
    if file.kind == "sheet":
        return _sheet(file, lines, named)
    start = "".join("".join(lines[:20]).split())[:3]
    objects = sum(line.startswith('{"') and line.endswith("}") for line in lines)
    if start.startswith('{"') or 2 * objects > len(lines):
        return _json_lines(file)
    if start.startswith(("{'", "{u'", "[{'", "[{u")):
        raise ToccfError(
            f"{file.label} holds Python literals, which are not JSON; convert each line with "
            "json.dumps(ast.literal_eval(line))."
        )
    layout = find_layout(lines, file.label, separator, named, quotes)
    return _delimited(_with_single_spaces(file) if layout.aligned else file, layout)


def _with_single_spaces(file: Staged) -> Staged:
    path = file.path.with_suffix(".squeezed")
    with (
        file.path.open(encoding="utf-8", newline="\n") as lines,
        path.open("w", encoding="utf-8", newline="") as copy,
    ):
        copy.writelines(squeezed(line.rstrip("\n")) + "\n" for line in lines)
    return replace(file, path=path)


def _sheet(file: Staged, lines: list[str], named: list[str]) -> RawTable:
    """Opens a sheet's CSV copy, and leaves out any columns of notes to the right of its table."""
    with file.path.open(encoding="utf-8", newline="") as text:
        width = len(next(csv.reader(text), []))
    if width == 1:
        raise ToccfError(
            f"{file.label} has a single column; give the user, the item and the time one each."
        )
    layout = find_layout(lines, file.label, ",", named)
    table = _delimited(file, replace(layout, width=width))
    return replace(table, cells=table.cells[: layout.width])


def _delimited(file: Staged, layout: Layout) -> RawTable:
    """Opens a text file whose separator and header are known."""
    quote = literal('"' if layout.quoted else "")
    columns = ", ".join(f"c{n}: 'VARCHAR'" for n in range(layout.width))
    rows = f"""read_csv({file_literal(file.path)}, auto_detect = false, header = false,
        delim = {literal(layout.separator)}, quote = {quote}, escape = {quote}, new_line = '\\n',
        skip = {layout.skip}, columns = {{{columns}}}, max_line_size = {4 * MAX_LINE},
        buffer_size = {8 * MAX_LINE}, compression = 'none', hive_partitioning = false, {_IGNORE}"""
    cells = [f"nullif(trim(c{n}), '')" if file.spaced else f"c{n}" for n in range(layout.width)]
    return RawTable(file, layout.names, cells, rows, layout)


def _json_lines(file: Staged) -> RawTable:
    keys: dict[str, None] = {}
    for line in head(file, SAMPLE_ROWS):
        try:
            keys.update(dict.fromkeys(json.loads(line).keys()))
        except (ValueError, AttributeError, RecursionError):
            continue  # reported with its line when the whole file is read
    if not 0 < len(keys) <= MAX_COLUMNS:
        raise ToccfError(
            f"{file.label} is not JSON Lines or a JSON array; it needs one object for each row, "
            f"with at most {MAX_COLUMNS:,} keys."
        )
    rows = f"""read_ndjson_objects({file_literal(file.path)}, compression = 'uncompressed',
        hive_partitioning = false, ignore_errors = true)"""
    return _json_objects(file, list(keys), rows)


def _json_array(db: Database, file: Staged) -> RawTable:
    rows = f"""read_json_objects({file_literal(file.path)}, format = 'array',
        compression = 'uncompressed', hive_partitioning = false)"""
    with naming_file_in_errors(file):
        key_rows = db.execute(f"SELECT json_keys(json) FROM {rows} LIMIT {SAMPLE_ROWS}").fetchall()
    keys = list(dict.fromkeys(key for (row,) in key_rows for key in row or ()))
    if len(keys) > MAX_COLUMNS:
        raise ToccfError(f"{file.label} has over {MAX_COLUMNS:,} keys; keep only those needed.")
    return _json_objects(file, keys, rows)


def _json_objects(file: Staged, keys: list[str], rows: str) -> RawTable:
    pointers = ("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
    cells = [f"nullif(json_extract_string(json, {literal(p)}), '')" for p in pointers]
    return RawTable(file, keys, cells, rows, unparsed="NOT coalesce(json LIKE '{%', false)")


@contextmanager
def naming_file_in_errors(file: Staged) -> Iterator[None]:
    """Turns a DuckDB error that the file's content caused into a message that names the file."""
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        # Damaged Parquet fails with errors of any class.
        bad_text = isinstance(error, duckdb.InvalidInputException | duckdb.ConversionException)
        if not (bad_text or file.kind == "parquet"):
            raise
        cause = first_line(error).replace(str(file.path), file.label)
        raise ToccfError(
            f"{file.label} is truncated or damaged ({cause}); get a fresh copy."
        ) from None
