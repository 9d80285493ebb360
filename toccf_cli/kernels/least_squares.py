"""The least-squares step of iALS, by conjugate gradients."""

from typing import Any

from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel
from toccf_cli.kernels.strips import STRIP, load, multiply_add, splat, store, total

Array = NDArray[Any]

TOLERANCE = 1e-11  # of the squared residual, relative to the first
SMALLEST = 1e-30  # below this squared residual, the next step would reach subnormal floats


@kernel
def dot(left: Array, start: int, right: Array) -> float:
    """The product of `right` with as many elements of `left`, from `start` on."""
    sums = splat(0)
    for offset in range(0, len(right), STRIP):
        sums = multiply_add(load(left, start + offset), load(right, offset), sums)
    product: float = total(sums)
    return product


@kernel
def add_multiple(factor: float, left: Array, start: int, out: Array) -> None:
    """out += factor * as many elements of `left`, from `start` on."""
    factors = splat(factor)
    for offset in range(0, len(out), STRIP):
        store(out, offset, multiply_add(factors, load(left, start + offset), load(out, offset)))


@kernel
def solve_rows(
    indptr: Array,
    indices: Array,
    weights: Array,
    basis: Array,
    confidence: float,
    steps: int,
    solutions: Array,
    scratch: Array,
) -> None:
    """Move each row x of `solutions` towards that of (I + c sum w v v') x = (1 + c) sum w v.

    The sums run over the row's entries, with v a row of `basis` and c the confidence. The width
    is a whole number of strips, and `scratch` is room for three rows.
    """
    width = basis.shape[1]
    residual, direction, image = scratch[0], scratch[1], scratch[2]
    for row in range(len(solutions)):
        x = solutions[row]
        for f in range(width):
            residual[f] = -x[f]
            direction[f] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            start = indices[entry] * width
            error = 1 + confidence - confidence * dot(basis, start, x)
            add_multiple(weights[entry] * error, basis, start, residual)
        remaining = previous = dot(residual, 0, residual)
        enough = max(TOLERANCE * remaining, SMALLEST)
        for _ in range(steps):
            if remaining <= enough:
                break
            for f in range(width):
                direction[f] = image[f] = residual[f] + remaining / previous * direction[f]
            for entry in range(indptr[row], indptr[row + 1]):
                start = indices[entry] * width
                pull = confidence * weights[entry] * dot(basis, start, direction)
                add_multiple(pull, basis, start, image)
            step = remaining / dot(direction, 0, image)
            add_multiple(step, direction, 0, x)
            add_multiple(-step, image, 0, residual)
            previous, remaining = remaining, dot(residual, 0, residual)
