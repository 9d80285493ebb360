"""Keeps a running record of how each final model did on the events that came after its fit."""

from pathlib import Path

from toccf_cli import atomic
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json, write_json
from toccf_cli.store.result_store import Row, csv_text

COLUMNS = (
    *("dataset", "cut", "until", "model", "baseline", "group", "users", "metric", "k", "value"),
    *("low", "high", "params", "rules"),
)


def read_refresh_record(dataset: Dataset) -> list[Row]:
    """Returns the rows, oldest first. They outlive every version of the data."""
    return read_json(_path(dataset))["rows"] if _path(dataset).exists() else []


def extend_refresh_record(dataset: Dataset, rows: list[Row], raw: bool) -> None:
    """Adds rows, in place of any that the same period got before a kill or a rollback.

    With `raw`, the CSV file's cells that look like formulas are not escaped.
    """
    if rows:
        cuts = {row["cut"] for row in rows}
        rows = [row for row in read_refresh_record(dataset) if row["cut"] not in cuts] + rows
        write_json(_path(dataset), {"rows": rows})
        atomic.write_text(record_files(dataset)[1], csv_text(COLUMNS, rows, raw))


def record_files(dataset: Dataset) -> tuple[Path, Path]:
    """Returns the stored rows' file and the CSV file. They hold means over users, and no ID."""
    return _path(dataset), dataset.folder / "results" / "refresh.csv"


def _path(dataset: Dataset) -> Path:
    return dataset.folder / "results" / "stored" / "refresh.json"
