"""Finds nearest items quickly when one user has so many items that pairing them takes minutes.

Most of that heavy user's items share no other user with a given item. Their similarity to it then
depends only on the heavy user's weight for them, and on their size (their term in the similarity's
denominator). So they are sorted by those two once, and only the first few need a look.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.cooccurrence import Rows
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]


class HeavyUser(NamedTuple):
    """Holds one user's items, sorted so that the most similar come first."""

    user: int
    weights: Array  # float32; the user's weight for every item, or 0 for one that they lack
    order: Array  # the user's items: by descending weight, then ascending size and index
    next_weight: Array  # for each place in `order`, the first after it with another weight
    next_size: Array  # for each place, the first after it with another weight or size


@kernel
def keep_nearest_with_heavy_user(
    heavy: HeavyUser,
    rows: Array,
    by_item: Rows,
    by_user: Rows,
    sizes: Array,
    jaccard: bool,
    neighbors: Array,
    values: Array,
) -> None:
    """Gives the same result as `keep_nearest`, for `rows` that are all items of the heavy user.

    `cooccurrence.keep_nearest` explains the other arguments.
    """
    sums = np.zeros(len(sizes), np.float32)
    touched = np.empty(len(sizes), np.uint32)
    touched_by = np.full(len(sizes), -1, np.int32)
    for item in rows:
        best, best_values, size = neighbors[item], values[item], sizes[item]
        count = _list_cooccurring(item, heavy.user, by_item, by_user, touched_by, touched)
        weight = _add_terms(item, heavy, by_item, by_user, touched[:count], sums)
        for place in range(count):
            other = int(touched[place])
            common, sums[other] = sums[other], 0
            value = common / (size + sizes[other] - common if jaccard else sizes[other])
            if beats(value, other, best_values[0], best[0]):
                replace_worst(best, best_values, len(best), other, value)
        sums[item] = 0
        place = 0
        while place < len(heavy.order):
            other = int(heavy.order[place])
            common = weight * heavy.weights[other]
            value = common / (size + sizes[other] - common if jaccard else sizes[other])
            if value < best_values[0]:
                place = heavy.next_weight[place]
            elif not beats(value, other, best_values[0], best[0]):
                place = heavy.next_size[place]
            else:
                place += 1
                if touched_by[other] != item:
                    replace_worst(best, best_values, len(best), other, value)


@inlined
def _list_cooccurring(
    item: int, heavy: int, by_item: Rows, by_user: Rows, touched_by: Array, touched: Array
) -> int:
    """Lists in `touched` the items that share an ordinary user with `item`, and counts them."""
    item_starts, users, _ = by_item
    user_starts, others, _ = by_user
    count, touched_by[item] = 0, item
    for user in users[item_starts[item] : item_starts[item + 1]]:
        if user != heavy:
            for other in others[user_starts[user] : user_starts[user + 1]]:
                if touched_by[other] != item:
                    touched_by[other], touched[count] = item, other
                    count += 1
    return count


@inlined
def _add_terms(
    item: int, heavy: HeavyUser, by_item: Rows, by_user: Rows, touched: Array, sums: Array
) -> float:
    """Adds the co-occurrences of `item` with the `touched` items alone to `sums`.

    It adds in the order of `add_cooccurrences`, so that both round alike. Returns the heavy user's
    weight for `item`.
    """
    item_starts, users, user_weights = by_item
    user_starts, others, item_weights = by_user
    heavy_weight: float = user_weights[0]
    for entry in range(item_starts[item], item_starts[item + 1]):
        user, weight = users[entry], user_weights[entry]
        if user == heavy.user:
            heavy_weight = weight
            for other in touched:
                sums[other] += weight * heavy.weights[other]
        else:
            for cell in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                sums[others[cell]] += weight * item_weights[cell]
    return heavy_weight
