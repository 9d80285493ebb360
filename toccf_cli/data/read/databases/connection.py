"""Defines the interface that every kind of database implements, and finds a table by its name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.interactions import Array
from toccf_cli.data.read.database import first_line, identifier
from toccf_cli.data.read.id_text import id_text
from toccf_cli.errors import ToccfError

BATCH_ROWS = 50_000


class Table(NamedTuple):
    """Identifies a table or an SQL view in a database."""

    schema: str
    name: str
    is_default: bool  # whether SQL may name it without its schema
    is_view: bool

    @property
    def sql(self) -> str:
        """Returns the name with its schema, quoted for SQL."""
        return f"{identifier(self.schema)}.{identifier(self.name)}"

    @property
    def names(self) -> list[str]:
        """Returns the names by which --table may call it, the shortest first."""
        return [self.name] * self.is_default + [f"{self.schema}.{self.name}"]


@dataclass
class Connection(ABC):
    """Holds an open database, within one transaction."""

    target: DatabaseTable  # the table or query that the user named

    @abstractmethod
    def execute(self, sql: str) -> Any:
        """Runs one statement, and returns a DB-API cursor."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """Returns the tables and SQL views of every schema."""

    @abstractmethod
    def schemas(self) -> list[str]:
        """Returns the names of the database's schemas."""

    @abstractmethod
    def save(self, query: str, path: Path) -> None:
        """Streams the rows of one SELECT into a Parquet file, and refuses any other statement."""

    @abstractmethod
    def insert(self, table: str, block: Mapping[str, Array]) -> None:
        """Adds rows, given as arrays by column name, to the table whose SQL name is `table`."""

    def lock(self, table: str) -> None:  # noqa: B027 (a file is locked as a whole)
        """Locks a table against other writers until the transaction ends."""

    def drop_column(self, table: Table, name: str) -> None:
        self.execute(f"ALTER TABLE {table.sql} DROP COLUMN {identifier(name)}")

    def find(self, name: str) -> Table | None:
        """Finds a table by its exact name, or else by the only one that differs just in case."""
        tables = sorted(self.tables(), key=lambda table: table.name != name)
        exact = [table for table in tables if name in table.names]
        alike = [table for table in tables if name.lower() in map(str.lower, table.names)]
        return exact[0] if exact else alike[0] if len(alike) == 1 else None


def text_batches(
    cursor: Any, target: DatabaseTable, as_text: Callable[[Any], str | None] = id_text
) -> Iterator[dict[str, Array]]:
    """Yields a DB-API cursor's rows in batches of text columns. No rows give one empty batch.

    `target` is named in errors. `as_text` converts the cells that are neither `str` nor `int`.
    """
    names = [column[0] for column in cursor.description]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ToccfError(f"{twice[0]!r} names two columns in {target}; rename one with AS.")

    def as_texts(cells: Iterable[Any]) -> Array:
        # Most cells are text or whole numbers, which need no look at their value.
        return np.array([str(c) if type(c) in (str, int) else as_text(c) for c in cells], object)

    while True:
        rows: Sequence[Sequence[Any]] = cursor.fetchmany(BATCH_ROWS)
        yield {name: as_texts(map(itemgetter(n), rows)) for n, name in enumerate(names)}
        if len(rows) < BATCH_ROWS:
            return


def rows_of(block: Mapping[str, Array]) -> Iterator[tuple[Any, ...]]:
    """Turns arrays by column name into rows of Python values."""
    return zip(*(column.tolist() for column in block.values()), strict=True)


def failure(target: DatabaseTable, writing: bool, error: Exception, remedy: str) -> ToccfError:
    """Turns a driver's error into one for the user, which ends with the advice in `remedy`."""
    if target.query is not None:
        remedy = f"give a single SELECT that only reads, and {remedy}"
    verb = "write" if writing else "read"
    return ToccfError(f"Cannot {verb} {target} ({first_line(error)}); {remedy}.")
