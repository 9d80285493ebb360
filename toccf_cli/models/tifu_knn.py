"""`tifu-knn` mixes a user's decayed item frequencies with their neighbours' (Hu et al., 2020)."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.orders import orders_from_end
from toccf_cli.data.view import View
from toccf_cli.kernels.selection import select_best
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.neighbors import NeighborScorer, popularity_below_zero

BLOCK_DISTANCES = 1 << 21  # the most distances or scores that one block of users may need


class TifuParams(Params):
    neighbors: int = Field(default=300, ge=1, description="the nearest users that count")
    groups: int = Field(
        default=7, ge=1, le=10**6, description="the most groups that a user's baskets form"
    )
    basket_decay: float = Field(
        default=0.9,
        gt=0,
        le=1,
        description="the factor on a basket's weight for each later one in its group",
    )
    group_decay: float = Field(
        default=0.7, gt=0, le=1, description="the factor on a group's weight for each later group"
    )
    history_share: float = Field(
        default=0.7, ge=0, le=1, description="the user's share in a score, beside the neighbours'"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("group_decay", "history_share")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            "neighbors": [100, 300, 900],
            "groups": [3, 7, 15],
            "basket_decay": [0.7, 0.9, 1.0],
            "group_decay": [0.5, 0.7, 0.9],
            "history_share": [0.2, 0.45, 0.7, 0.9],
        }


def user_vectors(
    events: Sequences, n_items: int, groups: int, basket_decay: float, group_decay: float
) -> csr_array:
    """Returns a users x items matrix of time-decayed item frequencies.

    A user's baskets are cut into at most `groups` groups of equal size, except that the earliest
    holds what is left. A group's vector is the decayed mean of its baskets, and a user's is that of
    their groups.
    """
    later_baskets, n_baskets = orders_from_end(events)
    size = -(-n_baskets // groups)
    later_groups, later_in_group = np.divmod(later_baskets, size)
    in_group, n_groups = np.minimum(size, n_baskets - later_groups * size), -(-n_baskets // size)
    weights = basket_decay**later_in_group / in_group * group_decay**later_groups / n_groups
    users = events.entry_rows()
    # An item counts once in a basket, however many lines it has there.
    lines = np.unique(
        pair_keys(events.indptr[users] + later_baskets, events.items), return_index=True
    )[1]
    entries = users[lines], events.items[lines]
    return csr_array((weights[lines], entries), shape=(events.n_users, n_items))


@dataclass(frozen=True, eq=False)
class BasketNeighbors(NeighborScorer):
    """Holds the training users' vectors, among which any history finds its nearest."""

    indptr: Array  # `indptr`, `items` and `values` hold the vectors as a CSR matrix
    items: Array
    values: Array
    neighbors: int
    groups: int
    basket_decay: float
    group_decay: float
    history_share: float

    @cached_property
    def _vectors(self) -> csr_array:
        shape = len(self.indptr) - 1, len(self.fill_scores)
        return csr_array((self.values, self.items, self.indptr), shape=shape)

    @cached_property
    def _by_item(self) -> csr_array:
        return self._vectors.T.tocsr()

    @cached_property
    def _half_squared_norms(self) -> Array:
        halves: Array = self._vectors.power(2).sum(axis=1) / 2
        return halves

    @property
    def block_users(self) -> int:
        """How many users are scored at once."""
        return max(1, BLOCK_DISTANCES // max(self._vectors.shape))

    def sparse_scores(self, users: Histories) -> csr_array:
        """Mixes each user's vector with their neighbours' mean, as a users x items matrix."""
        decays = self.basket_decay, self.group_decay
        vectors = user_vectors(users.sequences, len(self.fill_scores), self.groups, *decays)
        # The Euclidean distance from u to v falls as u . v - v . v / 2 rises.
        closeness = (vectors @ self._by_item).toarray() - self._half_squared_norms
        count = min(self.neighbors, closeness.shape[1])
        nearest = np.full((users.n_users, count), -1, np.int32)
        no_exclusions = np.zeros_like(users.indptr), users.items
        select_best(closeness, *no_exclusions, nearest, np.full(nearest.shape, -np.inf))
        shares = np.repeat((users.lengths > 0) * (1 - self.history_share) / count, count)
        starts = np.arange(users.n_users + 1) * count
        neighbor_weights = csr_array((shares, nearest.ravel(), starts), shape=closeness.shape)
        return self.history_share * vectors + neighbor_weights @ self._vectors


def solve(params: TifuParams, job: Job) -> BasketNeighbors:
    train, decays = job.train, (params.basket_decay, params.group_decay)
    vectors = user_vectors(train.sequences, train.n_items, params.groups, *decays)
    job.check_stop()
    arrays = vectors.indptr, vectors.indices, vectors.data
    return BasketNeighbors(popularity_below_zero(train), *arrays, **params.model_dump())


MODEL = Algorithm(TifuParams, closed_form(solve), memory=lambda train, _: 200 * len(train.items))
