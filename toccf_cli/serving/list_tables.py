"""Replaces a database's table by lists, in one transaction.

The lists come in blocks of rows, each of which maps the columns' names to arrays.
"""

import logging
import re
from collections.abc import Iterable, Mapping
from itertools import chain

from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.interactions import Array
from toccf_cli.data.read.columns import listed
from toccf_cli.data.read.database import identifier
from toccf_cli.data.read.databases.connection import Connection
from toccf_cli.data.read.databases.opening import connect
from toccf_cli.errors import ToccfError, UsageError

log = logging.getLogger(__name__)

# The columns that flags add to the lists, and that may therefore come and go between two runs.
OPTIONAL_COLUMNS = r"title|repeat|rest|bias|because_\d+(_title)?|contribution_\d+"
MAX_NAME_BYTES = 63  # PostgreSQL would cut a longer name short


def write_table(out: DatabaseTable, blocks: Iterable[Mapping[str, Array]]) -> int:
    """Writes the blocks in place of the table's rows, and returns how many there were."""
    blocks, count = iter(blocks), 0
    if (first := next(blocks, None)) is None:
        raise ToccfError(f"There are no rows to write to {out}; widen the selection.")
    with connect(out, writing=True) as database:
        table = _empty_table(database, {name: _sql_type(cells) for name, cells in first.items()})
        for block in chain([first], blocks):
            if len(block["rank"]):
                database.insert(table, block)
                count += len(block["rank"])
    log.info("Wrote %s rows to %s.", f"{count:,}", out)
    return count


def _sql_type(column: Array) -> str:
    if column.dtype.kind == "f":
        return "REAL" if column.dtype.itemsize == 4 else "DOUBLE PRECISION"
    return "INTEGER" if column.dtype.kind in "iu" else "TEXT"


def _empty_table(database: Connection, types: Mapping[str, str]) -> str:
    """Creates or empties the table, gives it these columns, and returns its name as SQL.

    An existing table is emptied instead of dropped, so that it keeps its grants, indexes and views.
    """
    out, columns = database.target, {name: f"{identifier(name)} {types[name]}" for name in types}
    if (existing := database.find(out.table or "")) is None:
        table = _new_name(database, out.table or "")
        database.execute(f"CREATE TABLE {table} ({', '.join(columns.values())})")
        return table
    if existing.is_view:
        raise ToccfError(f"toccf will not replace {out}, which is a view; give another --table.")
    cursor = database.execute(f"SELECT * FROM {existing.sql} LIMIT 0")
    present = [column[0] for column in cursor.description]
    if _required(present) != _required(types):
        raise ToccfError(
            f"toccf will not replace {out}, which does not hold such lists: its columns are "
            f"{listed(present)}, and not {listed(_required(types))}. Give another --table, or drop "
            "that one yourself."
        )
    database.lock(existing.sql)
    for name in (name for name in present if name not in types):
        database.drop_column(existing, name)
    for name in (name for name in types if name not in present):
        database.execute(f"ALTER TABLE {existing.sql} ADD COLUMN {columns[name]}")
    database.execute(f"DELETE FROM {existing.sql}")
    return existing.sql


def _required(names: Iterable[str]) -> list[str]:
    """Returns the column names without the optional ones."""
    return [name for name in names if not re.fullmatch(OPTIONAL_COLUMNS, name)]


def _new_name(database: Connection, name: str) -> str:
    """Returns the name as SQL. What precedes a dot is a schema, if the database has that one."""
    schema, _, table = name.partition(".")
    parts = [schema, table] if table and schema in database.schemas() else [name]
    if not name.isprintable() or not 0 < len(parts[-1].encode()) <= MAX_NAME_BYTES:
        raise UsageError(f"--table {name!r} must have 1 to {MAX_NAME_BYTES} printable bytes.")
    return ".".join(map(identifier, parts))
