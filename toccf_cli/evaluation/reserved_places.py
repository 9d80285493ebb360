"""Applies --at-least, which reserves places in each list for certain items."""

from collections.abc import Callable, Sequence

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.evaluation.quotas import Quotas

# Takes quotas, some of the users, and their lists so far. Returns those lists filled up under the
# quotas, and the scores of the new entries.
Extend = Callable[[Quotas, Array, Array], tuple[Array, Array]]


def with_reserved_places(
    quotas: Quotas, lists: Array, scores: Array, extend: Extend, fallbacks: Sequence[Extend] = ()
) -> tuple[Array, Array]:
    """Returns the lists and scores, after remaking the lists with too few reserved items.

    Both arrays are users x K, and are changed in place. A remade list gets its reserved items
    first, and then the others. `extend` goes down the model's ranking. Places that it cannot fill
    go to the `fallbacks`, whose items come last in a list and take the score of the item before.
    """
    k = lists.shape[1]
    within = min(k, quotas.reserved_within or k)
    lacking = np.zeros(len(lists), bool)
    for rule in quotas.reserved:
        lacking |= _count(rule.items, lists[:, :within]) < rule.places
    users = np.flatnonzero(lacking)
    if not len(users):
        return lists, scores
    remade = np.full((len(users), k), -1, np.int32)
    values = np.full(remade.shape, -np.inf, scores.dtype)  # the scores of `remade`
    # The rule with the fewest items goes first, since it has the least choice under a cap.
    for rule in sorted(quotas.reserved, key=lambda rule: np.count_nonzero(rule.items)):
        for source in (extend, *fallbacks):
            needs = rule.places - _count(rule.items, remade)
            if len(short := np.flatnonzero(needs > 0)):
                longer, new_scores = source(quotas.within(rule.items), users[short], remade[short])
                sizes = np.count_nonzero(remade[short] >= 0, axis=1) + needs[short]
                new = (remade[short] < 0) & (np.arange(k) < np.minimum(sizes, within)[:, None])
                remade[short] = np.where(new, longer, remade[short])
                if source is extend:
                    values[short] = np.where(new, new_scores, values[short])
        if (_count(rule.items, remade) < rule.places).any():
            rule.note_shortfall()
    is_reserved = remade >= 0
    remade, new_scores = extend(quotas, users, remade)
    values = np.where(is_reserved, values, new_scores)
    order = _final_order(remade, values, is_reserved, within)
    lowest = np.min(values, axis=1, where=values > -np.inf, initial=np.inf, keepdims=True)
    values = np.where((remade >= 0) & (values == -np.inf), np.nan_to_num(lowest, posinf=0), values)
    lists[users], scores[users] = (np.take_along_axis(a, order, 1) for a in (remade, values))
    return lists, scores


def _count(marks: Array, lists: Array) -> Array:
    """Counts the marked items in each list."""
    return np.asarray(np.count_nonzero(marks[lists] & (lists >= 0), axis=1))


def _final_order(lists: Array, scores: Array, is_reserved: Array, within: int) -> Array:
    """Returns each list's order by score, with reserved items moved up into the first `within`."""
    order = np.lexsort((-scores, lists < 0))
    is_reserved = np.take_along_axis(is_reserved, order, 1)
    reserved_left = np.cumsum(is_reserved[:, ::-1], axis=1)[:, ::-1]
    users, places = np.nonzero(is_reserved)
    moved = np.zeros_like(is_reserved)
    moved[users, np.minimum(places, within - reserved_left[users, places])] = True
    final = np.empty_like(order)
    final[moved], final[~moved] = order[is_reserved], order[~is_reserved]
    return final
