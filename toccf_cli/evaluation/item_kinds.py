"""Which items are repeats or new to a user, and which are in the catalogue's head or tail."""

import numpy as np
from scipy import sparse

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task

HEAD_ONE_IN = 5  # the head is the most popular fifth of the training items


def is_of_kind(kind: str, task: Task, users: Array, items: Array) -> Array:
    """For each truth row and item, whether the item is `repeat`, `new`, `head` or `tail`."""
    if kind in ("repeat", "new"):
        own = _in_history(task, users, items)
        return own if kind == "repeat" else ~own
    head: Array = _head(task)[items]
    return head if kind == "head" else ~head


def _head(task: Task) -> Array:
    """Items that tie across the border all go to the tail, as do those that training never saw."""
    users = task.train.item_users
    most_in_tail = np.sort(users)[::-1][len(users) // HEAD_ONE_IN]
    head = np.zeros(task.truth.n_items, bool)
    head[: len(users)] = users > most_in_tail
    return head


def _in_history(task: Task, users: Array, items: Array) -> Array:
    # `task.histories` would copy most of the training pairs.
    known, rows = (
        (task.train, task.train_rows[users]) if task.fresh is None else (task.fresh, users)
    )
    own = np.zeros(len(users), bool)
    warm = rows >= 0
    if warm.any():
        indptr = known.indptr.astype(np.int32) if len(known.items) < 2**31 else known.indptr
        shape = known.n_users, task.truth.n_items
        pairs = sparse.csr_array((known.counts, known.items, indptr), shape=shape)
        own[warm] = pairs[rows[warm], items[warm]] > 0
    return own
