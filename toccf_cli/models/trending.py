"""`trending` counts an item's users, and a (user, item) pair's weight halves every half-life."""

from typing import ClassVar

from pydantic import Field

from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.scorers import Popularity
from toccf_cli.models.weights import TimeWeighted, pair_weights, recent_popularity, time_scales


class TrendingParams(Params):
    half_life: float = Field(default=30.0, gt=0, description="days in which a pair's weight halves")

    default_axes: ClassVar[tuple[str, ...]] = ("half_life",)

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {"half_life": time_scales(train)}


def solve(params: TrendingParams, job: Job) -> Popularity:
    weights = pair_weights(job.train, TimeWeighted(decay="exponential", scale=params.half_life))
    return Popularity(recent_popularity(job.train, weights))


MODEL = Algorithm(TrendingParams, closed_form(solve), quick=True, default_baseline=True)
