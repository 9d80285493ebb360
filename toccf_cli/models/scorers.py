"""Defines `Scorer`, the fitted model that is ranked, saved and explained, and common subclasses."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.kernels.scoring import multiply_panels, pack_panels, pool_histories
from toccf_cli.kernels.vectors import Table, as_table
from toccf_cli.models.ages import history_weights
from toccf_cli.models.shortcuts import (
    FactorPair,
    FactorProduct,
    HistoryScores,
    SharedScores,
    Shortcut,
    SimilarityTable,
)


class Reasons(NamedTuple):
    """Splits some items' scores into a part for each reason, and a bias."""

    words: Array  # str objects; each reason, in words
    parts: Array  # items x words
    bias: Array


@dataclass(frozen=True, eq=False)
class Scorer:
    """Holds a fitted model, as plain data such as arrays, numbers and other scorers, for saving."""

    # Whether `scores` serves a history that it was not fitted on, such as a new user's.
    serves_histories: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited shortcut would describe other scores.
        if "scores" in vars(cls) and "_shortcut" not in vars(cls):
            cls._shortcut = Scorer._shortcut  # type: ignore[method-assign]

    def scores(self, users: Histories, rows: Array) -> Array:
        """Returns a new users x items array. `rows` has each user's row in training, or -1.

        Row -1 is a user whom the fit never saw. A user's scores are the same, to the last bit,
        whoever else is scored with them.
        """
        raise NotImplementedError

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """The same scores in a form that is quicker to rank, if there is one."""
        return self._shortcut()

    def _shortcut(self) -> Shortcut | None:
        return None

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array] | None:
        """Splits one user's scores for `items` into a part for each history item, and a bias.

        Returns the parts as `items` x history items, and each item's bias. It returns None if the
        model's scores do not split that way. `row` is the user's row in training, or -1.
        """
        return None

    def history_items(self, user: Histories) -> Array:
        """Returns the item for each of the parts that `contributions` gives."""
        return user.items

    def reasons(self, user: Histories, row: int, items: Array) -> Reasons | None:
        """Splits one user's scores for `items` by reason, such as a feature, or returns None.

        It is for the models whose scores do not split by history item, as `contributions` needs.
        """
        return None

    def remark(self) -> str:
        """Returns a note on this fit for the reader of a result table, or "" if none is needed."""
        return ""

    def feature_importance(self) -> dict[str, float]:
        """Returns each feature group's share of the importance, or {} if the model has none."""
        return {}

    def similarities(self, item: int) -> Array | None:
        """Returns each item's similarity to `item`, or None if the model has no such measure."""
        table = self.similarity_table()
        return table.row(item) if isinstance(table, FactorPair) else None

    def similarity_table(self) -> SimilarityTable | None:
        """Returns the similarities in a form that is quick to rank, if there is one."""
        return None

    def for_serving(self) -> Self:
        """Returns the scorer to recommend with, which has a useful list even for a cold user."""
        return self

    def is_finite(self) -> bool:
        """Tells whether the fit holds no NaN or infinity, which would mean that it diverged."""
        values = (getattr(self, field.name) for field in fields(self))
        return all(np.isfinite(value).all() for value in values if value is not None)


@dataclass(frozen=True, eq=False)
class Popularity(Scorer):
    """Gives every user the same scores."""

    bias: Array  # float64

    def scores(self, users: Histories, rows: Array) -> Array:
        return np.tile(self.bias, (users.n_users, 1))

    def _shortcut(self) -> HistoryScores:
        bias = self.bias
        return HistoryScores(SharedScores(bias), lambda users: bias[users.items])


@dataclass(frozen=True, eq=False)
class HistoryCounts(Scorer):
    """Scores an item as the user's number of events with it, plus its bias."""

    bias: Array  # float64; below 1, so that it only settles equal counts

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self.bias, (users.n_users, 1))
        scores[users.entry_rows(), users.items] += users.counts
        return scores

    def _shortcut(self) -> HistoryScores:
        bias = self.bias
        return HistoryScores(SharedScores(bias), lambda users: bias[users.items] + users.counts)

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        return (items[:, None] == user.items) * user.counts.astype(np.float64), self.bias[items]


@dataclass(frozen=True, eq=False)
class UserFactors(Scorer):
    """Scores as user factors x item factors + bias. A cold user gets the bias."""

    serves_histories: ClassVar[bool] = False

    user_factors: Array  # float32, users x d
    item_factors: Array  # float32, items x d
    bias: Array  # float32

    @cached_property
    def _panels(self) -> Table:
        """The item factors and biases, laid out for `factor_scores`."""
        return pack_panels(self.item_factors, self.bias)

    def _vectors(self, users: Histories, rows: Array) -> tuple[Array, None]:
        """Returns the users' factors. None says that past items score as any others do."""
        vectors = self.user_factors[rows]
        vectors[rows < 0] = 0
        return vectors, None

    def scores(self, users: Histories, rows: Array) -> Array:
        return factor_scores(self._vectors(users, rows)[0], self._panels, len(self.bias))

    def _shortcut(self) -> FactorProduct:
        return FactorProduct(self.item_factors, self.bias, UserFactors._vectors)

    def similarity_table(self) -> FactorPair:
        return cosines(self.item_factors)


@dataclass(frozen=True, eq=False)
class PooledFactors(Scorer):
    """Scores as FISM does: the pooled history x item factors + bias. A cold user gets the bias.

    With h the history items' weights by age, and H the history without the scored item, the pool is
    the sum of h_j W_j over H, divided by the square root of the sum of h_j squared over H.
    """

    history_factors: Array  # float32, items x d: W
    item_factors: Array  # float32, items x d: V
    bias: Array  # float32
    user_bias: Array  # float32; kept only to resume training, since it changes no ranking
    history_half_life: float | None = None

    @cached_property
    def _panels(self) -> Table:
        """The item factors and biases, laid out for `factor_scores`."""
        return pack_panels(self.item_factors, self.bias)

    @cached_property
    def _tables(self) -> tuple[Table, Table]:
        """W and V, laid out for the kernels."""
        return as_table(self.history_factors), as_table(self.item_factors)

    def _vectors(self, users: Histories, rows: Array) -> tuple[Array, Array]:
        """Returns each user's pool, and the scores of the items in their history."""
        weights = history_weights(users, self.history_half_life)
        pools = np.empty((users.n_users, self._tables[0].values.shape[1]), np.float32)
        history_scores = np.empty(len(users.items), np.float32)
        pool_histories(users.indptr, users.items, weights, *self._tables, pools, history_scores)
        return pools, history_scores + self.bias[users.items]

    def scores(self, users: Histories, rows: Array) -> Array:
        pools, history_scores = self._vectors(users, rows)
        scores = factor_scores(pools, self._panels, len(self.bias))
        scores[users.entry_rows(), users.items] = history_scores
        return scores

    def _shortcut(self) -> FactorProduct:
        return FactorProduct(self.item_factors, self.bias, PooledFactors._vectors)

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        weights = history_weights(user, self.history_half_life).astype(np.float64)
        weights = weights * (items[:, None] != user.items)
        norms = np.linalg.norm(weights, axis=1, keepdims=True)
        products = self.item_factors[items] @ self.history_factors[user.items].T.astype(np.float64)
        return products * weights / np.where(norms > 0, norms, 1), self.bias[items]

    def similarity_table(self) -> FactorPair:
        return FactorPair(self.history_factors, self.item_factors)


def factor_scores(vectors: Array, panels: Table, n_items: int) -> Array:
    """Returns users x items scores from user vectors and `pack_panels(item_factors, bias)`."""
    scores = np.empty((len(vectors), n_items), np.float32)
    multiply_panels(vectors, panels, scores)
    return scores


def cosines(factors: Array) -> FactorPair:
    """Returns unit vectors, whose dot products are the rows' cosines. A row of zeros stays zero."""
    factors = factors.astype(np.float64)
    norms = np.linalg.norm(factors, axis=1, keepdims=True)
    units = (factors / np.where(norms == 0, 1, norms)).astype(np.float32)
    return FactorPair(units, units)
