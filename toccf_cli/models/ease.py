"""`ease` (Steck, 2019): ridge regression of each item on all the others.

With X the square roots of the pair weights and P the inverse of X'X + regularization * I, the
matrix entry (i, j) is -P_ij / P_jj, and 0 on the diagonal.
"""

import logging
from typing import ClassVar

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.machine import usable_memory
from toccf_cli.models.base import Algorithm, Grid, Job, closed_form
from toccf_cli.models.inversion import invert
from toccf_cli.models.item_matrices import DenseItemMatrix
from toccf_cli.models.pairs import column_sums, gram_matrix, pair_matrix
from toccf_cli.models.weights import RecencyWeighted, pair_weights

log = logging.getLogger(__name__)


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
    weights = pair_matrix(job.train, pair_weights(job.train, params))
    popularity = column_sums(weights)
    kept = _most_active(popularity, params.max_items)
    _check_memory(len(kept))
    matrix = gram_matrix(weights[:, kept].sqrt(), job)
    np.fill_diagonal(matrix, matrix.diagonal() + params.regularization)
    try:
        invert(matrix, job)
    except np.linalg.LinAlgError:
        raise ToccfError(
            f"EASE has no stable solution with regularization={params.regularization:g} on this "
            "log; raise it."
        ) from None
    matrix /= -matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    return DenseItemMatrix(
        kept_items=kept,
        matrix=matrix,
        popularity=popularity.astype(np.float32),
        history_half_life=params.history_half_life,
    )


def memory(train: View, params: EaseParams) -> int:
    return 80 * len(train.items) + _matrix_bytes(min(train.n_items, params.max_items))


def _matrix_bytes(n_items: int) -> int:
    return 5 * n_items**2 + 2048 * n_items  # float32, with room to check it and for one band


def _most_active(popularity: Array, limit: int) -> Array:
    active = int(np.count_nonzero(popularity))
    if active > limit:
        log.warning(
            f"EASE models the {limit:,} most active of {active:,} items and scores the others 0; "
            f"max_items={active} would cover all, in {_matrix_bytes(active) / 1e9:.1f} GB."
        )
    return np.sort(np.argsort(-popularity, kind="stable")[: min(active, limit)]).astype(np.int32)


def _check_memory(n_items: int) -> None:
    needed, free = _matrix_bytes(n_items), max(usable_memory(), 0)
    if needed > free:
        raise ToccfError(
            f"EASE needs {needed / 1e9:.1f} GB for {n_items:,} items, and {free / 1e9:.1f} GB is "
            f"free; keep only the most active, with --set max_items={int((free / 8) ** 0.5)}."
        )


MODEL = Algorithm(EaseParams, closed_form(solve), memory=memory)
