"""Finds many items' most similar items with the code that ranks for users.

Each item is ranked as a user whose history is that item alone, and whose training row is its code.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.evaluation.constrained_ranking import top_k_within
from toccf_cli.evaluation.quotas import Quotas
from toccf_cli.models.scorers import Scorer, UserFactors
from toccf_cli.models.shortcuts import FactorPair, SharedScores, SparseRows, SparseSum


@dataclass(frozen=True, eq=False)
class SimilarItems:
    """Ranks by one scorer's similarities, in the quickest way that it allows."""

    scorer: Scorer
    n_items: int  # how many the scorer covers
    threads: int = 1

    def best(self, items: Array, k: int, quotas: Quotas) -> tuple[Array, Array]:
        """Returns items x k similar items and their scores, with item -1 where the score is 0."""
        items, ones = items.astype(np.int32), np.ones(len(items), np.int32)
        histories = Histories(
            np.arange(len(items) + 1), items, np.zeros(len(items), np.int64), ones
        )
        quotas = quotas.within(np.arange(quotas.n_items) < self.n_items)
        table = self._table
        if isinstance(table, SparseRows):
            rows = table.of(items)
            scorer: Scorer = _SparseBlock(_as_square(rows, items), _unrelated(rows.shape[1]))
        else:
            scorer = table
        lists, scores = top_k_within(quotas, scorer, histories, items, k, threads=self.threads)
        return np.where(scores == 0, -1, lists), scores

    @cached_property
    def _table(self) -> Scorer | SparseRows:
        """Returns the item-to-item similarities, as sparse rows or as a scorer that yields them."""
        table = self.scorer.similarity_table()
        if isinstance(table, FactorPair):
            return UserFactors(*table, np.zeros(len(table.targets), np.float32))
        return table or _RowByRow(self.scorer, self.n_items)


@lru_cache(1)
def _unrelated(n_items: int) -> SharedScores:
    """Returns -inf for every item. It is cached, so that all blocks share one sorting."""
    return SharedScores(np.full(n_items, -np.inf, np.float32))


def _as_square(rows: csr_array, items: Array) -> csr_array:
    """Returns an items x items matrix with `rows` at the indices `items`, and zeros elsewhere."""
    size, order = rows.shape[1], np.argsort(items)
    rows, lengths = rows[order], np.zeros(size + 1, np.int64)
    lengths[items[order] + 1] = np.diff(rows.indptr)
    return csr_array((rows.data, rows.indices, np.cumsum(lengths)), (size, size))


@dataclass(frozen=True, eq=False)
class _SparseBlock(Scorer):
    """Scores an item with its row of a sparse matrix. Items not in the row are never listed."""

    matrix: csr_array
    unrelated: SharedScores

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = self.matrix[rows].toarray()
        return np.where(scores == 0, self.unrelated.values, scores)

    def _shortcut(self) -> SparseSum:
        """Returns these scores as a sum of sparse rows, which is quicker to rank."""
        starts, targets = self.matrix.indptr.astype(np.int64), self.matrix.indices.astype(np.uint32)
        return SparseSum(
            self.unrelated,
            self.unrelated,
            (starts, targets, self.matrix.data),
            lambda users: np.ones(len(users.items), np.float32),
        )


@dataclass(frozen=True, eq=False)
class _RowByRow(Scorer):
    """Asks any scorer for one item's similarities at a time. Zeros are never listed."""

    scorer: Scorer
    n_items: int

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.full((len(rows), self.n_items), -np.inf, np.float32)
        for place in np.flatnonzero(rows >= 0):
            row = self.scorer.similarities(int(rows[place]))
            assert row is not None
            np.copyto(scores[place], row, where=row != 0)
        return scores
