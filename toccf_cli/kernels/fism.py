"""The SGD steps of FISM and TSL, each in O(d).

A literal step updates every W_j of the user's history. But within a turn they all get the same
update, up to their history weight h_j, so it is kept aside and written back at the end:

    current W_j = scale * (stored W_j + h_j * drift)
    sum of h_j * current W_j = scale * pool
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import flush_subnormals, prefetch, restore_float_mode
from toccf_cli.kernels.sampling import LOOKAHEAD, Log, Turns, prefetch_next_rows
from toccf_cli.kernels.stability import stable_weight
from toccf_cli.kernels.vectors import Row, Table, dot, load, prefetch_row, store, zero_row

Floats = NDArray[np.float32]

_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
_SMALLEST_SCALE = 1e-9
# When the rest of a history has less of its mass than this, subtracting the target's part from
# the pool would leave mostly rounding error.
_SMALLEST_REST = np.float32(0.02)


class FismLane(NamedTuple):
    """One setting's parameters, updated in place, and how they learn."""

    history_factors: Table
    item_factors: Table
    bias: Floats
    user_bias: Floats
    weights: Floats  # of each entry's error
    recency: Floats | None  # each entry's h; None, for all ones, compiles to less work
    gamma: np.float32
    shrink: np.float32  # gamma * alpha; float32 would round most of it away from 1 - gamma * alpha


@inlined
def _h(recency: Floats | None, entry: int) -> np.float32:
    return _ONE if recency is None else recency[np.uint64(entry)]


@inlined
def _normaliser(mass: np.float32) -> np.float32:
    return _ONE / np.sqrt(mass) if mass > 0 else _ZERO


@inlined
def _pool(lane: FismLane, log: Log, user: int, without: int) -> tuple[Row, np.float32]:
    """The sums of h_j W_j and of h_j squared (the mass) over the user's entries but one."""
    pool, mass = zero_row(lane.history_factors), np.float64(0)
    for entry in range(log.indptr[user], log.indptr[user + 1]):
        if entry != without:
            h = _h(lane.recency, entry)
            pool = h * load(lane.history_factors, log.items[np.uint64(entry)]) + pool
            mass += h * h
    return pool, np.float32(mass)


@inlined
def _write_back(
    lane: FismLane, log: Log, user: int, without: int, scale: np.float32, shift: Row
) -> None:
    for entry in range(log.indptr[user], log.indptr[user + 1]):
        if entry != without:
            item = log.items[np.uint64(entry)]
            moved = scale * load(lane.history_factors, item) + _h(lane.recency, entry) * shift
            store(lane.history_factors, item, moved)


@inlined
def _weight(lane: FismLane, entry: int, z: Row, v: Row) -> np.float32:
    weight: np.float32 = lane.weights[np.uint64(entry)]
    if weight <= 1:
        return weight
    return stable_weight(weight, lane.gamma, _TWO + dot(z, z) + dot(v, v))


@inlined
def _literal_step(lane: FismLane, log: Log, user: int, entry: int) -> None:
    """For the one positive, at most, that outweighs the rest of its user's history."""
    item = log.items[entry]
    pool, mass = _pool(lane, log, user, entry)
    c = _normaliser(mass)
    z, v = c * pool, load(lane.item_factors, item)
    residual = _ONE - dot(z, v) - lane.user_bias[user] - lane.bias[item]
    push = lane.gamma * _weight(lane, entry, z, v) * residual
    store(lane.item_factors, item, push * z + (v - lane.shrink * v))
    lane.bias[item] += push - lane.shrink * lane.bias[item]
    lane.user_bias[user] += push - lane.shrink * lane.user_bias[user]
    _write_back(lane, log, user, entry, _ONE - lane.shrink, push * c * v)


@inlined
def _stretch(
    lane: FismLane, log: Log, user: int, steps: NDArray[np.int32], start: int, stop: int
) -> int:
    """Take steps between one pooling and one write-back, up to any that must be literal."""
    gamma, shrink = lane.gamma, lane.shrink
    growth = shrink / (_ONE - shrink)
    first = log.indptr[user]
    pool, mass = _pool(lane, log, user, -1)
    c_whole = _normaliser(mass)
    drift, scale, user_bias = zero_row(lane.history_factors), _ONE, lane.user_bias[user]
    at = start
    while at < stop:
        step = steps[np.uint64(at)]
        prefetch_row(lane.item_factors, max(steps[np.uint64(at + LOOKAHEAD)], 0))
        if step >= 0:
            item = np.uint32(step)
            v, bias = load(lane.item_factors, item), lane.bias[item]
            reach = c_whole * scale
            push = -gamma * (bias + user_bias) - gamma * reach * dot(pool, v)
            store(lane.item_factors, item, push * reach * pool + (v - shrink * v))
            scale -= shrink * scale
            pull = c_whole / scale * v
            drift = push * pull + drift
            pool = push * (mass * pull) + pool
        else:
            entry = first + ~step
            h = _h(lane.recency, entry)
            rest = mass - h * h
            if _is_dominant(lane.recency, rest, mass):
                break
            item = np.uint32(log.items[np.uint64(entry)])
            v, bias = load(lane.item_factors, item), lane.bias[item]
            stored = load(lane.history_factors, item)
            own = h * drift + stored
            others = pool - h * own
            c = _normaliser(rest)
            reach = c * scale
            rate = gamma * _weight(lane, entry, reach * others, v)
            push = rate * (_ONE - bias - user_bias) - rate * reach * dot(others, v)
            store(lane.item_factors, item, push * reach * others + (v - shrink * v))
            scale -= shrink * scale
            pull = c / scale * v
            # The target's own W takes no part in this step, so undo its share of it.
            store(lane.history_factors, item, growth * own + stored - push * h * pull)
            drift = push * pull + drift
            pool = push * (rest * pull) + (h * growth * own + pool)
        lane.bias[item] = bias - shrink * bias + push
        user_bias = user_bias - shrink * user_bias + push
        at += 1
    lane.user_bias[user] = user_bias
    _write_back(lane, log, user, -1, scale, scale * drift)
    return at


@inlined
def _is_dominant(recency: Floats | None, rest: np.float32, mass: np.float32) -> bool:
    return recency is not None and bool(rest < _SMALLEST_REST * mass)


@inlined
def _take_turns(lane: FismLane, log: Log, turns: Turns) -> None:
    # The most steps before `scale` gets too small to divide by.
    longest = 1 + int(math.log(_SMALLEST_SCALE) / min(math.log(1.0 - lane.shrink), -1e-9))
    for turn, user in enumerate(turns.users):
        prefetch(lane.weights, prefetch_next_rows(log, turns.users, turn))
        at, end = turns.bounds[turn], turns.bounds[turn + 1]
        while at < end:
            stop = min(end, at + longest)
            at = _stretch(lane, log, user, turns.steps, at, stop)
            if at < stop:
                _literal_step(lane, log, user, log.indptr[user] + ~turns.steps[at])
                at += 1


@kernel
def train_fism(lane: FismLane, log: Log, turns: Turns) -> None:
    mode = flush_subnormals()
    _take_turns(lane, log, turns)
    restore_float_mode(mode)
