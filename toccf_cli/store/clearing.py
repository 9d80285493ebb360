"""Deletes all of a data set's files except a given few, whichever command stored them."""

import logging
import shutil
from collections.abc import Collection
from pathlib import Path

from toccf_cli import atomic

log = logging.getLogger(__name__)


def keep_only(folder: Path, kept: Collection[Path]) -> None:
    """Deletes everything below `folder` except the `kept` paths. The caller holds the lock."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and any(path in kept_path.parents for kept_path in kept):
            keep_only(path, kept)
        elif path not in kept:
            erase(path)


def erase(path: Path) -> None:
    """Deletes a file or a folder. Unlike `atomic.delete`, it fails if any of it stays."""
    if path.is_symlink():
        log.warning("%s was a link; delete what it led to, %s, yourself.", path, path.resolve())
    if path.is_dir() and not path.is_symlink():
        # It is renamed first, so that a kill cannot leave a half-deleted model under its name.
        shutil.rmtree(path.rename(atomic.scratch_beside(path)))
    else:
        path.unlink(missing_ok=True)
