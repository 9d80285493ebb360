"""Grows boosted trees with LightGBM, and converts them to the arrays of `forest.Forest`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import distributions
from threading import Lock
from typing import Any

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.kernels.trees import DEPTH, NODES, SPLITS

# Given the trees' scores so far, this returns the loss's first and second derivatives.
Objective = Callable[[Array], tuple[Array, Array]]

SHARED_SETTINGS = {
    "objective": "none",
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "min_data_in_leaf": 0,
    "max_bin": 63,
    "min_data_in_bin": 1,
    "bin_construct_sample_cnt": 20_000,  # rows, from which the bins' edges are found
    # The features are dense and never missing, so looking for such shortcuts only costs time.
    "enable_bundle": False,
    "is_enable_sparse": False,
    "use_missing": False,
    # With these two, the trees do not depend on the number of threads.
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}

_running: list[int] = []  # the thread count, once for each fit in progress
_running_lock = Lock()


def grow_trees(
    features: Array,
    objective: Objective,
    rounds: int,
    settings: Mapping[str, float],
    threads: int = 1,
) -> Any:
    """Returns a LightGBM booster with up to `rounds` trees. `features` has a row per feature.

    `settings` are LightGBM's parameters, beyond SHARED_SETTINGS.
    """
    lightgbm = _import_lightgbm()
    with _shared_thread_count(threads) as count:
        params = {**SHARED_SETTINGS, **settings, "num_threads": count}
        labels = np.zeros(features.shape[1], np.float32)
        data = lightgbm.Dataset(features.T, labels, params=params)
        booster = lightgbm.Booster(params, data)
        # Without a feature that varies among the sampled rows, LightGBM would raise an error.
        can_split = any(data.feature_num_bin(row) > 1 for row in range(len(features)))
        for _ in range(rounds if can_split else 0):
            booster.update(fobj=lambda scores, _: objective(scores))
    return booster


@contextmanager
def _shared_thread_count(wanted: int) -> Iterator[int]:
    """Yields the thread count of the fits that are running, or `wanted` if none is.

    LightGBM has one count for the whole process, which must not change during a fit.
    """
    with _running_lock:
        count = _running[0] if _running else wanted
        _running.append(count)
    try:
        yield count
    finally:
        with _running_lock:
            _running.pop()


def as_arrays(booster: Any) -> tuple[Array, Array, Array]:
    """Returns a booster's split features, thresholds and values, as a `Forest` holds them.

    Each has a row per tree and a column per node, where node n has the children 2n + 1 and 2n + 2.
    Every tree is made complete: below an early leaf, each node gets that leaf's value.
    """
    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    split_features = np.zeros((len(roots), SPLITS), np.int32)
    limits = np.zeros((len(roots), SPLITS))
    values, weights = np.zeros((2, len(roots), NODES))
    for tree, root in enumerate(roots):
        nodes = [root]  # LightGBM's node for each place in the complete tree
        for place in range(SPLITS):
            node = nodes[place]
            nodes += [node.get("left_child", node), node.get("right_child", node)]
            split_features[tree, place] = node.get("split_feature", 0)
            limits[tree, place] = node.get("threshold", 0)
        values[tree, SPLITS:] = [leaf["leaf_value"] for leaf in nodes[SPLITS:]]
        weights[tree] = [node.get("internal_weight", node.get("leaf_weight", 0)) for node in nodes]
    for place in reversed(range(SPLITS)):
        children = slice(2 * place + 1, 2 * place + 3)
        values[:, place] = np.average(values[:, children], 1, weights[:, children] + 1e-9)
    # LightGBM goes left if x <= limit, but a `Forest` if x < threshold, so take the next float32.
    thresholds = limits.astype(np.float32)
    np.nextafter(thresholds, np.float32(np.inf), out=thresholds, where=thresholds <= limits)
    return split_features, thresholds, values.astype(np.float32)


def lightgbm_version() -> str:
    """Reads LightGBM's version from its package's metadata, since importing it is slow."""
    return next((package.version for package in distributions(name="lightgbm")), "")


def _import_lightgbm() -> Any:
    try:
        import lightgbm
    except ImportError:
        raise ToccfError("Fitting trees needs LightGBM; run `pip install lightgbm`.") from None
    except OSError as error:
        raise ToccfError(
            f"LightGBM did not load ({str(error).splitlines()[0]}). It needs OpenMP: run "
            "`apt install libgomp1` or `dnf install libgomp`, or on macOS `brew install libomp`."
        ) from None
    return lightgbm
