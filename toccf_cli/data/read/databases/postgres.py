"""Reads and writes PostgreSQL through psycopg, whose libpq finds the password by itself."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.interactions import Array
from toccf_cli.data.read.database import first_line, identifier, write_parquet
from toccf_cli.data.read.databases.connection import (
    Connection,
    Table,
    failure,
    rows_of,
    text_batches,
)
from toccf_cli.data.read.id_text import id_text, text_sql
from toccf_cli.errors import ToccfError

# Rows are fetched as text. For each PostgreSQL type, this DuckDB SQL converts that text, in the
# place of {}, to what a Parquet export of the column would hold.
CASTS = {
    "timestamptz": "try_cast({} AS TIMESTAMPTZ)",
    "timestamp": "try_cast({} AS TIMESTAMP)",
    "date": "try_cast({} AS DATE)",
    "float4": "{}::FLOAT",
    "float8": "{}::DOUBLE",
    "numeric": text_sql("nullif({}, 'NaN')", "DECIMAL"),
    "numeric[]": "translate({}, '{{}}', '[]')",
    "bpchar": "rtrim({})",  # char(n) pads its text
}
# psycopg leaves these types as the text that the server sent. Python's types are slower, and lack
# values such as `infinity`.
AS_SERVED: tuple[str, ...] = (
    "timestamptz",
    "timestamp",
    "date",
    "time",
    "timetz",
    "interval",
    "json",
    "jsonb",
)
AS_SERVED += ("numeric", "numeric[]", "uuid")
TABLES = """
    SELECT nspname::text, relname::text, pg_table_is_visible(c.oid), relkind NOT IN ('r', 'p')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'"""


@dataclass
class Postgres(Connection):
    """Holds a connection to a PostgreSQL server."""

    server: psycopg.Connection[Any]

    def execute(self, sql: str) -> Any:
        return self.server.execute(sql)

    def tables(self) -> list[Table]:
        return [Table(*row) for row in self.execute(TABLES)]

    def schemas(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT nspname::text FROM pg_namespace")]

    def save(self, query: str, path: Path) -> None:
        """Writes the rows of one SELECT to a Parquet file, and refuses any other statement."""
        oid = self.server.adapters.types.get_oid
        for name in AS_SERVED:
            self.server.adapters.register_loader(oid(name), TextLoader)
        self.execute("SET LOCAL DateStyle = ISO; SET LOCAL cursor_tuple_fraction = 1")
        casts = {oid(name): sql for name, sql in CASTS.items()}
        # A named cursor leaves the rows on the server, and takes nothing but a single SELECT.
        with self.server.cursor("toccf") as cursor:
            columns = cursor.execute(query).description or []
            typed = {c.name: casts[c.type_code] for c in columns if c.type_code in casts}
            write_parquet(path, text_batches(cursor, self.target, _as_text), typed)

    def insert(self, table: str, block: Mapping[str, Array]) -> None:
        """Adds rows, given as arrays by column name. `table` is already quoted for SQL."""
        names = ", ".join(map(identifier, block))
        with self.server.cursor().copy(f"COPY {table} ({names}) FROM STDIN") as copy:
            for row in rows_of(block):
                copy.write_row(row)

    def lock(self, table: str) -> None:
        """Locks a table against other writers until the transaction ends."""
        self.execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")  # this mode still allows reads


def _as_text(value: object) -> str | None:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False, default=id_text)
    return id_text(value)


@contextmanager
def connect(target: DatabaseTable, writing: bool) -> Iterator[Connection]:
    """Connects to a PostgreSQL server, and turns the driver's errors into `ToccfError`."""
    try:
        server = psycopg.connect(
            target.location, client_encoding="utf8", fallback_application_name="toccf"
        )
    except psycopg.Error as error:
        raise ToccfError(
            f"Cannot connect to {target.location} ({first_line(error)}); check the address, that "
            "the server runs, and the password in PGPASSWORD or ~/.pgpass."
        ) from None
    with closing(server):  # which rolls back whatever was not committed
        try:
            server.read_only = not writing
            yield Postgres(target, server)
            if writing:
                server.commit()
        except psycopg.Error as error:
            if server.broken:
                raise ToccfError(
                    f"The connection to {target.location} was lost ({first_line(error)}). Nothing "
                    "is half written; run the command again once the server is back."
                ) from None
            raise failure(target, writing, error, "check the rights of the URL's user") from None
