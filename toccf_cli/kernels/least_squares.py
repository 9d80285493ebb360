"""Solves the least-squares step of iALS by conjugate gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel
from toccf_cli.kernels.vectors import Table, dot, load, store, zero_row

Array = NDArray[Any]

TOLERANCE = 1e-11  # of the squared residual, relative to the first
SMALLEST = 1e-30  # below this squared residual, the next step would reach subnormal floats


@kernel
def solve_rows(
    indptr: Array,
    indices: Array,
    weights: Array,
    data: Table,
    confidence: np.float32,
    steps: int,
    solutions: Table,
) -> None:
    """Improves each row x of `solutions` for (I + c sum w v v') x = (1 + c) sum w v.

    The sums run over the row's entries, with w an entry's weight, v its row of `basis`, and c the
    confidence.
    """
    target = np.float32(1) + confidence
    for row in range(len(solutions.values)):
        entries = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        x = load(solutions, row)
        residual = zero_row(solutions) - x
        for entry in entries:
            v = load(data, indices[entry])
            residual = residual + weights[entry] * (target - confidence * dot(v, x)) * v
        direction = residual
        remaining = dot(residual, residual)
        enough = max(TOLERANCE * remaining, SMALLEST)
        for _ in range(steps):
            if remaining <= enough:
                break
            image = direction
            for entry in entries:
                v = load(data, indices[entry])
                image = image + confidence * weights[entry] * dot(v, direction) * v
            step = remaining / dot(direction, image)
            x = x + step * direction
            residual = residual - step * image
            previous, remaining = remaining, dot(residual, residual)
            direction = residual + remaining / previous * direction
        store(solutions, row, x)
