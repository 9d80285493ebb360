"""The scorer that the models of similar users share: a few scored items, and then popularity."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import View
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.shortcuts import SharedScores, Shortlisted


@dataclass(frozen=True, eq=False)
class NeighborScorer(Scorer):
    """Scores the items that a user's neighbours have. All other items follow by popularity."""

    fill_scores: Array  # float32, below 0

    @property
    def block_users(self) -> int:
        """How many users are scored at once."""
        raise NotImplementedError

    def sparse_scores(self, users: Histories) -> csr_array:
        """Returns users x items, with no negative entry and none twice."""
        raise NotImplementedError

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self.fill_scores, (users.n_users, 1))
        for block in even_slices(users.n_users, self.block_users):
            members = np.arange(block.start, block.stop)
            starts, items, values = self._candidates(users.take(members), rows[block])
            scores[np.repeat(members, np.diff(starts)), items] = values
        return scores

    def _candidates(self, users: Histories, rows: Array) -> tuple[Array, Array, Array]:
        found = self.sparse_scores(users)
        starts, items = found.indptr.astype(np.int64), found.indices.astype(np.int32)
        return starts, items, found.data.astype(np.float32)

    def _shortcut(self) -> Shortlisted:
        base = SharedScores(self.fill_scores)
        return Shortlisted(base, NeighborScorer._candidates, self.block_users)


def popularity_below_zero(train: View) -> Array:
    """Returns scores in the order of `pop`, for the items that no neighbour has."""
    scores: Array = (-1 / (1 + train.item_users)).astype(np.float32)
    return scores
