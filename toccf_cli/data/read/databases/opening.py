"""Opens a database of any kind, and copies its rows to a Parquet file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from toccf_cli import atomic
from toccf_cli.addresses import with_home
from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.read.databases.connection import Connection
from toccf_cli.data.read.databases.files import connect_duckdb, connect_sqlite
from toccf_cli.errors import ToccfError, needs_extra, suggestion

MOST_SHOWN = 30  # the most tables that an error message lists


@contextmanager
def connect(target: DatabaseTable, writing: bool = False) -> Iterator[Connection]:
    """Yields a connection to `target`'s database, in a transaction, read-only unless `writing`.

    What is written takes effect only if the block succeeds.
    """
    with ExitStack() as stack:
        if target.engine == "PostgreSQL":
            with needs_extra("postgres", "PostgreSQL"):
                from toccf_cli.data.read.databases import postgres
            yield stack.enter_context(postgres.connect(target, writing))
            return
        path = Path(with_home(target.location)).resolve()
        if writing and not (path.exists() and path.stat().st_size):
            path = stack.enter_context(atomic.replacing(path))
            path.unlink(missing_ok=True)  # DuckDB takes an empty file for a damaged one
        open_file = connect_sqlite if target.engine == "SQLite" else connect_duckdb
        yield stack.enter_context(open_file(target, path, writing))


def save_rows(source: DatabaseTable, path: Path) -> None:
    """Streams a table, or a query's rows, into a Parquet file."""
    with connect(source) as database:
        if source.table is None:
            query = (source.query or "").strip().rstrip(";")
        elif table := database.find(source.table):
            query = f"SELECT * FROM {table.sql}"
        else:
            names = sorted(table.names[0] for table in database.tables())
            remedy = suggestion(source.table, names) if names else "check the database's name."
            if len(names) > MOST_SHOWN and remedy.startswith("choose"):
                remedy = "check its name, and write SCHEMA.NAME for one of another schema."
            raise ToccfError(f"{source.location} has no table {source.table!r}; {remedy}")
        database.save(query, path)
