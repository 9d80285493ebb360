"""Scores for a block of users. No user's arithmetic depends on the others in the block.

A BLAS product cannot promise that: it rounds differently for different numbers of rows.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel
from toccf_cli.kernels.strips import STRIP, element, load, multiply_add, splat, store

Array = NDArray[Any]

CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Array:
    """Float32 zeros that start on a cache line, so that no strip straddles two."""
    size = 4 * math.prod(shape)
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(np.float32).reshape(shape)


def pack_panels(item_factors: Array, bias: Array) -> Array:
    """For each strip of items, their biases and then each of their factors, side by side."""
    n_items, d = item_factors.shape
    padded = np.zeros((n_items + -n_items % STRIP, d + 1), np.float32)
    padded[:n_items, 0] = bias
    padded[:n_items, 1:] = item_factors
    panels = aligned_zeros(len(padded) // STRIP, d + 1, STRIP)
    panels[:] = padded.reshape(-1, STRIP, d + 1).transpose(0, 2, 1)
    return panels


@kernel
def multiply_panels(vectors: Array, panels: Array, out: Array) -> None:
    """out = vectors x item factors + bias, six users at a time: as many as fit AVX2 registers."""
    n_users, n_items = out.shape
    d = vectors.shape[1]
    last = n_users - 1
    for u0 in range(0, n_users, 6):
        # A short last group repeats its last user.
        u1, u2, u3 = min(u0 + 1, last), min(u0 + 2, last), min(u0 + 3, last)
        u4, u5 = min(u0 + 4, last), min(u0 + 5, last)
        for panel in range(len(panels)):
            offset = panel * (d + 1) * STRIP
            s0 = s1 = s2 = s3 = s4 = s5 = load(panels, offset)
            for f in range(d):
                factors = load(panels, offset + (f + 1) * STRIP)
                s0 = multiply_add(splat(vectors[u0, f]), factors, s0)
                s1 = multiply_add(splat(vectors[u1, f]), factors, s1)
                s2 = multiply_add(splat(vectors[u2, f]), factors, s2)
                s3 = multiply_add(splat(vectors[u3, f]), factors, s3)
                s4 = multiply_add(splat(vectors[u4, f]), factors, s4)
                s5 = multiply_add(splat(vectors[u5, f]), factors, s5)
            first = panel * STRIP
            if first + STRIP <= n_items:
                store(out, u0 * n_items + first, s0)
                store(out, u1 * n_items + first, s1)
                store(out, u2 * n_items + first, s2)
                store(out, u3 * n_items + first, s3)
                store(out, u4 * n_items + first, s4)
                store(out, u5 * n_items + first, s5)
            else:
                for user, strip in ((u0, s0), (u1, s1), (u2, s2), (u3, s3), (u4, s4), (u5, s5)):
                    for item in range(first, n_items):
                        out[user, item] = element(strip, item - first)


@kernel
def pool_histories(
    indptr: Array,
    items: Array,
    weights: Array,
    history_factors: Array,
    item_factors: Array,
    pools: Array,
    own: Array,
) -> None:
    """Fill each user's pool, and each entry's product with the pool that leaves that entry out."""
    d = pools.shape[1]
    sums = np.empty(d)
    later_squares = np.empty(len(items))
    for user in range(len(pools)):
        sums[:] = 0
        squares = 0.0
        for entry in range(indptr[user + 1] - 1, indptr[user] - 1, -1):
            item, weight = items[entry], float(weights[entry])
            later_squares[entry] = squares
            squares += weight * weight
            for f in range(d):
                sums[f] += weight * history_factors[item, f]
        scale = 1 / np.sqrt(squares) if squares else 0.0
        for f in range(d):
            pools[user, f] = scale * sums[f]
        # Adding the squares on either side avoids cancelling when one weight dwarfs the rest.
        earlier_squares = 0.0
        for entry in range(indptr[user], indptr[user + 1]):
            item, weight = items[entry], float(weights[entry])
            product = 0.0
            for f in range(d):
                product += (sums[f] - weight * history_factors[item, f]) * item_factors[item, f]
            others = earlier_squares + later_squares[entry]
            own[entry] = product / np.sqrt(others) if others else 0.0
            earlier_squares += weight * weight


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
    """out += weighted histories x a matrix in compressed sparse rows."""
    for user in range(len(out)):
        for entry in range(indptr[user], indptr[user + 1]):
            item, weight = items[entry], weights[entry]
            for link in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                out[user, np.uint32(targets[link])] += weight * values[link]


@kernel
def add_dense_rows(
    indptr: Array, slots: Array, weights: Array, matrix: Array, columns: Array, out: Array
) -> None:
    """out[:, columns] = weighted histories x matrix; an entry in slot -1 has no row there."""
    width = len(columns)
    sums = np.empty(width, np.float32)
    for user in range(len(out)):
        sums[:] = 0
        for entry in range(indptr[user], indptr[user + 1]):
            slot, weight = slots[entry], weights[entry]
            if slot >= 0:
                for column in range(width):
                    sums[column] += weight * matrix[slot, column]
        for column in range(width):
            out[user, np.uint32(columns[column])] = sums[column]


@kernel
def fill_blank_rows(out: Array, filling: Array) -> None:
    """Replace each row of zeros."""
    for user in range(len(out)):
        item = 0
        while item < len(filling) and out[user, item] == 0:
            item += 1
        if item == len(filling):
            for item in range(len(filling)):
                out[user, item] = filling[item]
