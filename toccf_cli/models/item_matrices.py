"""Defines the scorers that multiply a user's history by an item-item matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.kernels.scoring import add_sparse_rows, fill_blank_rows, set_dense_rows
from toccf_cli.models.ages import history_weights, position_weights
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.shortcuts import SharedScores, SparseRows, SparseSum


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemMatrix(Scorer):
    """Scores a user by summing the matrix's rows for their items, each times its history weight."""

    popularity: Array  # float32
    falls_back: bool = True  # whether a user whose scores are all zero gets `popularity` instead
    history_half_life: float | None = None
    history_decay: float | None = None  # if set, the history is weighted by position and not by age

    @property
    def _weights(self) -> Callable[[Histories], Array]:
        """The function that weighs each history item, by its age or by its position."""
        if self.history_decay is None:
            return partial(history_weights, half_life=self.history_half_life)
        return partial(position_weights, decay=self.history_decay)

    def _add_rows(self, indptr: Array, items: Array, weights: Array, out: Array) -> None:
        """Writes each user's weighted sum of rows into `out`, which must be all zeros."""
        raise NotImplementedError

    def _entries(self, sources: Array, targets: Array) -> Array:
        """Returns the matrix's rows `sources` and columns `targets`, as a dense block."""
        raise NotImplementedError

    def _sums(self, users: Histories) -> Array:
        sums = np.zeros((users.n_users, len(self.popularity)), np.float32)
        self._add_rows(users.indptr, users.items, self._weights(users), sums)
        return sums

    def _is_blank(self, user: Histories) -> bool:
        """Tells whether all of one user's scores are zero."""
        return not self._sums(user).any()

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = self._sums(users)
        if self.falls_back:
            fill_blank_rows(scores, self.popularity)
        return scores

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        """Splits the scores of `items` into a part for each history item, and a bias."""
        parts = self._entries(user.items, items).T * self._weights(user)
        fell_back = self.falls_back and not parts.any() and self._is_blank(user)
        return parts, self.popularity[items] * fell_back

    def similarities(self, item: int) -> Array:
        return self._entries(np.array([item]), np.arange(len(self.popularity))).ravel()

    def for_serving(self) -> Self:
        """Returns a copy that gives popular items to a user whose scores are all zero."""
        return replace(self, falls_back=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseItemMatrix(ItemMatrix):
    """Holds the matrix as compressed sparse rows, with a row for each history item."""

    starts: Array  # int64; where each row starts
    targets: Array  # int32; each value's column
    values: Array  # float32
    symmetric: bool = False  # whether it was symmetric before pruning to nearest neighbours

    @classmethod
    def of(cls, matrix: csr_array, popularity: Array, history_half_life: float | None) -> Self:
        return cls(
            starts=matrix.indptr.astype(np.int64),
            targets=matrix.indices.astype(np.int32),
            values=matrix.data.astype(np.float32),
            popularity=popularity.astype(np.float32),
            history_half_life=history_half_life,
        )

    def similarities(self, item: int) -> Array:
        row = super().similarities(item)
        if self.symmetric:  # the item's neighbours are in its column
            cells = np.flatnonzero(self.targets == item)
            row[np.searchsorted(self.starts, cells, "right") - 1] = self.values[cells]
        return row

    def similarity_table(self) -> SparseRows:
        """Returns the same similarities as `similarities`, for many items at once."""
        matrix = csr_array((self.values, self.targets, self.starts), (len(self.popularity),) * 2)
        if not self.symmetric:
            return SparseRows(matrix.__getitem__)
        columns = matrix.T.tocsr()

        def rows(items: Array) -> csr_array:
            row, column = matrix[items], columns[items]
            return row - row * (column != 0) + column  # their union, as in `similarities`

        return SparseRows(rows)

    def _add_rows(self, indptr: Array, items: Array, weights: Array, out: Array) -> None:
        add_sparse_rows(indptr, items, weights, self.starts, self.targets, self.values, out)

    def _shortcut(self) -> SparseSum:
        zeros = SharedScores(np.zeros(len(self.popularity), np.float32))
        cold = SharedScores(self.popularity.astype(np.float32)) if self.falls_back else zeros
        rows = self.starts, self.targets.astype(np.int32, copy=False).view(np.uint32), self.values
        return SparseSum(zeros, cold, rows, self._weights)

    def _cells_of(self, sources: Array) -> tuple[Array, Array]:
        """Returns the index of each value in the rows `sources`, and its row's index among them."""
        # SciPy's indexing would take several times as long for one user's few rows.
        lengths = self.starts[sources + 1] - self.starts[sources]
        offsets = self.starts[sources] - (np.cumsum(lengths) - lengths)
        cells = np.repeat(offsets, lengths) + np.arange(lengths.sum())
        return cells, np.repeat(np.arange(len(sources)), lengths)

    def _entries(self, sources: Array, targets: Array) -> Array:
        cells, rows = self._cells_of(sources)
        wanted, columns = np.unique(targets, return_inverse=True)
        positions = np.searchsorted(wanted, self.targets[cells])
        is_wanted = np.append(wanted, -1)[positions] == self.targets[cells]
        entries = np.zeros((len(sources), len(wanted)), np.float32)
        entries[rows[is_wanted], positions[is_wanted]] = self.values[cells[is_wanted]]
        return entries[:, columns]

    def _is_blank(self, user: Histories) -> bool:
        cells, rows = self._cells_of(user.items)
        touched, positions = np.unique(self.targets[cells], return_inverse=True)
        sums = np.zeros(len(touched), np.float32)
        np.add.at(sums, positions, self._weights(user)[rows] * self.values[cells])
        return not sums.any()


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseItemMatrix(ItemMatrix):
    """Holds a dense matrix over some of the items. The others' rows and columns are zeros."""

    kept_items: Array  # int32, increasing
    matrix: Array  # float32, kept x kept

    @cached_property
    def _slots(self) -> Array:
        """Each item's row and column in `matrix`, or -1 if the item was not kept."""
        slots = np.full(len(self.popularity), -1, np.int32)
        slots[self.kept_items] = np.arange(len(self.kept_items))
        return slots

    def _add_rows(self, indptr: Array, items: Array, weights: Array, out: Array) -> None:
        set_dense_rows(indptr, self._slots[items], weights, self.matrix, self.kept_items, out)

    def similarities(self, item: int) -> Array:
        row = np.zeros(len(self.popularity), np.float32)
        if self._slots[item] >= 0:
            row[self.kept_items] = self.matrix[self._slots[item]]
        return row

    def _entries(self, sources: Array, targets: Array) -> Array:
        rows, columns = np.ix_(self._slots[sources], self._slots[targets])
        return np.where((rows >= 0) & (columns >= 0), self.matrix[rows, columns], 0)
