"""Stores scorers as .npz files, with an array per field, and nested scorers under prefixes."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.models.registry import SCORERS
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.conversion.model_files import FORMER_NAMES
from toccf_cli.store.encoding import read_arrays, write_arrays


def write_scorer(path: Path, scorer: Scorer) -> None:
    write_arrays(path, _flatten(scorer, ""))


def read_scorer(path: Path) -> Scorer:
    return _rebuild(read_arrays(path), "", path)


def _flatten(scorer: Scorer, prefix: str) -> dict[str, Any]:
    """Returns a scorer's arrays by name. A field that is a tuple holds nested scorers."""
    name = next(name for name, known in SCORERS.items() if known is type(scorer))
    arrays: dict[str, Any] = {f"{prefix}scorer": name}
    for field in fields(scorer):
        value = getattr(scorer, field.name)
        if isinstance(value, tuple):
            for number, part in enumerate(value):
                arrays |= _flatten(part, f"{prefix}{field.name}.{number}.")
        elif isinstance(value, dict):
            arrays |= {f"{prefix}{field.name}/{key}": array for key, array in value.items()}
        elif value is not None:
            arrays[prefix + field.name] = value
    return arrays


def _rebuild(arrays: dict[str, Array], prefix: str, path: Path) -> Scorer:
    """Undoes `_flatten`. `path` is only for the error message."""
    name = str(arrays[f"{prefix}scorer"])
    if name not in SCORERS:
        raise ToccfError(f"{path} holds a {name!r} scorer, which is newer; upgrade toccf.")
    values: dict[str, Any] = {}
    for field in fields(SCORERS[name]):
        key = prefix + field.name
        if key not in arrays:
            key = prefix + FORMER_NAMES.get(SCORERS[name], {}).get(field.name, field.name)
        parts: list[Scorer] = []
        while f"{key}.{len(parts)}.scorer" in arrays:
            parts.append(_rebuild(arrays, f"{key}.{len(parts)}.", path))
        if key in arrays:
            values[field.name] = arrays[key] if arrays[key].ndim else arrays[key].item()
        elif entries := {
            k[len(key) + 1 :]: a for k, a in arrays.items() if k.startswith(f"{key}/")
        }:
            values[field.name] = entries
        elif parts:  # any other absent field keeps its default, so that new ones can be added
            values[field.name] = tuple(parts)
    return SCORERS[name](**values)
