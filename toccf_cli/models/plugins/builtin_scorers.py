"""Lets a plugin return one of toccf's scorers, built from the plugin's arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.kernels.scoring import pack_panels
from toccf_cli.models.item_matrices import DenseItemMatrix, ItemMatrix, SparseItemMatrix
from toccf_cli.models.plugins.event_log import Log
from toccf_cli.models.scorers import Popularity, Scorer, UserFactors, factor_scores


def item_matrix(matrix: Any, log: Log) -> Scorer:
    """Scores a history with the sum of its items' rows of an items x items matrix.

    The matrix is dense or sparse. A user whose scores are all 0 gets the popular items of `log`.
    """
    if np.shape(matrix) != (log.n_items, log.n_items):
        raise ValueError(f"the matrix is {np.shape(matrix)}, not {log.n_items} x {log.n_items}")
    popularity = np.bincount(log.items, minlength=log.n_items).astype(np.float32)
    if issparse(matrix):
        rows = csr_array(matrix, copy=True)
        rows.sum_duplicates()
        return SparseItemMatrix.of(rows, popularity, None)
    all_items = np.arange(log.n_items, dtype=np.int32)
    dense = np.array(matrix, np.float32, order="C")
    return DenseItemMatrix(kept_items=all_items, matrix=dense, popularity=popularity)


def dot_scores(users: Array, items: Array) -> Array:
    """Returns `users @ items.T` in float32. A row's rounding does not depend on the other rows."""
    users, items = np.array(users, np.float32, order="C"), np.asarray(items)
    if users.ndim != 2 or items.shape[1:] != users.shape[1:]:
        raise ValueError(f"vectors of shapes {users.shape} and {items.shape} do not match")
    return factor_scores(users, pack_panels(items, np.zeros(len(items))), len(items))


def checked_scorer(scorer: object, log: Log, model: str) -> Scorer:
    """Returns the scorer with the types and shapes that the kernels assume, or raises an error.

    `log` is what the plugin was fitted on, and `model` is its name for the error.
    """

    def array(name: str, dtype: type, *shape: int) -> Array:
        values = np.asarray(getattr(scorer, name))
        if values.shape != shape or values.dtype.kind not in "biuf":
            raise ToccfError(
                f"{model} returned a {type(scorer).__name__} whose {name} is {values.dtype} of "
                f"shape {values.shape}; give it numbers of shape {shape}, for the log's "
                f"{log.n_users} users and {log.n_items} items."
            )
        return np.array(values, dtype, order="C")

    if type(scorer) is Popularity:
        # It may also score the items that have only signals, whose codes follow the others'.
        covers_signal_items = (
            np.size(scorer.bias) > log.n_items and np.size(scorer.bias) == log.signals.n_items
        )
        return Popularity(
            array("bias", np.float64, (log.signals if covers_signal_items else log).n_items)
        )
    if type(scorer) is UserFactors:
        d = np.atleast_1d(scorer.item_factors).shape[-1]
        users = array("user_factors", np.float32, log.n_users, d)
        items = array("item_factors", np.float32, log.n_items, d)
        return UserFactors(users, items, array("bias", np.float32, log.n_items))
    if isinstance(scorer, ItemMatrix):
        return replace(scorer, popularity=array("popularity", np.float32, log.n_items))
    raise ToccfError(
        f"{model} returned {type(scorer).__name__}, not a scorer; return toccf.Popularity, "
        "toccf.UserFactors, toccf.item_matrix(...) or a toccf.CustomScorer."
    )
