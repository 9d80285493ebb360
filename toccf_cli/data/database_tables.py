"""Describes a table or query in a database, and tells databases from other sources."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toccf_cli.addresses import POSTGRES, SERVER, is_url, refuse_password, with_home
from toccf_cli.errors import UsageError

Engine = Literal["PostgreSQL", "SQLite", "DuckDB"]

# These patterns match the first bytes of a database file.
FILE_STARTS: dict[Engine, bytes] = {"SQLite": rb"SQLite format 3\0", "DuckDB": rb"(?s).{8}DUCK\W"}
# A file that does not exist yet gets its engine from its suffix.
NEW_FILES: dict[str, Engine] = {
    **dict.fromkeys([".sqlite", ".sqlite3", ".db"], "SQLite"),
    **dict.fromkeys([".duckdb", ".ddb"], "DuckDB"),
}


@dataclass(frozen=True)
class DatabaseTable:
    """Identifies a table of a database, or the result of a query."""

    engine: Engine
    location: str  # a URL or a file's path
    table: str | None = None
    query: str | None = None

    def __str__(self) -> str:
        rows = "the query" if self.table is None else f"table {self.table!r}"
        return f"{rows} of {self.location}"


def engine_of(location: str) -> Engine | None:
    """Returns the kind of database at a URL or in a file, or None for any other path.

    It refuses a URL that is not PostgreSQL's, or that holds a password.
    """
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
    with suppress(OSError):  # the file's reader reports these later
        path = Path(with_home(location))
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
    """Returns the chosen table or query, or None if `location` is not a database.

    `flags` is the prefix of the two flags in error messages, such as "--catalog-".
    """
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
    """Combines --catalog, --catalog-table and --catalog-query into a path or a database table."""
    database = database_table(location, table, query, "--catalog-") if location else None
    if database is None and (table, query) != (None, None):
        flag = "--catalog-query" if table is None else "--catalog-table"
        raise UsageError(f"{flag} needs a database; name one with --catalog, or leave it out.")
    return database or location
