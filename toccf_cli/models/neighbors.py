"""Defines the scorer that `sknn` and `tifu-knn` share, which lists similar users' items first."""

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

    fill_scores: Array  # float32, below 0; the scores of items that no neighbour has

    @property
    def block_users(self) -> int:
        """How many users are scored at once."""
        raise NotImplementedError

    def sparse_scores(self, users: Histories) -> csr_array:
        """Returns the users x items scores, with no negative or duplicate entries."""
        raise NotImplementedError

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self.fill_scores, (users.n_users, 1))
        for block in even_slices(users.n_users, self.block_users):
            members = np.arange(block.start, block.stop)
            starts, items, values = self._candidates(users.take(members), rows[block])
            scores[np.repeat(members, np.diff(starts)), items] = values
        return scores

    def _candidates(self, users: Histories, rows: Array) -> tuple[Array, Array, Array]:
        """Returns `sparse_scores` as CSR arrays: row starts, items and scores."""
        scores = self.sparse_scores(users)
        starts, items = scores.indptr.astype(np.int64), scores.indices.astype(np.int32)
        return starts, items, scores.data.astype(np.float32)

    def _shortcut(self) -> Shortlisted:
        base = SharedScores(self.fill_scores)
        return Shortlisted(base, NeighborScorer._candidates, self.block_users)


def popularity_below_zero(train: View) -> Array:
    """Returns negative scores that rank items as `pop` does, for those that no neighbour has."""
    scores: Array = (-1 / (1 + train.item_users)).astype(np.float32)
    return scores
