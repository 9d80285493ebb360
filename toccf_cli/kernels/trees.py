"""Complete trees of four levels, and the loss that they are grown on.

Node n has the children 2n + 1, for a feature below its threshold, and 2n + 2. `features` has a
row per feature and a column per candidate.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel

Array = NDArray[Any]

DEPTH = 4
SPLITS, NODES = 2**DEPTH - 1, 2 ** (DEPTH + 1) - 1
CHUNK = 512  # candidates whose features stay in the cache for all the trees


@kernel
def add_slopes(features: Array, slopes: Array, scores: Array) -> None:
    """BLAS would round a candidate's score differently by its place among the others."""
    for row in range(len(slopes)):
        slope, values = slopes[row], features[row]
        for place in range(len(scores) if slope else 0):
            scores[place] += slope * values[place]


@kernel
def add_leaves(
    features: Array, tested: Array, thresholds: Array, values: Array, scores: Array
) -> None:
    """Every node is tested for every candidate: with no branch, that runs in vector lanes."""
    lower = np.empty((4, CHUNK), np.float32)
    for first in range(0, len(scores), CHUNK):
        stop = min(first + CHUNK, len(scores))
        for tree in range(len(tested)):
            rows, limits, leaves = tested[tree], thresholds[tree], values[tree]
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
def credit_features(
    features: Array, tested: Array, thresholds: Array, values: Array, credits: Array
) -> None:
    """Add each step's change of value to the feature that was tested (Saabas, 2014)."""
    for tree in range(len(tested)):
        for place in range(features.shape[1]):
            node = 0
            while node < SPLITS:
                row = tested[tree, node]
                child = 2 * node + 2 - (features[row, place] < thresholds[tree, node])
                credits[row, place] += values[tree, child] - values[tree, node]
                node = child


@kernel
def softmax_slopes(
    starts: Array, scores: Array, gains: Array, slopes: Array, expected: Array
) -> float:
    """The loss -sum(gain * log softmax(score)) over each list, its gradient, and the gains that
    the scores expect, which bound its curvature."""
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
            slopes[place] = expected[place] - gains[place]
    return loss
