"""Puts each stream in the scratch folder as Parquet, or as UTF-8 text with plain line ends."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from toccf_cli.data.database_tables import DatabaseTable, database_table
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.databases.opening import save_rows
from toccf_cli.data.read.decoding import JSON_ARRAY, plain_blocks, text_blocks
from toccf_cli.data.read.sources import Walk, streams
from toccf_cli.data.read.workbooks import sheets_as_csv
from toccf_cli.errors import ToccfError

NETFLIX_START = rb"(\xef\xbb\xbf)?\s*\d+:[\r\n]"


@dataclass
class Staged:
    """Describes a file in the scratch folder that DuckDB can read, and where it came from."""

    path: Path
    kind: Literal["text", "parquet", "netflix", "json array", "workbook", "sheet"]
    label: str  # how messages name the original
    container: str | None = None  # the folder or archive in which the original was found
    folders: tuple[str, ...] = ()  # the names of the folders that the original is in
    spaced: bool = False  # whether cells may need trimming, which takes a fifth of a scan's time
    has_quotes: bool = False
    # The Netflix Prize's thousands of files share one copy. This has each one's offset and label.
    pieces: list[tuple[int, str]] = field(default_factory=list)

    def place(self, offset: int) -> str:
        """Returns the user's file and line that became this byte of the copy."""
        pieces = self.pieces or [(0, self.label)]
        start, label = pieces[bisect_right(pieces, offset, key=lambda piece: piece[0]) - 1]
        line = 1
        with self.path.open("rb") as file:
            file.seek(start)
            while block := file.read(min(1 << 20, offset - file.tell())):
                line += block.count(b"\n")
        return f"{label}, line {line}"

    @property
    def is_blank(self) -> bool:
        """Says whether the file is empty, or holds just a little white space."""
        return self.path.stat().st_size < 100 and not self.path.read_bytes().strip()


def stage(
    names: list[str],
    walk: Walk,
    options: DataOptions,
    digest: Callable[[bytes], None] = lambda _: None,
) -> list[Staged]:
    """Puts the rows of each named file, folder, glob or database in the scratch folder.

    `digest` is called with every block of bytes, so that the caller can hash the source.
    """
    staged: list[Staged] = []
    netflix: Staged | None = None
    movies: set[bytes] = set()
    bar = tqdm(desc="Reading", unit="B", unit_scale=True, disable=None, leave=False, delay=1)

    def surveyed(blocks: Iterator[bytes], file: Staged) -> Iterator[bytes]:
        """Passes the blocks on, while it hashes them and notes any spaces and quotes."""
        digesting = None
        for block in blocks:
            if digesting:
                digesting.result()  # so that blocks cannot pile up
            digesting = pool.submit(digest, block)
            file.spaced = file.spaced or b" " in block or not block.isascii()
            file.has_quotes = file.has_quotes or b'"' in block
            bar.update(len(block))
            yield block

    tables = [database_table(name, options.table, options.query) for name in names]
    files = [name for name, table in zip(names, tables, strict=True) if table is None]
    staged += [stage_table(table, walk.new_copy(), digest) for table in tables if table]
    with bar, ThreadPoolExecutor(1) as pool:
        for stream in streams(files, walk):
            path = walk.new_copy()
            file = Staged(path, "text", stream.label, stream.container, stream.folders)
            decoded = text_blocks(stream, options.encoding, not options.no_quotes)
            if stream.is_workbook or stream.file.peek(5).startswith((b"PAR1\x15", b"PAR1\0")):
                file.kind = "workbook" if stream.is_workbook else "parquet"
                staged.append(file)
                _append(surveyed(iter(partial(stream.file.read, 1 << 20), b""), file), path)
            elif re.match(NETFLIX_START, stream.file.peek(100)):
                if netflix is None:
                    netflix = Staged(path, "netflix", stream.container or stream.label)
                    staged.append(netflix)
                start = netflix.path.stat().st_size if netflix.pieces else 0
                netflix.pieces.append((start, stream.label))
                blocks = _with_movie_column(decoded, movies, stream.label)
                _append(surveyed(blocks, netflix), netflix.path)
            else:
                staged.append(file)
                if stream.path and not options.encoding:
                    # Most large logs need no change, and are then neither decoded nor copied.
                    size = sum(map(len, surveyed(plain_blocks(stream.file), file)))
                    if _link_or_copy(stream.path, size, path):
                        continue
                _append(surveyed(decoded, file), path)
                with path.open("rb") as copy:
                    if re.match(JSON_ARRAY.encode(), copy.read(1 << 16)):
                        file.kind = "json array"
    return [table for file in staged for table in _sheets(file, walk, options.sheet)]


def stage_table(
    table: DatabaseTable, path: Path, digest: Callable[[bytes], None] = lambda _: None
) -> Staged:
    """Stages a database's rows as a Parquet file, so that they are read as a file would be.

    `digest` is as in `stage`.
    """
    save_rows(table, path)
    with path.open("rb") as copy:
        for block in iter(partial(copy.read, 1 << 20), b""):
            digest(block)
    return Staged(path, "parquet", str(table))


def _sheets(file: Staged, walk: Walk, sheets: list[str]) -> list[Staged]:
    """Returns a workbook's sheets as files, and any other file as it is."""
    if file.kind != "workbook":
        return [file]
    path = file.path.rename(file.path.with_suffix(".xlsx"))
    return [
        replace(file, path=copy, kind="sheet", label=f"sheet {name!r} of {file.label}", spaced=True)
        for name, copy in sheets_as_csv(path, file.label, sheets, walk)
    ]


def _append(blocks: Iterable[bytes], path: Path) -> None:
    with path.open("ab") as copy:
        for block in blocks:
            copy.write(block)


def _link_or_copy(original: Path, size: int, path: Path) -> bool:
    """Puts the original's first `size` bytes at `path`, and says whether that is a link."""
    if size == original.stat().st_size:
        with suppress(OSError):  # not every file system has links
            path.symlink_to(original)
            return True
    with original.open("rb") as file:
        _append((file.read(min(1 << 20, size - n)) for n in range(0, size, 1 << 20)), path)
    return False


def _with_movie_column(blocks: Iterator[bytes], seen: set[bytes], label: str) -> Iterator[bytes]:
    """Moves the ID in each of Netflix's `<movie>:` lines to a last column of the rows below it.

    Each such line is left empty, so that line numbers stay right. `seen` collects the movies.
    """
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
    """Replaces the line end of each row by `ending`, and leaves empty lines as they are."""
    if rows.startswith(b"\n") or b"\n\n" in rows:
        return re.sub(rb"(?<=[^\n])\n", ending, rows)
    return rows.replace(b"\n", ending)
