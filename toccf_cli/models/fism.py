"""FISM (Kabbur, Ning and Karypis, 2013) represents a user by the sum of their items' factors."""

from collections.abc import Iterator, Sequence
from typing import Literal, cast

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.fism_steps import FismPack, train_fism
from toccf_cli.kernels.packs import PackTable, pack_numbers, pack_rows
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
        description="draw negatives evenly over all unobserved pairs, or in proportion per user",
    )

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return super().axis_values(train) | {
            "rho": [1, 3, 5, 10],
            "negatives": ["uniform", "per-user"],
        }


def start(train: View, params: FismParams, seed: int) -> PooledFactors:
    """Returns the random factors and the biases that training starts from."""
    random = sgd.epoch_random(seed, 0)
    return PooledFactors(
        history_factors=sgd.start_factors(random, train.n_items, params.d),
        item_factors=sgd.start_factors(random, train.n_items, params.d),
        bias=sgd.start_bias(train.item_users / train.n_users),
        user_bias=sgd.start_bias(train.lengths / train.n_items),
    )


def sampler(train: View, params: FismParams, seed: int) -> sgd.Sampler:
    """Returns a sampler that draws `rho` negatives for each positive."""
    unobserved = train.n_items - train.lengths
    # Users with every item are left out, so that not even rounding can give them a negative.
    with_negatives = np.flatnonzero(unobserved)
    shares = unobserved[with_negatives] / unobserved.sum()

    def turn_lengths(random: np.random.Generator) -> Array:
        """Returns each user's number of positives plus negatives in one epoch."""
        lengths = train.lengths.copy()
        if params.negatives == "per-user":
            lengths[with_negatives] *= 1 + params.rho
        elif len(with_negatives):
            lengths[with_negatives] += random.multinomial(params.rho * len(train.items), shares)
        return lengths

    return sgd.Sampler(sgd.pair_rows(train), seed, turn_lengths, paired=False, d=params.d)


def fit(settings: Sequence[FismParams], job: Job) -> Iterator[Epoch]:
    """Trains the settings side by side on the same samples, and yields after each epoch.

    Each setting is a lane, and a pack holds the arrays of the lanes that train in one pass.
    """
    train, shared_params = job.train, settings[0]
    start_scorers = job.start or [start(train, shared_params, job.seed)] * len(settings)
    is_weighted = train.strengths is not None  # whether pairs with only signals count less
    weights_by_half_life = {
        half_life: history_weights(train, half_life) if half_life or is_weighted else None
        for half_life in {params.history_half_life for params in settings}
    }
    weights_by_lane = sgd.lane_weights(train, settings)

    def pack(lanes: Sequence[int]) -> FismPack:
        states = [cast(PooledFactors, start_scorers[lane]) for lane in lanes]
        return FismPack(
            pack_rows([state.history_factors for state in states]),
            pack_rows([state.item_factors for state in states]),
            pack_numbers([state.bias for state in states]),
            pack_numbers([state.user_bias for state in states]),
            weights_by_lane[lanes[0]],
            weights_by_half_life[settings[lanes[0]].history_half_life],
            *sgd.rates([settings[lane] for lane in lanes]),
        )

    def learned_tables(pack: FismPack) -> list[PackTable]:
        return [pack.history_factors, pack.item_factors, pack.bias, pack.user_bias]

    def scorer(lane: int, parts: Sequence[Array]) -> PooledFactors:
        history_factors, item_factors, bias, user_bias = parts
        half_life = settings[lane].history_half_life
        return PooledFactors(history_factors, item_factors, bias, user_bias, half_life)

    lanes = sgd.Lanes(settings, pack, learned_tables, scorer)
    return lanes.epochs(train_fism, sampler(train, shared_params, job.seed), job)


MODEL = Algorithm(
    FismParams,
    fit,
    random=True,
    epochs="T",
    lane_params=(*sgd.LOCKSTEP, "history_half_life"),
    max_lanes=sgd.MAX_LANES,
    memory=lambda train, params: sgd.sgd_memory(train, params.d, 2 * train.n_items),
)
