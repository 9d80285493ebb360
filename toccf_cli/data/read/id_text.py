"""Converts typed values to the text of IDs, in Python and in SQL. The two must agree."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

EXACT_FLOATS = 2**53  # a float64 holds every whole number up to this exactly
CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"


def id_text(value: object) -> str | None:
    """Returns a value as an ID's text, such as `150` for `150.0`, or None if it is missing."""
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, float | np.floating):
        if value.is_integer() and abs(float(value)) <= EXACT_FLOATS:
            return str(int(value))
        return None if value != value else str(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Decimal):
        text = format(value, "f")
        return None if value.is_nan() else text.rstrip("0").rstrip(".") if "." in text else text
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        is_text = text.encode() == value and not re.search(CONTROL, text)
        return (text or None) if is_text else "0x" + value.hex()
    # pandas' missing values are recognised by name, to avoid importing pandas.
    return None if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def id_texts(column: Iterable[Any]) -> list[str]:
    """Returns the IDs in a list, an array or a frame's column, without the missing ones."""
    if str(getattr(column, "dtype", "")).lower() == "float32":
        column = np.asarray(column, np.float32)  # iterating would widen 0.1 to 0.10000000149
    return [text for text in map(id_text, column) if text is not None]


def text_sql(column: str, kind: str) -> str:
    """Returns SQL for a column of the DuckDB type `kind` as text, or NULL where it is empty."""
    if kind in ("FLOAT", "DOUBLE"):
        # One missing value turns a pandas column of whole IDs into floats; 17850 must stay 17850.
        return f"""CASE WHEN isnan({column}) THEN NULL
            WHEN {column} = trunc({column}) AND abs({column}) <= {EXACT_FLOATS}
            THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"""
    if kind.startswith("DECIMAL"):
        return rf"regexp_replace({column}::VARCHAR, '\.0*$|(\.\d*[1-9])0+$', '\1')"
    if kind == "BLOB":
        return f"""CASE WHEN NOT regexp_matches(try(decode({column})), '{CONTROL}')
            THEN nullif(try(decode({column})), '') ELSE '0x' || lower(hex({column})) END"""
    return f"nullif({column}::VARCHAR, '')"
