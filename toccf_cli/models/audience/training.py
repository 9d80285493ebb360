"""Learns the probabilities from past periods: a logistic regression, then trees on its errors.

Each is the probability that a user chooses an item in the next period. Every known user is a
candidate in each period, whether or not they came back in it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from toccf_cli.data.interactions import Array
from toccf_cli.models.audience.choices import ChoiceLog
from toccf_cli.models.audience.features import Block, Snapshot
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.ranker.boosting import as_arrays, grow_trees
from toccf_cli.models.ranker.forest import Forest

PERIODS = 12  # how many past periods a forest learns from
HALF_LIFE = 2  # the periods of age in which an example's weight halves
ITEMS, FEWEST_ITEMS = 200, 32  # the most and the fewest items that are sampled per period
WORK_BUDGET = 400_000_000  # per period, in sampled items times the log's (user, item) pairs
ROWS = 15_000  # examples per period, of which up to about a third are positives
RIDGE, NEWTON_STEPS = 20.0, 12  # the logistic regression's L2 penalty, and its most iterations
ROUNDS = 80  # the most rounds of boosting
CHOICES_PER_ROUND = 150  # positives needed per round, since many trees would overfit a small log
TREE_PARAMS = {
    "learning_rate": 0.1,
    "lambda_l2": 50.0,
    "min_sum_hessian_in_leaf": 30.0,
    "feature_fraction_bynode": 0.3,
}
SCORED_CELLS = 100_000  # (item, user) pairs that are scored at once


class Examples(NamedTuple):
    """Holds a sample of (user, item) pairs at one cut, and whether each was then chosen."""

    features: Array  # features x pairs
    chosen: Array
    offsets: Array  # by how much the sampling raised each pair's log-odds
    ages: Array  # how many periods before the end the cut is


def examples_at(log: ChoiceLog, periods: int) -> list[Examples]:
    """Samples training examples from the period that starts `periods` periods before the end.

    Popular items and likely users are drawn more often, since audiences are made of them.
    """
    snapshot, chosen = Snapshot(log.before(periods)), log.chosen_after(periods)
    targets, rng = snapshot.targets, np.random.default_rng(periods)
    known_items = np.flatnonzero(sum(kind.items.total for kind in snapshot.kinds))
    count = int(np.clip(WORK_BUDGET // len(targets.pair_items), FEWEST_ITEMS, ITEMS))
    # The lowest draws are a sample without replacement, weighted by recent popularity.
    draws = rng.exponential(size=len(known_items)) / snapshot.shares[1, known_items]
    items = known_items[np.argsort(draws, kind="stable")[:count]]
    parts = []
    for block in snapshot.blocks(items):
        n_examples = ROWS * len(block.items) / len(items)
        is_positive = (block.marks(chosen) & block.candidates).ravel()
        weights = (np.sqrt(block.expected) * block.candidates).ravel()
        if not weights.any():
            continue
        negative_rates = np.minimum(1, weights * (n_examples * 2 / 3 / weights.sum()))
        positive_rate = min(1.0, n_examples / 3 / max(1, is_positive.sum()))
        cells = np.flatnonzero(
            rng.random(len(is_positive)) < np.where(is_positive, positive_rate, negative_rates)
        )
        offsets = np.log(positive_rate / negative_rates[cells])
        features, ages = _with_ones(block.features(cells)), np.full(len(cells), periods)
        parts.append(Examples(features, is_positive[cells], offsets, ages))
    return parts


def fit_forest(parts: Sequence[Examples]) -> Forest:
    """Fits a forest whose score is the log-odds of a choice. BLAS must be held at one thread."""
    columns = zip(*parts, strict=True)
    features, chosen, offsets, ages = (np.concatenate(column, axis=-1) for column in columns)
    recency = np.exp2((ages.min() - ages) / HALF_LIFE)
    recency /= recency.mean()
    weights = fit_linear_weights(features, chosen, offsets, recency).astype(np.float32)
    margins = Forest.linear(weights).scores(features) + offsets

    def objective(tree_scores: Array) -> tuple[Array, Array]:
        expected = expit(margins + tree_scores)
        return recency * (expected - chosen), recency * expected * (1 - expected)

    rounds = int(np.clip(chosen.sum() // CHOICES_PER_ROUND, 1, ROUNDS))
    return Forest(weights, *as_arrays(grow_trees(features, objective, rounds, TREE_PARAMS)))


def fit_linear_weights(features: Array, chosen: Array, offsets: Array, recency: Array) -> Array:
    """Fits a logistic regression by Newton's method. The last feature must be 1 everywhere.

    The first three arguments are as in `Examples`, and `recency` weighs each example. A ridge
    penalty holds a small log's fit close to the first feature, a rough estimate of the log-odds.
    """
    features = features.astype(np.float64)
    prior, ridge = np.eye(len(features))[0], RIDGE * (features.var(axis=1) + 0.01)
    ridge[-1] = 0.01

    def loss(weights: Array) -> float:
        scores = weights @ features + offsets
        penalty = ridge @ np.square(weights - prior) / 2
        return float(recency @ (np.logaddexp(0, scores) - scores * chosen) + penalty)

    weights: Array = prior
    best_loss = loss(prior)
    for _ in range(NEWTON_STEPS):
        expected = expit(weights @ features + offsets)
        gradient = features @ (recency * (expected - chosen)) + ridge * (weights - prior)
        hessian = (features * (recency * expected * (1 - expected))) @ features.T + np.diag(ridge)
        step = np.linalg.solve(hessian, gradient)
        for length in 0.5 ** np.arange(20):
            if (new_loss := loss(weights - length * step)) < best_loss:
                break
        if not new_loss < best_loss - 0.01:
            break
        weights, best_loss = weights - length * step, new_loss
    return weights


def probabilities(forest: Forest, block: Block) -> Array:
    """Returns the probabilities as items x users, with -1 for a repeat that is ruled out."""
    scores = np.empty(block.expected.size)
    for part in even_slices(len(scores), SCORED_CELLS):
        scores[part] = forest.scores(_with_ones(block.features(np.arange(part.start, part.stop))))
    return np.where(block.candidates, expit(scores).reshape(block.expected.shape), -1)


def _with_ones(features: Array) -> Array:
    return np.vstack((features, np.ones(features.shape[1], np.float32)))
