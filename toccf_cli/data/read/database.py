"""Sets up DuckDB to stay offline, use UTC, keep within a memory limit and obey Ctrl-C."""

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb

from toccf_cli import atomic, machine
from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError

Database = duckdb.DuckDBPyConnection

MAX_MEMORY = 1_500_000_000  # bytes; past its limit, DuckDB spills into the scratch folder
THREAD_MEMORY = MAX_MEMORY // 8  # each thread holds read buffers, which count against that limit


def literal(text: str) -> str:
    """Returns `text` as an SQL string, whatever it holds."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(name: str) -> str:
    """Returns a table's or a column's name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """Returns SQL for a path to read, in which DuckDB finds no wildcard and no URL."""
    return literal(glob.escape(os.fspath(path.absolute())))


def first_line(error: Exception) -> str:
    """Returns an error's first line without its full stop, to quote within a message."""
    return str(error).partition("\n")[0].rstrip(".")


@contextmanager
def session(parent: Path | None = None) -> Iterator[tuple[Database, Path]]:
    """Yields a connection and a scratch folder in `parent`, and removes both at the end."""
    # DuckDB gets at most half of the memory, since its results are copied into NumPy arrays.
    memory = min(MAX_MEMORY, max(THREAD_MEMORY, machine.usable_memory() // 2))
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=parent) as name:
        scratch = Path(name).absolute()
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": f"{memory}B",
            "temp_directory": os.fspath(scratch / "spill"),
            "threads": min(machine.usable_cores(), memory // THREAD_MEMORY),
        }
        try:
            with duckdb.connect(config=config) as db:
                db.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
                db.execute("SET enable_progress_bar = false")
                yield db, scratch
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise ToccfError(
                f"Working in {scratch.parent} failed ({first_line(error)}); "
                "check that it is writable and that disk and memory are not full."
            ) from None
        except (RuntimeError, duckdb.InterruptException) as error:
            if "interrupt" in str(error).lower():
                raise KeyboardInterrupt from None
            raise


def fetch(db: Database, query: str) -> list[Array]:
    """Returns the query's columns as arrays."""
    return list(db.execute(query).fetchnumpy().values())


def copy_to_parquet(db: Database, query: str, path: Path) -> None:
    # Trying to dictionary-encode a column with many values, such as times, takes a third of the
    # writing time, so the limit makes DuckDB give up early.
    options = "FORMAT parquet, DICTIONARY_SIZE_LIMIT 1000"
    db.execute(f"COPY ({query}) TO {literal(os.fspath(path.absolute()))} ({options})")


def write_parquet(
    path: Path, chunks: Iterable[dict[str, Array]], casts: Mapping[str, str] | None = None
) -> None:
    """Writes chunks that have the same columns as one file, atomically. Object arrays become text.

    `casts` has SQL that converts some of the columns, with {} in the place of the column.
    """
    with atomic.replacing(path) as target, session(path.parent) as (db, scratch):
        db.execute("SET threads = 1")  # keeps the order without holding rows back
        pieces: list[Path] = []
        for chunk in chunks:
            columns = {
                name: array.astype(object) if array.dtype.kind in "UT" else array
                for name, array in chunk.items()
            }
            db.register("chunk", {f"c{n}": array for n, array in enumerate(columns.values())})
            select = ", ".join(
                (casts or {}).get(name, "{}").format(f"c{n}{'::VARCHAR' * (array.dtype == object)}")
                + f" AS {identifier(name)}"
                for n, (name, array) in enumerate(columns.items())
            )
            pieces.append(scratch / f"{len(pieces)}.parquet")
            copy_to_parquet(db, f"SELECT {select} FROM chunk", pieces[-1])
        if not pieces:
            raise ToccfError(f"There are no rows to write to {path}; widen the selection.")
        files = ", ".join(map(file_literal, pieces))
        copy_to_parquet(db, f"FROM read_parquet([{files}], hive_partitioning = false)", target)
