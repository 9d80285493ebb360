"""Holds what BPR, FISM and TSL share: their parameters, start values and epoch loop.

One fit trains several settings on the same samples, and each setting is called a lane. Lanes that
differ only in their rates, `gamma` and `alpha`, are grouped into packs, which train in one pass
(see `kernels/packs.py`). A lane's result is the same in any pack.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.packs import (
    PACK_LANES,
    PackTable,
    fewest_lanes,
    lane_of,
    most_lanes,
    pack_numbers,
)
from toccf_cli.kernels.sampling import LOOKAHEAD, PairRows, Turns, draw_steps
from toccf_cli.kernels.stability import is_bounded, zero_tiny_values
from toccf_cli.kernels.vectors import padded_width
from toccf_cli.models.base import Grid, Job
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.weights import TimeWeighted, pair_weights

Pack = TypeVar("Pack", bound=tuple[Any, ...])

# Settings that differ only in these parameters draw the same samples, so one fit can train them.
LOCKSTEP = ("alpha", "gamma", "decay", "scale", "power", "normalize")
MAX_LANES = PACK_LANES  # more would take memory, and save little more of the sampling time
# The size of a slice of an epoch, in steps times row width. It is large enough to repay loading a
# lane into the CPU's cache, and small enough for Ctrl-C to act soon.
SLICE_WORK = 24_000_000


class SgdParams(TimeWeighted):
    d: int = Field(default=20, ge=1, le=1024, description="the number of latent factors")
    gamma: float = Field(default=0.01, gt=0, le=1000, description="the learning rate")
    alpha: float = Field(
        default=0.01, ge=0, le=1000, description="the strength of L2 regularisation"
    )
    T: int = Field(default=100, ge=1, le=1_000_000, description="the number of epochs")

    default_axes: ClassVar[tuple[str, ...]] = ("alpha", "T")
    table_columns: ClassVar[tuple[str, ...]] = ("alpha", "T")
    divergence_advice: ClassVar[str] = "lower gamma"

    @model_validator(mode="after")
    def _refuse_total_shrinkage(self) -> Self:
        if self.gamma * self.alpha >= 1:
            raise ValueError(
                f"gamma * alpha is {self.gamma * self.alpha:g}, so every step would erase the "
                "factors; lower gamma or alpha until their product is below 1"
            )
        return self

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return super().axis_values(train) | {
            "alpha": [0.001, 0.01, 0.1],
            "T": [100, 500, 1000],
            "d": [10, 20, 40, 80],
            "gamma": [0.003, 0.01, 0.03],
        }


def epoch_random(seed: int, epoch: int) -> np.random.Generator:
    """Returns an epoch's random generator. Epoch 0 draws the start values.

    No random state passes between epochs, so a fit can resume after any of them.
    """
    return np.random.default_rng([seed % 2**64, epoch])


def start_factors(random: np.random.Generator, rows: int, d: int) -> Array:
    """Returns `rows` x `d` initial factors, drawn uniformly between -0.005 and 0.005."""
    return (random.random((rows, d), np.float32) - np.float32(0.5)) * np.float32(0.01)


def start_bias(shares: Array) -> Array:
    """Returns the initial biases, which are `shares` minus their mean.

    A share is the fraction of all users that an item has, or of all items that a user has.
    """
    bias: Array = (shares - shares.mean()).astype(np.float32)
    return bias


def _rate_table(values: Sequence[float]) -> PackTable:
    """Builds a table whose row 0 has every lane's value, and row 1 + n only lane n's.

    The later rows let a kernel train one lane alone, since the others' rates are then zero.
    """
    return pack_numbers(list(np.vstack([values, np.diag(values)]).T))


def rates(settings: Sequence[SgdParams]) -> tuple[PackTable, PackTable]:
    """Returns a table of the learning rates, and one of the L2 shrinkage per step, gamma * alpha.

    The shrinkage stays below 1 even in float32.
    """
    shrinks = [min(params.gamma * params.alpha, 1 - 2**-24) for params in settings]
    return _rate_table([params.gamma for params in settings]), _rate_table(shrinks)


def packed_lanes(settings: Sequence[SgdParams]) -> list[list[int]]:
    """Groups the lanes into packs, whose settings differ in nothing but their rates."""
    alike = defaultdict(list)
    for lane, params in enumerate(settings):
        alike[params.model_dump_json(exclude={"alpha", "gamma", "T"})].append(lane)
    size, packs = most_lanes(settings[0].d), []
    for lanes in alike.values():
        for pack in (lanes[first : first + size] for first in range(0, len(lanes), size)):
            packs += [pack] if len(pack) >= fewest_lanes() else [[lane] for lane in pack]
    return packs


def _kernel_weights(train: View, params: SgdParams) -> Array:
    """Returns the pair weights. An empty array stands for ones, which saves the kernel a read."""
    are_ones = params.decay == "none" and train.strengths is None
    return np.array([] if are_ones else pair_weights(train, params), np.float32)


def lane_weights(train: View, settings: Sequence[SgdParams]) -> list[Array]:
    """Returns each setting's float32 time weight for each pair. Equal weights share an array."""
    keys = [
        tuple(getattr(params, name) for name in TimeWeighted.model_fields) for params in settings
    ]
    distinct = dict(zip(keys, settings, strict=True))
    weights = {key: _kernel_weights(train, params) for key, params in distinct.items()}
    return [weights[key] for key in keys]


def sgd_memory(train: View, d: int, rows: int) -> int:
    """Estimates one lane's bytes: `rows` rows of factors, two more copies, and working space."""
    working = 40 * len(train.items) + 64 * train.n_users + 8 * SLICE_WORK // padded_width(d)
    return 3 * 4 * rows * padded_width(d) + working


@dataclass(frozen=True)
class Sampler:
    """Draws the SGD steps of any epoch. A turn is all of one user's steps in that epoch."""

    pairs: PairRows
    seed: int
    turn_lengths: Callable[[np.random.Generator], Array]  # each user's positives plus negatives
    paired: bool  # whether each positive is matched with a negative, as in BPR
    d: int  # the number of factors, which sets the size of a slice

    def slices(self, epoch: int) -> Iterator[Turns]:
        """Yields the epoch's steps for a few users at a time, in a random order of users."""
        random = epoch_random(self.seed, epoch)
        key = np.uint64(random.bit_generator.random_raw())
        lengths = self.turn_lengths(random)
        users = random.permutation(len(lengths))
        bounds = np.zeros(len(users) + 1, np.int64)
        np.cumsum(lengths[users], out=bounds[1:])
        size = SLICE_WORK // padded_width(self.d)
        first = 0
        while first < len(users):
            last = min(int(bounds.searchsorted(bounds[first] + size)), len(users))
            steps = np.empty(bounds[last] - bounds[first] + LOOKAHEAD, np.int32)
            turns = Turns(users[first:last], bounds[first : last + 1] - bounds[first], steps)
            draw_steps(self.pairs, turns, key, self.paired)
            yield turns
            first = last


def pair_rows(train: View) -> PairRows:
    """Returns each user's items as CSR arrays, in the types that the kernels are compiled for."""
    indptr = np.ascontiguousarray(train.indptr, np.int64)
    return PairRows(indptr, np.ascontiguousarray(train.items, np.int32), train.n_items)


class Lanes(Generic[Pack]):
    """Holds a fit in progress, and serves as the `Epoch` that it yields."""

    def __init__(
        self,
        settings: Sequence[SgdParams],
        pack: Callable[[Sequence[int]], Pack],
        learned_tables: Callable[[Pack], Sequence[PackTable]],
        scorer: Callable[[int, Sequence[Array]], Scorer],
    ) -> None:
        """Groups the settings into packs, and builds each pack's arrays.

        `pack` builds the arrays of the given lanes, and `learned_tables` picks those that training
        changes. `scorer` builds a lane's scorer from copies of that lane's part of each such table.
        """
        self._packs = [(pack(lanes), lanes) for lanes in packed_lanes(settings)]
        self._learned_tables, self._scorer, self._d = learned_tables, scorer, settings[0].d
        self._diverged: set[int] = set()

    def scorer(self, lane: int) -> Scorer:
        pack, lanes = next((pack, lanes) for pack, lanes in self._packs if lane in lanes)
        parts = [lane_of(table, lanes.index(lane), self._d) for table in self._learned_tables(pack)]
        return self._scorer(lane, [part.copy() for part in parts])

    def diverged(self, lane: int) -> bool:
        return lane in self._diverged

    def epochs(
        self, train: Callable[[Pack, PairRows, Turns], None], sampler: Sampler, job: Job
    ) -> Iterator[Self]:
        """Trains epoch after epoch without end. A pack stops once all its lanes have diverged.

        `train` is the kernel that takes one slice of an epoch's steps on a pack.
        """
        for epoch in count(job.epoch + 1):
            job.check_stop()
            running = [
                (pack, lanes) for pack, lanes in self._packs if not self._diverged.issuperset(lanes)
            ]
            for turns in sampler.slices(epoch) if running else ():
                for pack, _ in running:
                    job.check_stop()
                    train(pack, sampler.pairs, turns)
            for pack, lanes in running:
                self._check_divergence(pack, lanes)
            yield self

    def _check_divergence(self, pack: Pack, lanes: Sequence[int]) -> None:
        """Notes which of the pack's lanes have diverged, and rounds vanishing values to zero."""
        for table in self._learned_tables(pack):
            if not zero_tiny_values(table.values.reshape(-1)):  # some value has diverged
                parts = {lane: lane_of(table, index, self._d) for index, lane in enumerate(lanes)}
                self._diverged |= {lane for lane, part in parts.items() if not is_bounded(part)}
