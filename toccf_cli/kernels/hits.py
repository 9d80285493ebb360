"""Computes every standard per-user metric of ranked lists in one pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel

Array = NDArray[Any]

# The first axis of what `score_lists` returns.
SCORES = ("precision", "recall", "f1", "ndcg", "1-call", "map", "mrr", "novelty")


@kernel
def score_lists(lists: Array, indptr: Array, items: Array, ks: Array, novelty: Array) -> Array:
    """Returns scores x ks x users. `ks` ascends; `novelty` has one value for every item."""
    n_users, width = lists.shape
    out = np.empty((len(SCORES), len(ks), n_users))
    # No list and no ideal list is longer than this, however large K is.
    discount = 1 / np.log2(np.arange(max(width, len(novelty))) + 2.0)
    ideal = np.cumsum(discount)
    wanted_by = np.full(len(novelty), -1, np.int32)
    for user in range(n_users):
        relevant = indptr[user + 1] - indptr[user]
        for entry in range(indptr[user], indptr[user + 1]):
            wanted_by[items[entry]] = user
        rank = listed = hits = 0
        gain = precisions = reciprocal = bits = 0.0
        for column in range(len(ks)):
            k = ks[column]
            while rank < min(k, width):
                item = lists[user, rank]
                rank += 1
                if item < 0:
                    continue
                listed += 1
                bits += novelty[item]
                if wanted_by[item] == user:
                    wanted_by[item] = -1  # an item listed twice is one hit
                    hits += 1
                    gain += discount[rank - 1]
                    precisions += hits / rank
                    reciprocal = max(reciprocal, 1 / rank)
            out[0, column, user] = hits / k
            out[1, column, user] = hits / relevant
            out[2, column, user] = 2 * hits / (k + relevant)
            out[3, column, user] = gain / ideal[min(k, relevant) - 1]
            out[4, column, user] = min(hits, 1)
            out[5, column, user] = precisions / relevant
            out[6, column, user] = reciprocal
            out[7, column, user] = bits / max(listed, 1)
    return out
