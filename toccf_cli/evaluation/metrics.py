"""Top-K metrics of one set of lists. docs/protocol.md defines each."""

from collections.abc import Iterable

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.kernels.hits import SCORES, score_lists

METRICS = ("precision", "recall", "f1", "ndcg", "1-call", "map", "mrr")  # those of accuracy
ALL_METRICS = (*METRICS, "coverage", "novelty")


def per_user(lists: Array, task: Task, ks: Iterable[int]) -> dict[str, Array]:
    """Each user's value of every metric but coverage, keyed like "ndcg@5"."""
    cutoffs = sorted(set(ks))
    truth = task.truth
    # The kernel checks no bounds.
    if not cutoffs or cutoffs[0] < 1:
        raise ValueError(f"K must be 1 or more, not {cutoffs}")
    if len(lists) != truth.n_users or lists.max(initial=-1) >= truth.n_items:
        raise ValueError("the lists were made for another task")
    scores = score_lists(
        np.ascontiguousarray(lists, np.int32),
        truth.indptr,
        truth.items,
        np.array(cutoffs, np.int64),
        _item_novelty(task),
    )
    return {
        f"{metric}@{k}": scores[row, column]
        for row, metric in enumerate(SCORES)
        for column, k in enumerate(cutoffs)
    }


def mean_metrics(lists: Array, task: Task, ks: Iterable[int]) -> dict[str, float]:
    """Every metric over all users, keyed like "ndcg@5"."""
    cutoffs = sorted(set(ks))
    means = {key: float(values.mean()) for key, values in per_user(lists, task, cutoffs).items()}
    return means | {f"coverage@{k}": coverage(lists, task, k) for k in cutoffs}


def coverage(lists: Array, task: Task, k: int) -> float:
    """The share of the training items that are in somebody's first `k`."""
    listed = np.zeros(task.truth.n_items + 1, bool)  # the spare last place takes the -1s
    listed[lists[:, :k]] = True
    return float(listed[: task.train.n_items].mean())


def found_pairs(lists: Array, task: Task, k: int) -> Array:
    """For each held-out pair, whether its item is in its user's first `k`."""
    users = task.truth.entry_rows()
    found = np.zeros(len(users), bool)
    for column in lists.T[:k]:
        found |= column[users] == task.truth.items
    return found


def _item_novelty(task: Task) -> Array:
    """Self-information in bits: 0 for an item that every training user has."""
    users = np.ones(task.truth.n_items)
    users[: task.train.n_items] = np.maximum(task.train.item_users, 1)
    return np.log2(task.train.n_users / users)
