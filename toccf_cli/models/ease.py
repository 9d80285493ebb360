"""`ease` (Steck, 2019) fits a ridge regression of each item on all the others.

X is the users x items matrix of the time weights' square roots, and P is the inverse of
X'X + regularization * I. The item-item matrix has -P_ij / P_jj at (i, j), and 0 on the diagonal.
"""

from typing import ClassVar

import numpy as np
from pydantic import Field

from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Grid, Job, closed_form
from toccf_cli.models.dense_limits import advising_max_items, matrix_bytes, modelled_items
from toccf_cli.models.inversion import invert_ridge
from toccf_cli.models.item_matrices import DenseItemMatrix
from toccf_cli.models.pairs import column_sums, gram_matrix, pair_matrix
from toccf_cli.models.weights import RecencyWeighted, pair_weights


class EaseParams(RecencyWeighted):
    regularization: float = Field(
        default=300.0, gt=0, le=1e9, description="the weight of the L2 penalty"
    )
    max_items: int = Field(
        default=20_000, ge=1, description="model only this many of the most active items"
    )
    # On by default, so that one regularization suits every time scale.
    normalize: bool = Field(default=True, description="rescale the weights to mean 1")

    default_axes: ClassVar[tuple[str, ...]] = ("regularization", "scale")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {**super().axis_values(train), "regularization": [30.0, 300.0, 3000.0]}


def solve(params: EaseParams, job: Job) -> DenseItemMatrix:
    """Computes EASE's item-item matrix in closed form."""
    weights = pair_matrix(job.train, pair_weights(job.train, params))
    popularity = column_sums(weights)
    kept = modelled_items("EASE", popularity, params.max_items)
    with advising_max_items("EASE", len(kept)):
        matrix = gram_matrix(weights[:, kept].sqrt(), job)
        invert_ridge("EASE", matrix, params.regularization, job)
    matrix /= -matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    return DenseItemMatrix(
        kept_items=kept,
        matrix=matrix,
        popularity=popularity.astype(np.float32),
        history_half_life=params.history_half_life,
    )


def memory(train: View, params: EaseParams) -> int:
    """Estimates the bytes that a fit needs."""
    return 80 * len(train.items) + matrix_bytes(min(train.n_items, params.max_items))


MODEL = Algorithm(EaseParams, closed_form(solve), memory=memory)
