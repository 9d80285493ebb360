"""Replace a data set's data and all its final models in one step, and take that step back.

The step is one rename, of a complete folder to INCOMING. Whoever next holds the data set's lock
moves its contents into place, so a kill at any moment leaves the old generation or the new one.
"""

from pathlib import Path

from toccf_cli import atomic

INCOMING = ".incoming"
PREVIOUS = "previous"
REPLACED = ("data", "final")


def advance(folder: Path, staged: Path) -> None:
    """Puts the generation in `staged` to use, and keeps the present one. It needs the lock."""
    (staged / PREVIOUS).mkdir(exist_ok=True)
    replace(folder, staged)


def replace(folder: Path, staged: Path) -> None:
    """Does the same, but drops the present generation unless `staged` has a folder for it."""
    for file in staged.rglob("*"):
        if file.is_file():
            atomic.flush(file)
    for name in REPLACED:
        atomic.keep_access(folder / name, staged / name)
    staged.rename(folder / INCOMING)
    settle(folder)


def go_back(folder: Path) -> None:
    """Puts the kept generation to use, and drops the present one. It needs the lock."""
    (folder / PREVIOUS).rename(folder / INCOMING)
    settle(folder)


def settle(folder: Path) -> None:
    """Finishes a step that was begun. Any part of this may have been done before."""
    incoming = folder / INCOMING
    if not incoming.is_dir():
        return
    kept = incoming / PREVIOUS
    for name in REPLACED:
        if (incoming / name).exists():
            if (folder / name).exists():
                (folder / name).rename(kept / name if kept.is_dir() else incoming / f"old-{name}")
            (incoming / name).rename(folder / name)
    if kept.is_dir():
        atomic.delete(folder / PREVIOUS)
        kept.rename(folder / PREVIOUS)
    atomic.delete(incoming)
