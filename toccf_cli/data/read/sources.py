"""Turns what the user named (files, folders, globs, archives, stdin) into streams of plain bytes.

Nothing is extracted under its own name, so no archive can write outside the scratch folder.
fsspec is not used, since it unpacks by a file's suffix, which standard input and many exports lack.
"""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import IO, Any

from toccf_cli.addresses import with_home
from toccf_cli.data.database_tables import FILE_STARTS
from toccf_cli.errors import ToccfError, UsageError

MAX_EXPANSION = 200  # times an archive's size; logs compress 3 to 30 times
BASE_ALLOWANCE = 64 << 20  # any archive may expand to this, however small it is
MAX_DEPTH = 4  # levels of archives and compression inside one another
MAX_MEMBERS = 100_000

LOG_SUFFIXES = {"", ".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".log"}
LOG_SUFFIXES |= {".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx", ".xlsm"}
# These are opened too, to be refused: leaving one out of a folder would lose its events.
LOG_SUFFIXES |= {".xls", ".xlsb", ".ods", ".zst", ".7z", ".rar", ".avro", ".orc", ".feather"}
LOG_SUFFIXES |= {".arrow", ".db", ".sqlite", ".sqlite3", ".duckdb", ".pkl", ".tab", ".psv"}
DOCUMENT_SUFFIXES = {".md", ".rst", ".pdf", ".html", ".docx", ".png", ".jpg", ".svg", ".crc"}
DOCUMENT_SUFFIXES |= {".py", ".ipynb", ".sh", ".pl", ".yaml", ".yml", ".toml", ".md5", ".sha256"}
NOT_A_LOG = r"readme|licen[cs]e|thumbs\.db|desktop\.ini|_(success|started|committed|.*metadata)"
JOB_FOLDERS = ("_temporary", "_spark_metadata")
# These table formats keep deleted and outdated rows in their files. Each is known by a marker path.
TABLE_FORMATS = {
    "Delta Lake": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json",
}
# The first bytes of formats that toccf cannot read.
OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a Zstandard, 7z or RAR archive",
    rb"ARROW1\0|Obj\x01|ORC[\0-\x08\n\x11]": "an Arrow, Avro or ORC file",
    rb"\x80[\x02-\x05]|\x93NUMPY|\x89HDF": "a pickle, NumPy or HDF5 file",
}
ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz"}
DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
# The errors that unpacking a damaged or truncated file raises.
BROKEN = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@dataclass
class Stream:
    """Holds the unpacked bytes of one file, and where the file was found."""

    label: str  # how messages name it
    file: "io.BufferedReader[Any]"
    container: str | None  # the folder or archive in which it was found
    path: Path | None = None  # the file that holds just these bytes, if there is one
    folders: tuple[str, ...] = ()  # the names of the folders that it is in
    is_workbook: bool = False


@dataclass
class Walk:
    """Tracks one walk through the user's files: what was left out, and how much was unpacked."""

    patterns: tuple[str, ...] | None  # for a known data set, globs for the only files to read
    scratch: Path
    least_columns: int = 1  # a workbook's sheet with fewer columns is taken for notes
    left_out: list[str] = field(default_factory=list)  # documents and notes that were skipped
    unknown: list[str] = field(default_factory=list)  # left out, though they may hold events
    allowance: int = BASE_ALLOWANCE  # the bytes that may still be unpacked
    members: int = 0  # the archive entries seen so far
    copies: int = 0  # the scratch files named so far

    def new_copy(self) -> Path:
        """Returns a new path in the scratch folder."""
        self.copies += 1
        return self.scratch / f"source-{self.copies}"

    def charge(self, unpacked: int, label: str) -> None:
        """Takes `unpacked` bytes off the allowance, and refuses the file if that runs out."""
        self.allowance -= unpacked
        if self.allowance < 0:
            raise ToccfError(
                f"{label} expands to over {MAX_EXPANSION} times its size, which no real log "
                "does; if you trust it, unpack it yourself, or save it as CSV, and pass the result."
            )

    def wants(self, name: str) -> bool:
        """Says whether to read a file from a folder or an archive, and notes those left out."""
        path = PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", name.lower()))
        if any(part.startswith((".", "__macosx", "~$", *JOB_FOLDERS)) for part in path.parts):
            return False
        if path.suffix in ARCHIVE_SUFFIXES:
            return True
        if self.patterns:
            return any(fnmatch(path.name, pattern) for pattern in self.patterns)
        if re.match(NOT_A_LOG, path.name) or path.suffix in DOCUMENT_SUFFIXES:
            self.left_out.append(name)
            return False
        # A rotated log ends in a number or a date.
        is_log = path.suffix in LOG_SUFFIXES or re.fullmatch(r"\.[\d_-]+", path.suffix)
        if not is_log or path.name.startswith("_"):
            self.unknown.append(name)
            return False
        return True


class Metered(io.RawIOBase):
    """Reads `file`, names it in any failure, and counts its bytes towards the walk's allowance.

    Each byte adds `rate` to the allowance: -1 for unpacked bytes, `MAX_EXPANSION` for piped input,
    whose size is not known beforehand, and 0 for bytes that are counted elsewhere.
    """

    def __init__(self, file: IO[bytes], label: str, walk: Walk, rate: int = -1) -> None:
        self.file, self.label, self.walk, self.rate = file, label, walk, rate

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.file.read(len(buffer))
        except (*BROKEN, OSError) as error:
            raise broken(self.label, error) from None
        buffer[: len(data)] = data
        self.walk.charge(-self.rate * len(data), self.label)
        return len(data)


def broken(label: str, error: Exception) -> ToccfError:
    """Returns the error for a damaged file, which messages call `label`."""
    return ToccfError(f"{label} is truncated or damaged ({error}); get a fresh copy.")


def streams(names: list[str], walk: Walk) -> Iterator[Stream]:
    """Yields a stream for each file in `names`, which are paths, globs, or `-` for stdin.

    Each stream must be read before the next is asked for.
    """
    seen: set[Path] = set()
    for name in names:
        has_stream = False
        for stream in _stdin(walk) if name == "-" else _named(name, walk, seen):
            has_stream = True
            yield stream
        if not has_stream:
            wanted = " or ".join(walk.patterns or ["CSV, TSV, Parquet, JSON or .xlsx file"])
            raise ToccfError(f"{name} holds no {wanted}; name the file with the events itself.")


def _stdin(walk: Walk) -> Iterator[Stream]:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- reads standard input, but nothing is piped in; name a file.")
    label = "standard input"
    file = io.BufferedReader(Metered(sys.stdin.buffer, label, walk, MAX_EXPANSION))
    yield from _unpack(Stream(label, file, None), walk, 0)


def _named(name: str, walk: Walk, seen: set[Path]) -> Iterator[Stream]:
    """Yields the streams of a file, folder or glob. `seen` collects the paths already read."""
    expanded = with_home(name)
    pattern = glob.escape(expanded) if os.path.lexists(expanded) else expanded
    matches = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    if not matches:
        raise ToccfError(f"There is no file or folder {name!r}; check the path.")
    for match in matches:
        container = str(match) if match.is_dir() else None
        # A file named by its own path is read even inside a Delta Lake table or the like.
        if container or str(match) != str(Path(expanded)):
            _refuse_table_above(match.absolute())
        for path in _in_folder(match, walk) if container else [match]:
            if path.resolve() in seen:
                raise UsageError(
                    f"{path} is named twice, which would double its events; name it once."
                )
            seen.add(path.resolve())
            try:
                file = path.open("rb")
            except OSError as error:
                raise ToccfError(
                    f"Cannot open {path} ({error.strerror}); check the path and its permissions."
                ) from None
            with file:
                stream = Stream(str(path), file, container, folders=path.parent.parts)
                if file.seekable():
                    walk.allowance += MAX_EXPANSION * path.stat().st_size
                    # /dev/stdin and the like cannot be opened again from their start.
                    stream.path = None if path.is_relative_to("/dev") else path.resolve()
                else:
                    stream.file = io.BufferedReader(Metered(file, str(path), walk, MAX_EXPANSION))
                yield from _unpack(stream, walk, 0)


def _in_folder(folder: Path, walk: Walk) -> list[Path]:
    """Returns the files to read from a folder and its subfolders."""
    names = {path: path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*"))}
    for name in names.values():
        _refuse_table_marker(name, str(folder))
    wanted = [path for path, name in names.items() if path.is_file() and walk.wants(name)]
    unpacked = [path for path in wanted if not ARCHIVE_SUFFIXES & set(path.suffixes)]
    # An archive beside a known data set's unpacked ratings would only repeat them.
    return unpacked if unpacked and walk.patterns else wanted


def _refuse_table_above(path: Path) -> None:
    """Refuses a path that lies inside a Delta Lake, Hudi or Iceberg table."""
    for folder in path.parents:
        for marker in TABLE_FORMATS.values():
            for marker_path in folder.glob(marker):
                _refuse_table_marker(marker_path.relative_to(folder).as_posix(), str(folder))


def _refuse_table_marker(name: str, label: str) -> None:
    """Refuses the folder or archive `label` if `name`, a path in it, marks a table format."""
    for kind, marker in TABLE_FORMATS.items():
        if fnmatch(f"/{name}/", f"*/{marker}/*"):
            raise ToccfError(
                f"{label} holds a table in {kind} format, whose files keep deleted and outdated "
                "rows too; export the table itself as Parquet or CSV, and name that."
            )


def _unpack(stream: Stream, walk: Walk, depth: int) -> Iterator[Stream]:
    """Yields the stream, or the streams inside it if it is compressed or an archive."""
    label, head = stream.label, stream.file.peek(512)
    if depth > MAX_DEPTH:
        raise ToccfError(f"{label} is packed over {MAX_DEPTH} levels deep; unpack it yourself.")
    for magic, decompress in DECOMPRESSORS.items():
        if re.match(magic, head):
            with decompress(stream.file) as inner:
                file = io.BufferedReader(Metered(inner, label, walk))
                yield from _unpack(replace(stream, file=file, path=None), walk, depth + 1)
                # A tar ends before its wrapper does, and the checksum comes last.
                while not file.closed and file.read(1 << 20):
                    pass
            return
    for engine, magic in FILE_STARTS.items():
        if re.match(magic, head):
            raise ToccfError(
                f"{label} is {'an' if engine == 'SQLite' else 'a'} {engine} database, which is "
                "read only as a file named by itself; give its own path, with --table NAME"
                f"{', or move it out of ' + stream.container if stream.container else ''}."
            )
    for magic, kind in OTHER_FORMATS.items():
        if re.match(magic, head):
            raise ToccfError(
                f"{label} is {kind}, which toccf cannot read; export or unpack its rows as CSV or "
                f"Parquet{', and move it out of ' + stream.container if stream.container else ''}."
            )
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        members = _zip_members(stream, walk)
    elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
        members = _tar_members(stream, walk)
    else:
        yield stream
        return
    try:
        for name, member in members:
            if name is None:
                file = io.BufferedReader(Metered(member, label, walk, 0))
                yield replace(stream, file=file, is_workbook=True)
                continue
            inside, folders = (
                f"{name} in {label}",
                stream.folders + PurePosixPath(name).parent.parts,
            )
            file = io.BufferedReader(Metered(member, inside, walk))
            inner_stream = Stream(inside, file, stream.container or label, folders=folders)
            yield from _unpack(inner_stream, walk, depth + 1)
    except (*BROKEN, RuntimeError, NotImplementedError) as error:
        raise broken(label, error) from None


def _check_member(name: str, label: str, walk: Walk) -> None:
    """Refuses an archive entry that marks a table format, is one too many, or has a bad path."""
    _refuse_table_marker(name, label)
    walk.members += 1
    if walk.members > MAX_MEMBERS:
        raise ToccfError(f"{label} holds over {MAX_MEMBERS:,} files; join them into fewer.")
    if re.match(r"[/\\]|[A-Za-z]:", name) or ".." in re.split(r"[/\\]", name):
        raise ToccfError(
            f"{label} names a path outside its own folder ({name!r}); use an archive you trust."
        )


def _zip_members(stream: Stream, walk: Walk) -> Iterator[tuple[str | None, IO[bytes]]]:
    """Yields each member's name and file. A workbook is a zip too: it comes whole, named None."""
    with tempfile.TemporaryFile(dir=walk.scratch) as copy:
        seekable = stream.file.seekable()
        if not seekable:
            shutil.copyfileobj(stream.file, copy)
        whole: IO[bytes] = stream.file if seekable else copy
        with zipfile.ZipFile(whole) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
            for entry in entries:
                _check_member(entry.filename, stream.label, walk)
            names = set(archive.namelist())
            if "xl/workbook.xml" in names:
                whole.seek(0)
                yield None, whole
                return
            if names & {"[Content_Types].xml", "META-INF/manifest.xml"}:
                raise ToccfError(f"{stream.label} is a spreadsheet; save it as CSV or .xlsx first.")
            for entry in entries:
                if not entry.is_dir() and walk.wants(entry.filename):
                    with archive.open(entry) as member:
                        yield entry.filename, member


def _tar_members(stream: Stream, walk: Walk) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(fileobj=stream.file, mode="r|") as archive:
        for entry in archive:
            _check_member(entry.name, stream.label, walk)
            if entry.isfile() and walk.wants(entry.name):
                member = archive.extractfile(entry)
                assert member is not None
                yield entry.name, member
        # tarfile takes a file that is cut off between two members for a whole one.
        if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it has no end marker")
