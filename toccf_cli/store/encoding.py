"""Reads and writes versioned JSON and .npz files. Neither can run code when it is read."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from toccf_cli import atomic
from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError

FORMAT_VERSION = 3
REMEDY = "restore it, or delete it and run again"


class Damaged(ToccfError):
    """Reports that a stored file is missing, or cannot be read."""

    def __init__(self, path: Path, remedy: str = REMEDY) -> None:
        super().__init__(f"{path} is damaged or missing; {remedy}.")


def canonical(value: Any) -> str:
    """Returns JSON text that is the same for equal values."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def digest(*parts: Any) -> str:
    """Returns a short hash of some JSON values."""
    return hashlib.sha256(canonical(parts).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Mapping[str, Any], compact: bool = False) -> None:
    """Writes JSON with the format's version. `compact` leaves out line breaks, which is faster."""
    versioned = {"format_version": None, **content} | {"format_version": FORMAT_VERSION}
    text = json.dumps(versioned, indent=None if compact else 1, ensure_ascii=False)
    atomic.write_text(path, text + "\n")


def read_json(path: Path, remedy: str = REMEDY) -> dict[str, Any]:
    """Reads a file of `write_json`. `remedy` is the advice if it is damaged or missing."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        _check_version(path, int(content["format_version"]))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise Damaged(path, remedy) from None
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes named arrays atomically as one .npz file, with the format's version."""
    # Checked here, since NumPy 2.1 would store `allow_pickle=False` as one more array.
    if pickled := [name for name, value in arrays.items() if np.asarray(value).dtype.hasobject]:
        raise ToccfError(f"{pickled[0]!r} cannot be stored: use arrays of numbers, not objects.")
    with atomic.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path, remedy: str = REMEDY) -> dict[str, Array]:
    """Reads every array of a file, and refuses one of a newer format.

    `remedy` is the advice if the file is damaged or missing.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version", 1))
    except (MemoryError, PermissionError):
        raise
    except Exception:  # zipfile and NumPy's header parser fail in many ways
        raise Damaged(path, remedy) from None
    _check_version(path, version)
    arrays.pop("allow_pickle", None)  # NumPy 2.1 stored this argument as one more array
    return arrays


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ToccfError(
            f"{path} has format version {version}, newer than this toccf's "
            f"{FORMAT_VERSION}; upgrade toccf."
        )
