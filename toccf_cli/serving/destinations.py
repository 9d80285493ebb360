"""Decides where lists go: to standard output, a file, or a database's table."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from toccf_cli.data.database_tables import NEW_FILES, DatabaseTable, engine_of
from toccf_cli.errors import UsageError
from toccf_cli.serving.list_files import Columns, output_format, write_blocks
from toccf_cli.serving.list_tables import write_table


def list_writer(
    out: str | None, table: str | None, form: str | None, raw: bool
) -> Callable[[Iterable[Columns]], int]:
    """Checks the output options, and returns a function that writes lists and counts their rows.

    The arguments are the values of --out, --table, --format and --raw. With `raw`, CSV cells that
    a spreadsheet would run as formulas are not escaped.
    """
    path = None if out is None or out == "-" else Path(out)
    engine = (engine_of(out) or NEW_FILES.get(path.suffix.lower())) if out and path else None
    if out is None or engine is None:
        if table is not None:
            raise UsageError(
                "--table needs a database; give --out a postgresql:// URL, or a file that ends in "
                ".sqlite or .duckdb."
            )
        return partial(write_blocks, path, form=output_format(path, form), raw=raw)
    if table is None:
        raise UsageError(f"{out} is a database; name the table for the lists with --table NAME.")
    if form is not None:
        raise UsageError("--format does not apply to a database; leave it out.")
    return partial(write_table, DatabaseTable(engine, out, table))
