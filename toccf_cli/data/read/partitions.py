"""Reads the columns that Spark, Hive and DuckDB write into the names of a file's folders."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.columns import USUAL_NAMES, plain
from toccf_cli.data.read.database import literal
from toccf_cli.data.read.tables import RawTable

MISSING = ("", "__HIVE_DEFAULT_PARTITION__", "NULL")
DATE_PARTS = ("year", "month", "day")


def folder_values(folders: Sequence[str]) -> dict[str, str]:
    """Returns the columns that folder names such as `year=2024` give to a file's rows."""
    values = {}
    for folder in folders:
        name, equals, value = folder.partition("=")
        if equals:
            values[unquote(name)] = unquote(value)
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", folder):
            values["date"] = folder
    parts = {name.lower(): value for name, value in values.items()}
    if "dt" in parts:
        values.setdefault("date", parts["dt"])
    if all(part in parts for part in DATE_PARTS):
        values.setdefault("date", "-".join(parts[part] for part in DATE_PARTS))
    return values


def with_folder_columns(table: RawTable, options: DataOptions) -> RawTable:
    """Adds the folders' columns that an option names, or that give a missing user, item or time."""
    values, present = folder_values(table.file.folders), set(map(plain, table.names))
    wanted = set(map(plain, options.column_names()))
    for role in ("user", "item", "time") if table.names else ():
        name_sets = USUAL_NAMES[role]
        if getattr(options, role) is None and not any(present & usual for usual in name_sets):
            wanted = wanted.union(*name_sets)
    added = {name: value for name, value in values.items() if plain(name) in wanted - present}
    if not added:
        return table
    names = table.names or [f"column {n + 1}" for n in range(len(table.cells))]
    cells = ["NULL::VARCHAR" if value in MISSING else literal(value) for value in added.values()]
    return replace(table, names=[*names, *added], cells=table.cells + cells)
