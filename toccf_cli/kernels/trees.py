"""Evaluates `ranker`'s trees, and the loss that they are trained on.

Every tree is complete, with four levels of splits. Node n has the children 2n + 1, for a feature
below its threshold, and 2n + 2. `features` has a row per feature and a column per candidate.
`split_features`, `thresholds` and `values` have a row per tree and a column per node. A list is one
user's candidates, and user u's list begins at `starts[u]`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.packs import where_below
from toccf_cli.kernels.vectors import BLOCK, Row, Table, load, store

Array = NDArray[Any]

DEPTH = 4
SPLITS, NODES = 2**DEPTH - 1, 2 ** (DEPTH + 1) - 1
CHUNK = 32  # candidates that go down a tree together, as one SIMD value
_CONTRIBUTION_BLOCK = 512  # candidates whose features stay in the cache for all the trees
_BLOCKS = (0,) * (CHUNK // BLOCK)  # `Table.blocks` for rows of CHUNK floats

Tree = tuple[Array, Array, Array]  # its split features, thresholds and values


@kernel
def add_linear_scores(features: Array, weights: Array, scores: Array) -> None:
    """Adds weights x features to `scores`. BLAS's rounding would vary with a column's position."""
    for row in range(len(weights)):
        weight, values = weights[row], features[row]
        for place in range(len(scores) if weight else 0):
            scores[place] += weight * values[place]


@inlined
def _split(chunk: Table, tree: Tree, node: int, left: Row, right: Row) -> Row:
    """Returns `left` where a candidate's feature is below the node's threshold, else `right`."""
    return where_below(load(chunk, tree[0][node]), tree[1][node], left, right)


@inlined
def _last_level(chunk: Table, tree: Tree, node: int) -> Row:
    """Returns the leaf value that each candidate would reach from a node of the last level."""
    return _split(chunk, tree, node, tree[2][2 * node + 1], tree[2][2 * node + 2])


@inlined
def _last_two_levels(chunk: Table, tree: Tree, node: int) -> Row:
    left, right = _last_level(chunk, tree, 2 * node + 1), _last_level(chunk, tree, 2 * node + 2)
    return _split(chunk, tree, node, left, right)


@inlined
def _add_trees(
    chunk: Table, split_features: Array, thresholds: Array, values: Array, scores: Row
) -> Row:
    """Returns `scores` plus every tree's leaf value. `chunk` has CHUNK candidates' features."""
    for number in range(len(values)):
        tree = split_features[number], thresholds[number], values[number]
        left = _split(
            chunk, tree, 1, _last_two_levels(chunk, tree, 3), _last_two_levels(chunk, tree, 4)
        )
        right = _split(
            chunk, tree, 2, _last_two_levels(chunk, tree, 5), _last_two_levels(chunk, tree, 6)
        )
        scores = scores + _split(chunk, tree, 0, left, right)
    return scores


@kernel
def add_leaves(
    features: Array, split_features: Array, thresholds: Array, values: Array, scores: Array
) -> None:
    """Adds each tree's leaf value to each candidate's score.

    It tests every node for every candidate, so that the code has no branch to mispredict.
    """
    score_row = len(features)  # the row for the scores
    memory = np.zeros((score_row + 2) * CHUNK, np.float32)
    start = CHUNK - np.int64(memory.ctypes.data) // 4 % CHUNK  # so that rows start on cache lines
    rows = memory[start:][: (score_row + 1) * CHUNK].reshape(score_row + 1, CHUNK)
    chunk = Table(rows, _BLOCKS)
    for first in range(0, len(scores), CHUNK):
        size = min(CHUNK, len(scores) - first)
        for row in range(score_row):
            for place in range(size):
                rows[row, place] = features[row, np.uint64(first + place)]
        for place in range(size):
            rows[score_row, place] = scores[first + place]
        store(
            chunk,
            score_row,
            _add_trees(chunk, split_features, thresholds, values, load(chunk, score_row)),
        )
        for place in range(size):
            scores[first + place] = rows[score_row, place]


@kernel
def add_contributions(
    features: Array, split_features: Array, thresholds: Array, values: Array, contributions: Array
) -> None:
    """Credits each change of value on a candidate's path to the feature tested (Saabas, 2014)."""
    # This is 1 where a candidate gets to a node, and else 0, so that the loops need no branch.
    reached = np.ones((NODES, _CONTRIBUTION_BLOCK), np.float32)
    for first in range(0, features.shape[1], _CONTRIBUTION_BLOCK):
        stop = min(first + _CONTRIBUTION_BLOCK, features.shape[1])
        for tree in range(len(split_features)):
            for node in range(SPLITS):
                row, threshold = split_features[tree, node], thresholds[tree, node]
                tested, sums = features[row, first:stop], contributions[row, first:stop]
                here, left, right = reached[node], reached[2 * node + 1], reached[2 * node + 2]
                to_left = values[tree, 2 * node + 1] - values[tree, node]
                to_right = values[tree, 2 * node + 2] - values[tree, node]
                for place in range(stop - first):
                    left[place] = here[place] if tested[place] < threshold else 0
                for place in range(stop - first):
                    right[place] = here[place] - left[place]
                for place in range(stop - first):
                    sums[place] += left[place] * to_left + right[place] * to_right


@kernel
def softmax_loss(
    starts: Array, scores: Array, gains: Array, gradient: Array, expected: Array
) -> float:
    """Returns the loss -sum(gain * log softmax(score)), with a softmax over each user's list.

    `gains` are the candidates' relevance labels. It fills `gradient`, and `expected` with the gains
    that the scores predict, which bound the loss's second derivative.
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
    """Returns each value minus its list's weighted mean, times the square root of its weight.

    It covers the columns from `starts[0]` to `starts[-1]`.
    """
    first, stop = starts[0], starts[-1]
    weights, bounds = weights[first:stop], (starts - first).astype(np.uint64)
    roots, shares = np.sqrt(weights), weights.copy()
    for user in range(len(bounds) - 1):
        list_shares = shares[bounds[user] : bounds[user + 1]]
        list_shares /= max(list_shares.sum(), np.float32(1e-30))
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
