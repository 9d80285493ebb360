"""The samples of an SGD epoch, drawn a slice of users at a time.

A turn is all the steps of one user. Each turn has a random stream of its own, which depends on
the epoch's key and the user alone, so how an epoch is sliced changes nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import prefetch, prefetch_run

Ints = NDArray[np.int32]

LOOKAHEAD = 8  # kernels prefetch this many steps ahead, so `steps` is that much longer

_TURNS_AHEAD = 3  # enough for even short turns to outlast a read from main memory
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_ONE, _HALF, _LOW_HALF = np.uint64(1), np.uint64(32), np.uint64(2**32 - 1)


class PairRows(NamedTuple):
    """The training pairs as compressed sparse rows. An entry is a position in `items`."""

    indptr: NDArray[np.int64]
    items: Ints
    n_items: int


class Turns(NamedTuple):
    """A slice of an epoch: turn t is `users[t]` taking `steps[bounds[t]:bounds[t + 1]]`."""

    users: NDArray[np.int64]
    bounds: NDArray[np.int64]
    steps: Ints  # a negative is its item, and a positive is ~item


@inlined
def _mix(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def _below(bits: np.uint64, limit: int | np.uint64) -> np.uint64:
    """From the low 32 bits: uniform on 0 to limit - 1, with chances equal to within 2^-32."""
    return (bits & _LOW_HALF) * np.uint64(limit) >> _HALF


@inlined
def entries_of(log: PairRows, user: int) -> tuple[np.uint64, np.uint64]:
    """Unsigned, so that Numba does not check each index for counting from the end."""
    return np.uint64(log.indptr[user]), np.uint64(log.indptr[user + 1])


@inlined
def item_of(step: np.int32) -> np.uint32:
    return np.uint32(step ^ (step >> 31))


@inlined
def coming_user(turns: Turns, turn: int) -> int:
    """Whose data to prefetch now. Users come in random order, so theirs is never in cache."""
    user: int = turns.users[min(turn + _TURNS_AHEAD, len(turns.users) - 1)]
    return user


@inlined
def prefetch_coming_row(log: PairRows, turns: Turns, turn: int) -> int:
    """Gives that row's first entry."""
    prefetch(log.indptr, coming_user(turns, turn + _TURNS_AHEAD))
    first: int = log.indptr[coming_user(turns, turn)]
    prefetch_run(log.items, first)
    return first


@inlined
def _draw_by_rejection(owners: Ints, user: int, state: np.uint64, out: Ints) -> np.uint64:
    """Fill `out` with items of other owners, two to a random number. May write one place past."""
    filled = np.uint64(0)
    while filled < np.uint64(len(out)):
        state += _STRIDE
        bits = _mix(state)
        low, high = _below(bits, len(owners)), _below(bits >> _HALF, len(owners))
        out[filled] = low
        filled += np.uint64(owners[low] != user)
        out[filled] = high
        filled += np.uint64(owners[high] != user)
    return state


@inlined
def _draw_from_list(owners: Ints, user: int, state: np.uint64, out: Ints, free: Ints) -> np.uint64:
    """For a user with most of the items, for whom rejection would crawl."""
    count = 0
    for item in range(len(owners)):
        free[count] = item
        count += owners[item] != user
    for step in range(len(out)):
        state += _STRIDE
        out[step] = free[_below(_mix(state), count)]
    return state


@inlined
def _shuffle_in_positives(log: PairRows, user: int, state: np.uint64, steps: Ints) -> None:
    """Inside-out Fisher-Yates. The negatives at the front are independent, so as if shuffled."""
    first, end = entries_of(log, user)
    filled = np.uint64(len(steps)) - (end - first)
    for entry in range(first, end):
        state += _STRIDE
        spot = _below(_mix(state), filled + _ONE)
        steps[filled] = steps[spot]
        steps[spot] = ~log.items[entry]
        filled += _ONE


@inlined
def _draw(
    log: PairRows, turns: Turns, key: np.uint64, paired: bool, owners: Ints, free: Ints
) -> None:
    for turn, user in enumerate(turns.users):
        prefetch_coming_row(log, turns, turn)
        steps = turns.steps[turns.bounds[turn] : turns.bounds[turn + 1]]
        if not len(steps):
            continue
        first, end = entries_of(log, user)
        for entry in range(first, end):
            owners[np.uint32(log.items[entry])] = user
        positives = np.int64(end - first)
        negatives = len(steps) - positives
        state = _mix(key + np.uint64(user) * _STRIDE)
        if 2 * positives <= log.n_items:
            state = _draw_by_rejection(owners, user, state, steps[:negatives])
        else:
            state = _draw_from_list(owners, user, state, steps[:negatives], free)
        _shuffle_in_positives(log, user, state, steps[negatives:] if paired else steps)


@kernel
def draw_steps(log: PairRows, turns: Turns, key: np.uint64, paired: bool) -> None:
    """Fill each turn that is not empty with all its user's positives, and negatives for the rest.

    They are shuffled together, or if `paired` the negatives come first, then the positives.
    """
    owners = np.full(log.n_items, -1, np.int32)  # each item's latest user
    _draw(log, turns, key, paired, owners, np.empty(log.n_items, np.int32))
