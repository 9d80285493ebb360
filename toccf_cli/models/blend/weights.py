"""Learns a blend's weights on validation data, separately for warm and for cold users.

The weights are those of a multinomial logit with a ridge penalty. Only the head of a list is ever
scored, so the logit is fitted on each user's slate: the items that some part ranks highly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.models.blend.scorer import Blend, term
from toccf_cli.models.composite import ValidationTasks
from toccf_cli.models.scorers import Popularity, Scorer

SLATE_DEPTHS = (1, 3)  # in multiples of K: the list itself, and a deeper one to steady the fit
MAX_DEPTH = 100  # the most items that a slate takes from one list
RIDGE = 2.0  # the L2 penalty, which pulls towards equal weights on the popularity parts
ROUNDS = 3  # after each round of fitting, the blend's own top items join the slates
FOLDS = 5  # for the cross-validation against the best single part
MIN_USERS = 20  # with fewer, the popularity parts get equal weights and nothing is learned
MAX_WARM_USERS = 8000  # ample for some twenty weights
BLOCK_SCORES = 1 << 20  # users x items scores that are computed at once


@dataclass(frozen=True)
class Slates:
    """Holds a row for each candidate of each user, sorted by user. Cold users all share slate 0."""

    users: Array
    items: Array
    terms: Array  # rows x parts; each part's score, rescaled as the blend adds it
    best_ranks: Array  # from 0: the highest place that any list gave the item


@dataclass(frozen=True)
class Group:
    """Holds one task's warm or cold users, and the parts as they were fitted for that task."""

    parts: Sequence[Scorer]
    task: Task


def learn_weights(
    fits: Sequence[Sequence[Scorer]], validation: ValidationTasks, warm: bool
) -> Array:
    """Returns a weight for each part, for the warm users or for the cold ones.

    `fits` has the fitted parts for each validation task, and the tasks' users are pooled. If
    cross-validation finds the weights no better than the best part alone, that part is used alone.
    """
    prior = np.array([isinstance(part, Popularity) for part in fits[0]], float)
    prior /= prior.sum()
    max_users = MAX_WARM_USERS // len(fits) if warm else None
    groups = [
        Group(parts, task.only(members[:max_users]))
        for parts, task in zip(fits, validation.tasks, strict=True)
        if len(members := np.flatnonzero((task.histories.lengths > 0) == warm))
    ]
    sizes = [group.task.truth.n_users for group in groups]
    if sum(sizes) < MIN_USERS:
        return prior
    fewest_items = min(group.task.train.n_items for group in groups)
    depths = [min(validation.k * multiple, MAX_DEPTH, fewest_items) for multiple in SLATE_DEPTHS]

    def lists_of(weights: Array, among: Sequence[Group] = groups) -> list[Array]:
        return [
            validation.lists(Blend(tuple(g.parts), weights, weights), g.task, depths[-1])
            for g in among
        ]

    def values_of(lists: Sequence[Array], among: Sequence[Group] = groups) -> Array:
        return np.concatenate(
            [validation.values(listed, g.task) for listed, g in zip(lists, among, strict=True)]
        )

    def by_group(mask: Array) -> list[tuple[Group, Array]]:
        return list(zip(groups, np.split(mask, np.cumsum(sizes)[:-1]), strict=True))

    def fit_weights(slates: Sequence[Slates], counted: Array) -> Array:
        """Fits the weights to the users in the mask `counted`."""
        gains = [
            _gains(slate, group.task, mask, validation.k)
            for slate, (group, mask) in zip(slates, by_group(counted), strict=True)
        ]
        return _fit(_joined(slates), np.concatenate(gains), depths, prior)

    single_part_weights = np.eye(len(prior))
    lists = [lists_of(weights) for weights in single_part_weights]  # by part, and then by task
    values = np.array([values_of(listed) for listed in lists])  # the metric, as parts x users
    for _ in range(ROUNDS):
        # Negative weights can lift items that no part ranks highly; those join the slates.
        slates = [
            _slates(
                group.parts,
                group.task,
                [by_task[n] if warm else by_task[n][:1] for by_task in lists],
            )
            for n, group in enumerate(groups)
        ]
        weights = fit_weights(slates, np.ones(sum(sizes), bool))
        lists.append(lists_of(weights))

    advantage = 0.0
    for fold in range(FOLDS):
        held_out = np.arange(sum(sizes)) % FOLDS == fold
        fold_groups = [
            Group(g.parts, g.task.only(np.flatnonzero(m))) for g, m in by_group(held_out) if m.any()
        ]
        best_part = values[:, ~held_out].sum(axis=1).argmax()
        advantage += (
            values_of(lists_of(fit_weights(slates, ~held_out), fold_groups), fold_groups).sum()
            - values[best_part, held_out].sum()
        )
    return weights if advantage > 0 else np.array(single_part_weights[values.sum(axis=1).argmax()])


def _joined(slates: Sequence[Slates]) -> Slates:
    """Concatenates the slates of several tasks, renumbering the users so that none collide."""
    firsts = np.cumsum([0, *(slate.users.max(initial=-1) + 1 for slate in slates[:-1])])
    shifted = [
        (slate.users + first, slate.items, slate.terms, slate.best_ranks)
        for slate, first in zip(slates, firsts, strict=True)
    ]
    return Slates(*map(np.concatenate, zip(*shifted, strict=True)))


def _slates(parts: Sequence[Scorer], task: Task, lists: Sequence[Array]) -> Slates:
    """Gathers several lists' items into each user's slate, with every part's term for each."""
    n_items, stacked = task.train.n_items, np.array(lists)
    step = max(1, BLOCK_SCORES // n_items)
    blocks, all_histories = [], task.histories
    for first in range(0, stacked.shape[1], step):
        block = stacked[:, first : first + step].transpose(2, 0, 1)  # by rank, list and user
        rows = task.train_rows[first : first + block.shape[2]]
        ranks, _, users = np.nonzero(block >= 0)
        keys, earliest = np.unique(users * n_items + block[block >= 0], return_index=True)
        users, items = np.divmod(keys, n_items)
        histories = all_histories.take(first + np.arange(len(rows)))
        terms = np.stack([term(part, histories, rows)[users, items] for part in parts], axis=1)
        blocks.append((first + users, items, terms, ranks[earliest]))
    return Slates(*(np.concatenate(column) for column in zip(*blocks, strict=True)))


def _gains(slates: Slates, task: Task, counted: Array, k: int) -> Array:
    """Returns each candidate's gain in NDCG, counting only the users in the mask `counted`."""
    truth = task.truth
    ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(truth.lengths, k) - 1]
    truth_users = truth.entry_rows()
    users = truth_users if task.histories.lengths[0] else np.zeros_like(truth_users)
    gains = csr_array(
        ((counted / ideal)[truth_users], (users, truth.items)), (truth.n_users, truth.n_items)
    )
    return np.asarray(gains[slates.users, slates.items])


def _fit(slates: Slates, gains: Array, depths: Sequence[int], prior: Array) -> Array:
    """Finds the weights under which each slate's held-out items are likeliest to be chosen.

    Each slate is used once for each of `depths`, with only the items that some list ranked that
    high. The penalty pulls the weights towards `prior`.
    """
    chosen, slate_numbers = [], []
    for number, depth in enumerate(depths):
        inside = slates.best_ranks < depth
        has_hit = np.bincount(slates.users, gains * inside)[slates.users] > 0
        chosen.append(np.flatnonzero(inside & has_hit))
        slate_numbers.append(slates.users[chosen[-1]] + number * len(gains))
    rows = np.concatenate(chosen)
    if not len(rows):
        return prior
    _, starts, slate = np.unique(
        np.concatenate(slate_numbers), return_index=True, return_inverse=True
    )
    terms, gains = slates.terms[rows].astype(np.float64), gains[rows] / len(depths)
    slate_gains = np.add.reduceat(gains, starts)[slate]

    def loss(weights: Array) -> tuple[float, Array]:
        scores = terms @ weights
        scores -= np.maximum.reduceat(scores, starts)[slate]
        scores -= np.log(np.add.reduceat(np.exp(scores), starts))[slate]
        penalty_gradient = RIDGE * (weights - prior)
        gradient = (slate_gains * np.exp(scores) - gains) @ terms + penalty_gradient
        return penalty_gradient @ (weights - prior) / 2 - gains @ scores, gradient

    weights: Array = minimize(loss, prior, jac=True, method="L-BFGS-B").x
    return weights.round(3)
