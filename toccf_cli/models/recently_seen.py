"""`recently-seen` lists the items that a user has had any event with, and then trending ones."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import View
from toccf_cli.models import trending
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.buy_again import decayed_counts
from toccf_cli.models.scorers import Reasons, Scorer
from toccf_cli.models.shortcuts import SharedScores, Shortlisted
from toccf_cli.models.signal_words import describe_events
from toccf_cli.models.weights import time_scales

BLOCK_USERS = 1024  # how many users are scored at once
TIE_BREAK = 1e-4  # a seen item's score gains this much of its bias, to settle equal counts


class RecentlySeenParams(Params):
    half_life: float = Field(
        default=10.0, gt=0, description="days in which an event's weight in the count halves"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("half_life",)

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {"half_life": time_scales(train)}


@dataclass(frozen=True, eq=False)
class RecentlySeen(Scorer):
    """Scores an item that the user has seen as 1 + its decayed count, and any other as its bias."""

    bias: Array  # float32; the item's `trending` score, scaled to below 1
    half_life: float
    now: int  # the time of the last training event
    kind_names: Array  # text; the name of each kind of event

    def _seen_scores(self, users: Histories, rows: Array) -> tuple[Array, Array, Array]:
        """Returns each user's items and their scores, as compressed sparse rows."""
        seen = users.with_signals
        scores = 1 + decayed_counts(seen, self.half_life) + TIE_BREAK * self.bias[seen.items]
        return seen.indptr, seen.items, scores.astype(np.float32)

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self.bias, (users.n_users, 1))
        _, items, values = self._seen_scores(users, rows)
        scores[users.with_signals.entry_rows(), items] = values
        return scores

    def _shortcut(self) -> Shortlisted:
        return Shortlisted(SharedScores(self.bias), RecentlySeen._seen_scores, BLOCK_USERS)

    def reasons(self, user: Histories, row: int, items: Array) -> Reasons:
        """Gives each item one reason for its whole score, such as "viewed it twice this week"."""
        descriptions = describe_events(user.with_signals, items, self.kind_names.tolist(), self.now)
        scores = self.scores(user, np.array([row], np.int32))[0, items].astype(np.float64)
        texts = np.array([text or "popular lately" for text in descriptions], object)
        return Reasons(texts, np.diag(scores), np.zeros(len(items)))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.bias).all())


def solve(params: RecentlySeenParams, job: Job) -> RecentlySeen:
    train, bias = job.train, np.zeros(job.train.full_view.n_items, np.float32)
    trending_scores = trending.solve(trending.TrendingParams(half_life=params.half_life), job).bias
    bias[: train.n_items] = trending_scores / (2 * trending_scores.max())
    return RecentlySeen(bias, params.half_life, train.full_view.now, train.kind_names.astype(str))


MODEL = Algorithm(
    RecentlySeenParams,
    closed_form(solve),
    quick=True,
    for_signals=True,
    reads_signals=lambda _: True,
)
