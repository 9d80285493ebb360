"""A staged file of any format as a table of text cells."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import duckdb

from toccf_cli.data.read.database import Database, file_literal, first_line, literal
from toccf_cli.data.read.dialect import MAX_COLUMNS, SAMPLE_LINES, Layout, find_layout
from toccf_cli.data.read.id_text import text_sql
from toccf_cli.data.read.staging import MAX_LINE, Staged
from toccf_cli.errors import ToccfError

NETFLIX_LAYOUT = Layout(",", False, 4, ["user", "rating", "date", "movie"])


@dataclass(frozen=True)
class RawTable:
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


def open_table(db: Database, file: Staged, separator: str | None, named: list[str]) -> RawTable:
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


def _delimited(file: Staged, layout: Layout) -> RawTable:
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
    return RawTable(file, list(keys), cells, rows, unparsed="NOT coalesce(json LIKE '{%', false)")


def _parquet(db: Database, file: Staged) -> RawTable:
    source = f"read_parquet({file_literal(file.path)}, hive_partitioning = false)"
    with blaming(file):
        schema = [row[:2] for row in db.execute(f"DESCRIBE FROM {source}").fetchall()]
    cells, moments = [], {}
    for n, (_, kind) in enumerate(schema):
        cells.append(text_sql(f"c{n}", kind))
        if kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]"):
            moments[n] = f"epoch_us(c{n})"
    rows = f"{source} AS parquet({', '.join(f'c{n}' for n in range(len(schema)))})"
    return RawTable(file, [name for name, _ in schema], cells, rows, moments=moments)


@contextmanager
def blaming(file: Staged) -> Iterator[None]:
    """Names the file in the failures that its content can cause."""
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
