"""Takes the SGD steps of FISM and TSL, each in O(d).

V is `item_factors`, and W is `history_factors`. A user's pool is the sum of their items' W, each
times its history weight h. A plain step would update every W_j of the history. But during one
user's steps they all get the same update, up to h_j, so it is applied lazily: it is collected in
`scale` and `drift`, and written back at the end. A step on a positive leaves that item, the
target, out of the pool.

    current W_j = scale * (stored W_j + h_j * drift)
    sum of h_j * current W_j = scale * pool

Each step needs the dot product of its V with the pool, which the previous step has just moved along
that step's V (`last`). Waiting for the move would take most of a step's time. So the move is made
one step late, and the product is built from V's dot products with the old pool and with `last`.

A pack is several settings that train side by side, one per SIMD lane. A turn is all of one user's
steps in an epoch.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.pack_dots import lane_dot, two_dots
from toccf_cli.kernels.packs import Numbers, PackTable, fma, fms, prefetch_item, shrunk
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
from toccf_cli.kernels.vectors import Row, load, prefetch_row, store, zero_row

Floats = NDArray[np.float32]
Entries = NDArray[np.uint32]  # for each item of the current user, its entry in the pairs
Rates = tuple[Numbers, Numbers]  # gamma and shrink

_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
_STEP = np.uint64(1)
_SMALLEST_SCALE = 1e-9  # the lazy update is written back before `scale` falls far below this
# A history's mass is its sum of h squared. If the items other than the target have less than this
# share of it, subtracting the target from the pool would leave mostly rounding error.
_SMALLEST_OTHER_SHARE = np.float32(0.02)


class FismPack(NamedTuple):
    """Holds the factors and learning rates of the settings that train side by side.

    See `packs.py` for the layout. The factors and biases are updated in place.
    """

    history_factors: PackTable
    item_factors: PackTable
    bias: PackTable
    user_bias: PackTable
    weights: Floats  # multiplies each training pair's error; empty means all ones
    recency: Floats | None  # each pair's h; None means all ones, and compiles to faster code
    gamma: PackTable  # learning rates; row 0 has every lane's, and each later row only one lane's
    shrink: PackTable  # gamma times the L2 penalty; 1 - shrink would lose it in float32


@inlined
def _history_weight(recency: Floats | None, entry: Any) -> np.float32:
    return _ONE if recency is None else recency[entry]


@inlined
def _normaliser(mass: np.float32) -> np.float32:
    """Returns c, the factor that turns a pool of this mass into the user's vector z."""
    return _ONE / np.sqrt(mass) if mass > 0 else _ZERO


@inlined
def _pool(pack: FismPack, pairs: PairRows, user: int, entries: Entries) -> tuple[Row, np.float32]:
    """Returns the user's sums of h_j W_j (the pool) and of h_j squared (the mass).

    It also records the entry of each of the user's items in `entries`.
    """
    pool, mass = zero_row(pack.history_factors), np.float64(0)
    first, end = entries_of(pairs, user)
    for entry in range(first, end):
        item, h = np.uint32(pairs.items[entry]), _history_weight(pack.recency, entry)
        entries[item] = entry
        pool = fma(h, load(pack.history_factors, item), pool)
        mass += h * h
    return pool, np.float32(mass)


@inlined
def _write_back(pack: FismPack, pairs: PairRows, user: int, scale: Numbers, shift: Row) -> None:
    """Applies the collected update to the W of each of the user's items."""
    first, end = entries_of(pairs, user)
    for entry in range(first, end):
        item = np.uint32(pairs.items[entry])
        moved = fma(
            scale, load(pack.history_factors, item), _history_weight(pack.recency, entry) * shift
        )
        store(pack.history_factors, item, moved)


@inlined
def _plain_step(
    pack: FismPack, rates: Rates, pairs: PairRows, user: int, item: np.uint32, entry: np.uint32
) -> None:
    """Takes a step without the lazy update, for a positive that dominates its user's history."""
    gamma, shrink = rates
    pool, mass = zero_row(pack.history_factors), _ZERO
    first, end = entries_of(pairs, user)
    for other in range(first, end):
        h = _ZERO if other == entry else _history_weight(pack.recency, other)
        pool = fma(h, load(pack.history_factors, pairs.items[other]), pool)
        mass += h * h
    c = _normaliser(mass)
    z, v, target_w = c * pool, load(pack.item_factors, item), load(pack.history_factors, item)
    bias, user_bias = load(pack.bias, item), load(pack.user_bias, user)
    step_size = _rate(pack, gamma, entry, z, v) * (_ONE - lane_dot(z, v) - user_bias - bias)
    store(pack.item_factors, item, fma(step_size, z, shrunk(v, shrink)))
    store(pack.bias, item, bias + fms(shrink, bias, step_size))
    store(pack.user_bias, user, user_bias + fms(shrink, user_bias, step_size))
    _write_back(pack, pairs, user, _ONE - shrink, step_size * c * v)
    store(pack.history_factors, item, target_w)


@inlined
def _rate(pack: FismPack, gamma: Numbers, entry: np.uint32, z: Row, v: Row) -> Numbers:
    """Returns the learning rate times the pair's weight, capped so that the step is stable."""
    weight: np.float32 = pack.weights[entry] if len(pack.weights) else _ONE
    if weight <= 1:
        return gamma * weight
    return gamma * stable_weight(weight, gamma, _TWO + lane_dot(z, z) + lane_dot(v, v))


@inlined
def _lazy_steps(
    pack: FismPack,
    rates: Rates,
    pairs: PairRows,
    user: int,
    next_user: int,
    steps: Ints,
    entries: Entries,
) -> int:
    """Takes steps between one pooling and one write-back, and returns how many it took.

    It stops early at a positive that needs `_plain_step`.
    """
    gamma, shrink = rates
    growth = shrink / (_ONE - shrink)  # growing by this share undoes one step's weight decay
    pool, mass = _pool(pack, pairs, user, entries)
    c_whole, c_less_one = _normaliser(mass), _normaliser(mass - _ONE)
    drift = last = zero_row(pack.history_factors)
    to_pool = to_drift = zero_row(pack.bias)  # the multiples of `last` not yet added to each
    scale, user_bias = _ONE + to_pool, load(pack.user_bias, user)
    next_entry, next_end = entries_of(pairs, next_user)
    at = np.uint64(0)
    while at < np.uint64(len(steps)):
        step = steps[at]
        prefetch_item(pack.item_factors, pack.bias, item_of(steps[at + np.uint64(LOOKAHEAD)]))
        item = item_of(step)
        v, bias = load(pack.item_factors, item), load(pack.bias, item)
        dot_with_pool, dot_with_last = two_dots(v, pool, last)
        product = fma(to_pool, dot_with_last, dot_with_pool)
        pool = fma(to_pool, last, pool)
        if step >= 0:  # a negative, since a positive is stored as ~item
            # Prefetching the next user's W, a row per step, beats loading them all in `_pool`.
            if next_entry < next_end:
                prefetch_row(pack.history_factors, np.uint32(pairs.items[next_entry]))
                next_entry += _STEP
            drift = fma(to_drift, last, drift)
            pool_scale = c_whole * scale
            step_size = fms(
                gamma * pool_scale, product, fms(gamma, bias, -_ONE * gamma * user_bias)
            )
            store(pack.item_factors, item, fma(step_size * pool_scale, pool, shrunk(v, shrink)))
            scale = shrunk(scale, shrink)
            drift_scale = c_whole / scale
            to_pool, to_drift = step_size * (mass * drift_scale), step_size * drift_scale
        else:
            entry = entries[item]
            h = _history_weight(pack.recency, entry)
            other_mass = mass - h * h
            if _is_dominant(pack.recency, other_mass, mass):
                break
            stored = load(pack.history_factors, item)
            dot_with_target = fma(h * to_drift, dot_with_last, lane_dot(fma(h, drift, stored), v))
            product = fms(h, dot_with_target, product)
            drift = fma(to_drift, last, drift)
            target_w = fma(h, drift, stored)
            other_pool = fms(h, target_w, pool)
            c = _rest_normaliser(pack.recency, other_mass, c_less_one)
            pool_scale = c * scale
            rate = _rate(pack, gamma, entry, pool_scale * other_pool, v)
            step_size = fma(rate, _ONE - bias - user_bias, -_ONE * rate * pool_scale * product)
            store(
                pack.item_factors, item, fma(step_size * pool_scale, other_pool, shrunk(v, shrink))
            )
            scale = shrunk(scale, shrink)
            drift_scale = c / scale
            to_pool, to_drift = step_size * (other_mass * drift_scale), step_size * drift_scale
            # The target's W takes no part in this step, so undo its share of it.
            restored, pool = _undo_shrinking(pack.recency, h, growth, target_w, stored, pool)
            store(pack.history_factors, item, fms(h * to_drift, v, restored))
        store(pack.bias, item, shrunk(bias, shrink) + step_size)
        user_bias = shrunk(user_bias, shrink) + step_size
        last = v
        at += _STEP
    store(pack.user_bias, user, user_bias)
    _write_back(pack, pairs, user, scale, scale * fma(to_drift, last, drift))
    return int(np.int64(at))


@inlined
def _undo_shrinking(
    recency: Floats | None, h: np.float32, growth: Numbers, target_w: Row, stored: Row, pool: Row
) -> tuple[Row, Row]:
    """Returns the stored W and the pool, with one step's shrinking of the target's W undone."""
    if recency is None:
        return growth * target_w + stored, growth * target_w + pool
    return fma(growth, target_w, stored), fma(h * growth, target_w, pool)


@inlined
def _rest_normaliser(
    recency: Floats | None, other_mass: np.float32, unweighted: np.float32
) -> np.float32:
    """Returns the normaliser without the target. `unweighted` is its value if every h is 1."""
    return unweighted if recency is None else _normaliser(other_mass)


@inlined
def _is_dominant(recency: Floats | None, other_mass: np.float32, mass: np.float32) -> bool:
    """Tells whether the target has nearly all of the mass. `other_mass` excludes the target."""
    return recency is not None and bool(other_mass < _SMALLEST_OTHER_SHARE * mass)


@inlined
def _take_turns(
    pack: FismPack, pairs: PairRows, turns: Turns, longest: NDArray[np.int64], entries: Entries
) -> None:
    """Takes each user's steps. `longest` has the longest lazy run for each row of the rates."""
    for turn, user in enumerate(turns.users):
        coming_entry = prefetch_coming_row(pairs, turns, turn)
        if len(pack.weights):
            prefetch_run(pack.weights, coming_entry)
        prefetch_row(pack.user_bias, coming_user(turns, turn))
        next_user = turns.users[min(turn + 1, len(turns.users) - 1)]
        start, end = turns.bounds[turn], turns.bounds[turn + 1]
        # A long turn needs several write-backs, and where they fall affects rounding. So each lane
        # takes such a turn alone, to get the same result as it would outside a pack.
        first_row, end_row = (0, 1) if end - start <= longest[0] else (1, len(longest))
        for row in range(first_row, end_row):
            rates, at = (load(pack.gamma, row), load(pack.shrink, row)), start
            while at < end:
                stop = min(end, at + longest[row])
                at += _lazy_steps(
                    pack, rates, pairs, user, next_user, turns.steps[at:stop], entries
                )
                if at < stop:
                    item = item_of(turns.steps[at])
                    _plain_step(pack, rates, pairs, user, item, entries[item])
                    at += 1


@inlined
def _longest_lazy_run(shrinks: PackTable, row: int) -> int:
    """Returns the most steps before any lane's `scale` gets too small to divide by."""
    shrink = 0.0
    for lane in range(len(shrinks.lanes)):
        shrink = max(shrink, shrinks.values[row, lane])
    return 1 + int(math.log(_SMALLEST_SCALE) / min(math.log(1.0 - shrink), -1e-9))


@kernel
def train_fism(pack: FismPack, pairs: PairRows, turns: Turns) -> None:
    """Trains the pack on a slice of an epoch."""
    entries, longest = (
        np.empty(pairs.n_items, np.uint32),
        np.empty(len(pack.shrink.values), np.int64),
    )
    mode = flush_subnormals()
    for row in range(len(longest)):
        longest[row] = _longest_lazy_run(pack.shrink, row)
    _take_turns(pack, pairs, turns, longest, entries)
    restore_float_mode(mode)
