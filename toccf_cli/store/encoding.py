"""The two stored forms: versioned JSON, and arrays in .npz. Neither can run code when read."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from toccf_cli import atomic
from toccf_cli.data.interactions import Array
from toccf_cli.data.trimmed import Trimmed
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError

FORMAT_VERSION = 2
REMEDY = "restore it, or delete it and run again"
ID_FIELDS = ("user_ids", "item_ids")


class Damaged(ToccfError):
    def __init__(self, path: Path, remedy: str = REMEDY) -> None:
        super().__init__(f"{path} is damaged or missing; {remedy}.")


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def digest(*parts: Any) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    versioned = {"format_version": None, **content} | {"format_version": FORMAT_VERSION}
    atomic.write_text(path, json.dumps(versioned, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path, remedy: str = REMEDY) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        _check_version(path, int(content["format_version"]))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise Damaged(path, remedy) from None
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    # Checked here, since NumPy 2.1 would store `allow_pickle=False` as one more array.
    if pickled := [name for name, value in arrays.items() if np.asarray(value).dtype.hasobject]:
        raise ToccfError(f"{pickled[0]!r} cannot be stored: use arrays of numbers, not objects.")
    with atomic.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path, remedy: str = REMEDY) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version", 1))  # in format 1, `data/` had none
    except (MemoryError, PermissionError):
        raise
    except Exception:  # zipfile and NumPy's header parser fail in many ways
        raise Damaged(path, remedy) from None
    _check_version(path, version)
    arrays.pop("allow_pickle", None)  # format 1 wrote one under NumPy 2.1
    return arrays


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ToccfError(
            f"{path} has format version {version}, newer than this toccf's "
            f"{FORMAT_VERSION}; upgrade toccf."
        )


def ids_as_array(ids: Array) -> Array:
    """JSON bytes keep every ID exact, and one long ID does not widen all the others."""
    return np.frombuffer(canonical(ids.tolist()).encode(), np.uint8)


def ids_from_array(array: Array) -> Array:
    return np.array(json.loads(array.tobytes()), object)


def write_view(path: Path, view: View) -> None:
    values = {field.name: getattr(view, field.name) for field in fields(View)}
    values |= {name: ids_as_array(values[name]) for name in ID_FIELDS}
    write_arrays(path, {name: value for name, value in values.items() if value is not None})


def read_view(path: Path) -> View:
    arrays = read_arrays(path)
    values: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in arrays.items()}
    values |= {name: ids_from_array(arrays[name]) for name in ID_FIELDS}
    return View(**values)


def write_trimmed(path: Path, trimmed: Trimmed) -> None:
    values = {field.name: getattr(trimmed, field.name) for field in fields(Trimmed)}
    write_arrays(path, values | {"more_users": ids_as_array(trimmed.more_users)})


def read_trimmed(path: Path) -> Trimmed:
    arrays = read_arrays(path)
    return Trimmed(**arrays | {"more_users": ids_from_array(arrays["more_users"])})
