"""Replaces a data set's data and all its final models in one step, and can undo that step.

A generation is one version of the `data` and `final` folders. The step is one rename, of a complete
folder to INCOMING. Whoever next holds the data set's lock moves its contents into place, so a kill
at any moment leaves the old generation or the new one. Here, `folder` is always the data set's.
"""

from pathlib import Path

from toccf_cli import atomic

INCOMING = ".incoming"
PREVIOUS = "previous"
REPLACED = ("data", "final")


def advance(folder: Path, staged: Path) -> None:
    """Installs the generation in `staged`, and keeps the present one for a rollback.

    The caller holds the lock.
    """
    (staged / PREVIOUS).mkdir(exist_ok=True)
    replace(folder, staged)


def replace(folder: Path, staged: Path) -> None:
    """Installs the generation in `staged`. The caller holds the lock.

    The present generation is deleted, unless `staged` has a PREVIOUS folder to keep it in.
    """
    for file in staged.rglob("*"):
        if file.is_file():
            atomic.flush(file)
    for name in REPLACED:
        atomic.keep_access(folder / name, staged / name)
    staged.rename(folder / INCOMING)
    settle(folder)


def go_back(folder: Path) -> None:
    """Restores the previous generation, and deletes the present one. The caller holds the lock."""
    (folder / PREVIOUS).rename(folder / INCOMING)
    settle(folder)


def settle(folder: Path) -> None:
    """Moves any generation in INCOMING into place. It is safe to repeat after a kill."""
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
