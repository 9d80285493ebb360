"""Stores the table of items as one file, for a prepared data set or a saved model."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from toccf_cli.data.item_table import ItemTable, Terms
from toccf_cli.store.encoding import Damaged, read_arrays, write_arrays
from toccf_cli.store.table_files import decode_texts, encode_texts

ITEM_TABLE = "items.npz"


def write_item_table(path: Path, table: ItemTable) -> None:
    """Writes the table. Arrays are named by column number, as a column's name may be any text."""
    header: dict[str, Any] = {
        name: list(getattr(table, name)) for name in ("cells", "terms", "numbers")
    }
    header |= {name: getattr(table, name) for name in ("uses", "read_at", "title", "conflicts")}
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "item_ids": encode_texts(table.item_ids),
        "hashes": table.hashes,
        **({} if table.added is None else {"added": table.added}),
        **{f"cells/{n}": encode_texts(cells) for n, cells in enumerate(table.cells.values())},
        **{f"starts/{n}": terms.starts for n, terms in enumerate(table.terms.values())},
        **{f"codes/{n}": terms.codes for n, terms in enumerate(table.terms.values())},
        **{f"numbers/{n}": numbers for n, numbers in enumerate(table.numbers.values())},
    }
    write_arrays(path, arrays)


def load_item_table(path: Path, remedy: str) -> ItemTable:
    """Reads a stored table of items. `remedy` is the advice if the file is damaged."""
    arrays = read_arrays(path, remedy)
    try:
        header = json.loads(arrays["header"].tobytes())
        cells, terms, numbers = (enumerate(header.pop(k)) for k in ("cells", "terms", "numbers"))
        return ItemTable(
            item_ids=decode_texts(arrays["item_ids"]),
            cells={name: decode_texts(arrays[f"cells/{n}"]) for n, name in cells},
            terms={name: Terms(arrays[f"starts/{n}"], arrays[f"codes/{n}"]) for n, name in terms},
            numbers={name: arrays[f"numbers/{n}"] for n, name in numbers},
            hashes=arrays["hashes"],
            added=arrays.get("added"),
            **header,
        )
    except (KeyError, TypeError, ValueError):
        raise Damaged(path, remedy) from None
