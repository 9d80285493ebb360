"""Writes an Excel workbook's sheets as CSV, which is then read like any other text."""

import csv
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from toccf_cli.data.read.columns import advice, listed
from toccf_cli.data.read.dialect import MAX_COLUMNS
from toccf_cli.data.read.id_text import id_text
from toccf_cli.data.read.sources import BROKEN, Walk, broken
from toccf_cli.errors import ToccfError, nearest

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_CELLS = 30_000_000  # in the rectangle around a sheet's values, which is held in memory whole
FILLED_CELL = re.compile(rb'[<:]c [^>]*?(?<= )r="([A-Z]{1,7})(\d{1,10})"[^>]*(?<!/)>')


def sheets_as_csv(
    path: Path, label: str, wanted: Sequence[str], walk: Walk
) -> Iterator[tuple[str, Path]]:
    """Yields the names and copies of the `wanted` sheets, or of the only one that holds a table.

    `label` names the workbook in errors. `walk` gives the copies' paths, and limits unpacked bytes.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_size(path, label, walk)
        with CalamineWorkbook.from_path(path) as book:
            sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            names = [_named(name, [sheet.name for sheet in sheets], label) for name in wanted]
            visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            load_sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
            chosen = map(load_sheet, dict.fromkeys(names or visible))
            for sheet in chosen if wanted else [_only(chosen, visible, label, walk)]:
                yield sheet.name, _write(sheet, walk.new_copy())
    except (*BROKEN, CalamineError, RuntimeError, NotImplementedError) as error:
        raise broken(label, error) from None


def _named(wanted: str, names: list[str], label: str) -> str:
    """Returns the name of the sheet that `wanted` means, or refuses an unknown one."""
    for name in names:  # Excel itself tells no two names apart by case
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    raise ToccfError(
        f"{label} has no sheet {wanted!r}; its sheets are {listed(names)}, of which "
        f"{nearest(wanted, names or [''])!r} is nearest."
    )


def _only(
    sheets: Iterator["CalamineSheet"], names: list[str], label: str, walk: Walk
) -> "CalamineSheet":
    """Returns the one sheet with a table. Those narrower than `walk.least_columns` hold notes."""
    tables: list[CalamineSheet] = []
    notes: list[CalamineSheet] = []
    for sheet in (sheet for sheet in sheets if sheet.height):
        (tables if sheet.width >= walk.least_columns else notes).append(sheet)
        if len(tables) > 1:
            break
    if not (tables or notes):
        raise ToccfError(f"{label} is empty; name a workbook with one event on each row.")
    if len(tables or notes) > 1:
        raise ToccfError(
            f"{label} has the sheets {listed(names)}; give `prepare` a --sheet for each that "
            f"holds events, as in {advice('sheet', (tables or notes)[0].name)}, or save one sheet "
            "on its own."
        )
    walk.left_out += [f"sheet {sheet.name}" for sheet in notes if tables]
    return (tables or notes)[0]


def _check_size(path: Path, label: str, walk: Walk) -> None:
    """Refuses a huge sheet: calamine takes memory for every cell, and cannot be stopped."""
    with zipfile.ZipFile(path) as archive:
        walk.charge(sum(entry.file_size for entry in archive.infolist()), label)
        for entry in archive.infolist():
            width = height = 0
            with archive.open(entry) as member:  # zipfile reads no more than the declared size
                overlap = b""
                for block in iter(partial(member.read, 1 << 20), b""):
                    cells = FILLED_CELL.findall(overlap + block)
                    overlap = block[-200:]
                    width = max([width, *map(_column_number, {column for column, _ in cells})])
                    height = max([height, *map(int, {row for _, row in cells})])
                    if width > MAX_COLUMNS or width * height > MAX_CELLS:
                        raise ToccfError(
                            f"A sheet in {label} reaches column {width:,} and row {height:,}, past "
                            f"the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells; clear "
                            "any stray cells, or save it as CSV."
                        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _write(sheet: "CalamineSheet", path: Path) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in sheet.iter_rows() if sheet.height else ():
            writer.writerow([cell if type(cell) is str else _cell_text(cell) for cell in row])
    return path


def _cell_text(cell: object) -> str | None:
    if isinstance(cell, datetime) and cell.microsecond % 1000:
        # Excel stores a time as a float of days, which is not exact below a millisecond.
        cell += timedelta(microseconds=round(cell.microsecond, -3) - cell.microsecond)
    return id_text(cell)
