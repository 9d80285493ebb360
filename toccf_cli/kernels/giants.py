"""Nearest items where one user has so many items that pairing them all would take minutes.

The giant's items that share no other user with a row's item differ only in the giant's weight for
them and in their size. At one weight, the smaller are nearer. So few of them need a look.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.cooccurrence import Rows
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]


class Giant(NamedTuple):
    user: int
    weights: Array  # float32; the user's row of the right-hand matrix, with an entry for every item
    order: Array  # the user's items: by falling weight, then rising size, then rising index
    next_weight: Array  # for each place in `order`, the first after it with another weight
    next_size: Array  # and the first with another weight or size


@kernel
def keep_nearest_beside(
    giant: Giant,
    rows: Array,
    by_item: Rows,
    by_user: Rows,
    sizes: Array,
    jaccard: bool,
    neighbors: Array,
    values: Array,
) -> None:
    """Just what `keep_nearest` does, for `rows` that are all among the giant's items."""
    sums = np.zeros(len(sizes), np.float32)
    touched = np.empty(len(sizes), np.uint32)
    touched_by = np.full(len(sizes), -1, np.int32)
    for item in rows:
        best, best_values, size = neighbors[item], values[item], sizes[item]
        count = _touch(item, giant.user, by_item, by_user, touched_by, touched)
        weight = _add_terms(item, giant, by_item, by_user, touched[:count], sums)
        for place in range(count):
            other = int(touched[place])
            common, sums[other] = sums[other], 0
            value = common / (size + sizes[other] - common if jaccard else sizes[other])
            if beats(value, other, best_values[0], best[0]):
                replace_worst(best, best_values, len(best), other, value)
        sums[item] = 0
        place = 0
        while place < len(giant.order):
            other = int(giant.order[place])
            common = weight * giant.weights[other]
            value = common / (size + sizes[other] - common if jaccard else sizes[other])
            if value < best_values[0]:
                place = giant.next_weight[place]
            elif not beats(value, other, best_values[0], best[0]):
                place = giant.next_size[place]
            else:
                place += 1
                if touched_by[other] != item:
                    replace_worst(best, best_values, len(best), other, value)


@inlined
def _touch(
    item: int, giant: int, by_item: Rows, by_user: Rows, touched_by: Array, touched: Array
) -> int:
    """List the other items of the item's other users, and return their number."""
    item_starts, users, _ = by_item
    user_starts, others, _ = by_user
    count, touched_by[item] = 0, item
    for user in users[item_starts[item] : item_starts[item + 1]]:
        if user != giant:
            for other in others[user_starts[user] : user_starts[user + 1]]:
                if touched_by[other] != item:
                    touched_by[other], touched[count] = item, other
                    count += 1
    return count


@inlined
def _add_terms(
    item: int, giant: Giant, by_item: Rows, by_user: Rows, touched: Array, sums: Array
) -> float:
    """`add_cooccurrences` for the touched items, in its order. Returns the giant's left weight."""
    item_starts, users, left = by_item
    user_starts, others, right = by_user
    giants_weight: float = left[0]
    for entry in range(item_starts[item], item_starts[item + 1]):
        user, weight = users[entry], left[entry]
        if user == giant.user:
            giants_weight = weight
            for other in touched:
                sums[other] += weight * giant.weights[other]
        else:
            for link in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                sums[others[link]] += weight * right[link]
    return giants_weight
