"""Learns to order candidates: first a linear score, and then boosted trees on its errors.

Both minimise the cross-entropy of a softmax over each user's list. The gains are divided by NDCG's
norm, so the order that minimises it is also the best for NDCG. The linear score starts from a
prior, and fixed penalties keep a small log's fit close to that.
"""

import json
from collections.abc import Sequence
from importlib.metadata import distributions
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
from toccf_cli.models.ranker.training_sets import TrainingSet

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
    """A linear score plus the sum of some trees, held as arrays. `kernels/trees.py` runs them."""

    weights: Array  # float32, one for each feature
    split_features: Array  # int32, trees x SPLITS; the feature that each node tests
    thresholds: Array  # float32, likewise
    values: Array  # float32, trees x NODES; an inner node has the mean of its leaves

    @classmethod
    def linear(cls, weights: Array) -> "Forest":
        """Returns a forest without trees."""
        none = np.zeros((0, SPLITS), np.float32)
        values = np.zeros((0, NODES), np.float32)
        return cls(weights.astype(np.float32), none.astype(np.int32), none, values)

    def scores(self, features: Array) -> Array:
        scores = np.zeros(features.shape[1], np.float32)
        add_linear_scores(features, self.weights, scores)
        add_leaves(features, self.split_features, self.thresholds, self.values, scores)
        return scores

    def contributions(self, features: Array, sizes: Array) -> Array:
        """Returns what each feature adds to each score, beyond its mean over the same list."""
        contributions = self.weights[:, None] * features
        add_contributions(
            features, self.split_features, self.thresholds, self.values, contributions
        )
        return _centred(contributions, sizes)


def _centred(values: Array, sizes: Array) -> Array:
    """Subtracts each list's mean from its columns."""
    means = np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=1) / sizes.astype(np.float32)
    centred: Array = values - np.repeat(means, sizes, axis=1)
    return centred


def averaged(forests: Sequence[Forest]) -> Forest:
    """Merges forests into one whose score is the mean of theirs."""
    weights, split_features, thresholds, values = zip(*forests, strict=True)
    leaves = np.concatenate(values) / np.float32(len(forests))
    return Forest(
        np.mean(weights, axis=0), np.concatenate(split_features), np.concatenate(thresholds), leaves
    )


def fit_forest(
    examples: TrainingSet, prior: Array, seed: int, job: Job, longer: float = 1
) -> Forest:
    """Fits linear weights from `prior`, and then trees. BLAS must be held at one thread.

    It grows `longer` times as many trees as usual.
    """
    weights = fit_linear_weights(examples, prior, job)
    varied = np.flatnonzero(np.ptp(examples.features, axis=1) > 0)
    if not len(varied):
        return Forest.linear(weights)
    margins = weights.astype(np.float32) @ examples.features + examples.offsets
    booster = boost(
        examples.features[varied].T, margins, examples.starts, examples.gains, seed, job, longer
    )
    split_features, thresholds, values = as_arrays(booster)
    return Forest(
        weights.astype(np.float32), varied[split_features].astype(np.int32), thresholds, values
    )


def fit_linear_weights(examples: TrainingSet, prior: Array, job: Job) -> Array:
    """Fits the linear score by Newton's method, with a ridge penalty towards `prior`.

    Each weight is penalised in units of its feature's spread within a list.
    """
    starts, centred = examples.starts, _centred(examples.features, examples.sizes)
    ridge = RIDGE * (np.square(centred).mean(axis=1, dtype=np.float64) + 1e-4)
    residuals, expected = np.empty((2, len(examples.gains)), np.float32)

    def loss(weights: Array) -> float:
        scores = weights.astype(np.float32) @ centred + examples.offsets
        cross_entropy = softmax_loss(starts, scores, examples.gains, residuals, expected)
        return cross_entropy + float(ridge @ np.square(weights - prior)) / 2

    weights, lowest = prior, loss(prior)
    for _ in range(NEWTON_STEPS):
        job.check_stop()
        weighted = centred * expected
        sums = np.add.reduceat(weighted, starts[:-1], axis=1)
        curvature = weighted @ centred.T - sums / np.add.reduceat(expected, starts[:-1]) @ sums.T
        gradient = centred @ residuals + ridge * (weights - prior)
        step = np.linalg.solve(curvature + np.diag(ridge), gradient)
        for length in 0.5 ** np.arange(12):
            if (reached := loss(weights - length * step)) < lowest:
                weights, lowest = weights - length * step, reached
                break
        else:
            break
    return weights


def boost(
    table: Array,
    margins: Array,
    starts: Array,
    gains: Array,
    seed: int,
    job: Job,
    longer: float = 1,
) -> Any:
    """Trains an XGBoost booster, whose predictions are to be added to `margins`."""
    xgboost = import_xgboost("ranker")
    data = xgboost.QuantileDMatrix(np.ascontiguousarray(table), max_bin=TREES["max_bin"], nthread=1)
    booster = xgboost.Booster({**TREES, "seed": seed % 2**31}, [data])
    residuals, expected = np.empty((2, len(gains)), np.float32)

    def objective(added: Array, _: object) -> tuple[Array, Array]:
        softmax_loss(starts, margins + added, gains, residuals, expected)
        return residuals, expected

    for number in range(round(ROUNDS * longer)):
        job.check_stop()
        booster.update(data, number, objective)
    return booster


def as_arrays(booster: Any) -> tuple[Array, Array, Array]:
    """Converts a booster's trees to the arrays of a `Forest`.

    Every tree is made complete: below an early leaf, each node gets that leaf's value.
    """
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    split_features = np.zeros((len(trees), SPLITS), np.int32)
    thresholds = np.zeros((len(trees), SPLITS), np.float32)
    values, covers = np.zeros((2, len(trees), NODES))
    for number, tree in enumerate(trees):
        xgboost_nodes = [0]  # XGBoost's node at each of ours
        for node in range(SPLITS):
            source = xgboost_nodes[node]
            children = [tree["left_children"][source], tree["right_children"][source]]
            xgboost_nodes += [source, source] if children[0] < 0 else children
            if children[0] >= 0:
                split_features[number, node] = tree["split_indices"][source]
                thresholds[number, node] = tree["split_conditions"][source]
        values[number] = np.take(tree["split_conditions"], xgboost_nodes)
        covers[number] = np.take(tree["sum_hessian"], xgboost_nodes)
    for node in reversed(range(SPLITS)):
        children = slice(2 * node + 1, 2 * node + 3)  # type: ignore[assignment]
        values[:, node] = np.average(values[:, children], 1, covers[:, children] + 1e-9)
    return split_features, thresholds, values.astype(np.float32)


def xgboost_version() -> str:
    """Reads XGBoost's version from its packages' metadata, since importing it is slow."""
    found = (each for name in ("xgboost", "xgboost-cpu") for each in distributions(name=name))
    return " and ".join(sorted({package.version for package in found}))


def import_xgboost(needed_by: str) -> Any:
    try:
        import xgboost
    except (ImportError, ValueError) as error:  # it raises the second for a missing OpenMP
        cause = str(error).strip().splitlines()[0]
        raise ToccfError(
            f"{needed_by} needs XGBoost, which did not load ({cause}); "
            "run `pip install xgboost-cpu`, or on macOS `brew install libomp`."
        ) from None
    return xgboost
