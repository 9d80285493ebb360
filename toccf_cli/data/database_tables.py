"""Names the rows of a database, and tells a database from any other source."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toccf_cli.addresses import POSTGRES, SERVER, is_url, refuse_password
from toccf_cli.errors import UsageError

Engine = Literal["PostgreSQL", "SQLite", "DuckDB"]

FILE_STARTS: dict[Engine, bytes] = {"SQLite": rb"SQLite format 3\0", "DuckDB": rb"(?s).{8}DUCK\W"}
NEW_FILES: dict[str, Engine] = {
    **dict.fromkeys([".sqlite", ".sqlite3", ".db"], "SQLite"),
    **dict.fromkeys([".duckdb", ".ddb"], "DuckDB"),
}


@dataclass(frozen=True)
class DatabaseTable:
    """A table of a database, or the rows that a query gives."""

    engine: Engine
    location: str  # a URL or a file's path
    table: str | None = None
    query: str | None = None

    def __str__(self) -> str:
        rows = "the query" if self.table is None else f"table {self.table!r}"
        return f"{rows} of {self.location}"


def engine_of(location: str) -> Engine | None:
    """Returns the kind of database at a URL or in a file, and None for any other source."""
    like_address = re.match(SERVER, location) or re.match(r"\w\w+:.*@", location)
    if is_url(location) or (like_address and not os.path.lexists(location)):
        refuse_password(location)
        if re.match(POSTGRES, location):
            return "PostgreSQL"
        raise UsageError(
            "toccf cannot open an address of that kind. Write PostgreSQL's as "
            "postgresql://USER@HOST:PORT/DATABASE, and name any file, SQLite's and DuckDB's too, "
            "by its path."
        )
    with suppress(OSError, RuntimeError):  # which whoever opens the file reports
        path = Path(location).expanduser()
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(16)
            return next(
                (name for name, start in FILE_STARTS.items() if re.match(start, head)), None
            )
    return None


def database_table(
    location: str, table: str | None, query: str | None, flags: str = "--"
) -> DatabaseTable | None:
    """Returns None unless `location` is a database. `flags` is how the two options' flags start."""
    if (engine := engine_of(location)) is None:
        return None
    if table is not None and query is not None:
        raise UsageError(f"Give {flags}table or {flags}query, and not both.")
    if table is None and query is None:
        raise UsageError(
            f"{location} is a database; choose its rows with {flags}table NAME or {flags}query SQL."
        )
    return DatabaseTable(engine, location, table, query)


def catalog_source(
    location: str | None, table: str | None, query: str | None
) -> str | DatabaseTable | None:
    """Returns what --catalog, --catalog-table and --catalog-query name together."""
    found = database_table(location, table, query, "--catalog-") if location else None
    if found is None and (table, query) != (None, None):
        flag = "--catalog-query" if table is None else "--catalog-table"
        raise UsageError(f"{flag} needs a database; name one with --catalog, or leave it out.")
    return found or location
