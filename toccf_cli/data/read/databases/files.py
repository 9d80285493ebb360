"""Reads and writes the databases that are files: SQLite's and DuckDB's."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.interactions import Array
from toccf_cli.data.read.database import Database, identifier, literal, session, write_parquet
from toccf_cli.data.read.databases.connection import (
    Connection,
    Table,
    failure,
    rows_of,
    text_batches,
)

REMEDY = "check that the file is whole, that you may use it, and that no other program locks it"
BUSY_SECONDS = 30  # how long SQLite waits for another writer
LONG_NUMBERS = ("HUGEINT", "UHUGEINT", "BIGNUM")  # Parquet would round these


@dataclass
class SQLite(Connection):
    """Holds a connection to a SQLite file."""

    file: sqlite3.Connection

    def execute(self, sql: str) -> Any:
        return self.file.execute(sql)

    def tables(self) -> list[Table]:
        query = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view')"
        return [Table("main", name, True, kind == "view") for name, kind in self.execute(query)]

    def schemas(self) -> list[str]:
        return ["main"]

    def save(self, query: str, path: Path) -> None:
        """Writes the rows of one SELECT to a Parquet file, and refuses any other statement."""
        # Only a SELECT is valid as a subquery. That rules out VACUUM INTO, which writes a new file
        # even on a read-only connection.
        cursor = self.execute(f"SELECT * FROM ({query}\n)")
        write_parquet(path, text_batches(cursor, self.target))

    def insert(self, table: str, block: Mapping[str, Array]) -> None:
        """Adds rows, given as arrays by column name. `table` is already quoted for SQL."""
        names, marks = ", ".join(map(identifier, block)), ", ".join("?" * len(block))
        self.file.executemany(f"INSERT INTO {table} ({names}) VALUES ({marks})", rows_of(block))


@dataclass
class DuckDB(Connection):
    """Holds a connection to a DuckDB file."""

    db: Database

    def execute(self, sql: str) -> Any:
        return self.db.execute(sql)

    def tables(self) -> list[Table]:
        query = """SELECT table_schema, table_name, table_schema = 'main', table_type = 'VIEW'
            FROM information_schema.tables WHERE table_catalog = current_database()"""
        return [Table(*row) for row in self.execute(query).fetchall()]

    def schemas(self) -> list[str]:
        query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return [name for (name,) in self.execute(query).fetchall()]

    def save(self, query: str, path: Path) -> None:
        """Writes the rows of one SELECT to a Parquet file, and refuses any other statement."""
        kinds = [statement.type for statement in self.db.extract_statements(query)]
        if kinds != [duckdb.StatementType.SELECT]:
            raise duckdb.InvalidInputException("it is not one SELECT")
        rows = self.db.sql(query)
        columns = (
            f"#{n + 1}{'::VARCHAR' * (str(kind) in LONG_NUMBERS)} AS {identifier(name)}"
            for n, (name, kind) in enumerate(zip(rows.columns, rows.types, strict=True))
        )
        rows.project(", ".join(columns)).write_parquet(str(path))

    def insert(self, table: str, block: Mapping[str, Array]) -> None:
        """Adds rows, given as arrays by column name. `table` is already quoted for SQL."""
        self.db.register("toccf_block", dict(block))
        self.execute(f"INSERT INTO {table} BY NAME FROM toccf_block")

    def drop_column(self, table: Table, name: str) -> None:
        """Drops a column. The table's indexes would block that, so they are dropped and rebuilt."""
        query = """SELECT index_name, sql FROM duckdb_indexes()
            WHERE database_name = current_database() AND schema_name = ? AND table_name = ?"""
        indexes = self.db.execute(query, [table.schema, table.name]).fetchall()
        for index, _ in indexes:
            self.execute(f"DROP INDEX {identifier(table.schema)}.{identifier(index)}")
        super().drop_column(table, name)
        for _, sql in indexes:
            self.execute(sql)


@contextmanager
def connect_sqlite(target: DatabaseTable, path: Path, writing: bool) -> Iterator[Connection]:
    """Opens a SQLite file, and turns the driver's errors into a `ToccfError` naming `target`."""
    address = f"{path.as_uri()}?mode={'rwc' if writing else 'ro'}"
    try:
        with closing(sqlite3.connect(address, BUSY_SECONDS, uri=True)) as file:
            file.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield SQLite(target, file)
            file.commit()
    except sqlite3.Error as error:
        raise failure(target, writing, error, REMEDY) from None


@contextmanager
def connect_duckdb(target: DatabaseTable, path: Path, writing: bool) -> Iterator[Connection]:
    """Opens a DuckDB file, and turns the driver's errors into a `ToccfError` naming `target`."""
    with session() as (db, _):
        try:
            options = "TYPE duckdb" + ", READ_ONLY" * (not writing)
            db.execute(f"ATTACH {literal(str(path))} AS toccf_file ({options})")
            db.execute("USE toccf_file").begin()
            yield DuckDB(target, db)
            db.commit().execute("USE memory; DETACH toccf_file")
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            raise failure(target, writing, error, REMEDY) from None
