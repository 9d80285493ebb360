"""The two stored forms: versioned JSON, and arrays in .npz. Neither can run code when read."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from toccf_cli import atomic
from toccf_cli.data.interactions import Array, Interactions
from toccf_cli.errors import ToccfError

FORMAT_VERSION = 1


class Damaged(ToccfError):
    def __init__(self, path: Path, remedy: str = "restore it, or delete it and run again") -> None:
        super().__init__(f"{path} is damaged or missing; {remedy}.")


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def digest(*parts: Any) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    versioned = {"format_version": FORMAT_VERSION, **content}
    atomic.write_text(path, json.dumps(versioned, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        _check_version(path, int(content.pop("format_version")))
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        raise Damaged(path) from None
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
    except (MemoryError, PermissionError):
        raise
    except Exception:  # zipfile and NumPy's header parser fail in many ways
        raise Damaged(path) from None
    _check_version(path, version)
    return arrays


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ToccfError(
            f"{path} has format version {version}, newer than this toccf's "
            f"{FORMAT_VERSION}; upgrade toccf."
        )


def write_interactions(path: Path, events: Interactions) -> None:
    arrays = {field.name: getattr(events, field.name) for field in fields(Interactions)}
    # JSON bytes keep every ID exact, and one long ID does not widen all the others.
    for name in ("user_ids", "item_ids"):
        arrays[name] = np.frombuffer(canonical(arrays[name].tolist()).encode(), np.uint8)
    write_arrays(path, arrays)


def read_interactions(path: Path) -> Interactions:
    arrays = read_arrays(path)
    for name in ("user_ids", "item_ids"):
        arrays[name] = np.array(json.loads(arrays[name].tobytes()), object)
    return Interactions(**arrays)
