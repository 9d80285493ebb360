"""Shortcuts describe a scorer so that its top K can be found without scoring every item.

Each gives exactly the scorer's scores, so ranking gives the same lists with or without one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.kernels.cooccurrence import Rows
from toccf_cli.kernels.factor_lists import TILE, Tiles
from toccf_cli.kernels.scoring import multiply_panels, pack_panels


@dataclass(frozen=True, eq=False)
class SharedScores:
    """Holds scores that are the same for many users, so that they are sorted only once."""

    values: Array

    @cached_property
    def order(self) -> Array:
        """The items, from the highest score to the lowest."""
        return np.argsort(-self.values, kind="stable").astype(np.int32)

    def with_zeros_as(self, others: Array) -> "SharedScores":
        """Returns a copy in which each zero is replaced by the item's score in `others`."""
        return SharedScores(np.where(self.values == 0, others, self.values))


@dataclass(frozen=True, eq=False)
class HistoryScores:
    """Describes scores that equal `base` for every user, except at the items in their history."""

    base: SharedScores
    history_scores: Callable[[Histories], Array]  # a score for each history item of each user

    def with_zeros_as(self, others: Array) -> "HistoryScores":
        """Returns a copy in which each zero is replaced by the item's score in `others`."""

        def history_scores(users: Histories) -> Array:
            scores = self.history_scores(users)
            return np.where(scores == 0, others[users.items], scores)

        return HistoryScores(self.base.with_zeros_as(others), history_scores)


@dataclass(frozen=True, eq=False)
class SparseSum:
    """Describes scores that are the weighted history times a sparse matrix.

    An item whose sum is zero gets its `base` score, or its `cold` score if all sums are zero.
    """

    base: SharedScores
    cold: SharedScores  # of the same dtype
    matrix: Rows  # items x items
    weights: Callable[[Histories], Array]  # float32, for each history item of each user

    def with_zeros_as(self, others: Array) -> "SparseSum":
        """Returns a copy in which each zero is replaced by the item's score in `others`."""
        base, cold = self.base.with_zeros_as(others), self.cold.with_zeros_as(others)
        return replace(self, base=base, cold=cold)


@dataclass(frozen=True, eq=False)
class FactorProduct:
    """Describes scores of the form user vector x item factors + bias."""

    item_factors: Array
    bias: Array
    # Takes the scorer and the arguments of its `scores`. Returns the users' vectors, and the scores
    # of their history items if those are not the product. It is not a bound method, because that
    # would make a reference cycle that delays freeing the model.
    vectors: Callable[[Any, Histories, Array], tuple[Array, Array | None]]
    falls_back: bool = False  # whether a user whose scores are all zero gets popularity instead

    @cached_property
    def tiles(self) -> Tiles:
        """The items in blocks. The most promising come first, so that most users skip the rest."""
        factors, bias = self.item_factors, self.bias.astype(np.float32).astype(np.float64)
        norms = np.sqrt(np.einsum("if,if->i", factors, factors, dtype=np.float64))
        # The order affects only speed. This one suits a user vector as long as the longest item's.
        order = np.argsort(-(bias + norms.max() * norms), kind="stable").astype(np.int32)
        # Twice the relative rounding error of a float32 dot product. The 1e-37 covers underflow.
        slack = (factors.shape[1] + 2) * 2.0**-23
        upper_bounds = (bias + slack * np.abs(bias) + 1e-37, norms * (1 + slack))
        firsts = np.arange(0, len(order), TILE)
        top_bias, top_norm = (np.maximum.reduceat(bound[order], firsts) for bound in upper_bounds)
        return Tiles(pack_panels(factors[order], bias[order]), order, top_bias, top_norm)


@dataclass(frozen=True, eq=False)
class Shortlisted:
    """Describes scores in which each user's few candidates beat the `base` scores of all others."""

    base: SharedScores
    # Takes the scorer and the arguments of its `scores`. Returns the candidates' scores, as CSR.
    candidates: Callable[[Any, Histories, Array], tuple[Array, Array, Array]]
    block_users: int  # how many users are scored at once


Shortcut = HistoryScores | SparseSum | FactorProduct | Shortlisted


class FactorPair(NamedTuple):
    """Holds similarities as factors: that of item j to item i is `sources[i] @ targets[j]`."""

    sources: Array  # float32
    targets: Array

    def row(self, item: int) -> Array:
        """Returns each item's similarity to `item`, with the same rounding as in batch ranking."""
        panels = pack_panels(self.targets, np.zeros(len(self.targets), np.float32))
        products = np.empty((1, len(self.targets)), np.float32)
        multiply_panels(self.sources[[item]], panels, products)
        row: Array = products[0]
        return row


@dataclass(frozen=True)
class SparseRows:
    """Gives the rows of a sparse item-item similarity matrix on demand."""

    of: Callable[[Array], csr_array]  # returns the float32 rows of some items


SimilarityTable = FactorPair | SparseRows
