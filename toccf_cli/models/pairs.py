"""Builds the sparse users x items matrix, and the item-item products that come from it."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array
from toccf_cli.data.view import View
from toccf_cli.kernels.cooccurrence import Rows, fill_product, keep_nearest
from toccf_cli.kernels.heavy_users import HeavyUser, keep_nearest_with_heavy_user
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import run_pieces, slices_by_cost

NEGLIGIBLE = 1e-6  # of the largest weight; products of smaller ones become slow subnormal floats
TERMS_PER_PIECE = 5_000_000  # multiply-adds in one piece of a thread's work
# A heavy user has at least this many items. `kernels/heavy_users.py` avoids pairing them all.
HEAVY_USER_ITEMS = 4096
HEAVY_USER_COST = 4  # in that kernel, the other users' multiply-adds cost this many times as much


def pair_matrix(train: View, weights: Array) -> csr_array:
    """Returns the float32 users x items matrix of `weights`, without those that are negligible."""
    values = np.where(weights < NEGLIGIBLE * weights.max(), 0, weights).astype(np.float32)
    shape = (train.n_users, train.n_items)
    matrix = csr_array((values, train.items, train.indptr), shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def column_sums(matrix: csr_array) -> Array:
    return np.bincount(matrix.indices, matrix.data, matrix.shape[1])


def kernel_rows(matrix: csr_array) -> Rows:
    """Returns the matrix's arrays in the types that the kernels are compiled for."""
    values = matrix.data.astype(np.float32, copy=False)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), values


def gram_matrix(by_user: csr_array, job: Job) -> Array:
    """Returns X'X as a dense float32 array, where X is the users x items matrix `by_user`."""
    gram = np.zeros((by_user.shape[1],) * 2, np.float32)
    add_gram_matrix(by_user, gram, job)
    return gram


def add_gram_matrix(by_user: csr_array, gram: Array, job: Job) -> None:
    """Adds X'X to `gram`, where X is `by_user`."""
    left, right = kernel_rows(by_user.T.tocsr()), kernel_rows(by_user)

    def fill(part: slice) -> None:
        fill_product(part.start, left, right, gram[part])

    pieces = slices_by_cost(_terms_per_row(left, right), TERMS_PER_PIECE)
    run_pieces(fill, pieces, job.threads, job.check_stop)


def nearest_items(
    by_item: csr_array, by_user: csr_array, sizes: Array, count: int, job: Job, *, jaccard: bool
) -> csr_array:
    """Returns the `count` highest off-diagonal similarities in each row of `by_item @ by_user`.

    `by_item` is items x users, and `by_user` is users x items. With c an entry of the product, the
    similarity at (i, j) is c / (sizes[i] + sizes[j] - c) under `jaccard`, else c / sizes[j].
    """
    n_items = len(sizes)
    left, right = kernel_rows(by_item), kernel_rows(by_user)
    sizes = sizes.astype(np.float32)
    neighbors = np.full((n_items, min(count, n_items)), -1, np.int32)
    values = np.zeros(neighbors.shape, np.float32)

    def fill(keep: Callable[..., None], rows: Array, costs: Array) -> None:
        """Runs the kernel `keep` on the items `rows`, which each have a cost in `costs`."""
        run_pieces(
            lambda part: keep(rows[part], left, right, sizes, jaccard, neighbors, values),
            slices_by_cost(costs, TERMS_PER_PIECE),
            job.threads,
            job.check_stop,
        )

    row_costs, needs_plain_kernel, user_lengths = (
        _terms_per_row(left, right),
        np.ones(n_items, bool),
        np.diff(right[0]),
    )
    for user in np.flatnonzero(user_lengths >= HEAVY_USER_ITEMS).tolist():
        entries = slice(*right[0][user : user + 2])
        items = right[1][entries].astype(np.int64)
        costs = HEAVY_USER_COST * (row_costs[items] - len(items) + neighbors.shape[1])
        if (is_cheaper := costs < len(items)).any():
            heavy = _heavy_user(user, items, right[2][entries], sizes)
            costs += len(np.unique(heavy.next_weight))
            fill(
                partial(keep_nearest_with_heavy_user, heavy),
                items[is_cheaper],
                costs[is_cheaper],
            )
            needs_plain_kernel[items[is_cheaper]] = False
    fill(keep_nearest, np.flatnonzero(needs_plain_kernel), row_costs[needs_plain_kernel])
    filled = neighbors >= 0
    starts = np.concatenate(([0], np.cumsum(filled.sum(axis=1))))
    return csr_array((values[filled], neighbors[filled], starts), (n_items, n_items))


def nearest_items_memory(train: View, count: int) -> int:
    """Estimates the bytes that a fit needs to find `count` neighbours for each item."""
    return 80 * len(train.items) + 40 * train.n_items * min(count, train.n_items)


def _terms_per_row(by_item: Rows, by_user: Rows) -> Array:
    """Counts the multiply-adds in each row of `by_item @ by_user`, as a measure of its cost."""
    item_starts, users, _ = by_item
    terms_before = np.concatenate(([0], np.cumsum(np.diff(by_user[0])[users])))
    return np.diff(terms_before[item_starts])


def _heavy_user(user: int, items: Array, weights: Array, sizes: Array) -> HeavyUser:
    """Sorts a heavy user's items as `kernels/heavy_users.py` needs them."""
    row = np.zeros(len(sizes), np.float32)
    row[items] = weights
    order = items[np.lexsort((items, sizes[items], -weights))]
    new_weight = np.diff(row[order]) != 0
    new_size = new_weight | (np.diff(sizes[order]) != 0)
    return HeavyUser(user, row, order, _run_ends(new_weight), _run_ends(new_size))


def _run_ends(breaks: Array) -> Array:
    """Returns, for each position, where its run ends. `breaks[i]` is True if i + 1 starts a run."""
    ends = np.flatnonzero(np.append(breaks, True)) + 1
    return np.repeat(ends, np.diff(ends, prepend=0))
