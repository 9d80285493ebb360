"""`buy-again` lists a user's past items by how often they chose each, and then popular items."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.view import View
from toccf_cli.models.ages import ages
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.scorers import HistoryCounts, Scorer
from toccf_cli.models.shortcuts import HistoryScores, SharedScores
from toccf_cli.models.weights import time_scales


class BuyAgainParams(Params):
    half_life: float | None = Field(
        default=None, gt=0, description="days in which an event's weight in the count halves"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("half_life",)

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {"half_life": [*time_scales(train), None]}


@dataclass(frozen=True, eq=False)
class DecayedCounts(Scorer):
    """Scores a user's past item as 1 + its decayed count + bias, and any other as its bias.

    The 1 keeps even the oldest past item ahead of any new one. Ages count from the user's latest
    event, so scoring needs no current time.
    """

    bias: Array  # float64; the item's popularity, scaled to below 1
    half_life: float

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = np.tile(self.bias, (users.n_users, 1))
        scores[users.entry_rows(), users.items] = self._history_scores(users)
        return scores

    def _history_scores(self, users: Histories) -> Array:
        """Returns the score of each (user, item) entry of the histories."""
        scores: Array = 1 + decayed_counts(users, self.half_life) + self.bias[users.items]
        return scores

    def _shortcut(self) -> HistoryScores:
        return HistoryScores(SharedScores(self.bias), self._history_scores)

    def contributions(self, user: Histories, row: int, items: Array) -> tuple[Array, Array]:
        """Splits the scores of `items` into a part for each history item, and a bias."""
        counts = decayed_counts(user, self.half_life)
        return (items[:, None] == user.items) * (1 + counts), self.bias[items]


def decayed_counts(users: Histories, half_life: float) -> Array:
    """Returns a decayed count of events for each (user, item) entry.

    An event's weight halves with each `half_life` days between it and its user's latest event.
    """
    events = users.sequences
    rows = events.entry_rows()
    latest = events.times[events.indptr[1:][rows] - 1]
    weights = np.exp2(-ages(events.times, latest, half_life) / half_life)
    pairs = pair_keys(users.entry_rows(), users.items)
    return np.bincount(np.searchsorted(pairs, pair_keys(rows, events.items)), weights, len(pairs))


def solve(params: BuyAgainParams, job: Job) -> Scorer:
    bias = job.train.item_users / (job.train.n_users + 1)
    return (
        HistoryCounts(bias) if params.half_life is None else DecayedCounts(bias, params.half_life)
    )


MODEL = Algorithm(BuyAgainParams, closed_form(solve), quick=True, for_repeats=True)
