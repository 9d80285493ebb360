"""Computes the co-occurrence matrix (items x users, times users x items) one row at a time.

`by_item` is the left matrix of that product, and `by_user` is the right one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.selection import GROUPS, beats, offer_row, replace_worst

Array = NDArray[Any]
Rows = tuple[Array, Array, Array]  # CSR arrays: int64 starts, uint32 indices, float32 values


@inlined
def add_cooccurrences(item: int, by_item: Rows, by_user: Rows, sums: Array) -> int:
    """Adds the item's row of the product to `sums`, and returns the number of terms."""
    item_starts, users, left = by_item
    user_starts, others, right = by_user
    terms = 0
    for entry in range(item_starts[item], item_starts[item + 1]):
        user, weight = users[entry], left[entry]
        first, stop = user_starts[user], user_starts[user + 1]
        for cell in range(np.uint64(first), np.uint64(stop)):
            sums[others[cell]] += weight * right[cell]
        terms += stop - first
    return terms


@kernel
def fill_product(first: int, by_item: Rows, by_user: Rows, out: Array) -> None:
    """Adds the product's rows, from row `first` on, to `out`."""
    for row in range(len(out)):
        add_cooccurrences(first + row, by_item, by_user, out[row])


@kernel
def keep_nearest(
    rows: Array,
    by_item: Rows,
    by_user: Rows,
    sizes: Array,
    jaccard: bool,
    neighbors: Array,
    values: Array,
) -> None:
    """Finds the most similar other items for each item in `rows`, in no particular order.

    With c an entry of the product, the similarity of j to i is c / (sizes[i] + sizes[j] - c) under
    `jaccard`, and otherwise c / sizes[j]. The items go into `neighbors` and their similarities into
    `values`. Both are items x K, and must arrive filled with -1 and with 0.
    """
    item_starts, users, _ = by_item
    user_starts, others, _ = by_user
    sums = np.zeros(len(sizes), np.float32)
    maxima = np.empty(GROUPS, np.float32)
    for item in rows:
        best, best_values = neighbors[item], values[item]
        terms = add_cooccurrences(item, by_item, by_user, sums)
        sums[item] = 0
        size = sizes[item]
        if 8 * terms > len(sums):
            for other in range(len(sums)):
                common = sums[other]
                sums[other] = common / (size + sizes[other] - common if jaccard else sizes[other])
            offer_row(sums, maxima, best, best_values)
            sums[:] = 0
            continue
        # With few terms, visiting them again is cheaper than a pass over a large catalogue.
        for entry in range(item_starts[item], item_starts[item + 1]):
            for cell in range(user_starts[users[entry]], user_starts[users[entry] + 1]):
                other = int(others[cell])
                common, sums[other] = sums[other], 0
                value = common / (size + sizes[other] - common if jaccard else sizes[other])
                if beats(value, other, best_values[0], best[0]):
                    replace_worst(best, best_values, len(best), other, value)
