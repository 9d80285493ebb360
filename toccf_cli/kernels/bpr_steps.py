"""Takes the SGD steps of BPR.

A step moves the user's factors along `gap`, the positive item's factors minus the negative's. So
that the CPU need not wait for that update, it is applied one step late. The next margin is still
exact, since it is computed from dot products with the old user factors and with `last_gap`.

A pack is several settings that train side by side, one per SIMD lane. A turn is all of one user's
steps in an epoch.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.pack_dots import lane_dot, sum_of_squares, two_dots
from toccf_cli.kernels.packs import Numbers, PackTable, fma, look_up, prefetch_item, shrunk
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
from toccf_cli.kernels.vectors import load, prefetch_row, store, zero_row

Floats = NDArray[np.float32]

_AHEAD = np.uint64(LOOKAHEAD // 2)  # steps to prefetch ahead; halved, as each reads two items
_TWO, _QUARTER = np.float32(2), np.float32(0.25)

# Each step waits for the last one's sigmoid, and `exp` would double that wait. So sigmoid(-x) is
# read from a table of its tangent lines, 64 per unit of x, with an error of at most 4e-6.
_LIMIT, _PER_UNIT = np.float32(16), np.float32(64)
_POINTS = np.linspace(-16.0, 16.0, 2 * 16 * 64 + 1)
_VALUES = 1 / (1 + np.exp(_POINTS))
_SLOPES = _VALUES * (_VALUES - 1)
_TANGENTS = np.stack([_VALUES - _SLOPES * _POINTS, _SLOPES], axis=1).astype(np.float32)
_TANGENTS[0], _TANGENTS[-1] = (1, 0), (0, 0)
_MIDDLE = np.float32(_LIMIT * _PER_UNIT + 0.5)  # the row for x = 0, plus a half for rounding
_LAST = np.float32(len(_TANGENTS) - 1)


class BprPack(NamedTuple):
    """Holds the factors and learning rates of the settings that train side by side.

    See `packs.py` for the layout. The factors and biases are updated in place.
    """

    user_factors: PackTable
    item_factors: PackTable
    bias: PackTable
    weights: Floats  # multiplies each training pair's gradient; empty means all ones
    gamma: PackTable  # the learning rate
    shrink: PackTable  # gamma times the L2 penalty; 1 - shrink would lose it in float32


@inlined
def _sigmoid_of_minus(x: Numbers) -> Numbers:
    """Approximates sigmoid(-x) by the nearest tangent in the table."""
    intercept, slope = look_up(_TANGENTS, fma(x, _PER_UNIT, _MIDDLE), _LAST)
    return fma(slope, x, intercept)


@inlined
def _take_turn(pack: BprPack, user: int, steps: Ints, weights: Floats) -> None:
    """Takes all of one user's steps. `steps` has the negatives, and then the positives as ~item."""
    gamma, shrink, factors = load(pack.gamma, 0), load(pack.shrink, 0), pack.item_factors
    n_pairs = np.uint64(len(steps) // 2)
    u, last_gap, step_size = load(pack.user_factors, user), zero_row(factors), zero_row(pack.bias)
    for at in range(n_pairs):
        i, j = np.uint32(~steps[at + n_pairs]), np.uint32(steps[at])
        v_i, v_j = load(factors, i), load(factors, j)
        bias_i, bias_j = load(pack.bias, i), load(pack.bias, j)
        gap = v_i - v_j
        dot_with_user, dot_with_last_gap = two_dots(gap, u, last_gap)
        margin = fma(step_size, dot_with_last_gap, dot_with_user + (bias_i - bias_j))
        u = fma(step_size, last_gap, u)
        rate = gamma * weights[i]
        if weights[i] > 1:
            curvature = _QUARTER * (_TWO + _TWO * sum_of_squares(u) + lane_dot(gap, gap))
            rate = gamma * stable_weight(weights[i], gamma, curvature)
        step_size = rate * _sigmoid_of_minus(margin)
        move = step_size * u
        store(factors, i, shrunk(v_i, shrink) + move)
        store(factors, j, shrunk(v_j, shrink) - move)
        store(pack.bias, i, shrunk(bias_i, shrink) + step_size)
        store(pack.bias, j, shrunk(bias_j, shrink) - step_size)
        u, last_gap = shrunk(u, shrink), gap
        prefetch_item(factors, pack.bias, item_of(steps[at + _AHEAD]))
        prefetch_item(factors, pack.bias, item_of(steps[at + n_pairs + _AHEAD]))
    store(pack.user_factors, user, fma(step_size, last_gap, u))


@inlined
def _take_turns(pack: BprPack, pairs: PairRows, turns: Turns, weights: Floats) -> None:
    """Takes each user's steps in turn, after copying that user's pair weights into `weights`."""
    for turn, user in enumerate(turns.users):
        prefetch_row(pack.user_factors, coming_user(turns, turn))
        if len(pack.weights):
            prefetch_run(pack.weights, prefetch_coming_row(pairs, turns, turn))
            first, end = entries_of(pairs, user)
            for entry in range(first, end):
                weights[np.uint32(pairs.items[entry])] = pack.weights[entry]
        _take_turn(pack, user, turns.steps[turns.bounds[turn] : turns.bounds[turn + 1]], weights)


@kernel
def train_bpr(pack: BprPack, pairs: PairRows, turns: Turns) -> None:
    """Trains the pack on a slice of an epoch, pairing a user's k-th negative and k-th positive."""
    weights = np.ones(pairs.n_items, np.float32)  # of the current user's items
    mode = flush_subnormals()
    _take_turns(pack, pairs, turns, weights)
    restore_float_mode(mode)
