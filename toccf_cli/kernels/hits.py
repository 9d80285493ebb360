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
    """Returns an array of SCORES x ks x users, for cut-offs `ks` in ascending order.

    `lists` has a row of items for each user, best first, and padded with -1. `indptr` and `items`
    hold each user's targets as compressed sparse rows. `novelty` has one value for every item.
    """
    n_users, width = lists.shape
    out = np.empty((len(SCORES), len(ks), n_users))
    # No list and no ideal list is longer than this, however large K is.
    discount = 1 / np.log2(np.arange(max(width, len(novelty))) + 2.0)
    ideal = np.cumsum(discount)
    target_of = np.full(len(novelty), -1, np.int32)  # the last user who has the item as a target
    for user in range(n_users):
        n_targets = indptr[user + 1] - indptr[user]
        for entry in range(indptr[user], indptr[user + 1]):
            target_of[items[entry]] = user
        rank = listed = hits = 0
        dcg = precisions = reciprocal = novelty_sum = 0.0
        for column in range(len(ks)):
            k = ks[column]
            while rank < min(k, width):
                item = lists[user, rank]
                rank += 1
                if item < 0:
                    continue
                listed += 1
                novelty_sum += novelty[item]
                if target_of[item] == user:
                    target_of[item] = -1  # an item listed twice is one hit
                    hits += 1
                    dcg += discount[rank - 1]
                    precisions += hits / rank
                    reciprocal = max(reciprocal, 1 / rank)
            out[0, column, user] = hits / k
            out[1, column, user] = hits / n_targets
            out[2, column, user] = 2 * hits / (k + n_targets)
            out[3, column, user] = dcg / ideal[min(k, n_targets) - 1]
            out[4, column, user] = min(hits, 1)
            out[5, column, user] = precisions / n_targets
            out[6, column, user] = reciprocal
            out[7, column, user] = novelty_sum / max(listed, 1)
    return out
