"""Writes CSV that a spreadsheet will not run as formulas, and that toccf reads back unchanged."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, TextIO

log = logging.getLogger(__name__)

# Leading apostrophes count too, so that `'=x` and a guarded `=x` stay distinct.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Python 3.11's csv module would leave a lone \r unquoted, which starts a new row for its readers.
_NEEDS_QUOTES = re.compile(r'[",\n\r]')
_FORMULA_AFTER_NUL = re.compile("\0" + _FORMULA.pattern)

BATCH_ROWS = 20_000


def guard(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def unguard(text: str) -> str:
    """Removes the apostrophe that `guard` added, if it added one."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text


def all_plain(texts: Iterable[str]) -> bool:
    """Tells whether no text needs quotes or `guard`. One search is far quicker than one each."""
    joined = "\0" + "\0".join(texts)
    return not (_NEEDS_QUOTES.search(joined) or _FORMULA_AFTER_NUL.search(joined))


class CsvCells:
    """Turns text into CSV cells. Unless `raw`, it applies `guard` and logs the first change."""

    def __init__(self, raw: bool) -> None:
        self._raw = raw
        self._noted = False

    def __call__(self, text: str) -> str:
        """Returns the text as a cell, in quotes if CSV needs them."""
        safe = text if self._raw else guard(text)
        if safe != text and not self._noted:
            self._noted = True
            log.info(
                "Cells that a spreadsheet would run as formulas got a leading apostrophe; "
                "--raw turns that off."
            )
        return '"' + safe.replace('"', '""') + '"' if _NEEDS_QUOTES.search(safe) else safe


def write_csv(
    out: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]], raw: bool = False
) -> None:
    """Writes rows as CSV, with floats at full precision and None as an empty cell.

    With `raw`, text that looks like a formula gets no apostrophe from `guard`.
    """
    cell_of = CsvCells(raw)
    lines: Iterable[Sequence[object]] = chain([header], rows)
    while batch := list(islice(lines, BATCH_ROWS)):
        # IDs repeat, so each distinct text is looked at once.
        texts = {cell for row in batch for cell in row if isinstance(cell, str)}
        cells: dict[Any, str] = {None: ""} | {text: cell_of(text) for text in texts}
        out.writelines(",".join(map(str, map(cells.get, row, row))) + "\n" for row in batch)
