"""Put each stream in the scratch folder as Parquet, or as UTF-8 text with plain line ends."""

import io
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from toccf_cli.data.read.sources import Stream, Walk, streams
from toccf_cli.errors import ToccfError, UsageError

MAX_LINE = 1_000_000  # characters


@dataclass
class Staged:
    path: Path
    kind: Literal["text", "parquet", "netflix"]
    label: str
    container: str | None = None
    spaced: bool = False  # whether any cell could be padded; trimming is a fifth of a scan's time
    has_quotes: bool = False
    # Netflix's thousands of files share one copy; this lists where each starts in it.
    pieces: list[tuple[int, str]] = field(default_factory=list)

    def place(self, offset: int) -> str:
        """The user's file and line that became this byte of the copy."""
        pieces = self.pieces or [(0, self.label)]
        start, label = pieces[bisect_right(pieces, offset, key=lambda piece: piece[0]) - 1]
        line = 1
        with self.path.open("rb") as file:
            file.seek(start)
            while block := file.read(min(1 << 20, offset - file.tell())):
                line += block.count(b"\n")
        return f"{label}, line {line}"


def stage(
    names: list[str],
    search: Walk,
    encoding: str | None,
    digest: Callable[[bytes], None] = lambda _: None,
) -> list[Staged]:
    """`digest` is given every block in order, on a second core."""
    staged: list[Staged] = []
    netflix: Staged | None = None
    movies: set[bytes] = set()
    bar = tqdm(desc="Reading", unit="B", unit_scale=True, disable=None, leave=False, delay=1)

    def surveyed(blocks: Iterator[bytes], file: Staged) -> Iterator[bytes]:
        digesting = None
        for block in blocks:
            if digesting:
                digesting.result()  # so that blocks cannot pile up
            digesting = pool.submit(digest, block)
            file.spaced = file.spaced or b" " in block or not block.isascii()
            file.has_quotes = file.has_quotes or b'"' in block
            bar.update(len(block))
            yield block

    with bar, ThreadPoolExecutor(1) as pool:
        for stream in streams(names, search):
            search.copies += 1
            path = search.scratch / f"source-{search.copies}"
            if stream.file.peek(5).startswith((b"PAR1\x15", b"PAR1\0")):
                staged.append(Staged(path, "parquet", stream.label, stream.container))
                _append(surveyed(iter(partial(stream.file.read, 1 << 20), b""), staged[-1]), path)
                continue
            blocks = _whole_lines(stream, encoding)
            first = next(blocks, b"")
            blocks = chain([first], blocks)
            if re.match(rb"\s*\d+:\n", first):
                if netflix is None:
                    netflix = Staged(path, "netflix", stream.container or stream.label)
                    staged.append(netflix)
                start = netflix.path.stat().st_size if netflix.pieces else 0
                netflix.pieces.append((start, stream.label))
                blocks = _with_movie_column(blocks, movies, stream.label)
                _append(surveyed(blocks, netflix), netflix.path)
            else:
                staged.append(Staged(path, "text", stream.label, stream.container))
                blocks = surveyed(blocks, staged[-1])
                if stream.path:
                    _link_or_copy(blocks, stream.path, path)
                else:
                    _append(blocks, path)
    return staged


def _append(blocks: Iterable[bytes], path: Path) -> None:
    with path.open("ab") as copy:
        for block in blocks:
            copy.write(block)


def _link_or_copy(blocks: Iterator[bytes], original: Path, path: Path) -> None:
    """Most large logs need no change, and copying one takes a tenth of `prepare`'s time."""
    with original.open("rb") as file:
        alike, changed = [], b""
        for block in blocks:
            if file.read(len(block)) != block:
                changed = block
                break
            alike.append(len(block))
        if not changed and not file.read(1):
            with suppress(OSError):  # not every file system has links
                path.symlink_to(original)
                return
        file.seek(0)
        _append(chain(map(file.read, alike), [changed], blocks), path)


def _whole_lines(stream: Stream, encoding: str | None) -> Iterator[bytes]:
    """The text as UTF-8, in blocks that end at a line end."""
    try:
        text = io.TextIOWrapper(stream.file, encoding or "utf-8")
    except LookupError:
        raise UsageError(
            f"--encoding {encoding!r} is unknown; try cp1252, latin-1 or utf-16."
        ) from None
    try:
        while block := text.read(MAX_LINE):
            block += text.readline(MAX_LINE + 1)
            if "\ufeff" in block:  # files joined with `cat` have a byte-order mark each
                block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            if "\0" in block:
                raise ToccfError(
                    f"{stream.label} has NUL characters, so it is not plain text; remove them, "
                    "or if it is UTF-16, give --encoding utf-16-le."
                )
            # Only a block's last line can be longer than one read.
            if len(block) - block.rfind("\n", 0, -1) - 2 > MAX_LINE:
                raise ToccfError(
                    f"{stream.label} has a line of over {MAX_LINE:,} characters; "
                    "a log must hold one event on each line."
                )
            yield (block if block.endswith("\n") else block + "\n").encode()
    except UnicodeError:
        raise ToccfError(
            f"{stream.label} is not {encoding or 'UTF-8'} text; save it as UTF-8, or give "
            "its --encoding to `prepare` or `recommend` (Excel writes cp1252 or utf-16)."
        ) from None


def _with_movie_column(blocks: Iterator[bytes], seen: set[bytes], label: str) -> Iterator[bytes]:
    """Netflix's `<movie>:` lines become a last column; an empty line keeps the numbering."""
    ending = b"\n"
    for block in blocks:
        *sections, rest = block.split(b":\n")
        for section in sections:
            rows, newline, movie = section.rpartition(b"\n")
            if not movie.strip().isdigit():  # a malformed row, for the reader to report
                yield _end_rows(rows + newline, ending) + movie + b":\n"
                continue
            if movie in seen:
                raise ToccfError(
                    f"{label} repeats movie {movie.decode()}; pass only one copy of the ratings."
                )
            seen.add(movie)
            yield _end_rows(rows + newline, ending) + b"\n"
            ending = b"," + movie + b"\n"
        yield _end_rows(rest, ending)


def _end_rows(rows: bytes, ending: bytes) -> bytes:
    if rows.startswith(b"\n") or b"\n\n" in rows:
        return re.sub(rb"(?<=[^\n])\n", ending, rows)
    return rows.replace(b"\n", ending)
