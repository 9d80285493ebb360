"""How old an event is, and how much it then counts within its user's history."""

import numpy as np

from toccf_cli.data.interactions import DAY, Array, Histories
from toccf_cli.kernels.transitions import weigh_by_position


def ages(times: Array, last: int | Array, scale: float) -> Array:
    """Age in days: whole UTC days as in the paper, unless the scale is finer than a day."""
    age: Array = last // DAY - times // DAY if scale >= 1 else (last - times) / DAY
    return age


def history_weights(users: Histories, half_life: float | None) -> Array:
    """One float32 weight per entry, halving with its age before that user's own latest event."""
    if half_life is None or not len(users.items):
        return np.ones(len(users.items), np.float32)
    active = users.lengths > 0
    latest = np.maximum.reduceat(users.times, users.indptr[:-1][active])
    age = ages(users.times, np.repeat(latest, users.lengths[active]), half_life)
    # The floor keeps squares and products of weights clear of subnormal floats.
    weights: Array = np.maximum(np.exp2(-age / half_life), 1e-6).astype(np.float32)
    return weights


def place_weights(users: Histories, decay: float) -> Array:
    """One float32 weight per entry: the sum over its events of decay ^ (the user's later events).

    Events that would count less than a millionth count nothing.
    """
    weights, events = np.zeros(len(users.items), np.float32), users.sequences
    weigh_by_position(users.indptr, users.items, events.indptr, events.items, float(decay), weights)
    return weights
