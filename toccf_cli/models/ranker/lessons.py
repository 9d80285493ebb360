"""A task's candidates with their features and their outcome: what the trees learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.ranker.snapshot import BLOCK_USERS, Snapshot

MISSES, FEWEST_MISSES = 10_000, 24  # kept in all, and at least per user
DEPTH = 5  # of the NDCG whose norm the gains have


class Lesson(NamedTuple):
    """A list for each user who chose one of their candidates, and one for all cold users."""

    sizes: Array
    features: Array  # features x candidates
    gains: Array  # float32; 0 for a miss
    offsets: Array  # float32; the log of the number of candidates that one stands for
    users: Array  # how many each list speaks for


def joined(lessons: Sequence[Lesson]) -> Lesson:
    columns = zip(*lessons, strict=True)
    return Lesson(*(np.ascontiguousarray(np.concatenate(arrays, axis=-1)) for arrays in columns))


def draw_lesson(snapshot: Snapshot, task: Task, most_users: int, seed: int, job: Job) -> Lesson:
    """From a random sample of the task's users."""
    random = np.random.default_rng(seed % 2**63)
    sample = task.only(np.sort(random.permutation(task.truth.n_users)[:most_users]))
    warm, cold = (np.flatnonzero(sample.history_lengths > 0), sample.history_lengths == 0)
    misses = max(FEWEST_MISSES, MISSES // max(1, len(warm)))
    lessons = []
    groups = [warm[block] for block in even_slices(len(warm), BLOCK_USERS)]
    for users in [*groups, np.flatnonzero(cold)] if cold.any() else groups:
        job.check_stop()
        some, shared = sample.only(users), cold[users[0]]
        asked = some.only(np.array([0])) if shared else some
        starts, items, features = snapshot.shortlists(asked.histories, asked.train_rows)
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        choosers = some.truth.entry_rows()
        chosen = pair_keys(choosers * (not shared), some.truth.items)
        places = _places(chosen, pair_keys(owners, items))
        hit = places >= 0
        worth = _worth(some.truth.lengths, np.bincount(choosers[hit], minlength=len(users)))
        gains = np.bincount(places[hit], worth[choosers[hit]], len(items)).astype(np.float32)
        kept, offsets = _thinned(owners, gains, len(items) if shared else misses, random)
        sizes = np.unique(owners[kept], return_counts=True)[1]
        voices = np.full(len(sizes), len(np.unique(choosers[hit])) if shared else 1)
        lessons.append(Lesson(sizes, features[:, kept], gains[kept], offsets[kept], voices))
    return joined(lessons)


def _worth(targets: Array, hits: Array) -> Array:
    """Of each user's hit: one over NDCG's norm, damped so that a huge basket is one loud voice."""
    worth = 1 / np.cumsum(1 / np.log2(np.arange(DEPTH) + 2))[np.minimum(targets, DEPTH) - 1]
    damped: Array = worth / np.sqrt(np.maximum(worth * hits, 0.5))
    return damped


def _places(keys: Array, among: Array) -> Array:
    """Each key's place among the others, or -1."""
    if not len(among):
        return np.full(len(keys), -1)
    order = np.argsort(among)
    places = order[np.minimum(np.searchsorted(among, keys, sorter=order), len(among) - 1)]
    return np.where(among[places] == keys, places, -1)


def _thinned(
    owners: Array, gains: Array, misses: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """The hits and about so many misses of each user with a hit, and every candidate's offset."""
    hit = gains > 0
    rates = np.minimum(1, misses / np.maximum(1, np.bincount(owners, ~hit)))[owners]
    kept = (hit | (random.random(len(hit)) < rates)) & (np.bincount(owners, hit) > 0)[owners]
    return np.flatnonzero(kept), np.where(hit, 0, -np.log(rates)).astype(np.float32)
