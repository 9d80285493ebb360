"""Turns a stream's text into blocks of UTF-8 with Unix line ends.

Python's universal newlines are not used, since they also change a carriage return inside a quoted
cell, and so could merge two IDs. DuckDB cannot read a file whose line ends are mixed.
"""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from toccf_cli.data.read.sources import Stream
from toccf_cli.errors import ToccfError, UsageError

MAX_LINE = 1_000_000  # characters
JSON_ARRAY = r'\s*\[\s*\{\s*"'
MAX_CELL_LINES = 100  # the most lines added to a block so that it ends outside a quoted cell

NEITHER_QUOTE_NOR_RETURN = bytes(set(range(256)) - set(b'"\r'))
QUOTED_CELL_OR_RETURN = re.compile(
    rb'((?<![^,;|\t\r\n]) *"(?:[^"]++|"")*+" *(?![^,;|\t\r\n]))|\r\n?'
)


class WrongEncoding(ToccfError):
    """Reports that a file's bytes are not text in the encoding that it was read with."""

    def __init__(self, label: str, encoding: str | None) -> None:
        self.cause = f"{label} is not {encoding or 'UTF-8'} text"
        super().__init__(
            f"{self.cause}; save it as UTF-8, or give its encoding. Excel's files need "
            "`--encoding cp1252`, or `--encoding utf-16` for Unicode text."
        )


def plain_blocks(file: "io.BufferedReader[Any]") -> Iterator[bytes]:
    """Yields a file's first blocks while they need no change, and leaves it just after them."""
    while block := file.read(MAX_LINE // 2) + file.readline(MAX_LINE // 2):
        is_clean_utf8 = block.isascii() or not re.search(
            "[\ufeff\ufffd]", block.decode(errors="replace")
        )
        has_plain_ends = block.endswith(b"\n") and b"\r" not in block
        # A JSON array is left to `text_blocks`, which checks its end.
        if not (is_clean_utf8 and has_plain_ends) or b"\0" in block or re.match(rb"\s*\[", block):
            file.seek(-len(block), io.SEEK_CUR)
            return
        yield block


def text_blocks(stream: Stream, encoding: str | None, quotes: bool) -> Iterator[bytes]:
    """Yields blocks that end at a line end, except in a JSON array, which may be one long line.

    With `quotes`, a line end inside a quoted cell is left as it is.
    """
    try:
        text = io.TextIOWrapper(stream.file, encoding or "utf-8", newline="")
    except LookupError:
        raise UsageError(
            f"--encoding {encoding!r} is unknown; try cp1252, latin-1 or utf-16."
        ) from None
    try:
        block = text.read(MAX_LINE).removeprefix("\ufeff")
        read_blocks = _array if re.match(JSON_ARRAY, block) else _lines
        for piece in read_blocks(block, text, stream.label):
            if "\0" in piece:
                raise ToccfError(
                    f"{stream.label} has NUL characters, so it is not plain text; remove them, "
                    "or if it is UTF-16, give `--encoding utf-16-le`."
                )
            yield _plain_ends(piece.encode(), quotes and read_blocks is _lines)
    except UnicodeError:
        raise WrongEncoding(stream.label, encoding) from None


def _array(block: str, text: io.TextIOBase, label: str) -> Iterator[str]:
    """Yields a JSON array in blocks, starting with `block`, and refuses one that is cut off."""
    last = ""
    while block:
        last = block.rstrip()[-1:] or last
        yield block
        block = text.read(MAX_LINE)
    if last != "]":  # DuckDB accepts an array that is cut off after a comma
        raise ToccfError(f"{label} is a JSON array that is cut off; get a fresh copy.")


def _lines(block: str, text: io.TextIOBase, label: str) -> Iterator[str]:
    """Yields blocks of whole lines, starting with `block`."""
    lines = iter(lambda: text.readline(MAX_LINE + 2), "")
    while block:
        block = _checked(block + next(lines, ""), label)
        if "\r" in block and '"' in block and block.count('"') % 2:
            rest_of_cell = []
            for line in islice(lines, MAX_CELL_LINES):
                rest_of_cell.append(_checked(line, label))
                if line.count('"') % 2:
                    break
            block += "".join(rest_of_cell)
        if "\ufeff" in block:  # files joined with `cat` have a byte-order mark each
            block = re.sub("(?<![^\r\n])\ufeff", "", block)
        yield block if block.endswith(("\n", "\r")) else block + "\n"
        block = text.read(MAX_LINE)


def _checked(block: str, label: str) -> str:
    """Refuses a very long line. Only a block's last line can be longer than one read."""
    end = len(block) - block.endswith(("\n", "\r")) - block.endswith("\r\n")
    start = block.rfind("\n", 0, end) + 1
    if end - max(start, block.rfind("\r", start, end) + 1) > MAX_LINE:
        raise ToccfError(
            f"{label} has a line of over {MAX_LINE:,} characters; "
            "a log must hold one event on each line."
        )
    return block


def _plain_ends(block: bytes, quotes: bool) -> bytes:
    """Makes every line end a line feed. With `quotes`, those inside a quoted cell are kept."""
    if b"\r" not in block:
        return block
    if quotes and b'"' in block:
        quotes_and_returns = block.translate(None, NEITHER_QUOTE_NOR_RETURN)
        # The regex is slow, so run it only if a carriage return may lie between quotes.
        if b'"' in quotes_and_returns.replace(b'""', b""):
            return QUOTED_CELL_OR_RETURN.sub(lambda match: match[1] or b"\n", block)
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
