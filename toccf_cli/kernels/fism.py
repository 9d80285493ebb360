"""The SGD steps of FISM and TSL, each in O(d).

A literal step updates every W_j of the user's history. But within a turn they all get the same
update, up to their history weight h_j, so it is kept aside and written back at the end:

    current W_j = scale * (stored W_j + h_j * drift)
    sum of h_j * current W_j = scale * pool

Each step needs the product of its V with the pool, which the step before has just moved along its
own V (`last`). To wait for that would take most of a step's time. So the move is made a step late,
and meanwhile the product is put together from those with the old pool and with `last`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import flush_subnormals, prefetch, prefetch_run, restore_float_mode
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
from toccf_cli.kernels.vectors import Row, Table, dot, load, prefetch_row, store, two_dots, zero_row

Floats = NDArray[np.float32]
Entries = NDArray[np.uint32]  # for each item of the current user, its entry in the log

_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
_STEP = np.uint64(1)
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
    weights: Floats  # of each entry's error; empty for all ones
    recency: Floats | None  # each entry's h; None, for all ones, compiles to less work
    gamma: np.float32
    shrink: np.float32  # gamma * alpha; float32 would round most of it away from 1 - gamma * alpha


@inlined
def _h(recency: Floats | None, entry: Any) -> np.float32:
    return _ONE if recency is None else recency[entry]


@inlined
def _normaliser(mass: np.float32) -> np.float32:
    return _ONE / np.sqrt(mass) if mass > 0 else _ZERO


@inlined
def _pool(lane: FismLane, log: PairRows, user: int, entries: Entries) -> tuple[Row, np.float32]:
    """The sums of h_j W_j and of h_j squared (the mass). Notes each own item's entry."""
    pool, mass = zero_row(lane.history_factors), np.float64(0)
    first, end = entries_of(log, user)
    for entry in range(first, end):
        item, h = np.uint32(log.items[entry]), _h(lane.recency, entry)
        entries[item] = entry
        pool = h * load(lane.history_factors, item) + pool
        mass += h * h
    return pool, np.float32(mass)


@inlined
def _write_back(lane: FismLane, log: PairRows, user: int, scale: np.float32, shift: Row) -> None:
    first, end = entries_of(log, user)
    for entry in range(first, end):
        item = np.uint32(log.items[entry])
        moved = scale * load(lane.history_factors, item) + _h(lane.recency, entry) * shift
        store(lane.history_factors, item, moved)


@inlined
def _literal_step(
    lane: FismLane, log: PairRows, user: int, item: np.uint32, entry: np.uint32
) -> None:
    """For the one positive, at most, that outweighs the rest of its user's history."""
    pool, mass = zero_row(lane.history_factors), _ZERO
    first, end = entries_of(log, user)
    for other in range(first, end):
        h = _ZERO if other == entry else _h(lane.recency, other)
        pool = h * load(lane.history_factors, log.items[other]) + pool
        mass += h * h
    c = _normaliser(mass)
    z, v, own = c * pool, load(lane.item_factors, item), load(lane.history_factors, item)
    residual = _ONE - dot(z, v) - lane.user_bias[user] - lane.bias[item]
    push = lane.gamma * _weight(lane, entry, z, v) * residual
    store(lane.item_factors, item, push * z + (v - lane.shrink * v))
    lane.bias[item] += push - lane.shrink * lane.bias[item]
    lane.user_bias[user] += push - lane.shrink * lane.user_bias[user]
    _write_back(lane, log, user, _ONE - lane.shrink, push * c * v)
    store(lane.history_factors, item, own)


@inlined
def _weight(lane: FismLane, entry: np.uint32, z: Row, v: Row) -> np.float32:
    weight: np.float32 = lane.weights[entry] if len(lane.weights) else _ONE
    if weight <= 1:
        return weight
    return stable_weight(weight, lane.gamma, _TWO + dot(z, z) + dot(v, v))


@inlined
def _stretch(
    lane: FismLane, log: PairRows, user: int, next_user: int, steps: Ints, entries: Entries
) -> int:
    """Take steps between one pooling and one write-back, up to any literal one; count them."""
    gamma, shrink = lane.gamma, lane.shrink
    growth = shrink / (_ONE - shrink)
    pool, mass = _pool(lane, log, user, entries)
    c_whole, c_less_one = _normaliser(mass), _normaliser(mass - _ONE)
    scale, user_bias = _ONE, lane.user_bias[user]
    drift = last = zero_row(lane.history_factors)
    to_pool = to_drift = _ZERO  # the multiples of `last` that each is still owed
    next_entry, next_end = entries_of(log, next_user)
    at = np.uint64(0)
    while at < np.uint64(len(steps)):
        step = steps[at]
        prefetch_row(lane.item_factors, item_of(steps[at + np.uint64(LOOKAHEAD)]))
        item = item_of(step)
        v, bias = load(lane.item_factors, item), lane.bias[item]
        with_pool, with_last = two_dots(v, pool, last)
        product = to_pool * with_last + with_pool
        pool = to_pool * last + pool
        if step >= 0:
            drift = to_drift * last + drift
            reach = c_whole * scale
            push = (-gamma * bias - gamma * user_bias) - gamma * reach * product
            store(lane.item_factors, item, push * reach * pool + (v - shrink * v))
            scale -= shrink * scale
            pull = c_whole / scale
            to_pool, to_drift = push * (mass * pull), push * pull
        else:
            # Fetched one by one here, the next pool's rows cost less than all at once there.
            prefetch_row(lane.history_factors, np.uint32(log.items[next_entry]))
            next_entry = min(next_entry + _STEP, next_end - _STEP)
            entry = entries[item]
            h = _h(lane.recency, entry)
            rest = mass - h * h
            if _is_dominant(lane.recency, rest, mass):
                break
            stored = load(lane.history_factors, item)
            product -= h * (h * to_drift * with_last + dot(h * drift + stored, v))
            drift = to_drift * last + drift
            own = h * drift + stored
            others = pool - h * own
            c = _rest_normaliser(lane.recency, rest, c_less_one)
            reach = c * scale
            rate = gamma * _weight(lane, entry, reach * others, v)
            push = rate * (_ONE - bias - user_bias) - rate * reach * product
            store(lane.item_factors, item, push * reach * others + (v - shrink * v))
            scale -= shrink * scale
            pull = c / scale
            to_pool, to_drift = push * (rest * pull), push * pull
            # The target's own W takes no part in this step, so undo its share of it.
            store(lane.history_factors, item, growth * own + stored - h * to_drift * v)
            pool = h * growth * own + pool
        lane.bias[item] = bias - shrink * bias + push
        user_bias = user_bias - shrink * user_bias + push
        last = v
        at += _STEP
    lane.user_bias[user] = user_bias
    _write_back(lane, log, user, scale, scale * (to_drift * last + drift))
    return int(np.int64(at))


@inlined
def _rest_normaliser(recency: Floats | None, rest: np.float32, plain: np.float32) -> np.float32:
    return plain if recency is None else _normaliser(rest)


@inlined
def _is_dominant(recency: Floats | None, rest: np.float32, mass: np.float32) -> bool:
    return recency is not None and bool(rest < _SMALLEST_REST * mass)


@inlined
def _take_turns(lane: FismLane, log: PairRows, turns: Turns, entries: Entries) -> None:
    # The most steps before `scale` gets too small to divide by.
    longest = 1 + int(math.log(_SMALLEST_SCALE) / min(math.log(1.0 - lane.shrink), -1e-9))
    for turn, user in enumerate(turns.users):
        coming_entry = prefetch_coming_row(log, turns, turn)
        if len(lane.weights):
            prefetch_run(lane.weights, coming_entry)
        prefetch(lane.user_bias, coming_user(turns, turn))
        next_user = turns.users[min(turn + 1, len(turns.users) - 1)]
        at, end = turns.bounds[turn], turns.bounds[turn + 1]
        while at < end:
            stop = min(end, at + longest)
            at += _stretch(lane, log, user, next_user, turns.steps[at:stop], entries)
            if at < stop:
                item = item_of(turns.steps[at])
                _literal_step(lane, log, user, item, entries[item])
                at += 1


@kernel
def train_fism(lane: FismLane, log: PairRows, turns: Turns) -> None:
    entries = np.empty(log.n_items, np.uint32)
    mode = flush_subnormals()
    _take_turns(lane, log, turns, entries)
    restore_float_mode(mode)
