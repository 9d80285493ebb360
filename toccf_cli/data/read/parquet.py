"""Gives SQL for a Parquet file's columns, as text and as times."""

from dataclasses import dataclass
from pathlib import Path

from toccf_cli.data.read.database import Database, file_literal
from toccf_cli.data.read.id_text import text_sql

MAX_DIGITS = 38  # DuckDB rounds a longer decimal to a float
FLOAT_LIMITS = {"FLOAT": 2**24, "DOUBLE": 2**53}


@dataclass(frozen=True)
class ParquetColumns:
    """Holds the SQL that reads a Parquet file's rows and columns."""

    names: list[str]
    cells: list[str]  # SQL for each column as text
    # SQL for the columns that are stored as times, and whether each has a zone
    moments: dict[int, tuple[str, bool]]
    rows: str  # SQL for the file as a table
    float_limits: dict[int, int]  # for floats, the size from which they round whole numbers


def parquet_columns(db: Database, path: Path) -> ParquetColumns:
    """Looks up a Parquet file's schema, and returns the SQL for each of its columns."""
    query = f"FROM parquet_schema({file_literal(path)}) WHERE precision > {MAX_DIGITS}"
    long_decimals: list[int] = []
    if db.execute(query).fetchone():
        path, long_decimals = _with_long_decimals_as_text(path)
    source = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
    schema = [row[:2] for row in db.execute(f"DESCRIBE FROM {source}").fetchall()]
    cells, moments = [], {}
    for n, (_, kind) in enumerate(schema):
        cells.append(text_sql(f"c{n}", "DECIMAL" if n in long_decimals else kind))
        if kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]"):
            cast = "::TIMESTAMPTZ" * (kind == "TIMESTAMPTZ_NS")
            moments[n] = (f"epoch_us(c{n}{cast})", "TZ" in kind or "ZONE" in kind)
    rows = f"{source} AS parquet({', '.join(f'c{n}' for n in range(len(schema)))})"
    limits = {n: FLOAT_LIMITS[kind] for n, (_, kind) in enumerate(schema) if kind in FLOAT_LIMITS}
    return ParquetColumns([name for name, _ in schema], cells, moments, rows, limits)


def _with_long_decimals_as_text(path: Path) -> tuple[Path, list[int]]:
    """Returns a copy of the file with its long decimals as text, and which columns those are."""
    from arro3.core import DataType, RecordBatch, RecordBatchReader
    from arro3.io import read_parquet, write_parquet

    batches, copy = read_parquet(path), path.with_suffix(".exact")
    schema = batches.schema
    long = [n for n, kind in enumerate(schema.types) if DataType.is_decimal256(kind)]
    for n in long:
        schema = schema.set(n, schema.field(n).with_type(DataType.string()))
    converted = [
        RecordBatch.from_arrays(
            [column.cast(kind) for column, kind in zip(batch.columns, schema.types, strict=True)],
            schema=schema,
        )
        for batch in batches
    ]
    write_parquet(RecordBatchReader.from_batches(schema, converted), copy)
    return copy, long
