"""The SGD steps of BPR."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import flush_subnormals, prefetch, restore_float_mode
from toccf_cli.kernels.sampling import Log, Turns, prefetch_next_rows
from toccf_cli.kernels.stability import stable_weight
from toccf_cli.kernels.vectors import Table, dot, load, prefetch_row, store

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
    bias: NDArray[np.float32]
    weights: NDArray[np.float32]  # of each entry's gradient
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
def _take_turns(lane: BprLane, log: Log, turns: Turns) -> None:
    gamma, shrink, factors, steps = lane.gamma, lane.shrink, lane.item_factors, turns.steps
    for turn, user in enumerate(turns.users):
        prefetch(lane.weights, prefetch_next_rows(log, turns.users, turn))
        prefetch_row(lane.user_factors, turns.users[min(turn + 1, len(turns.users) - 1)])
        first, start = log.indptr[user], turns.bounds[turn]
        pairs = (turns.bounds[turn + 1] - start) // 2
        u = load(lane.user_factors, user)
        for at in range(start, start + pairs):
            entry = np.uint64(first + ~steps[np.uint64(at + pairs)])
            i, j = np.uint32(log.items[entry]), np.uint32(steps[np.uint64(at)])
            prefetch_row(factors, max(steps[np.uint64(at + 4)], 0))
            v_i, v_j, p_i, p_j = load(factors, i), load(factors, j), lane.bias[i], lane.bias[j]
            gap = v_i - v_j
            weight = lane.weights[entry]
            if weight > 1:
                curvature = _QUARTER * (_TWO + _TWO * dot(u, u) + dot(gap, gap))
                weight = stable_weight(weight, gamma, curvature)
            push = gamma * weight * _sigmoid_of_minus(dot(u, gap) + (p_i - p_j))
            store(factors, i, push * u + (v_i - shrink * v_i))
            store(factors, j, v_j - shrink * v_j - push * u)
            lane.bias[i], lane.bias[j] = p_i - shrink * p_i + push, p_j - shrink * p_j - push
            u = push * gap + (u - shrink * u)
        store(lane.user_factors, user, u)


@kernel
def train_bpr(lane: BprLane, log: Log, turns: Turns) -> None:
    """Each turn is paired: its k-th negative goes with its k-th positive."""
    mode = flush_subnormals()
    _take_turns(lane, log, turns)
    restore_float_mode(mode)
