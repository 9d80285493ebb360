"""Writes that a kill or a full disk cannot leave half done."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


def scratch_beside(path: Path) -> Path:
    """A hidden, unique name on the same file system, with the same suffix."""
    return path.with_name(f".tmp-{uuid4().hex[:12]}{path.suffix}")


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
    """Put back any folder in `parent` that an interrupted `swap_in` had moved aside."""
    for previous in parent.glob(".previous-*"):
        folder = parent / previous.name.removeprefix(".previous-")
        if not folder.exists():
            previous.rename(folder)
