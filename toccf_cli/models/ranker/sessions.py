"""Gives `ranker` further candidates and features under `--targets every`.

There, every event of a session is a target. Most histories then have an item or two, whose direct
neighbours are too few to fill a list. So the ranker also asks `sknn` (session-based nearest
neighbours), and follows a random walk from the history for up to three steps.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import DAY, Array, Histories
from toccf_cli.data.tasks import TaskKind
from toccf_cli.data.view import View
from toccf_cli.kernels.sparse_lists import list_candidates
from toccf_cli.models import sknn
from toccf_cli.models.ages import position_weights
from toccf_cli.models.base import Job
from toccf_cli.models.markov import MarkovParams, transition_matrix

# Each source gets two features: its score, raw and relative to the best.
SESSION_SOURCES = (
    "similar sessions",
    "its place in the session",
    "one step from the session",
    "two steps from the session",
    "three steps from the session",
    "a walk from the session",
)
TRANSITIONS = MarkovParams(backward=0.7, beta=0.3, neighbors=30)
HISTORY_DECAY = 0.7  # an event's weight is multiplied by this for each later event
SESSION_HALF_LIFE = 30  # in periods, each of which is one horizon long
MIN_WALK_WEIGHT = 1e-3  # a walk goes on only from items that it reaches with more weight than this
WALK_CANDIDATES, SKNN_CANDIDATES = 50, 20  # per user


def session_sources(task_kind: TaskKind) -> tuple[str, ...]:
    """Returns the names of the session sources that this kind of task uses, if any."""
    return SESSION_SOURCES if task_kind.every_target else ()


def fit_sessions(
    view: View, period: float, job: Job
) -> tuple[tuple[sknn.SessionNeighbors], dict[str, Array]]:
    """Returns a fitted `sknn`, and the walk's transition probabilities as sparse row arrays.

    `period` is in microseconds. The `sknn` comes in a tuple of one, which is how it is stored.
    """
    job = replace(job, train=view)
    params = sknn.SknnParams(half_life=SESSION_HALF_LIFE * period / DAY)
    steps = transition_matrix(TRANSITIONS, job)
    steps.data /= np.repeat(steps.sum(axis=1), np.diff(steps.indptr))
    walk = {"chances": steps.data, "items": steps.indices, "starts": steps.indptr}
    return (sknn.solve(params, job),), walk


class SessionScores:
    """Holds a block of users' sparse scores from each of SESSION_SOURCES."""

    def __init__(
        self, neighbors: sknn.SessionNeighbors, walk: Mapping[str, Array], users: Histories
    ) -> None:
        n_items = len(neighbors.fill_scores)
        steps = csr_array((walk["chances"], walk["items"], walk["starts"]), (n_items, n_items))
        history = position_weights(users, HISTORY_DECAY), users.items, users.indptr
        # `reached[n]` is users x items, with each item's weight after n steps of the walk.
        reached = [csr_array(history, shape=(users.n_users, n_items))]
        for _ in range(3):
            strong = reached[-1].copy()
            strong.data[strong.data < MIN_WALK_WEIGHT] = 0
            strong.eliminate_zeros()
            reached.append(strong @ steps)
        walked = reached[1] + 2 * reached[2] + 2 * reached[3]
        self._users, self._scores = users, [neighbors.sparse_scores(users), *reached, walked]

    def candidates(self) -> Array:
        """Returns a row for each user with the best new items, padded with -1."""
        best = (
            self._best(self._scores[-1], WALK_CANDIDATES),
            self._best(self._scores[0], SKNN_CANDIDATES),
        )
        return np.hstack(best)

    def _best(self, scores: csr_array, count: int) -> Array:
        """Returns each user's `count` best items outside their history, padded with -1."""
        best = np.full((self._users.n_users, count), -1, np.int32)
        starts, items = scores.indptr.astype(np.int64), scores.indices.astype(np.int32)
        list_candidates(
            (starts, items, scores.data.astype(np.float32)),
            (self._users.indptr, self._users.items),
            (np.zeros(0, np.float32), np.zeros(0, np.int32)),
            np.ones(scores.shape[1], bool),
            best,
            np.full(best.shape, -np.inf, np.float32),
        )
        return best

    def features(self, starts: Array, items: Array) -> Array:
        """Returns sources x candidates, with log(1 + score / MIN_WALK_WEIGHT) for each source.

        `items` has the candidates, and user u's begin at `starts[u]`.
        """
        shape, features = self._scores[0].shape, np.zeros((len(self._scores), len(items)))
        known = items < shape[1]  # an item with only signals is in no session
        if not known.any():
            return features.astype(np.float32)
        pairs = np.repeat(np.arange(shape[0]), np.diff(starts))[known], items[known]
        is_candidate = csr_array((np.ones(known.sum(), np.float32), pairs), shape=shape)
        for row, scores in zip(features, self._scores, strict=True):
            # A look-up goes through a whole row, so the rows are first cut down to the candidates.
            row[known] = scores.multiply(is_candidate)[pairs]
        logs: Array = np.log1p(features / MIN_WALK_WEIGHT).astype(np.float32)
        return logs
