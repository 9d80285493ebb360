"""Writes that a kill or a full disk cannot leave half done."""

import os
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

ABANDONED_SECONDS = 24 * 3600  # for scratch files whose writer cannot be looked up from here


def scratch_beside(path: Path) -> Path:
    """A hidden, unique name on the same file system, with the same suffix. It names its writer."""
    return path.with_name(f".tmp-{_process_space()}-{os.getpid()}-{uuid4().hex[:12]}{path.suffix}")


@cache
def _process_space() -> str:
    """Equal for two processes only if a process ID means the same to both."""
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else 0
    return f"{zlib.crc32(f'{socket.gethostname()} {container}'.encode()):08x}"


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write; it becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_beside(path)
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """An empty folder to fill and hand to `swap_in`; removed if it is still there at the end."""
    scratch = scratch_beside(beside)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def swap_in(scratch: Path, folder: Path) -> None:
    """Replace `folder` by `scratch`. That takes two renames; `recover` mends a kill between."""
    for file in scratch.iterdir():
        flush(file)
    previous = folder.with_name(f".previous-{folder.name}")
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
    scratch.rename(folder)
    shutil.rmtree(previous, ignore_errors=True)


def recover(parent: Path) -> None:
    """Finish or undo any `swap_in` in `parent`. None may be under way."""
    for previous in parent.glob(".previous-*"):
        folder = parent / previous.name.removeprefix(".previous-")
        if folder.exists():
            shutil.rmtree(previous, ignore_errors=True)
        else:
            previous.rename(folder)


def delete(path: Path) -> None:
    """Delete a file, or a folder so that no half of it stays under its name."""
    if path.is_dir():
        shutil.rmtree(path.rename(scratch_beside(path)), ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Delete the scratch files that killed processes left anywhere below `folder`."""
    for parent, folders, files in os.walk(folder):
        for path in [Path(parent, name) for name in folders + files if name.startswith(".tmp-")]:
            with suppress(OSError):  # its writer, or another sweep, was quicker
                if _abandoned(path):
                    delete(path)
        folders[:] = [name for name in folders if not name.startswith(".")]


def _abandoned(scratch: Path) -> bool:
    import psutil  # here, since `toccf --help` imports this module

    writer = scratch.name.split("-")[1:3]
    if writer[0] == _process_space() and not psutil.pid_exists(int(writer[1])):
        return True
    return scratch.stat().st_mtime < time.time() - ABANDONED_SECONDS
