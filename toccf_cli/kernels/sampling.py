"""The samples of an SGD epoch, drawn a slice of users at a time.

A turn is all the steps of one user. Each turn has a random stream of its own, which depends on
the epoch's key and the user alone, so how an epoch is sliced changes nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.processor import prefetch

LOOKAHEAD = 8  # kernels prefetch this many steps ahead, so `steps` is that much longer

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


class Log(NamedTuple):
    """The training pairs as compressed sparse rows. An entry is a position in `items`."""

    indptr: NDArray[np.int64]
    items: NDArray[np.int32]
    n_items: int


class Turns(NamedTuple):
    """A slice of an epoch: turn t is `users[t]` taking `steps[bounds[t]:bounds[t + 1]]`."""

    users: NDArray[np.int64]
    bounds: NDArray[np.int64]
    # A negative is its item; a positive is ~place, where place counts along the user's row.
    steps: NDArray[np.int32]


@inlined
def _mix(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def _below(state: np.uint64, limit: int) -> np.uint64:
    """Uniform on 0 to limit - 1, with chances equal to within 2^-32."""
    return (_mix(state) >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32)


@inlined
def _draw_negatives(
    own: NDArray[np.int32], scratch: NDArray[np.int32], state: np.uint64, out: NDArray[np.int32]
) -> np.uint64:
    """Fill `out` with items outside `own`. `scratch` has a zero per item, before and after."""
    n_items = len(scratch)
    for item in own:
        scratch[np.uint32(item)] = 1
    if 2 * len(own) <= n_items:
        filled = np.uint64(0)
        while filled < np.uint64(len(out)):
            state += _STRIDE
            drawn = _below(state, n_items)
            if not scratch[drawn]:
                out[filled] = drawn
                filled += np.uint64(1)
        for item in own:
            scratch[np.uint32(item)] = 0
        return state
    # Rejection would crawl, so list the free items and draw from the list.
    free = 0
    for candidate in range(n_items):
        if not scratch[candidate]:
            scratch[free] = candidate
            free += 1
    for step in range(len(out)):
        state += _STRIDE
        out[step] = scratch[_below(state, free)]
    for candidate in range(n_items):
        scratch[candidate] = 0
    return state


@inlined
def _shuffle_in_positives(steps: NDArray[np.int32], positives: int, state: np.uint64) -> None:
    """Inside-out Fisher-Yates. The negatives at the front are independent, so as if shuffled."""
    for place in range(positives):
        state += _STRIDE
        filled = len(steps) - positives + place
        spot = _below(state, filled + 1)
        steps[np.uint64(filled)] = steps[spot]
        steps[spot] = ~place


@inlined
def prefetch_next_rows(log: Log, users: NDArray[np.int64], turn: int) -> int:
    """Users come in random order, so their rows are never in cache. Gives the next first entry."""
    prefetch(log.indptr, users[min(turn + 2, len(users) - 1)])
    first: int = log.indptr[users[min(turn + 1, len(users) - 1)]]
    prefetch(log.items, first)
    prefetch(log.items, first + 16)
    return first


@inlined
def _draw(log: Log, turns: Turns, key: np.uint64, paired: bool, scratch: NDArray[np.int32]) -> None:
    for turn, user in enumerate(turns.users):
        prefetch_next_rows(log, turns.users, turn)
        own = log.items[log.indptr[user] : log.indptr[user + 1]]
        steps = turns.steps[turns.bounds[turn] : turns.bounds[turn + 1]]
        if len(steps):
            negatives = len(steps) - len(own)
            state = _mix(key + np.uint64(user) * _STRIDE)
            state = _draw_negatives(own, scratch, state, steps[:negatives])
            _shuffle_in_positives(steps[negatives:] if paired else steps, len(own), state)


@kernel
def draw_steps(log: Log, turns: Turns, key: np.uint64, paired: bool) -> None:
    """Fill each turn that is not empty with all its user's positives, and negatives for the rest.

    They are shuffled together, or if `paired` the negatives come first, then the positives.
    """
    _draw(log, turns, key, paired, np.zeros(log.n_items, np.int32))
