"""`content` lists the items whose words and categories are most like those of a user's history.

A visit is all of a user's events that have the same time. Later visits count more.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import View
from toccf_cli.errors import UsageError
from toccf_cli.kernels.scoring import pack_panels
from toccf_cli.kernels.vectors import Table
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.item_vectors import item_vectors
from toccf_cli.models.scorers import Scorer, factor_scores

TIE_BREAK = 1e-6  # the most that popularity adds to a score
NEGLIGIBLE = 1e-4  # a history item with less weight than this is left out


class ContentParams(Params):
    decay: float = Field(
        default=0.9, gt=0, le=1, description="the factor on a visit's weight for each later visit"
    )
    popularity: float = Field(
        default=0.1, ge=0, le=1, description="the power of an item's users that scales its score"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("decay", "popularity")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {"decay": [0.3, 0.6, 0.9], "popularity": [0.1, 0.3]}


@dataclass(frozen=True, eq=False)
class Content(Scorer):
    """Scores an item by the dot product of its vector and the weighted mean of the history's."""

    starts: Array  # `starts`, `terms` and `values` hold the vectors' sparse part as a CSR matrix
    terms: Array
    values: Array
    dense: Array  # the vectors' dense part
    boosts: Array  # float32; the popularity factor that multiplies each item's score
    bias: Array  # float32; a tiny score by popularity, which orders a cold user's list
    decay: float

    @cached_property
    def _sparse(self) -> csr_array:
        shape = len(self.bias), int(self.terms.max(initial=0)) + 1
        return csr_array((self.values, self.terms, self.starts), shape)

    @cached_property
    def _by_term(self) -> csr_array:
        """The boosted vectors as terms x items, without the items that can only score 0."""
        matrix = csr_array(self._sparse.multiply(self.boosts[:, None]).T)
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _panels(self) -> Table:
        """The boosted vectors' dense part, laid out for `factor_scores`."""
        return pack_panels(self.dense * self.boosts[:, None], np.zeros_like(self.bias))

    def _weights(self, users: Histories) -> csr_array:
        """Returns users x items weights that sum to 1 per user. A visit's events weigh alike."""
        events = users.with_signals.sequences
        rows, visits = events.entry_rows(), np.cumsum(np.diff(events.times, prepend=0) != 0)
        weights = self.decay ** (visits[events.indptr[1:][rows] - 1] - visits)
        kept = weights >= NEGLIGIBLE
        rows, items, weights = rows[kept], events.items[kept], weights[kept]
        weights = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
        return csr_array((weights, (rows, items)), (users.n_users, len(self.bias)))

    def scores(self, users: Histories, rows: Array) -> Array:
        weights = self._weights(users)
        scores: Array = ((weights @ self._sparse) @ self._by_term).toarray()
        if self.dense.shape[1]:
            scores += factor_scores(weights @ self.dense, self._panels, len(self.bias))
        scores += self.bias
        return scores

    def _cosines(self, items: Array, others: Array | slice) -> Array:
        cosines: Array = (self._sparse[items] @ self._sparse[others].T).toarray()
        cosines += self.dense[items] @ self.dense[others].T
        return cosines

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        """Splits the scores of `items` into a part for each history item, and a bias."""
        history = self.history_items(user)
        weights = self._weights(user)[:, history].toarray()
        return self._cosines(items, history) * weights * self.boosts[items, None], self.bias[items]

    def history_items(self, user: Histories) -> Array:
        """Returns the items that `contributions` splits by, including those with only signals."""
        return user.with_signals.items

    def similarities(self, item: int) -> Array:
        return np.asarray(self._cosines(np.array([item]), slice(None))[0])


def content_scorer(view: View, params: ContentParams | None = None, first: int = 0) -> Content:
    """Builds the scorer for all the items that the view can list, with or without events.

    Items with codes below `first` get only their bias, so that it can rank just the later ones.
    """
    params, n_items = params or ContentParams(), len(view.candidate_ids)
    sparse, dense, _ = item_vectors(view, n_items)
    user_counts = np.zeros(n_items)
    user_counts[: view.n_seen] = view.full_view.item_users  # items without events come last
    boosts = ((1 + user_counts) ** params.popularity * (np.arange(n_items) >= first)).astype(
        np.float32
    )
    bias = (TIE_BREAK * user_counts / user_counts.max()).astype(np.float32)
    return Content(sparse.indptr, sparse.indices, sparse.data, dense, boosts, bias, params.decay)


def solve(params: ContentParams, job: Job) -> Content:
    if job.train.catalog is None:
        raise UsageError("content needs a table of items; prepare the data with --catalog FILE.")
    if not job.train.catalog.uses:
        raise UsageError(
            "content has no column to use in the table of items; name some with "
            "`toccf prepare --features`."
        )
    return content_scorer(job.train, params)


def catalog_key(view: View) -> str:
    """Hashes what `content` reads of the table, which is the features of every candidate."""
    assert view.catalog is not None
    return view.catalog.features_key(view.catalog_rows)


MODEL = Algorithm(
    ContentParams,
    closed_form(solve),
    quick=True,
    reads_signals=lambda _: True,
    catalog_key=catalog_key,
    needs_catalog=True,
)
