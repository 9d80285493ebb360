"""Learns to order candidates: first a linear score, and then boosted trees on its errors.

Both minimise the cross-entropy of a softmax over each user's list. The gains (the labels) are
divided by the ideal DCG, so the order that minimises the loss is also the best for NDCG. The linear
score starts from prior weights, and fixed penalties keep a small log's fit close to them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.kernels.trees import (
    NODES,
    SPLITS,
    add_contributions,
    add_leaves,
    add_linear_scores,
    softmax_loss,
    weighted_deviations,
)
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import run_pieces, slices_by_cost
from toccf_cli.models.ranker.boosting import as_arrays, grow_trees
from toccf_cli.models.ranker.training_sets import TrainingSet

ROUNDS = 100  # of boosting, each of which adds a tree
TREE_PARAMS = {  # LightGBM's parameters
    "learning_rate": 0.15,
    "lambda_l2": 30.0,
    "min_sum_hessian_in_leaf": 10.0,
    # Features are sampled mostly per tree, which saves more time than sampling them per node.
    "feature_fraction": 0.3,
    "feature_fraction_bynode": 0.6,
}
RIDGE, NEWTON_STEPS = 300.0, 4  # the linear fit's L2 penalty, and its most steps
PIECE_CANDIDATES = 4096  # candidates per piece of work, so that their features fit the CPU's cache


class Forest(NamedTuple):
    """Holds a linear score and the trees that add to it. `kernels/trees.py` evaluates them."""

    weights: Array  # float32, one for each feature
    split_features: Array  # int32, trees x SPLITS; the feature that each node tests
    thresholds: Array  # float32, trees x SPLITS
    values: Array  # float32, trees x NODES; an inner node has its leaves' weighted mean

    @classmethod
    def linear(cls, weights: Array) -> "Forest":
        """Returns a forest without trees."""
        no_splits = np.zeros((0, SPLITS), np.float32)
        values = np.zeros((0, NODES), np.float32)
        return cls(weights.astype(np.float32), no_splits.astype(np.int32), no_splits, values)

    def scores(self, features: Array) -> Array:
        """Returns a score for each column of `features`, which is features x candidates."""
        scores = np.zeros(features.shape[1], np.float32)
        add_linear_scores(features, self.weights, scores)
        add_leaves(features, self.split_features, self.thresholds, self.values, scores)
        return scores

    def contributions(self, features: Array, sizes: Array) -> Array:
        """Returns what each feature adds to each score, beyond its mean over the same list.

        `sizes` has the lengths of the users' lists, which lie end to end in `features`.
        """
        contributions = self.weights[:, None] * features
        add_contributions(
            features, self.split_features, self.thresholds, self.values, contributions
        )
        starts = np.concatenate(([0], np.cumsum(sizes)))
        return weighted_deviations(starts, contributions, np.ones(starts[-1], np.float32))


def averaged(forests: Sequence[Forest]) -> Forest:
    """Merges forests into one whose score is the mean of theirs."""
    weights, split_features, thresholds, values = zip(*forests, strict=True)
    leaves = np.concatenate(values) / np.float32(len(forests))
    return Forest(
        np.mean(weights, axis=0), np.concatenate(split_features), np.concatenate(thresholds), leaves
    )


def fit_forest(
    examples: TrainingSet, prior: Array, seed: int, job: Job, tree_factor: float = 1
) -> Forest:
    """Fits linear weights, starting from the weights `prior`, and then trees.

    It grows `tree_factor` times ROUNDS trees. BLAS must be held at one thread.
    """
    weights = fit_linear_weights(examples, prior, job)
    varied = np.flatnonzero(np.ptp(examples.features, axis=1) > 0)  # the non-constant features
    if not len(varied):
        return Forest.linear(weights)
    starts, linear_scores = examples.starts, _linear_scores(examples, weights)
    # `softmax_loss` fills these with its gradient, and with a bound on its second derivative.
    residuals, expected = np.empty((2, len(linear_scores)), np.float32)

    def objective(tree_scores: Array) -> tuple[Array, Array]:
        job.check_stop()
        scores = np.add(linear_scores, tree_scores, dtype=np.float32)
        softmax_loss(starts, scores, examples.gains, residuals, expected)
        return residuals, expected

    rounds, settings = round(ROUNDS * tree_factor), {**TREE_PARAMS, "seed": seed}
    booster = grow_trees(examples.features[varied], objective, rounds, settings, job.threads)
    split_features, thresholds, values = as_arrays(booster)
    return Forest(
        weights.astype(np.float32), varied[split_features].astype(np.int32), thresholds, values
    )


def fit_linear_weights(examples: TrainingSet, prior: Array, job: Job) -> Array:
    """Fits the linear score by Newton's method, with a ridge penalty towards `prior`.

    Each weight is penalised in units of its feature's spread within a list.
    """
    starts, size = examples.starts, len(examples.gains)
    variances = _scatter_matrix(examples, np.ones(size, np.float32), job).diagonal() / size
    ridge = RIDGE * (variances + 1e-4)
    residuals, expected = np.empty((2, size), np.float32)

    def loss(weights: Array) -> float:
        scores = _linear_scores(examples, weights)
        cross_entropy = softmax_loss(starts, scores, examples.gains, residuals, expected)
        return cross_entropy + float(ridge @ np.square(weights - prior)) / 2

    weights, best_loss = prior, loss(prior)
    for _ in range(NEWTON_STEPS):
        curvature = _scatter_matrix(examples, expected, job)
        gradient = examples.features @ residuals + ridge * (weights - prior)
        step = np.linalg.solve(curvature + np.diag(ridge), gradient)
        for step_size in 0.5 ** np.arange(12):
            if (new_loss := loss(weights - step_size * step)) < best_loss:
                weights, best_loss = weights - step_size * step, new_loss
                break
        else:
            break
    return weights


def _linear_scores(examples: TrainingSet, weights: Array) -> Array:
    """Returns the linear scores, with the offsets that correct for negative sampling."""
    scores: Array = weights.astype(np.float32) @ examples.features + examples.offsets
    return scores


def _scatter_matrix(examples: TrainingSet, weights: Array, job: Job) -> Array:
    """Sums the weighted outer products of the candidates' features, each centred on its list."""
    starts, pieces = examples.starts, slices_by_cost(examples.sizes, PIECE_CANDIDATES)
    n_features = len(examples.features)
    sums = np.empty((len(pieces), n_features, n_features), np.float32)

    def add_up(number: int) -> None:
        bounds = starts[pieces[number].start : pieces[number].stop + 1]
        deviations = weighted_deviations(bounds, examples.features, weights)
        sums[number] = deviations @ deviations.T

    run_pieces(add_up, range(len(pieces)), job.threads, job.check_stop)
    matrix: Array = sums.sum(axis=0, dtype=np.float64)
    return matrix
