"""Builds the training set of one cut: users' candidates, their features, and which were chosen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import even_slices, run_pieces
from toccf_cli.models.ranker.snapshot import BLOCK_USERS, Snapshot

MISSES_PER_CUT, FEWEST_MISSES_PER_USER = 10_000, 24  # how many negatives are sampled
NDCG_K = 5  # the K of the NDCG@K that the gains are scaled for


class TrainingSet(NamedTuple):
    """Holds lists of candidates, end to end, with their features and gains.

    A candidate that its user went on to choose is a hit, and any other is a miss. There is a list
    for each warm user with a hit. Cold users, who have no history, all have the same candidates,
    and share one list.
    """

    sizes: Array  # each list's length
    features: Array  # features x candidates
    gains: Array  # float32; the labels, which are 0 for a miss
    offsets: Array  # float32; the log of how many misses a sampled one stands for
    users: Array  # how many users each list stands for

    @property
    def starts(self) -> Array:
        """Returns where each list starts, and then where the last one ends."""
        return np.concatenate(([0], np.cumsum(self.sizes)))

    def select(self, lists: Array) -> "TrainingSet":
        """Returns the lists that a mask picks."""
        kept = np.repeat(lists, self.sizes)
        features = np.ascontiguousarray(self.features[:, kept])
        return TrainingSet(
            self.sizes[lists], features, self.gains[kept], self.offsets[kept], self.users[lists]
        )

    def half_of_misses(self, turn: int) -> "TrainingSet":
        """Returns every hit and half of the misses, with each kept miss counting double.

        `turn`, from 0 to 3, picks the half, so that each boosted model of an ensemble gets its own.
        Turns 0 and 1 share no miss. The list that cold users share stays whole.
        """
        misses = (self.gains == 0) & np.repeat(self.users == 1, self.sizes)
        kept = ~misses | ((np.cumsum(misses) + (0, 2, 1, 3)[turn]) % 4 < 2)
        return TrainingSet(
            np.add.reduceat(kept, self.starts[:-1], dtype=self.sizes.dtype),
            self.features.compress(kept, axis=1),
            self.gains[kept],
            (self.offsets + misses * np.log(np.float32(2)))[kept],
            self.users,
        )


def joined(training_sets: Sequence[TrainingSet]) -> TrainingSet:
    """Concatenates training sets into one."""
    columns = zip(*training_sets, strict=True)
    return TrainingSet(
        *(np.ascontiguousarray(np.concatenate(arrays, axis=-1)) for arrays in columns)
    )


def build_training_set(
    snapshot: Snapshot, task: Task, most_users: int, seed: int, job: Job
) -> TrainingSet:
    """Labels the candidates of a random sample of the task's users with the task's targets.

    `snapshot` gives the candidates and their features, from what was known at the task's cut.
    """
    random = np.random.default_rng(seed % 2**63)
    sample = task.only(np.sort(random.permutation(task.truth.n_users)[:most_users]))
    cold = snapshot.is_cold(sample.histories)
    warm = np.flatnonzero(~cold)
    misses = max(FEWEST_MISSES_PER_USER, MISSES_PER_CUT // max(1, len(warm)))
    blocks = [warm[block] for block in even_slices(len(warm), BLOCK_USERS)]
    blocks += [np.flatnonzero(cold)] if cold.any() else []
    generators, labelled = random.spawn(len(blocks)), {}

    def label(number: int) -> None:
        users = blocks[number]
        kept_misses = None if cold[users[0]] else misses
        labelled[number] = _label(snapshot, sample.only(users), kept_misses, generators[number])

    run_pieces(label, range(len(blocks)), job.threads, job.check_stop)
    return joined([labelled[number] for number in range(len(blocks))])


def _label(
    snapshot: Snapshot, task: Task, misses: int | None, random: np.random.Generator
) -> TrainingSet:
    """Labels the candidates of a block of users, and keeps about `misses` misses for each.

    If `misses` is None, the users are cold. They share one list, which is kept whole.
    """
    is_cold = misses is None
    listed = task.only(np.array([0])) if is_cold else task
    target_users = task.truth.entry_rows()
    targets = pair_keys(target_users * (not is_cold), task.truth.items)
    starts, items, features = snapshot.candidates(listed.histories, listed.train_rows, targets)
    lists = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    target_positions = _find(targets, pair_keys(lists, items))
    hit = target_positions >= 0
    hit_users = target_users[hit]
    hit_gains = _hit_gains(task.truth.lengths, np.bincount(hit_users, minlength=task.truth.n_users))
    gains = np.bincount(target_positions[hit], hit_gains[hit_users], len(items)).astype(np.float32)
    kept, offsets = _sample_misses(lists, gains, misses or len(items), random)
    sizes = np.unique(lists[kept], return_counts=True)[1]
    list_users = np.full(len(sizes), len(np.unique(hit_users)) if is_cold else 1)
    return TrainingSet(sizes, features.take(kept, axis=1), gains[kept], offsets[kept], list_users)


def _hit_gains(targets: Array, hits: Array) -> Array:
    """Returns the gain of a hit for each user, given their numbers of targets and hits.

    The gain is one over the user's ideal DCG. It is damped for a user with many hits, so that one
    huge basket does not outweigh other users.
    """
    gains = 1 / np.cumsum(1 / np.log2(np.arange(NDCG_K) + 2))[np.minimum(targets, NDCG_K) - 1]
    damped: Array = gains / np.sqrt(np.maximum(gains * hits, 0.5))
    return damped


def _find(keys: Array, among: Array) -> Array:
    """Returns each key's position in `among`, or -1."""
    if not len(among):
        return np.full(len(keys), -1)
    order = np.argsort(among)
    positions = order[np.minimum(np.searchsorted(among, keys, sorter=order), len(among) - 1)]
    return np.where(among[positions] == keys, positions, -1)


def _sample_misses(
    lists: Array, gains: Array, misses: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Keeps the hits and about `misses` misses of each list.

    `lists` has each candidate's list. Returns the kept candidates' positions, and an offset for
    every candidate that corrects for the sampling.
    """
    hit = gains > 0
    rates = np.minimum(1, misses / np.maximum(1, np.bincount(lists, ~hit)))[lists]
    kept = hit | (random.random(len(hit)) < rates)
    return np.flatnonzero(kept), np.where(hit, 0, -np.log(rates)).astype(np.float32)
