"""Learn a blend's weights for one group of users, on `valid`.

The weights are those of a multinomial logit with a ridge penalty. It is fitted on slates of the
items that some part ranks highly, since only the head of a list is ever scored.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.models.blend.mixture import Blend, term
from toccf_cli.models.composite import ValidationTasks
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


@dataclass(frozen=True)
class Group:
    """One task's warm or cold users, and the parts as they were fitted for it."""

    parts: Sequence[Scorer]
    task: Task


def learn_weights(
    fits: Sequence[Sequence[Scorer]], validation: ValidationTasks, warm: bool
) -> Array:
    """The fitted weights, unless on held-out users they do no better than the best part alone.

    `fits` has the parts for each of the bench's tasks, whose users are pooled.
    """
    prior = np.array([isinstance(part, Popularity) for part in fits[0]], float)
    prior /= prior.sum()
    most = MAX_WARM_USERS // len(fits) if warm else None
    groups = [
        Group(parts, task.only(members[:most]))
        for parts, task in zip(fits, validation.tasks, strict=True)
        if len(members := np.flatnonzero((task.history_lengths > 0) == warm))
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
            [validation.values(own, g.task) for own, g in zip(lists, among, strict=True)]
        )

    def by_group(mask: Array) -> list[tuple[Group, Array]]:
        return list(zip(groups, np.split(mask, np.cumsum(sizes)[:-1]), strict=True))

    def fitted(slates: Sequence[Slates], counted: Array) -> Array:
        gains = [
            _gains(own, group.task, mask, validation.k)
            for own, (group, mask) in zip(slates, by_group(counted), strict=True)
        ]
        return _fit(_joined(slates), np.concatenate(gains), depths, prior)

    alone = np.eye(len(prior))
    lists = [lists_of(weights) for weights in alone]
    values = np.array([values_of(own) for own in lists])
    for _ in range(ROUNDS):
        # Negative weights can lift items that no part ranks highly; those join the slates.
        slates = [
            _slates(group.parts, group.task, [own[n] if warm else own[n][:1] for own in lists])
            for n, group in enumerate(groups)
        ]
        weights = fitted(slates, np.ones(sum(sizes), bool))
        lists.append(lists_of(weights))

    lead = 0.0
    for fold in range(FOLDS):
        held = np.arange(sum(sizes)) % FOLDS == fold
        users = [
            Group(g.parts, g.task.only(np.flatnonzero(m))) for g, m in by_group(held) if m.any()
        ]
        rival = values[:, ~held].sum(axis=1).argmax()
        lead += (
            values_of(lists_of(fitted(slates, ~held), users), users).sum()
            - values[rival, held].sum()
        )
    return weights if lead > 0 else np.array(alone[values.sum(axis=1).argmax()])


def _joined(slates: Sequence[Slates]) -> Slates:
    firsts = np.cumsum([0, *(own.owners.max(initial=-1) + 1 for own in slates[:-1])])
    shifted = [
        (own.owners + first, own.items, own.terms, own.best_ranks)
        for own, first in zip(slates, firsts, strict=True)
    ]
    return Slates(*map(np.concatenate, zip(*shifted, strict=True)))


def _slates(parts: Sequence[Scorer], group: Task, lists: Sequence[Array]) -> Slates:
    n_items, stacked = group.train.n_items, np.array(lists)
    step = max(1, BLOCK_SCORES // n_items)
    blocks, everyone = [], group.histories
    for first in range(0, stacked.shape[1], step):
        block = stacked[:, first : first + step].transpose(2, 0, 1)  # by rank, list and user
        rows = group.train_rows[first : first + block.shape[2]]
        ranks, _, owners = np.nonzero(block >= 0)
        keys, earliest = np.unique(owners * n_items + block[block >= 0], return_index=True)
        owners, items = np.divmod(keys, n_items)
        histories = everyone.take(first + np.arange(len(rows)))
        terms = np.stack([term(part, histories, rows)[owners, items] for part in parts], axis=1)
        blocks.append((first + owners, items, terms, ranks[earliest]))
    return Slates(*(np.concatenate(column) for column in zip(*blocks, strict=True)))


def _gains(slates: Slates, group: Task, counted: Array, k: int) -> Array:
    """What each candidate is worth in NDCG to the counted users."""
    truth = group.truth
    ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(truth.lengths, k) - 1]
    users = truth.entry_rows()
    owners = users if group.history_lengths[0] else np.zeros_like(users)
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
