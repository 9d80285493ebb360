"""The SGD steps of BPR.

A step moves the user along the gap between its two items. The next step does not wait for that:
it puts its margin together from products with the old user and with that gap.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import flush_subnormals, prefetch_run, restore_float_mode
from toccf_cli.kernels.sampling import (
    LOOKAHEAD,
    Ints,
    PairRows,
    Turns,
    coming_user,
    entries_of,
    item_of,
    prefetch_coming_row,
)
from toccf_cli.kernels.stability import stable_weight
from toccf_cli.kernels.vectors import Table, dot, load, prefetch_row, store, two_dots, zero_row

Floats = NDArray[np.float32]

_AHEAD = np.uint64(LOOKAHEAD // 2)  # pairs, of two rows each
_TWO, _QUARTER = np.float32(2), np.float32(0.25)

# Each step waits for the last one's sigmoid, and `exp` would double that wait. So sigmoid(-x) is
# read from its tangents, 64 to a unit, which is exact to 4e-6.
_LIMIT, _PER_UNIT = np.float32(16), np.float32(64)
_POINTS = np.linspace(-16.0, 16.0, 2 * 16 * 64 + 1)
_VALUES = 1 / (1 + np.exp(_POINTS))
_SLOPES = _VALUES * (_VALUES - 1)
_TANGENTS = np.stack([_VALUES - _SLOPES * _POINTS, _SLOPES], axis=1).astype(np.float32)
_TANGENTS[0], _TANGENTS[-1] = (1, 0), (0, 0)
_MIDDLE = np.float32(_LIMIT * _PER_UNIT + 0.5)
_LAST = np.float32(len(_TANGENTS) - 1)


class BprLane(NamedTuple):
    """One setting's parameters, updated in place, and how they learn."""

    user_factors: Table
    item_factors: Table
    bias: Floats
    weights: Floats  # of each entry's gradient; empty for all ones
    gamma: np.float32
    shrink: np.float32  # gamma * alpha; float32 would round most of it away from 1 - gamma * alpha


@inlined
def _sigmoid_of_minus(x: np.float32) -> np.float32:
    place = x * _PER_UNIT + _MIDDLE
    place = place if place > 0 else np.float32(0)  # so that NaN stays inside the table too
    nearest = np.uint32(np.int32(place if place < _LAST else _LAST))
    value: np.float32 = _TANGENTS[nearest, 1] * x + _TANGENTS[nearest, 0]
    return value


@inlined
def _take_turn(lane: BprLane, user: int, steps: Ints, weights: Floats) -> None:
    gamma, shrink, factors = lane.gamma, lane.shrink, lane.item_factors
    pairs = np.uint64(len(steps) // 2)
    u, last_gap, push = load(lane.user_factors, user), zero_row(factors), np.float32(0)
    for at in range(pairs):
        i, j = np.uint32(~steps[at + pairs]), np.uint32(steps[at])
        v_i, v_j, p_i, p_j = load(factors, i), load(factors, j), lane.bias[i], lane.bias[j]
        gap = v_i - v_j
        with_user, with_last = two_dots(gap, u, last_gap)
        margin = push * with_last + (with_user + (p_i - p_j))
        u = push * last_gap + u
        weight = weights[i]
        if weight > 1:
            curvature = _QUARTER * (_TWO + _TWO * dot(u, u) + dot(gap, gap))
            weight = stable_weight(weight, gamma, curvature)
        push = gamma * weight * _sigmoid_of_minus(margin)
        store(factors, i, push * u + (v_i - shrink * v_i))
        store(factors, j, v_j - shrink * v_j - push * u)
        lane.bias[i], lane.bias[j] = p_i - shrink * p_i + push, p_j - shrink * p_j - push
        u, last_gap = u - shrink * u, gap
        prefetch_row(factors, item_of(steps[at + _AHEAD]))
        prefetch_row(factors, item_of(steps[at + pairs + _AHEAD]))
    store(lane.user_factors, user, push * last_gap + u)


@inlined
def _take_turns(lane: BprLane, log: PairRows, turns: Turns, weights: Floats) -> None:
    for turn, user in enumerate(turns.users):
        prefetch_row(lane.user_factors, coming_user(turns, turn))
        if len(lane.weights):
            prefetch_run(lane.weights, prefetch_coming_row(log, turns, turn))
            first, end = entries_of(log, user)
            for entry in range(first, end):
                weights[np.uint32(log.items[entry])] = lane.weights[entry]
        _take_turn(lane, user, turns.steps[turns.bounds[turn] : turns.bounds[turn + 1]], weights)


@kernel
def train_bpr(lane: BprLane, log: PairRows, turns: Turns) -> None:
    """Each turn is paired: its k-th negative goes with its k-th positive."""
    weights = np.ones(log.n_items, np.float32)  # of the current user's items
    mode = flush_subnormals()
    _take_turns(lane, log, turns, weights)
    restore_float_mode(mode)
