"""`ials` (Hu, Koren and Volinsky, 2008) is matrix factorisation by alternating least squares.

With c the confidence, w the time weights and V the item factors, a user's factors x solve

    (V'V + regularization * I + c sum w v v') x = (1 + c) sum w v

with sums over that user's items, and likewise for an item's factors. A (user, item) pair of weight
0 is the same as no pair. The equations are solved in a whitened basis, where the first two terms
add up to I. That spares each step a d x d product, and makes the solver converge sooner.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import View
from toccf_cli.kernels.cooccurrence import Rows
from toccf_cli.kernels.least_squares import solve_rows
from toccf_cli.kernels.scoring import fill_blank_rows, pack_panels
from toccf_cli.kernels.vectors import Table, as_table, padded_width
from toccf_cli.models.ages import history_weights
from toccf_cli.models.base import Algorithm, Grid, Job, Solved
from toccf_cli.models.pairs import column_sums, kernel_rows, pair_matrix
from toccf_cli.models.parallel import even_slices, run_pieces, serial_blas, slices_by_cost
from toccf_cli.models.scorers import Scorer, cosines, factor_scores
from toccf_cli.models.shortcuts import FactorPair, FactorProduct
from toccf_cli.models.weights import RecencyWeighted, pair_weights

PIECE_VALUES = 1 << 21  # factor values that one piece of work reads in one pass


class IalsParams(RecencyWeighted):
    d: int = Field(default=64, ge=1, le=1024, description="the number of factors")
    T: int = Field(default=15, ge=1, description="the number of epochs")
    confidence: float = Field(
        default=3.0, ge=0, le=1e4, description="how much more a pair counts than an absent one"
    )
    regularization: float = Field(
        default=30.0, ge=1e-4, le=1e6, description="the weight of the L2 penalty"
    )
    cg_steps: int = Field(
        default=3, ge=1, le=1000, description="conjugate gradient steps per row and epoch"
    )
    # On by default, so that one regularization suits every time scale.
    normalize: bool = Field(default=True, description="rescale the weights to mean 1")

    table_columns: ClassVar[tuple[str, ...]] = ("T",)
    default_axes: ClassVar[tuple[str, ...]] = ("regularization", "scale")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            **super().axis_values(train),
            "d": [16, 32, 64, 128],
            "T": [5, 15, 30],
            "confidence": [1.0, 3.0, 10.0, 30.0],
            "regularization": [10.0, 30.0, 100.0],
        }


@dataclass(frozen=True, eq=False)
class FoldedFactors(Scorer):
    """Scores by fold-in: it solves for a user's factors from their history each time.

    So a new history is served just as a known one is. Its weights w come from `history_half_life`,
    and not from training's decay. A user whose scores are all zero gets `popularity` instead.
    """

    user_factors: Array  # float32, users x d; kept only to resume training
    item_factors: Array  # float32, items x d
    whitened_items: Array  # float32, items x d: `item_factors` in the whitened basis
    confidence: float
    popularity: Array  # float32
    history_half_life: float | None = None

    @cached_property
    def _basis(self) -> Table:
        """The whitened item factors, laid out for the solver."""
        return as_table(self.whitened_items)

    @cached_property
    def _panels(self) -> Table:
        """The whitened item factors, laid out for `factor_scores`."""
        return pack_panels(self.whitened_items, np.zeros_like(self.popularity))

    def _vectors(self, users: Histories, rows: Array) -> tuple[Array, None]:
        """Solves for the users' whitened factors. None says that past items score as usual."""
        d = self.item_factors.shape[1]
        weights = history_weights(users, self.history_half_life)
        pairs = (users.indptr, users.items.astype(np.uint32), weights)
        start = np.zeros((users.n_users, d), np.float32)
        # d steps would be exact but for rounding; the solver stops once it has converged.
        return np.ascontiguousarray(_solve(pairs, self._basis, self.confidence, 4 * d, start)), None

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = factor_scores(self._vectors(users, rows)[0], self._panels, len(self.popularity))
        fill_blank_rows(scores, self.popularity)
        return scores

    def _shortcut(self) -> FactorProduct:
        no_bias = np.zeros_like(self.popularity)
        return FactorProduct(self.whitened_items, no_bias, FoldedFactors._vectors, falls_back=True)

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        """Splits the scores of `items` into a part for each history item, and a bias."""
        history = self.whitened_items[user.items].astype(np.float64)
        weighted = history.T * history_weights(user, self.history_half_life)
        system = np.eye(len(weighted)) + self.confidence * weighted @ history
        user_factor_parts = np.linalg.solve(system, (1 + self.confidence) * weighted)
        parts = self.whitened_items[items] @ user_factor_parts
        # Scoring the whole catalogue is needed only where these scores may be zero in float32.
        near_zero = np.all(np.abs(parts.sum(axis=1)) < 1e-20)
        fell_back = near_zero and np.array_equal(
            self.scores(user, np.array([row]))[0], self.popularity
        )
        return parts, self.popularity[items] * fell_back

    def similarity_table(self) -> FactorPair:
        """Returns the cosines of the item factors, as item-item similarities."""
        return cosines(self.item_factors)


@dataclass(frozen=True)
class _Whitened:
    """Holds the user or item factors F in the basis where F'F + regularization * I is I."""

    data: Table  # F L^-T, with L L' = F'F + regularization * I
    to_basis: Array  # L: takes the other side's factors into that basis
    from_basis: Array  # L^-1: takes them back


def fit(settings: Sequence[IalsParams], job: Job) -> Iterator[Solved]:
    """Solves for the user and the item factors in turn, and yields after each epoch."""
    (params,) = settings
    weights = pair_matrix(job.train, pair_weights(job.train, params))
    by_user, by_item = kernel_rows(weights), kernel_rows(weights.T.tocsr())
    popularity = column_sums(weights).astype(np.float32)
    users, items = _start(params, job)  # the factors: users x d, and items x d
    item_side = _whiten(items, params, job)
    while True:
        users = _update_factors(users, by_user, item_side, params, job)
        items = _update_factors(items, by_item, _whiten(users, params, job), params, job)
        item_side = _whiten(items, params, job)
        whitened = np.ascontiguousarray(item_side.data.values[:, : params.d])
        yield Solved(
            FoldedFactors(
                users, items, whitened, params.confidence, popularity, params.history_half_life
            )
        )


def _start(params: IalsParams, job: Job) -> tuple[Array, Array]:
    """Returns the user and item factors to start from: those of a resumed fit, or random ones."""
    if job.start:
        (earlier,) = job.start
        assert isinstance(earlier, FoldedFactors)
        return earlier.user_factors, earlier.item_factors
    items = np.random.default_rng(job.seed).uniform(-0.1, 0.1, (job.train.n_items, params.d))
    return np.zeros((job.train.n_users, params.d), np.float32), items.astype(np.float32)


def _whiten(factors: Array, params: IalsParams, job: Job) -> _Whitened:
    """Moves factors into the basis where the solver's shared terms are the identity."""
    parts = even_slices(len(factors), PIECE_VALUES // 8 // params.d)
    data = as_table(factors)
    gram = params.regularization * np.eye(params.d)
    with serial_blas():
        for part in parts:
            job.check_stop()
            # Float32 sums could outweigh a small penalty, and leave no Cholesky factor.
            exact = factors[part].astype(np.float64)
            gram += exact.T @ exact
        to_basis = np.linalg.cholesky(gram)
        from_basis = np.linalg.inv(to_basis).astype(np.float32)

        def transform(part: slice) -> None:
            np.matmul(factors[part], from_basis.T, out=data.values[part, : params.d])

        run_pieces(transform, parts, job.threads, job.check_stop)
    return _Whitened(data, to_basis.astype(np.float32), from_basis)


def _update_factors(
    factors: Array, pairs: Rows, fixed: _Whitened, params: IalsParams, job: Job
) -> Array:
    """Updates the user or item factors while the others stay fixed, and returns a new array."""
    starts, indices, weights = pairs
    updated = np.empty_like(factors)

    def update(part: slice) -> None:
        rows = (starts[part.start : part.stop + 1], indices, weights)
        start = factors[part] @ fixed.to_basis
        solved = _solve(rows, fixed.data, params.confidence, params.cg_steps, start)
        np.matmul(solved, fixed.from_basis, out=updated[part])

    # The 8 stands for the work that a row takes even without pairs.
    parts = slices_by_cost((np.diff(starts) + 8) * params.d, PIECE_VALUES)
    with serial_blas():
        run_pieces(update, parts, job.threads, job.check_stop)
    return updated


def _solve(pairs: Rows, data: Table, confidence: float, steps: int, start: Array) -> Array:
    """Takes up to `steps` conjugate gradient steps for each row, from `start`.

    `data` holds the whitened factors that stay fixed.
    """
    solutions = as_table(start)
    solve_rows(*pairs, data, np.float32(confidence), steps, solutions)
    return solutions.values[:, : start.shape[1]]


def memory(train: View, params: IalsParams) -> int:
    """Estimates the bytes that a fit needs."""
    rows = train.n_users + train.n_items
    return 80 * len(train.items) + 20 * rows * padded_width(params.d) + 48 * params.d**2


MODEL = Algorithm(IalsParams, fit, random=True, epochs="T", memory=memory)
