"""`crowd` ranks items by popularity, counted in one of three ways.

`newcomers` counts only the pairs of each user's first visit. `visits` counts every pair, but less
if its visit had many. `uptake` divides that count by the item's exposure, which favours new items.
A pair is a user and an item, dated by their latest event. A visit lasts a day at most.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.scorers import Popularity
from toccf_cli.models.weights import TimeWeighted, pair_weights, recent_popularity, time_scales

EXPOSURE_PRIOR = 0.1  # keeps an item's first few hours from deciding its uptake


class CrowdParams(Params):
    count: Literal["newcomers", "visits", "uptake"] = Field(
        default="visits",
        description="which popularity: among new users, by visits, or by visits per time on offer",
    )
    half_life: float | None = Field(
        default=None, gt=0, description="days in which a pair's weight halves"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("count", "half_life")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            "count": ["newcomers", "visits", "uptake"],
            "half_life": [*time_scales(train), None],
        }


def solve(params: CrowdParams, job: Job) -> Popularity:
    """Counts each item's recent users, in the way that `count` names."""
    train = job.train
    weights = pair_weights(train, TimeWeighted(scale=params.half_life))
    users, visit_numbers = train.entry_rows(), _visit_numbers(train)
    if params.count == "newcomers":
        return Popularity(recent_popularity(train, weights * (visit_numbers == 0)))
    _, pair_visits, visit_sizes = np.unique(
        visit_numbers * train.n_users + users, return_inverse=True, return_counts=True
    )
    votes = recent_popularity(train, weights / np.sqrt(visit_sizes[pair_visits]))
    if params.count == "uptake":
        votes /= _exposure(train, weights) + EXPOSURE_PRIOR
    return Popularity(votes)


def _visit_numbers(train: View) -> Array:
    """Returns the number of the visit that each pair falls in, where a user's first visit is 0.

    A visit lasts a day, or a thirtieth of the log's span if that is less.
    """
    length = max(1, min(DAY, (train.now - int(train.times.min())) // 30))
    first_times = np.minimum.reduceat(train.times, train.indptr[:-1])
    numbers: Array = (train.times - np.repeat(first_times, train.lengths)) // length
    return numbers


def _exposure(train: View, weights: Array) -> Array:
    """Returns, for each item, the share of all pairs' weight that came since its first pair."""
    appeared = np.full(train.n_items, train.now)
    np.minimum.at(appeared, train.items, train.times)
    order = np.argsort(train.times, kind="stable")
    weight_since = np.cumsum(weights[order][::-1])[::-1]
    shares: Array = weight_since[np.searchsorted(train.times[order], appeared)] / weight_since[0]
    return shares


MODEL = Algorithm(
    CrowdParams, closed_form(solve), quick=True, memory=lambda train, _: 128 * len(train.items)
)
