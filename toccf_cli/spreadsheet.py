"""CSV whose text stays text when a spreadsheet opens it, and reads back to the same text."""

import csv
import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TextIO

log = logging.getLogger(__name__)

# Leading apostrophes count too, so that `'=x` and a guarded `=x` stay distinct.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    runs = _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text)
    return "'" + text if runs else text


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text


def note_guarded() -> None:
    log.info(
        "Cells that a spreadsheet would run as formulas got a leading apostrophe; "
        "--raw turns that off."
    )


def write_csv(
    out: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]], raw: bool = False
) -> None:
    """Write floats at full precision, and guard text cells unless `raw`."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(header)
    guarded, rows = False, iter(rows)
    while batch := list(islice(rows, 20_000)):
        # IDs repeat, so each distinct text is looked at once.
        texts = () if raw else {cell for row in batch for cell in row if type(cell) is str}
        risky: dict[object, str] = {text: guard(text) for text in texts if _FORMULA.match(text)}
        guarded = guarded or any(text != safe for text, safe in risky.items())
        writer.writerows(
            [[risky.get(cell, cell) for cell in row] for row in batch] if risky else batch
        )
    if guarded:
        note_guarded()
