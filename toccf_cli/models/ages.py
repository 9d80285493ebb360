"""Computes the ages of events, and the weights that let a user's latest items count most."""

import numpy as np

from toccf_cli.data.interactions import DAY, Array, Histories
from toccf_cli.kernels.transitions import weigh_by_position


def ages(times: Array, last: int | Array, scale: float) -> Array:
    """Returns how many days before `last` each of `times` is.

    Ages are whole UTC days, as in the TOCCF paper. They are fractional only if `scale`, the decay's
    time scale in days, is below 1.
    """
    age: Array = last // DAY - times // DAY if scale >= 1 else (last - times) / DAY
    return age


def history_weights(users: Histories, half_life: float | None) -> Array:
    """Weighs each (user, item) entry by how long before that user's latest event it was.

    The float32 weight halves with each `half_life` days. Without a half-life, it is 1. Either
    way it is multiplied by `users.strengths`, if set, which makes an entry with only signals
    count less.
    """
    if half_life is None or not len(users.items):
        return np.ones(len(users.items), np.float32) if users.strengths is None else users.strengths
    active = users.lengths > 0
    latest = np.maximum.reduceat(users.times, users.indptr[:-1][active])
    age = ages(users.times, np.repeat(latest, users.lengths[active]), half_life)
    # The floor keeps squares and products of weights clear of subnormal floats.
    weights: Array = np.maximum(np.exp2(-age / half_life), 1e-6).astype(np.float32)
    return weights if users.strengths is None else weights * users.strengths


def position_weights(users: Histories, decay: float) -> Array:
    """Weighs each (user, item) entry by how near its events are to the end of the history.

    An event counts decay ^ (the user's number of later events), or nothing if that is below a
    millionth. An entry's float32 weight is the sum over its events.
    """
    weights, events = np.zeros(len(users.items), np.float32), users.sequences
    weigh_by_position(users.indptr, users.items, events.indptr, events.items, float(decay), weights)
    return weights
