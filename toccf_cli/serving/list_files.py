"""Writes blocks of lists as CSV, JSON Lines or Parquet, as they are computed."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from toccf_cli import atomic
from toccf_cli.data.interactions import Array
from toccf_cli.data.read.database import write_parquet
from toccf_cli.errors import UsageError
from toccf_cli.spreadsheet import CsvCells, all_plain

log = logging.getLogger(__name__)

Columns = dict[str, Array]  # a block of rows, as columns by name; an object array holds text

FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
REMEMBERED_TEXTS = 100_000  # IDs and titles repeat, so each is escaped about once


def output_format(out: Path | None, asked: str | None) -> str:
    """Returns the format that was asked for, or else the one that the file's ending implies.

    An `out` of None means standard output.
    """
    if out is None or _is_stream(out):
        if asked == "parquet" or (out and not asked and out.suffix.lower() == ".parquet"):
            raise UsageError("Parquet cannot go to standard output or a pipe; give --out FILE.")
        return asked or FORMATS.get(out.suffix.lower() if out else "", "csv")
    if asked is None and out.suffix.lower() not in FORMATS:
        raise UsageError(f"--out {out} should end in {', '.join(FORMATS)}; or give --format.")
    return asked or FORMATS[out.suffix.lower()]


def write_blocks(out: Path | None, blocks: Iterable[Columns], form: str, raw: bool) -> int:
    """Writes the blocks and returns the number of rows. A file appears only once it is complete.

    `form` is "csv", "jsonl" or "parquet". With `raw`, CSV cells that a spreadsheet would run as
    formulas are not escaped.
    """
    count = 0

    def counted() -> Iterator[Columns]:
        nonlocal count
        for block in blocks:
            count += len(block["rank"])
            yield block

    texts = _json_lines(counted()) if form == "jsonl" else _csv_lines(counted(), raw)
    encoded = map(str.encode, texts)  # UTF-8 and bare line feeds, whatever the locale
    if out is None:
        sys.stdout.buffer.writelines(encoded)
    elif _is_stream(out):
        with out.open("wb") as stream:
            stream.writelines(encoded)
    else:
        target = out.resolve()  # so that a link keeps pointing at the new file
        if form == "parquet":
            write_parquet(target, counted())
        else:
            with atomic.replacing(target) as scratch, scratch.open("wb") as file:
                file.writelines(encoded)
        log.info("Wrote %s rows to %s.", f"{count:,}", out)
    return count


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def _csv_lines(blocks: Iterable[Columns], raw: bool) -> Iterator[str]:
    cell_of = lru_cache(REMEMBERED_TEXTS)(CsvCells(raw))

    def cells_of(texts: list[str]) -> Iterable[str]:
        # A large catalogue would overflow the cache, so texts that need no escaping bypass it.
        return texts if all_plain(texts) else map(cell_of, texts)

    for number, block in enumerate(blocks):
        if number == 0:
            yield ",".join(block) + "\n"
        yield _fill(",".join(map(_placeholder, block.values())) + "\n", block, cells_of)


def _json_lines(blocks: Iterable[Columns]) -> Iterator[str]:
    encode = lru_cache(REMEMBERED_TEXTS)(json.JSONEncoder(ensure_ascii=False).encode)
    for block in blocks:
        members = (f'"{name}": {_placeholder(column)}' for name, column in block.items())
        yield _fill("{{" + ", ".join(members) + "}}\n", block, partial(map, encode))


def _placeholder(column: Array) -> str:
    # Nine digits identify a float32 exactly, and take a third of the time of Python's seventeen.
    return "{:.9}" if column.dtype == "float32" else "{}"


def _fill(line: str, block: Columns, escape: Callable[[list[str]], Iterable[str]]) -> str:
    """Fills the template `line` for all rows at once, several times faster than a CSV writer."""
    count, width = len(block["rank"]), len(block)
    cells: list[Any] = [None] * (count * width)
    for place, column in enumerate(block.values()):
        values = column.tolist()
        cells[place::width] = escape(values) if column.dtype == object else values
    return (line * count).format(*cells)
