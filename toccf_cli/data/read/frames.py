"""Stages a pandas or Polars frame as a Parquet file, so that it is read as a file would be."""

from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

import duckdb

from toccf_cli.data.read.database import Database, first_line
from toccf_cli.data.read.id_text import id_text
from toccf_cli.data.read.staging import Staged
from toccf_cli.errors import ToccfError, UsageError


class Frame(Protocol):
    """Stands for a pandas or Polars DataFrame, without importing either library."""

    @property
    def columns(self) -> Any: ...


def stage_frame(db: Database, frame: Any, scratch: Path) -> Staged:
    """Writes a data frame to a Parquet file, so that it is read as any other source."""
    path = scratch / "frame.parquet"
    libraries = {
        cls.__module__.partition(".")[0]
        for cls in type(frame).__mro__
        if cls.__name__ == "DataFrame"
    }
    try:
        if "polars" in libraries:  # DuckDB would need PyArrow to read it directly
            frame.write_parquet(path)
        elif "pandas" in libraries:
            db.from_df(_with_mixed_columns_as_text(frame)).write_parquet(str(path))
        else:
            raise UsageError(
                f"A {type(frame).__name__} is not a log or a table; pass a file, or a pandas or "
                "Polars DataFrame."
            )
    except duckdb.Error as error:
        raise ToccfError(
            f"The data frame cannot be read ({first_line(error)}); pass only the columns needed."
        ) from None
    return Staged(path, "parquet", "the data frame")


def _with_mixed_columns_as_text(frame: Any) -> Any:
    """Turns columns of mixed types into text, since DuckDB would pick one type and alter values."""
    frame = frame.copy(deep=False)
    for n, dtype in enumerate(frame.dtypes):
        if str(dtype) == "object":
            kinds = set(map(type, frame.iloc[:, n].dropna()))
            if len(kinds) > 1 or kinds & {Decimal, int}:
                frame.isetitem(n, frame.iloc[:, n].map(id_text))
    return frame
