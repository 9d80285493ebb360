"""Learn a blend's weights for one group of users, on `valid`.

The weights are those of a multinomial logit with a ridge penalty. It is fitted on slates of the
items that some part ranks highly, since only the head of a list is ever scored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Interactions
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.metrics import per_user
from toccf_cli.evaluation.ranking import rank_task
from toccf_cli.models.blend.mixture import Blend, term
from toccf_cli.models.scorers import Popularity, Scorer

SLATE_DEPTHS = (1, 3)  # in multiples of K: the very top, and enough items to steady the fit
MAX_DEPTH = 100
RIDGE = 2.0
ROUNDS = 3
FOLDS = 5
MIN_USERS = 20  # with fewer, not even the best single part can be told
MAX_WARM_USERS = 8000  # ample for some twenty weights
BLOCK_SCORES = 1 << 20


@dataclass(frozen=True)
class Slates:
    """Each user's candidates, as rows in user order. All cold users share slate 0."""

    owners: Array
    items: Array
    terms: Array  # rows x parts
    best_ranks: Array  # from 0: the highest place that any list gave the item


def learn_weights(
    parts: Sequence[Scorer], task: Task, warm: bool, metric: str, k: int, threads: int
) -> Array:
    """The fitted weights, unless on held-out users they do no better than the best part alone."""
    members = np.flatnonzero((task.train_rows >= 0) == warm)
    prior = np.array([isinstance(part, Popularity) for part in parts], float)
    prior /= prior.sum()
    if len(members) < MIN_USERS:
        return prior
    group = _only(task, members[:MAX_WARM_USERS] if warm else members)
    depths = [min(k * multiple, MAX_DEPTH, task.train.n_items) for multiple in SLATE_DEPTHS]

    def lists_of(weights: Array, users: Task = group) -> Array:
        return rank_task(Blend(tuple(parts), weights, weights), users, depths[-1], threads)

    def values_of(lists: Array, users: Task = group) -> Array:
        return per_user(lists, users, [k])[f"{'ndcg' if metric == 'coverage' else metric}@{k}"]

    alone = np.eye(len(parts))
    lists = [lists_of(weights) for weights in alone]
    values = np.array([values_of(own) for own in lists])
    everyone = np.ones(group.truth.n_users, bool)
    for _ in range(ROUNDS):
        # Negative weights can lift items that no part ranks highly; those join the slates.
        slates = _slates(parts, group, lists if warm else [own[:1] for own in lists])
        weights = _fit(slates, _gains(slates, group, everyone, k), depths, prior)
        lists.append(lists_of(weights))

    lead = 0.0
    for fold in range(FOLDS):
        held = np.arange(len(everyone)) % FOLDS == fold
        users = _only(group, np.flatnonzero(held))
        trial = _fit(slates, _gains(slates, group, ~held, k), depths, prior)
        rival = values[:, ~held].sum(axis=1).argmax()
        lead += values_of(lists_of(trial, users), users).sum() - values[rival, held].sum()
    return weights if lead > 0 else np.array(alone[values.sum(axis=1).argmax()])


def _only(task: Task, users: Array) -> Task:
    rows, truth = task.truth.take(users), task.truth
    arrays = (rows.indptr, rows.items, rows.times, rows.counts, truth.user_ids[users])
    return replace(
        task, truth=Interactions(*arrays, truth.item_ids), train_rows=task.train_rows[users]
    )


def _slates(parts: Sequence[Scorer], group: Task, lists: Sequence[Array]) -> Slates:
    n_items, stacked = group.train.n_items, np.array(lists)
    step = max(1, BLOCK_SCORES // n_items)
    blocks = []
    for first in range(0, stacked.shape[1], step):
        block = stacked[:, first : first + step].transpose(2, 0, 1)  # by rank, list and user
        rows = group.train_rows[first : first + block.shape[2]]
        ranks, _, owners = np.nonzero(block >= 0)
        keys, earliest = np.unique(owners * n_items + block[block >= 0], return_index=True)
        owners, items = np.divmod(keys, n_items)
        histories = group.train.take(rows)
        terms = np.stack([term(part, histories, rows)[owners, items] for part in parts], axis=1)
        blocks.append((first + owners, items, terms, ranks[earliest]))
    return Slates(*(np.concatenate(column) for column in zip(*blocks, strict=True)))


def _gains(slates: Slates, group: Task, counted: Array, k: int) -> Array:
    """What each candidate is worth in NDCG to the counted users."""
    truth = group.truth
    ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(truth.lengths, k) - 1]
    users = truth.entry_rows()
    owners = users if group.train_rows[0] >= 0 else np.zeros_like(users)
    worth = csr_array(
        ((counted / ideal)[users], (owners, truth.items)), (truth.n_users, truth.n_items)
    )
    return np.asarray(worth[slates.owners, slates.items])


def _fit(slates: Slates, gains: Array, depths: Sequence[int], prior: Array) -> Array:
    """Maximise the likelihood that, of each slate, the held-out items are the ones chosen."""
    chosen, slate_numbers = [], []
    for number, depth in enumerate(depths):
        inside = slates.best_ranks < depth
        has_hit = np.bincount(slates.owners, gains * inside)[slates.owners] > 0
        chosen.append(np.flatnonzero(inside & has_hit))
        slate_numbers.append(slates.owners[chosen[-1]] + number * len(gains))
    rows = np.concatenate(chosen)
    if not len(rows):
        return prior
    _, starts, slate = np.unique(
        np.concatenate(slate_numbers), return_index=True, return_inverse=True
    )
    terms, gains = slates.terms[rows].astype(np.float64), gains[rows] / len(depths)
    totals = np.add.reduceat(gains, starts)[slate]

    def loss(weights: Array) -> tuple[float, Array]:
        scores = terms @ weights
        scores -= np.maximum.reduceat(scores, starts)[slate]
        scores -= np.log(np.add.reduceat(np.exp(scores), starts))[slate]
        pull = RIDGE * (weights - prior)
        slope = (totals * np.exp(scores) - gains) @ terms + pull
        return pull @ (weights - prior) / 2 - gains @ scores, slope

    weights: Array = minimize(loss, prior, jac=True, method="L-BFGS-B").x
    return weights.round(3)
