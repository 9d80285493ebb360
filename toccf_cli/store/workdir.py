"""Finds, lists and locks the data sets in the work directory, which processes may share."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from toccf_cli import atomic
from toccf_cli.errors import UsageError
from toccf_cli.store import generations

log = logging.getLogger(__name__)

LATEST = ".latest"
LOCK = ".lock"


def check_name(name: str, what: str) -> str:
    """Returns the name, or refuses it if it cannot be that of a visible file or folder.

    `what` says what it names, such as "model", for the error message.
    """
    plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\")
    if not plain or name[:1] in ("", ".") or len(name.encode()) > 120:
        raise UsageError(
            f"{name!r:.60} cannot name a {what}; use up to 120 printable bytes, "
            "with no slash and no leading dot."
        )
    return name


def find_workdir(given: str | None) -> Path:
    """Returns the work directory: the one that --workdir or the config gives, or the default."""
    return Path(given or os.environ.get("TOCCF_WORKDIR") or "toccf-work")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks a data set while its files are read or swapped. No fit runs under the lock."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder.absolute() / LOCK, is_singleton=True))
            generations.settle(folder)
            for parent in (folder, folder / "models", folder / "final"):
                atomic.recover(parent)
        except OSError as error:
            # Whoever may not write here can only read, and has no use for the lock.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
        yield


def visible(folder: Path) -> list[Path]:
    """Lists a folder's entries in order, without the scratch files of writes under way."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(entry for entry in entries if not entry.name.startswith("."))


def dataset_names(workdir: Path) -> list[str]:
    """Names the prepared data sets."""
    # While `data` is being replaced, it may exist only as its old or its incoming copy. Another
    # process may finish replacing it between two checks, so `data` is checked twice.
    places = ("data", ".previous-data", generations.INCOMING, "data")
    return [
        folder.name
        for folder in visible(workdir)
        if any((folder / place).is_dir() for place in places)
    ]


def latest_name(workdir: Path) -> str | None:
    """Names the data set that was prepared last."""
    path, names = workdir / LATEST, dataset_names(workdir)
    if not path.exists():
        return None
    with suppress(OSError, UnicodeError, UsageError):
        return check_name(path.read_text(encoding="utf-8"), "data set")
    newest = max(names, key=lambda name: size_and_time(workdir / name / "data")[1], default=None)
    log.warning("%s is damaged, so it is skipped; the next `toccf prepare` mends it.", path)
    return newest


def note_latest(workdir: Path, name: str) -> None:
    """Records `name` as the data set that was prepared last."""
    atomic.write_text(workdir / LATEST, name)


def size_and_time(path: Path) -> tuple[int, float]:
    """Returns a file's size and time, or zeros if another command has just deleted it."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return 0, 0
    return stat.st_size, stat.st_mtime
