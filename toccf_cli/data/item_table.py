"""Holds a data set's table of items: its cells, the features in them, and the launch times."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from toccf_cli.data.hashes import id_hashes, mix
from toccf_cli.data.interactions import Array

Use = Literal["words", "categories", "numbers", "vectors"]
UNDATED = np.iinfo(np.int64).max  # the value in `added` of an item without a launch time


@dataclass(frozen=True, eq=False)
class Terms:
    """Holds the words or categories of one column, as a CSR matrix with a row for each item.

    Terms are numbered in alphabetical order, so further items never change the order of two terms.
    """

    starts: Array  # int64
    codes: Array  # int32, rising within a row


@dataclass(frozen=True, eq=False)
class ItemTable:
    """Holds a row for each item in the table, whether or not the log has that item."""

    item_ids: Array  # in the same seeded random order as a log's items
    cells: Mapping[str, Array]  # by column; str objects, with "" for an empty cell
    uses: Mapping[str, Use]  # the columns that models may use, and how
    terms: Mapping[str, Terms]  # for the columns of words and categories
    numbers: Mapping[str, Array]  # for numbers and vectors: float32, items x length, NaN if empty
    hashes: Array  # uint64; of each item's ID, and its cells in the columns that models may use
    added: Array | None  # int64; when each item went on offer
    read_at: int  # when the table was read; a final fit takes the items on offer at this time
    title: str | None  # the column that has the titles, if one clearly does
    conflicts: Mapping[str, str]  # for each column that list rules cannot use, the reason

    @cached_property
    def _index(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.item_ids)}

    def rows_of(self, item_ids: Sequence[str] | Array) -> Array:
        """Returns each item's row, or -1 if the table lacks it."""
        index = self._index
        return np.fromiter((index.get(item, -1) for item in item_ids), np.int32, len(item_ids))

    def by_item(self, column: str) -> dict[str, str]:
        """Returns a column's cells by item ID."""
        return dict(zip(self.item_ids, self.cells[column], strict=True))

    def on_offer(self, moment: int) -> Array:
        """Marks the items that are known to have been on offer at that moment.

        An item without a date counts as on offer from when the table was read. If the table has no
        column of launch times, no item is marked.
        """
        if self.added is None:
            return np.zeros(len(self.item_ids), bool)
        offered: Array = np.where(self.added == UNDATED, self.read_at, self.added) <= moment
        return offered

    def features_key(self, rows: Array) -> str:
        """Hashes the features and launch times of the given rows. A row of -1 is a missing item."""
        added = None if self.added is None else self.added[rows] * (rows >= 0)
        return _digest(list(self.uses.items()), self.hashes[rows] * (rows >= 0), added)

    def cells_key(self, rows: Array) -> str:
        """Hashes every cell of the given rows."""
        hashes = row_hashes([cells[rows] for cells in self.cells.values()], len(rows))
        return _digest([list(self.cells), self.features_key(rows)], hashes * (rows >= 0))

    @cached_property
    def key(self) -> str:
        """Returns a hash of the whole table, which changes with any edit that affects results."""
        cells_key = self.cells_key(np.arange(len(self.item_ids)))
        identity = [self.item_ids.tolist(), cells_key, dict(self.conflicts)]
        return _digest(identity, self.on_offer(self.read_at))


def row_hashes(columns: Sequence[Array], n_rows: int) -> Array:
    """Returns 64 bits for each row of some columns of text."""
    hashes = np.zeros(n_rows, np.uint64)
    for cells in columns:
        hashes = mix(hashes ^ id_hashes(cells, 0, b"cell"))
    return hashes


def _digest(names: object, *arrays: Array | None) -> str:
    digest = hashlib.sha256(json.dumps(names).encode())
    for array in arrays:
        digest.update(b"-" if array is None else array.astype("<u8").data)
    return digest.hexdigest()[:32]
