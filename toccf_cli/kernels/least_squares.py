"""Solves the least-squares step of iALS by conjugate gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel
from toccf_cli.kernels.vectors import Table, dot, load, store, zero_row

Array = NDArray[Any]

TOLERANCE = 1e-11  # stop when the squared residual falls to this share of its first value
SMALLEST = 1e-30  # below this squared residual, the next step would reach subnormal floats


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
    for row in range(len(solutions.values)):
        entries = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        x = load(solutions, row)
        residual = zero_row(solutions) - x
        for entry in entries:
            v = load(basis, indices[entry])
            residual = residual + weights[entry] * (target - confidence * dot(v, x)) * v
        direction = residual
        squared_residual = dot(residual, residual)
        threshold = max(TOLERANCE * squared_residual, SMALLEST)
        for _ in range(steps):
            if squared_residual <= threshold:
                break
            product = direction
            for entry in entries:
                v = load(basis, indices[entry])
                product = product + confidence * weights[entry] * dot(v, direction) * v
            step = squared_residual / dot(direction, product)
            x = x + step * direction
            residual = residual - step * product
            previous, squared_residual = squared_residual, dot(residual, residual)
            direction = residual + squared_residual / previous * direction
        store(solutions, row, x)
