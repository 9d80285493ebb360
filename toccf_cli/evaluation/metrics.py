"""Top-K metrics of one set of lists. docs/protocol.md defines each."""

from collections.abc import Iterable

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.item_kinds import is_of_kind
from toccf_cli.evaluation.metric_names import ON_TARGETS, SHARES
from toccf_cli.kernels.hits import SCORES, score_lists


def per_user(lists: Array, task: Task, ks: Iterable[int]) -> dict[str, Array]:
    """Each user's value of every standard metric but coverage, keyed like "ndcg@5"."""
    cutoffs = sorted(set(ks))
    _check(lists, task, cutoffs)
    scores = _scores(lists, task.truth.indptr, task.truth.items, task, cutoffs)
    return {
        f"{metric}@{k}": scores[row, column]
        for row, metric in enumerate(SCORES)
        for column, k in enumerate(cutoffs)
    }


def judged_users(task: Task, metric: str) -> Array:
    """For each truth user, whether the metric has a value: they need a target of its kind."""
    if metric not in ON_TARGETS:
        return np.ones(task.truth.n_users, bool)
    return _targets(task, ON_TARGETS[metric][0])[0] > 0


def user_values(lists: Array, task: Task, metric: str, ks: Iterable[int]) -> Array:
    """Rising ks x users, for any per-user metric; 0 for a user who is not among `judged_users`."""
    cutoffs = sorted(set(ks))
    _check(lists, task, cutoffs)
    if metric in SHARES:
        return _shares(lists[:, : cutoffs[-1]], task, SHARES[metric], cutoffs)
    counts, items = task.truth.lengths, task.truth.items
    if metric in ON_TARGETS:
        kind, metric = ON_TARGETS[metric]
        counts, items = _targets(task, kind)
    judged = counts > 0
    indptr = np.concatenate(([0], np.cumsum(counts[judged]))).astype(np.int64)
    values = np.zeros((len(cutoffs), len(lists)))
    values[:, judged] = _scores(lists[judged], indptr, items, task, cutoffs)[SCORES.index(metric)]
    return values


def of_all_lists(lists: Array, task: Task, metric: str, k: int) -> float:
    """A metric that no single user has a value of."""
    return {"coverage": coverage, "gini": gini}[metric](lists, task, k)


def mean_metrics(lists: Array, task: Task, ks: Iterable[int]) -> dict[str, float]:
    """Every standard metric over all users, keyed like "ndcg@5"."""
    cutoffs = sorted(set(ks))
    means = {key: float(values.mean()) for key, values in per_user(lists, task, cutoffs).items()}
    return means | {f"coverage@{k}": coverage(lists, task, k) for k in cutoffs}


def coverage(lists: Array, task: Task, k: int) -> float:
    """The share of the training items that are in somebody's first `k`."""
    listed = np.zeros(task.truth.n_items + 1, bool)  # the spare last place takes the -1s
    listed[lists[:, :k]] = True
    return float(listed[: task.train.n_items].mean())


def gini(lists: Array, task: Task, k: int) -> float:
    """0 if every training item is listed equally often, and near 1 if a few take every place."""
    listed, n_items = lists[:, :k], task.train.n_items
    counts = np.sort(np.bincount(listed[listed >= 0], minlength=n_items))
    weights = 2 * np.arange(n_items) + 1 - n_items
    return float(weights @ counts / (n_items * max(counts.sum(), 1)))


def found_pairs(lists: Array, task: Task, k: int) -> Array:
    """For each held-out pair, whether its item is in its user's first `k`."""
    users = task.truth.entry_rows()
    found = np.zeros(len(users), bool)
    for column in lists.T[:k]:
        found |= column[users] == task.truth.items
    return found


def _check(lists: Array, task: Task, cutoffs: list[int]) -> None:
    """The kernel checks no bounds."""
    if not cutoffs or cutoffs[0] < 1:
        raise ValueError(f"K must be 1 or more, not {cutoffs}")
    if len(lists) != task.truth.n_users or lists.max(initial=-1) >= task.truth.n_items:
        raise ValueError("the lists were made for another task")


def _scores(lists: Array, indptr: Array, items: Array, task: Task, cutoffs: list[int]) -> Array:
    lists, ks = np.ascontiguousarray(lists, np.int32), np.array(cutoffs, np.int64)
    return score_lists(lists, indptr, items, ks, _item_novelty(task))


def _targets(task: Task, kind: str) -> tuple[Array, Array]:
    """Each user's number of targets of that kind, and their items."""
    users, items = task.truth.entry_rows(), task.truth.items
    chosen = is_of_kind(kind, task, users, items)
    return np.bincount(users[chosen], minlength=task.truth.n_users), items[chosen]


def _shares(lists: Array, task: Task, kind: str, cutoffs: list[int]) -> Array:
    listed = lists >= 0
    chosen = np.zeros(lists.shape, bool)
    chosen[listed] = is_of_kind(kind, task, np.nonzero(listed)[0], lists[listed])
    return np.array(
        [chosen[:, :k].sum(axis=1) / np.maximum(listed[:, :k].sum(axis=1), 1) for k in cutoffs]
    )


def _item_novelty(task: Task) -> Array:
    """Self-information in bits: 0 for an item that every training user has."""
    users = np.ones(task.truth.n_items)
    users[: task.train.n_items] = np.maximum(task.train.item_users, 1)
    return np.log2(task.train.n_users / users)
