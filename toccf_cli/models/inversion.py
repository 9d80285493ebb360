"""Inverts a large positive definite matrix in place.

LAPACK would take as many operations, but in one call that cannot be interrupted and that rounds
differently for each number of threads. This code sweeps out one band of columns at a time
(symmetric Gauss-Jordan elimination), in fixed tiles of the lower triangle.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import even_slices, run_pieces, serial_blas

BAND = 256  # columns that are eliminated together
TILE_WIDTH = 1024  # columns that one matrix product updates


def invert_ridge(model: str, gram: Array, regularization: float, job: Job) -> None:
    """Turns `gram` into the inverse of gram + regularization * I. An error names `model`."""
    np.fill_diagonal(gram, gram.diagonal() + regularization)
    try:
        invert(gram, job)
    except np.linalg.LinAlgError:
        raise ToccfError(
            f"{model} has no stable solution with regularization={regularization:g} on this "
            "log; raise it."
        ) from None


def invert(matrix: Array, job: Job) -> None:
    """Inverts the matrix, or raises `LinAlgError` if rounding leaves it not positive definite."""
    bands = even_slices(len(matrix), BAND)
    with serial_blas():
        for pivot in bands:
            _sweep(matrix, pivot, bands, job)

    def finish(band: slice) -> None:
        # Sweeping every column leaves minus the inverse.
        matrix[band, : band.stop] *= -1
        matrix[: band.start, band] = matrix[band, : band.start].T

    run_pieces(finish, bands, job.threads, job.check_stop)


def _sweep(matrix: Array, pivot: slice, bands: list[slice], job: Job) -> None:
    """Eliminates the `pivot` band of columns from all other bands."""
    corner = matrix[pivot, pivot].astype(np.float64)
    inverse = cho_solve(cho_factor(corner, lower=True), np.eye(len(corner))).astype(matrix.dtype)
    column = np.concatenate((matrix[pivot, : pivot.start].T, matrix[pivot.start :, pivot]))

    def eliminate(band: slice) -> None:
        multipliers = column[band] @ inverse
        for tile in even_slices(band.stop, TILE_WIDTH):
            matrix[band, tile] -= multipliers @ column[tile].T
        if band.start > pivot.start:
            matrix[band, pivot] = multipliers
        else:
            matrix[pivot, band] = multipliers.T

    longest_first = [band for band in reversed(bands) if band != pivot]
    run_pieces(eliminate, longest_first, job.threads, job.check_stop)
    matrix[pivot, pivot] = -inverse
