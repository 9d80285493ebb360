"""Computes the scores of a block of users, each exactly as if they were scored alone.

A BLAS product cannot promise that, since it rounds differently for different numbers of rows.

Histories come as compressed sparse rows: `indptr`, and then an item and a weight for each entry.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.vectors import Row, Table, as_table, dot, load, prefetch_row, store, zero_row

Array = NDArray[Any]

PANEL = 16  # items scored side by side


def pack_panels(item_factors: Array, bias: Array) -> Table:
    """Rearranges item factors into panels of PANEL items, which are scored side by side.

    A panel has one row of biases, and then a row for each factor.
    """
    n_items, d = item_factors.shape
    padded = np.zeros((n_items + -n_items % PANEL, d + 1), np.float32)
    padded[:n_items, 0] = bias
    padded[:n_items, 1:] = item_factors
    return as_table(padded.reshape(-1, PANEL, d + 1).transpose(0, 2, 1).reshape(-1, PANEL))


@kernel
def multiply_panels(vectors: Array, panels: Table, out: Array) -> None:
    """Sets `out` to the users' `vectors` x item factors + bias, with `panels` from `pack_panels`.

    It takes six users at a time, which is as many as fit the AVX2 registers. The vectors may be
    padded beyond the number of factors.
    """
    n_users, n_items = out.shape
    n_panels = -(-n_items // PANEL)
    d = len(panels.values) // n_panels - 1
    last = n_users - 1
    spare = Table(np.empty(PANEL, np.float32), panels.blocks)
    for u0 in range(0, n_users, 6):
        # A short last group repeats its last user.
        u1, u2, u3 = min(u0 + 1, last), min(u0 + 2, last), min(u0 + 3, last)
        u4, u5 = min(u0 + 4, last), min(u0 + 5, last)
        for panel in range(n_panels):
            s0 = s1 = s2 = s3 = s4 = s5 = load(panels, panel * (d + 1))
            for f in range(d):
                factors = load(panels, panel * (d + 1) + 1 + f)
                s0 = s0 + vectors[u0, f] * factors
                s1 = s1 + vectors[u1, f] * factors
                s2 = s2 + vectors[u2, f] * factors
                s3 = s3 + vectors[u3, f] * factors
                s4 = s4 + vectors[u4, f] * factors
                s5 = s5 + vectors[u5, f] * factors
            _store_panel(out, u0, panel, s0, spare)
            _store_panel(out, u1, panel, s1, spare)
            _store_panel(out, u2, panel, s2, spare)
            _store_panel(out, u3, panel, s3, spare)
            _store_panel(out, u4, panel, s4, spare)
            _store_panel(out, u5, panel, s5, spare)


@inlined
def _store_panel(out: Array, user: int, panel: int, scores: Row, spare: Table) -> None:
    """Writes a panel's scores to `out`. A partial last panel goes through the buffer `spare`."""
    first, n_items = panel * PANEL, out.shape[1]
    if first + PANEL <= n_items:
        store(Table(out[user], spare.blocks), panel, scores)
    else:
        store(spare, 0, scores)
        for item in range(first, n_items):
            out[user, item] = spare.values[item - first]


@kernel
def pool_histories(
    indptr: Array,
    items: Array,
    weights: Array,
    history_factors: Table,
    item_factors: Table,
    pools: Array,
    history_scores: Array,
) -> None:
    """Fills `pools` with each user's FISM vector, and `history_scores` for their own items.

    A pool is the normalised, weighted sum of the history's factors. A history item is scored
    against the pool without itself, which is the sum of the entries on either side of it.
    Subtracting the item from the whole would leave only rounding errors when its weight dwarfs the
    rest.
    """
    longest = 1
    for user in range(len(pools)):
        longest = max(longest, indptr[user + 1] - indptr[user])
    # For each place in a history, these hold the sums over the entries after it.
    later = Table(np.empty((longest, pools.shape[1]), np.float32), item_factors.blocks)
    later_squares = np.empty(longest, np.float32)
    for user in range(len(pools)):
        first, length = indptr[user], indptr[user + 1] - indptr[user]
        total, squares = zero_row(later), np.float32(0)
        for place in range(length - 1, -1, -1):
            item, weight = items[first + place], weights[first + place]
            prefetch_row(item_factors, item)
            store(later, place, total)
            later_squares[place] = squares
            total = total + weight * load(history_factors, item)
            squares += weight * weight
        scale = np.float32(1 / np.sqrt(squares) if squares else 0)
        store(Table(pools, later.blocks), user, scale * total)
        total, squares = zero_row(later), np.float32(0)
        for place in range(length):
            item, weight = items[first + place], weights[first + place]
            product = dot(total + load(later, place), load(item_factors, item))
            others = squares + later_squares[place]
            history_scores[first + place] = product / np.sqrt(others) if others else 0
            total = total + weight * load(history_factors, item)
            squares += weight * weight


@kernel
def add_sparse_rows(
    indptr: Array,
    items: Array,
    weights: Array,
    starts: Array,
    targets: Array,
    values: Array,
    out: Array,
) -> None:
    """Adds to `out` the weighted histories times a sparse items x items matrix.

    `starts`, `targets` and `values` are that matrix's compressed sparse rows.
    """
    for user in range(len(out)):
        for entry in range(indptr[user], indptr[user + 1]):
            item, weight = items[entry], weights[entry]
            if weight == 0:
                continue
            for cell in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                out[user, np.uint32(targets[cell])] += weight * values[cell]


@kernel
def set_dense_rows(
    indptr: Array, slots: Array, weights: Array, matrix: Array, columns: Array, out: Array
) -> None:
    """Sets `out[:, columns]` to the weighted histories times a matrix.

    `slots` has each entry's row in the matrix, or -1 if it has none.
    """
    width = len(columns)
    sums = np.empty(width, np.float32)
    for user in range(len(out)):
        sums[:] = 0
        for entry in range(indptr[user], indptr[user + 1]):
            slot, weight = slots[entry], weights[entry]
            if slot >= 0 and weight != 0:
                for column in range(width):
                    sums[column] += weight * matrix[slot, column]
        for column in range(width):
            out[user, np.uint32(columns[column])] = sums[column]


@kernel
def fill_blank_rows(out: Array, filling: Array) -> None:
    """Replaces each row of `out` that is all zeros by `filling`."""
    for user in range(len(out)):
        item = 0
        while item < len(filling) and out[user, item] == 0:
            item += 1
        if item == len(filling):
            for item in range(len(filling)):
                out[user, item] = filling[item]
