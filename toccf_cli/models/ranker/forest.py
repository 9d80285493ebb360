"""Learning to order candidates: a linear score, and then boosted trees on what it gets wrong.

Both lower the cross-entropy of a softmax over each list. With NDCG's norm in the gains, its best
scores are in the order that is best for NDCG. Both start from the trend and are held to it by a
fixed penalty, so that a small log stays close to it.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.kernels.trees import (
    DEPTH,
    NODES,
    SPLITS,
    add_contributions,
    add_leaves,
    add_linear_scores,
    softmax_loss,
)
from toccf_cli.models.base import Job
from toccf_cli.models.ranker.lessons import Lesson

ROUNDS = 100
TREES = {
    "eta": 0.15,
    "lambda": 30.0,
    "min_child_weight": 10.0,
    "colsample_bynode": 0.3,
    "colsample_bytree": 0.6,
    "max_bin": 64,
    "max_depth": DEPTH,
    "tree_method": "hist",
    "base_score": 0.0,
    "nthread": 1,  # sums would round differently with more; forests grow side by side instead
    "disable_default_eval_metric": True,
}
RIDGE, NEWTON_STEPS = 300.0, 4


class Forest(NamedTuple):
    slopes: Array  # float32, one for each feature
    tested: Array  # int32, trees x SPLITS
    thresholds: Array  # float32, likewise
    values: Array  # float32, trees x NODES; an inner node has the mean of its leaves

    @classmethod
    def linear(cls, slopes: Array) -> "Forest":
        none = np.zeros((0, SPLITS), np.float32)
        values = np.zeros((0, NODES), np.float32)
        return cls(slopes.astype(np.float32), none.astype(np.int32), none, values)

    def scores(self, features: Array) -> Array:
        scores = np.zeros(features.shape[1], np.float32)
        add_linear_scores(features, self.slopes, scores)
        add_leaves(features, self.tested, self.thresholds, self.values, scores)
        return scores

    def credits(self, features: Array, sizes: Array) -> Array:
        """What each feature adds to each score, beyond its mean over the same list."""
        credits = self.slopes[:, None] * features
        add_contributions(features, self.tested, self.thresholds, self.values, credits)
        return _centred(credits, sizes)


def _centred(values: Array, sizes: Array) -> Array:
    means = np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=1) / sizes.astype(np.float32)
    centred: Array = values - np.repeat(means, sizes, axis=1)
    return centred


def averaged(forests: Sequence[Forest]) -> Forest:
    slopes, tested, thresholds, values = zip(*forests, strict=True)
    leaves = np.concatenate(values) / np.float32(len(forests))
    return Forest(
        np.mean(slopes, axis=0), np.concatenate(tested), np.concatenate(thresholds), leaves
    )


def grow_forest(lesson: Lesson, prior: Array, seed: int, job: Job) -> Forest:
    """`prior` has the slopes to start from. BLAS must be held at one thread."""
    starts = np.concatenate(([0], np.cumsum(lesson.sizes)))
    slopes = _linear_slopes(lesson, starts, prior, job)
    varied = np.flatnonzero(np.ptp(lesson.features, axis=1) > 0)
    if not len(varied):
        return Forest.linear(slopes)
    margins = slopes.astype(np.float32) @ lesson.features + lesson.offsets
    booster = boost(lesson.features[varied].T, margins, starts, lesson.gains, seed, job)
    tested, thresholds, values = as_arrays(booster)
    return Forest(slopes.astype(np.float32), varied[tested].astype(np.int32), thresholds, values)


def _linear_slopes(lesson: Lesson, starts: Array, prior: Array, job: Job) -> Array:
    """Newton's method, with a ridge on each slope in units of its feature's spread in a list."""
    centred = _centred(lesson.features, lesson.sizes)
    ridge = RIDGE * (np.square(centred).mean(axis=1, dtype=np.float64) + 1e-4)
    residuals, expected = np.empty((2, len(lesson.gains)), np.float32)

    def loss(slopes: Array) -> float:
        scores = slopes.astype(np.float32) @ centred + lesson.offsets
        misfit = softmax_loss(starts, scores, lesson.gains, residuals, expected)
        return misfit + float(ridge @ np.square(slopes - prior)) / 2

    slopes, lowest = prior, loss(prior)
    for _ in range(NEWTON_STEPS):
        job.check_stop()
        weighted = centred * expected
        sums = np.add.reduceat(weighted, starts[:-1], axis=1)
        curvature = weighted @ centred.T - sums / np.add.reduceat(expected, starts[:-1]) @ sums.T
        gradient = centred @ residuals + ridge * (slopes - prior)
        step = np.linalg.solve(curvature + np.diag(ridge), gradient)
        for length in 0.5 ** np.arange(12):
            if (reached := loss(slopes - length * step)) < lowest:
                slopes, lowest = slopes - length * step, reached
                break
        else:
            break
    return slopes


def boost(table: Array, margins: Array, starts: Array, gains: Array, seed: int, job: Job) -> Any:
    """XGBoost's booster, whose predictions are to be added to the margins."""
    xgboost = _library()
    data = xgboost.QuantileDMatrix(np.ascontiguousarray(table), max_bin=TREES["max_bin"], nthread=1)
    booster = xgboost.Booster({**TREES, "seed": seed % 2**31}, [data])
    residuals, expected = np.empty((2, len(gains)), np.float32)

    def objective(added: Array, _: object) -> tuple[Array, Array]:
        softmax_loss(starts, margins + added, gains, residuals, expected)
        return residuals, expected

    for number in range(ROUNDS):
        job.check_stop()
        booster.update(data, number, objective)
    return booster


def as_arrays(booster: Any) -> tuple[Array, Array, Array]:
    """As complete trees: below an early leaf, every node has that leaf's value."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    tested = np.zeros((len(trees), SPLITS), np.int32)
    thresholds = np.zeros((len(trees), SPLITS), np.float32)
    values, covers = np.zeros((2, len(trees), NODES))
    for number, tree in enumerate(trees):
        theirs = [0]  # the library's node at each of ours
        for node in range(SPLITS):
            own = theirs[node]
            children = [tree["left_children"][own], tree["right_children"][own]]
            theirs += [own, own] if children[0] < 0 else children
            if children[0] >= 0:
                tested[number, node] = tree["split_indices"][own]
                thresholds[number, node] = tree["split_conditions"][own]
        values[number] = np.take(tree["split_conditions"], theirs)
        covers[number] = np.take(tree["sum_hessian"], theirs)
    for node in reversed(range(SPLITS)):
        children = slice(2 * node + 1, 2 * node + 3)  # type: ignore[assignment]
        values[:, node] = np.average(values[:, children], 1, covers[:, children] + 1e-9)
    return tested, thresholds, values.astype(np.float32)


def _library() -> Any:
    try:
        import xgboost
    except (ImportError, ValueError) as error:  # the second is its own, for a missing OpenMP
        raise ToccfError(
            f"ranker needs XGBoost, which did not load ({str(error).strip().splitlines()[0]}); "
            "run `pip install xgboost-cpu`, or on macOS `brew install libomp`."
        ) from None
    return xgboost
