"""Writes files and folders so that a kill or a full disk cannot leave them half done."""

import os
import shutil
import socket
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

# A scratch file this old counts as abandoned. Its process ID cannot always tell, since the writer
# may be on another machine, or the ID may have been reused.
ABANDONED_SECONDS = 24 * 3600


def scratch_beside(path: Path) -> Path:
    """Returns a hidden, unique path in the same folder. Its name tells which process writes it."""
    return path.with_name(f".tmp-{_process_space()}-{os.getpid()}-{uuid4().hex[:12]}{path.suffix}")


@cache
def _process_space() -> str:
    """Returns a hash of the host and the PID namespace, within which process IDs are comparable."""
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else 0
    return f"{zlib.crc32(f'{socket.gethostname()} {container}'.encode()):08x}"


def flush(path: Path) -> None:
    """Waits until the file is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def keep_access(old: Path, new: Path) -> None:
    """Gives `new` the owner and permissions of `old`.

    For two folders, it does the same for every entry that both contain.
    """
    if not (old.exists() and new.exists()) or old.is_dir() != new.is_dir():
        return
    for inner in new.iterdir() if new.is_dir() else ():
        keep_access(old / inner.name, inner)
    old_stat, new_stat = old.stat(), new.stat()
    if (old_stat.st_uid, old_stat.st_gid) != (new_stat.st_uid, new_stat.st_gid):
        for owner in (-1, old_stat.st_uid):  # only root may give a file away
            with suppress(OSError):
                os.chown(new, owner, old_stat.st_gid)
    with suppress(OSError):  # some file systems have no permissions
        shutil.copystat(old, new)  # unlike `copymode`, this copies an access control list too
        os.utime(new, ns=(new_stat.st_atime_ns, new_stat.st_mtime_ns))
        if new.stat().st_gid != old_stat.st_gid:  # do not grant the old group's rights to another
            new.chmod(stat.S_IMODE(old_stat.st_mode) & ~stat.S_IRWXG)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to write, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_beside(path)
    try:
        if path.exists():
            scratch.touch(0o600)  # it may be as private as the file that it replaces
        yield scratch
        flush(scratch)
        keep_access(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replaces a file by the text, in UTF-8."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yields an empty folder next to `beside`, for `swap_in`, and removes it if it is left over."""
    scratch = scratch_beside(beside)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def swap_in(scratch: Path, folder: Path) -> None:
    """Replaces `folder` by `scratch`.

    That takes two renames. If the process is killed between them, `recover` restores the folder.
    """
    for file in scratch.iterdir():
        flush(file)
    keep_access(folder, scratch)
    previous = folder.with_name(f".previous-{folder.name}")
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
    scratch.rename(folder)
    shutil.rmtree(previous, ignore_errors=True)


def recover(parent: Path) -> None:
    """Finishes or undoes any interrupted `swap_in` in `parent`. Call it only while none runs."""
    for previous in parent.glob(".previous-*"):
        folder = parent / previous.name.removeprefix(".previous-")
        if folder.exists():
            shutil.rmtree(previous, ignore_errors=True)
        else:
            previous.rename(folder)


def delete(path: Path) -> None:
    """Deletes a file or a folder. A folder is renamed first, so it is never seen half deleted."""
    if path.is_dir():
        shutil.rmtree(path.rename(scratch_beside(path)), ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Deletes the scratch files that killed processes left anywhere below `folder`."""
    for parent, folders, files in os.walk(folder):
        for path in [Path(parent, name) for name in folders + files if name.startswith(".tmp-")]:
            with suppress(OSError):  # its writer, or another sweep, was quicker
                if _abandoned(path):
                    delete(path)
        folders[:] = [name for name in folders if not name.startswith(".")]


def _abandoned(scratch: Path) -> bool:
    """Tells whether a scratch file's writer has ended, or the file is over a day old."""
    import psutil  # here, since `toccf --help` imports this module

    writer = scratch.name.split("-")[1:3]  # the process space and ID, from `scratch_beside`
    if writer[0] == _process_space() and not psutil.pid_exists(int(writer[1])):
        return True
    return scratch.stat().st_mtime < time.time() - ABANDONED_SECONDS
