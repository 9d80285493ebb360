"""Evaluates `ranker`'s trees, and the loss that they are trained on.

Every tree is complete, with four levels of splits. Node n has the children 2n + 1, for a feature
below its threshold, and 2n + 2. `features` has a row per feature and a column per candidate.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel

Array = NDArray[Any]

DEPTH = 4
SPLITS, NODES = 2**DEPTH - 1, 2 ** (DEPTH + 1) - 1
CHUNK = 512  # candidates whose features stay in the cache for all the trees


@kernel
def add_linear_scores(features: Array, weights: Array, scores: Array) -> None:
    """Adds weights x features to `scores`. BLAS would round each column by its position."""
    for row in range(len(weights)):
        weight, values = weights[row], features[row]
        for place in range(len(scores) if weight else 0):
            scores[place] += weight * values[place]


@kernel
def add_leaves(
    features: Array, split_features: Array, thresholds: Array, values: Array, scores: Array
) -> None:
    """Adds each tree's leaf value to each candidate's score.

    It tests every node for every candidate, because code without branches is vectorised.
    """
    lower = np.empty((4, CHUNK), np.float32)
    for first in range(0, len(scores), CHUNK):
        stop = min(first + CHUNK, len(scores))
        for tree in range(len(split_features)):
            rows, limits, leaves = split_features[tree], thresholds[tree], values[tree]
            for quarter in range(4):
                node = 3 + quarter
                left, right = 2 * node + 1, 2 * node + 2
                x, y = features[rows[node], first:stop], features[rows[left], first:stop]
                z, out = features[rows[right], first:stop], lower[quarter]
                at_x, at_y, at_z = limits[node], limits[left], limits[right]
                a, b = leaves[2 * left + 1], leaves[2 * left + 2]
                c, d = leaves[2 * right + 1], leaves[2 * right + 2]
                for place in range(len(x)):
                    below = a if y[place] < at_y else b
                    above = c if z[place] < at_z else d
                    out[place] = below if x[place] < at_x else above
            x, y = features[rows[0], first:stop], features[rows[1], first:stop]
            z, out = features[rows[2], first:stop], scores[first:stop]
            at_x, at_y, at_z = limits[0], limits[1], limits[2]
            for place in range(len(x)):
                a, b, c, d = lower[0, place], lower[1, place], lower[2, place], lower[3, place]
                below = a if y[place] < at_y else b
                above = c if z[place] < at_z else d
                out[place] += below if x[place] < at_x else above


@kernel
def add_contributions(
    features: Array, split_features: Array, thresholds: Array, values: Array, contributions: Array
) -> None:
    """Adds each split's change of value to the contribution of its feature (Saabas, 2014)."""
    for tree in range(len(split_features)):
        for place in range(features.shape[1]):
            node = 0
            while node < SPLITS:
                row = split_features[tree, node]
                child = 2 * node + 2 - (features[row, place] < thresholds[tree, node])
                contributions[row, place] += values[tree, child] - values[tree, node]
                node = child


@kernel
def softmax_loss(
    starts: Array, scores: Array, gains: Array, gradient: Array, expected: Array
) -> float:
    """Returns the loss -sum(gain * log softmax(score)), with a softmax over each user's list.

    It fills `gradient`, and `expected` with the gains that the scores predict, which bound the
    loss's second derivative.
    """
    loss = 0.0
    for user in range(len(starts) - 1):
        first, stop = starts[user], starts[user + 1]
        top, total, gain = scores[first:stop].max(), 0.0, 0.0
        for place in range(first, stop):
            expected[place] = np.exp(scores[place] - top)
            total += expected[place]
            gain += gains[place]
            loss -= gains[place] * (scores[place] - top)
        loss += gain * np.log(total)
        for place in range(first, stop):
            expected[place] *= gain / total
            gradient[place] = expected[place] - gains[place]
    return loss


@kernel
def weighted_deviations(starts: Array, features: Array, weights: Array) -> Array:
    """Returns each value less its list's weighted mean, times the root of its weight.

    It covers the columns from `starts[0]` to `starts[-1]`.
    """
    first, stop = starts[0], starts[-1]
    weights, bounds = weights[first:stop], (starts - first).astype(np.uint64)
    roots, shares = np.sqrt(weights), weights.copy()
    for user in range(len(bounds) - 1):
        theirs = shares[bounds[user] : bounds[user + 1]]
        theirs /= max(theirs.sum(), np.float32(1e-30))
    deviations = np.empty((len(features), stop - first), np.float32)
    for row in range(len(features)):
        _subtract_means(bounds, features[row, first:stop], shares, deviations[row])
        for place in range(stop - first):
            deviations[row, place] *= roots[place]
    return deviations


@inlined
def _subtract_means(bounds: Array, values: Array, shares: Array, out: Array) -> None:
    for user in range(len(bounds) - 1):
        mean = np.float32(0)
        for place in range(bounds[user], bounds[user + 1]):
            mean += shares[place] * values[place]
        for place in range(bounds[user], bounds[user + 1]):
            out[place] = values[place] - mean
