"""Gives --at-least its places: where a list lacks such items, they are chosen before the others."""

from collections.abc import Callable, Sequence

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.evaluation.quotas import Quotas

# Takes quotas, some of the users, and their lists so far. Returns those lists filled up under the
# quotas, and the scores of the new entries.
Extend = Callable[[Quotas, Array, Array], tuple[Array, Array]]


def with_reserved_places(
    quotas: Quotas, lists: Array, scores: Array, extend: Extend, further: Sequence[Extend] = ()
) -> tuple[Array, Array]:
    """Remakes those of the finished lists that do not meet the reservations.

    `extend` goes down the model's ranking. Places that it cannot fill go to the `further` rankings,
    whose items come last in a list and take the score of the one before.
    """
    k = lists.shape[1]
    within = min(k, quotas.reserved_within or k)
    lacking = np.zeros(len(lists), bool)
    for each in quotas.reserved:
        lacking |= _count(each.items, lists[:, :within]) < each.places
    users = np.flatnonzero(lacking)
    if not len(users):
        return lists, scores
    held = np.full((len(users), k), -1, np.int32)
    values = np.full(held.shape, -np.inf, scores.dtype)
    # The rule with the fewest items goes first, since the others can better get around a cap.
    for each in sorted(quotas.reserved, key=lambda each: np.count_nonzero(each.items)):
        for source in (extend, *further):
            needs = each.places - _count(each.items, held)
            if len(who := np.flatnonzero(needs > 0)):
                longer, found = source(quotas.within(each.items), users[who], held[who])
                sizes = np.count_nonzero(held[who] >= 0, axis=1) + needs[who]
                new = (held[who] < 0) & (np.arange(k) < np.minimum(sizes, within)[:, None])
                held[who] = np.where(new, longer, held[who])
                if source is extend:
                    values[who] = np.where(new, found, values[who])
        if (_count(each.items, held) < each.places).any():
            each.note_shortfall()
    is_reserved = held >= 0
    held, found = extend(quotas, users, held)
    values = np.where(is_reserved, values, found)
    order = _final_order(held, values, is_reserved, within)
    lowest = np.min(values, axis=1, where=values > -np.inf, initial=np.inf, keepdims=True)
    values = np.where((held >= 0) & (values == -np.inf), np.nan_to_num(lowest, posinf=0), values)
    lists[users], scores[users] = (np.take_along_axis(a, order, 1) for a in (held, values))
    return lists, scores


def _count(marks: Array, lists: Array) -> Array:
    """Counts the marked items in each list."""
    return np.asarray(np.count_nonzero(marks[lists] & (lists >= 0), axis=1))


def _final_order(lists: Array, scores: Array, is_reserved: Array, within: int) -> Array:
    """Orders by score, but moves the reserved items up as far as the first `within` places need."""
    order = np.lexsort((-scores, lists < 0))
    is_reserved = np.take_along_axis(is_reserved, order, 1)
    from_here = np.cumsum(is_reserved[:, ::-1], axis=1)[:, ::-1]
    users, places = np.nonzero(is_reserved)
    moved = np.zeros_like(is_reserved)
    moved[users, np.minimum(places, within - from_here[users, places])] = True
    final = np.empty_like(order)
    final[moved], final[~moved] = order[is_reserved], order[~is_reserved]
    return final
