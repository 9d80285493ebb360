"""Solves the least-squares step of iALS by conjugate gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.vectors import Row, Table, dot, load, prefetch_row, store, zero_row

Array = NDArray[Any]

TOLERANCE = 1e-11  # stop when the squared residual falls to this share of its first value
SMALLEST = 1e-30  # below this squared residual, the next step would reach subnormal floats
# A sum over a row's entries goes a batch at a time: first the dot products, then the additions.
# One loop for both would need more registers than AVX2 has. A batch stays in the L1 cache.
BATCH = np.uint64(64)
AHEAD = np.uint64(8)  # how many entries ahead a row of the basis is prefetched


@inlined
def _add_rows(total: Row, coefficients: Array, basis: Table, indices: Array, batch: range) -> Row:
    """Returns `total` plus each entry's row of `basis` times that entry's coefficient."""
    for entry in batch:
        total = total + coefficients[entry - batch.start] * load(basis, indices[entry])
    return total


@kernel
def solve_rows(
    indptr: Array,
    indices: Array,
    weights: Array,
    basis: Table,
    confidence: np.float32,
    steps: int,
    solutions: Table,
) -> None:
    """Solves (I + c sum w v v') x = (1 + c) sum w v for each row x of `solutions`, in place.

    It starts from the current x, and takes at most `steps` steps. The sums run over the row's
    entries in the CSR arrays `indptr`, `indices` and `weights`, with w an entry's weight, v its row
    of `basis`, and c the confidence. `basis` has the factors that are held fixed, whitened so that
    the term that all rows share is I.
    """
    target = np.float32(1) + confidence
    coefficients = np.empty(BATCH, np.float32)
    last_entry = np.uint64(len(indices) - 1)
    for row in range(len(solutions.values)):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        x = load(solutions, row)
        residual = zero_row(solutions) - x
        for first in range(start, stop, BATCH):
            batch = range(first, min(first + BATCH, stop))
            for entry in batch:
                prefetch_row(basis, indices[min(entry + AHEAD, last_entry)])
                score = dot(load(basis, indices[entry]), x)
                coefficients[entry - first] = weights[entry] * (target - confidence * score)
            residual = _add_rows(residual, coefficients, basis, indices, batch)
        direction = residual
        squared_residual = dot(residual, residual)
        threshold = max(TOLERANCE * squared_residual, SMALLEST)
        for _ in range(steps):
            if squared_residual <= threshold:
                break
            product = direction
            for first in range(start, stop, BATCH):
                batch = range(first, min(first + BATCH, stop))
                for entry in batch:
                    score = dot(load(basis, indices[entry]), direction)
                    coefficients[entry - first] = confidence * weights[entry] * score
                product = _add_rows(product, coefficients, basis, indices, batch)
            step = squared_residual / dot(direction, product)
            x = x + step * direction
            residual = residual - step * product
            previous, squared_residual = squared_residual, dot(residual, residual)
            direction = residual + squared_residual / previous * direction
        store(solutions, row, x)
