"""`rp3beta` (Paudel et al., 2016) scores by an item-user-item walk, with a popularity penalty.

Each step follows a (user, item) pair with probability proportional to its time weight. Entry (i, j)
of the item-item matrix is the sum over users u of (P(i to u) P(u to j)) ^ walk_exponent, divided by
(users of j) ^ beta.
"""

from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Grid, Job, closed_form
from toccf_cli.models.item_matrices import SparseItemMatrix
from toccf_cli.models.pairs import column_sums, nearest_items, nearest_items_memory, pair_matrix
from toccf_cli.models.weights import RecencyWeighted, pair_weights


class Rp3betaParams(RecencyWeighted):
    beta: float = Field(
        default=0.3, ge=0, le=2, description="the exponent of the popularity penalty"
    )
    walk_exponent: float = Field(
        default=1.0, gt=0, le=2, description="the exponent of each step's probability"
    )
    neighbors: int = Field(default=200, ge=1, description="the likeliest end points kept per item")

    default_axes: ClassVar[tuple[str, ...]] = ("beta", "scale")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            **super().axis_values(train),
            "beta": [0.0, 0.3, 0.6],
            "walk_exponent": [0.5, 0.75, 1.0, 1.25],
            "neighbors": [50, 200, 800],
        }


def solve(params: Rp3betaParams, job: Job) -> SparseItemMatrix:
    """Finds each item's nearest neighbours by a random walk, with popular items penalised."""
    weights = pair_matrix(job.train, pair_weights(job.train, params))
    to_users = _step_probabilities(weights.T.tocsr(), params.walk_exponent)
    to_items = _step_probabilities(weights, params.walk_exponent)
    # The penalty ignores time: a weighted one would promote the items that nobody wants any more.
    penalty = job.train.item_users**params.beta
    matrix = nearest_items(to_users, to_items, penalty, params.neighbors, job, jaccard=False)
    return SparseItemMatrix.of(matrix, column_sums(weights), params.history_half_life)


def _step_probabilities(weights: csr_array, exponent: float) -> csr_array:
    """Returns each row's transition probabilities, raised to `exponent`."""
    probabilities = weights.data / np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    return csr_array((probabilities**exponent, weights.indices, weights.indptr), weights.shape)


def memory(train: View, params: Rp3betaParams) -> int:
    """Estimates the bytes that a fit needs."""
    return nearest_items_memory(train, params.neighbors)


MODEL = Algorithm(Rp3betaParams, closed_form(solve), memory=memory)
