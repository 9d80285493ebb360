"""The training pairs as a sparse matrix, and the sums over items that share users."""

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.cooccurrence import Rows, fill_product, keep_nearest
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import run_pieces, slices_by_cost

NEGLIGIBLE = 1e-6  # of the largest weight; products of smaller ones become slow subnormal floats
TERMS_PER_PIECE = 5_000_000


def pair_matrix(train: View, weights: Array) -> csr_array:
    """Users x items in float32, without the pairs of negligible weight."""
    values = np.where(weights < NEGLIGIBLE * weights.max(), 0, weights).astype(np.float32)
    shape = (train.n_users, train.n_items)
    matrix = csr_array((values, train.items, train.indptr), shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def column_sums(matrix: csr_array) -> Array:
    return np.bincount(matrix.indices, matrix.data, matrix.shape[1])


def kernel_rows(matrix: csr_array) -> Rows:
    """The matrix in the one set of types that the kernels are compiled for."""
    values = matrix.data.astype(np.float32, copy=False)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), values


def gram_matrix(by_user: csr_array, job: Job) -> Array:
    """X'X as a dense float32 array."""
    by_item = by_user.T.tocsr()
    left, right = kernel_rows(by_item), kernel_rows(by_user)
    gram = np.zeros((by_user.shape[1],) * 2, np.float32)

    def fill(part: slice) -> None:
        fill_product(part.start, left, right, gram[part])

    run_pieces(fill, _pieces(left, right), job.threads, job.check_stop)
    return gram


def nearest_items(
    by_item: csr_array, by_user: csr_array, sizes: Array, count: int, job: Job, *, jaccard: bool
) -> csr_array:
    """The `count` highest values in each row of the product, off the diagonal.

    With c an entry of the product, the value at (i, j) is c / (size_i + size_j - c) under
    `jaccard`, else c / size_j.
    """
    n_items = len(sizes)
    left, right = kernel_rows(by_item), kernel_rows(by_user)
    sizes = sizes.astype(np.float32)
    neighbors = np.full((n_items, min(count, n_items)), -1, np.int32)
    values = np.zeros(neighbors.shape, np.float32)

    def fill(part: slice) -> None:
        keep_nearest(part.start, left, right, sizes, jaccard, neighbors[part], values[part])

    run_pieces(fill, _pieces(left, right), job.threads, job.check_stop)
    found = neighbors >= 0
    starts = np.concatenate(([0], np.cumsum(found.sum(axis=1))))
    return csr_array((values[found], neighbors[found], starts), (n_items, n_items))


def nearest_items_memory(train: View, count: int) -> int:
    return 80 * len(train.items) + 40 * train.n_items * min(count, train.n_items)


def _pieces(by_item: Rows, by_user: Rows) -> list[slice]:
    item_starts, users, _ = by_item
    terms_before = np.concatenate(([0], np.cumsum(np.diff(by_user[0])[users])))
    return slices_by_cost(np.diff(terms_before[item_starts]), TERMS_PER_PIECE)
