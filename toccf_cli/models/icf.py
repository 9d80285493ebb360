"""`icf-jaccard` and `icf-cosine` are item-based collaborative filtering.

An item's score is the sum of its similarities to those of the user's items that are among its
nearest neighbours. With w the time weight of a (user, item) pair, an item's size is the sum of its
w, and the overlap of two items is the sum of sqrt(w w') over their common users.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Grid, Job, closed_form
from toccf_cli.models.item_matrices import SparseItemMatrix
from toccf_cli.models.pairs import column_sums, nearest_items, nearest_items_memory, pair_matrix
from toccf_cli.models.weights import RecencyWeighted, pair_weights


class IcfParams(RecencyWeighted):
    neighbors: int = Field(default=20, ge=1, description="the most similar items kept per item")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {**super().axis_values(train), "neighbors": [10, 20, 50, 100, 200]}


def solve(params: IcfParams, job: Job, *, jaccard: bool) -> SparseItemMatrix:
    """Finds each item's nearest neighbours by cosine or Jaccard similarity."""
    weights = pair_matrix(job.train, pair_weights(job.train, params))
    popularity = column_sums(weights)
    sizes = popularity if jaccard else np.sqrt(popularity)
    roots = weights.sqrt()
    nearest = nearest_items(roots.T.tocsr(), roots, sizes, params.neighbors, job, jaccard=jaccard)
    if not jaccard:
        nearest.data /= np.repeat(sizes, np.diff(nearest.indptr))
    scorer = SparseItemMatrix.of(nearest.T.tocsr(), popularity, params.history_half_life)
    # As in the TOCCF paper, a cold user's scores are all zero.
    return replace(scorer, falls_back=False, symmetric=True)


def memory(train: View, params: IcfParams) -> int:
    """Estimates the bytes that a fit needs."""
    return nearest_items_memory(train, params.neighbors)


JACCARD = Algorithm(IcfParams, closed_form(partial(solve, jaccard=True)), quick=True, memory=memory)
COSINE = Algorithm(IcfParams, closed_form(partial(solve, jaccard=False)), quick=True, memory=memory)
