"""BPR (Rendle et al., 2009) learns factors that rank a user's positives above the negatives."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.bpr_steps import BprPack, train_bpr
from toccf_cli.kernels.packs import PackTable, pack_numbers, pack_rows
from toccf_cli.models import sgd
from toccf_cli.models.base import Algorithm, Epoch, Job
from toccf_cli.models.scorers import UserFactors


class BprParams(sgd.SgdParams):
    """Holds BPR's parameters. A pair's time weight scales the gradient of its step."""


def start(train: View, params: BprParams, seed: int) -> UserFactors:
    """Returns the random factors and the biases that training starts from."""
    random = sgd.epoch_random(seed, 0)
    return UserFactors(
        user_factors=sgd.start_factors(random, train.n_users, params.d),
        item_factors=sgd.start_factors(random, train.n_items, params.d),
        bias=sgd.start_bias(train.item_users / train.n_users),
    )


def sampler(train: View, params: BprParams, seed: int) -> sgd.Sampler:
    """Returns a sampler that pairs each positive with one negative."""
    # Each count covers a user's positives and negatives. A user with every item has no negative to
    # compare with, so takes no steps.
    sample_counts = np.where(train.lengths < train.n_items, 2 * train.lengths, 0)
    return sgd.Sampler(sgd.pair_rows(train), seed, lambda _: sample_counts, paired=True, d=params.d)


def fit(settings: Sequence[BprParams], job: Job) -> Iterator[Epoch]:
    """Trains the settings side by side on the same samples, and yields after each epoch.

    Each setting is a lane, and a pack holds the arrays of the lanes that train in one pass.
    """
    train, shared_params = job.train, settings[0]
    start_scorers = job.start or [start(train, shared_params, job.seed)] * len(settings)
    weights_by_lane = sgd.lane_weights(train, settings)

    def pack(lanes: Sequence[int]) -> BprPack:
        states = [cast(UserFactors, start_scorers[lane]) for lane in lanes]
        return BprPack(
            pack_rows([state.user_factors for state in states]),
            pack_rows([state.item_factors for state in states]),
            pack_numbers([state.bias for state in states]),
            weights_by_lane[lanes[0]],
            *sgd.rates([settings[lane] for lane in lanes]),
        )

    def learned_tables(pack: BprPack) -> list[PackTable]:
        return [pack.user_factors, pack.item_factors, pack.bias]

    def scorer(lane: int, parts: Sequence[Array]) -> UserFactors:
        user_factors, item_factors, bias = parts
        return UserFactors(user_factors, item_factors, bias)

    lanes = sgd.Lanes(settings, pack, learned_tables, scorer)
    return lanes.epochs(train_bpr, sampler(train, shared_params, job.seed), job)


MODEL = Algorithm(
    BprParams,
    fit,
    random=True,
    epochs="T",
    lane_params=sgd.LOCKSTEP,
    max_lanes=sgd.MAX_LANES,
    memory=lambda train, params: sgd.sgd_memory(train, params.d, train.n_users + train.n_items),
)
