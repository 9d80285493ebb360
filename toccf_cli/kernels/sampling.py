"""Draws the samples of an SGD epoch, for a slice of the users at a time.

An epoch visits each user once, and all the steps of that visit are the user's turn. Each turn has a
random stream that depends only on the epoch's seed and the user, so the samples do not depend on
how the epoch is sliced.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import prefetch, prefetch_run

Ints = NDArray[np.int32]

LOOKAHEAD = 8  # kernels prefetch this many steps ahead, so `steps` is that much longer

_TURNS_AHEAD = 3  # enough for even short turns to outlast a read from main memory
_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment
_ONE, _HALF_BITS, _LOW_HALF = np.uint64(1), np.uint64(32), np.uint64(2**32 - 1)


class PairRows(NamedTuple):
    """Holds the training pairs as compressed sparse rows. An entry is a position in `items`."""

    indptr: NDArray[np.int64]
    items: Ints
    n_items: int


class Turns(NamedTuple):
    """Holds a slice of an epoch. In turn t, `users[t]` takes `steps[bounds[t]:bounds[t + 1]]`."""

    users: NDArray[np.int64]
    bounds: NDArray[np.int64]
    steps: Ints  # a negative is its item, and a positive is ~item


@inlined
def _mix(state: np.uint64) -> np.uint64:
    """Applies the output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def _below(bits: np.uint64, limit: int | np.uint64) -> np.uint64:
    """Maps the low 32 bits to a number from 0 to limit - 1, uniformly to within 2^-32."""
    return (bits & _LOW_HALF) * np.uint64(limit) >> _HALF_BITS


@inlined
def entries_of(pairs: PairRows, user: int) -> tuple[np.uint64, np.uint64]:
    """Returns the user's range of entries, unsigned to skip Numba's negative-index check."""
    return np.uint64(pairs.indptr[user]), np.uint64(pairs.indptr[user + 1])


@inlined
def item_of(step: np.int32) -> np.uint32:
    """Returns a step's item, whether the step is a positive or a negative."""
    return np.uint32(step ^ (step >> 31))


@inlined
def coming_user(turns: Turns, turn: int) -> int:
    """Returns the user a few turns ahead, whose data is unlikely to be in the cache yet."""
    user: int = turns.users[min(turn + _TURNS_AHEAD, len(turns.users) - 1)]
    return user


@inlined
def prefetch_coming_row(pairs: PairRows, turns: Turns, turn: int) -> int:
    """Prefetches the items of the coming user, and returns that user's first entry."""
    prefetch(pairs.indptr, coming_user(turns, turn + _TURNS_AHEAD))
    first: int = pairs.indptr[coming_user(turns, turn)]
    prefetch_run(pairs.items, first)
    return first


@inlined
def _draw_by_rejection(last_user: Ints, user: int, state: np.uint64, out: Ints) -> np.uint64:
    """Fills `out` with items that the user lacks, and returns the new random state.

    `last_user[item]` equals `user` for the user's own items. Each random number gives two items, so
    this may write one place past the end of `out`.
    """
    filled = np.uint64(0)
    while filled < np.uint64(len(out)):
        state += _STRIDE
        bits = _mix(state)
        low, high = _below(bits, len(last_user)), _below(bits >> _HALF_BITS, len(last_user))
        out[filled] = low
        filled += np.uint64(last_user[low] != user)
        out[filled] = high
        filled += np.uint64(last_user[high] != user)
    return state


@inlined
def _draw_from_list(
    last_user: Ints, user: int, state: np.uint64, out: Ints, free: Ints
) -> np.uint64:
    """Does what `_draw_by_rejection` does, for a user with so many items that it is slow.

    `free` is working space, in which the items that the user lacks are listed.
    """
    count = 0
    for item in range(len(last_user)):
        free[count] = item
        count += last_user[item] != user
    for step in range(len(out)):
        state += _STRIDE
        out[step] = free[_below(_mix(state), count)]
    return state


@inlined
def _shuffle_in_positives(pairs: PairRows, user: int, state: np.uint64, steps: Ints) -> None:
    """Shuffles the user's positives in among the negatives, by inside-out Fisher-Yates.

    The negatives at the front were drawn independently, so they need no shuffle.
    """
    first, end = entries_of(pairs, user)
    filled = np.uint64(len(steps)) - (end - first)
    for entry in range(first, end):
        state += _STRIDE
        spot = _below(_mix(state), filled + _ONE)
        steps[filled] = steps[spot]
        steps[spot] = ~pairs.items[entry]
        filled += _ONE


@inlined
def _draw(
    pairs: PairRows, turns: Turns, key: np.uint64, paired: bool, last_user: Ints, free: Ints
) -> None:
    for turn, user in enumerate(turns.users):
        prefetch_coming_row(pairs, turns, turn)
        steps = turns.steps[turns.bounds[turn] : turns.bounds[turn + 1]]
        if not len(steps):
            continue
        first, end = entries_of(pairs, user)
        for entry in range(first, end):
            last_user[np.uint32(pairs.items[entry])] = user
        positives = np.int64(end - first)
        negatives = len(steps) - positives
        state = _mix(key + np.uint64(user) * _STRIDE)
        if 2 * positives <= pairs.n_items:
            state = _draw_by_rejection(last_user, user, state, steps[:negatives])
        else:
            state = _draw_from_list(last_user, user, state, steps[:negatives], free)
        _shuffle_in_positives(pairs, user, state, steps[negatives:] if paired else steps)


@kernel
def draw_steps(pairs: PairRows, turns: Turns, key: np.uint64, paired: bool) -> None:
    """Fills each turn with all its user's positives, and the rest with negatives.

    `key` is the epoch's random seed. An empty turn stays empty. Positives and negatives are
    shuffled together, unless `paired`, which puts the negatives first for BPR to pair them up.
    """
    last_user = np.full(pairs.n_items, -1, np.int32)  # for each item, the last user seen to have it
    _draw(pairs, turns, key, paired, last_user, np.empty(pairs.n_items, np.int32))
