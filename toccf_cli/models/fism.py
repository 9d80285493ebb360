"""FISM (Kabbur, Ning and Karypis, 2013): a user is the pool of the items in their history."""

from collections.abc import Iterator, Sequence
from typing import Literal, cast

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.fism import FismLane, train_fism
from toccf_cli.kernels.vectors import as_table
from toccf_cli.models import sgd
from toccf_cli.models.ages import history_weights
from toccf_cli.models.base import Algorithm, Epoch, Grid, Job
from toccf_cli.models.scorers import PooledFactors
from toccf_cli.models.weights import RecencyWeighted


class FismParams(RecencyWeighted, sgd.SgdParams):
    rho: int = Field(
        default=3, ge=1, le=100, description="negatives drawn per positive in each epoch"
    )
    negatives: Literal["uniform", "per-user"] = Field(
        default="uniform",
        description="draw negatives evenly over all unobserved pairs, or rho per own positive",
    )

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return super().axis_values(train) | {
            "rho": [1, 3, 5, 10],
            "negatives": ["uniform", "per-user"],
        }


def start(train: View, params: FismParams, seed: int) -> PooledFactors:
    random = sgd.epoch_random(seed, 0)
    return PooledFactors(
        history_factors=sgd.start_factors(random, train.n_items, params.d),
        item_factors=sgd.start_factors(random, train.n_items, params.d),
        bias=sgd.start_bias(train.item_users / train.n_users),
        user_bias=sgd.start_bias(train.lengths / train.n_items),
    )


def sampler(train: View, params: FismParams, seed: int) -> sgd.Sampler:
    unobserved = train.n_items - train.lengths
    # Users with every item are left out, so that not even rounding can give them a negative.
    takers = np.flatnonzero(unobserved)
    shares = unobserved[takers] / unobserved.sum()

    def turn_lengths(random: np.random.Generator) -> Array:
        lengths = train.lengths.copy()
        if params.negatives == "per-user":
            lengths[takers] *= 1 + params.rho
        elif len(takers):
            lengths[takers] += random.multinomial(params.rho * len(train.items), shares)
        return lengths

    return sgd.Sampler(sgd.as_log(train), seed, turn_lengths, paired=False, d=params.d)


def fit(settings: Sequence[FismParams], job: Job) -> Iterator[Epoch]:
    train, shared = job.train, settings[0]
    starts = job.start or [start(train, shared, job.seed)] * len(settings)
    recency = {
        half_life: history_weights(train, half_life) if half_life else None
        for half_life in {params.history_half_life for params in settings}
    }
    lanes = [
        FismLane(
            as_table(state.history_factors),
            as_table(state.item_factors),
            np.array(state.bias, np.float32),
            np.array(state.user_bias, np.float32),
            weights,
            recency[params.history_half_life],
            *sgd.rates(params),
        )
        for params, state, weights in zip(
            settings,
            cast(Sequence[PooledFactors], starts),
            sgd.lane_weights(train, settings),
            strict=True,
        )
    ]

    def learnt(lane: FismLane) -> list[Array]:
        return [lane.history_factors.values, lane.item_factors.values, lane.bias, lane.user_bias]

    def scorer(index: int) -> PooledFactors:
        lane = lanes[index]
        return PooledFactors(
            sgd.unpadded(lane.history_factors, shared.d),
            sgd.unpadded(lane.item_factors, shared.d),
            lane.bias.copy(),
            lane.user_bias.copy(),
            settings[index].history_half_life,
        )

    return sgd.Lanes(lanes, learnt, scorer).epochs(
        train_fism, sampler(train, shared, job.seed), job
    )


MODEL = Algorithm(
    FismParams,
    fit,
    random=True,
    epochs="T",
    lockstep=(*sgd.LOCKSTEP, "history_half_life"),
    max_lanes=sgd.MAX_LANES,
    memory=lambda train, params: sgd.sgd_memory(train, params.d, 2 * train.n_items),
)
