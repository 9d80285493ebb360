"""Converts events, views and other tables to and from arrays, one for each of their fields."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.store.encoding import canonical

TEXT_FIELDS = ("user_ids", "item_ids", "more_users", "trimmed_ids", "labels")


def as_arrays(table: Any) -> dict[str, Any]:
    """Flattens a dataclass for `write_arrays`. The entries of a mapping are named `field/key`."""
    arrays = {}
    for field in fields(table):
        value = getattr(table, field.name) if field.metadata.get("stored", True) else None
        entries = value.items() if isinstance(value, Mapping) else [("", value)]
        for key, entry in entries:
            if entry is not None:
                name = f"{field.name}/{key}" if key else field.name
                arrays[name] = encode_texts(entry) if field.name in TEXT_FIELDS else entry
    return arrays


def as_fields(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Undoes `as_arrays`, and returns the dataclass's arguments."""
    values: dict[str, Any] = {}
    for name, array in arrays.items():
        field, _, key = name.partition("/")
        value = decode_texts(array) if field in TEXT_FIELDS else array
        if key:
            values.setdefault(field, {})[key] = value
        else:
            values[field] = value if value.ndim else value.item()
    return values


def encode_texts(texts: Array) -> Array:
    """Encodes texts as JSON bytes, since NumPy's strings would all be as wide as the longest.

    JSON also keeps every ID exact.
    """
    return np.frombuffer(canonical(texts.tolist()).encode(), np.uint8)


def decode_texts(array: Array) -> Array:
    return np.array(json.loads(array.tobytes()), object)
