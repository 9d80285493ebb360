"""Each user's best items from any scorer, a cache-sized block of users at a time."""

from collections.abc import Callable

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.tasks import Task
from toccf_cli.kernels.selection import select_best
from toccf_cli.models.parallel import even_slices, run_pieces
from toccf_cli.models.scorers import Scorer

BLOCK_SCORES = 1 << 19
MIN_BLOCK_USERS = 12  # fewer would read a large catalogue's factors for too little work


def top_k(
    scorer: Scorer,
    users: Histories,
    rows: Array,
    k: int,
    *,
    keep_seen: bool = False,
    allowed: Array | None = None,
    threads: int = 1,
    check_stop: Callable[[], None] = lambda: None,
) -> tuple[Array, Array]:
    """Items and their scores, users x k, best first and with ties going to the lower index.

    `rows` has each user's training row, or -1; `allowed` has a bool per item. A short list is
    filled up with item -1 and score -inf. Ctrl-C reaches only the main thread, so a caller on
    another one passes a `check_stop` that raises.
    """
    nobody = Histories.empty()
    cold_scores = scorer.scores(nobody, np.array([-1], np.int32))
    dtype = cold_scores.dtype
    barrier = None if allowed is None else np.where(allowed, 0, -np.inf).astype(dtype)

    def best_of(block: Array, block_users: Histories) -> tuple[Array, Array]:
        block = np.ascontiguousarray(block, dtype)
        if barrier is not None:
            block += barrier
        items = np.full((len(block), k), -1, np.int32)
        scores = np.full((len(block), k), -np.inf, dtype)
        seen = np.zeros_like(block_users.indptr) if keep_seen else block_users.indptr
        select_best(block, seen, block_users.items, items, scores)
        return items, scores

    items, scores = (np.repeat(part, len(rows), axis=0) for part in best_of(cold_scores, nobody))
    warm = np.flatnonzero((users.lengths > 0) | (rows >= 0))

    def rank_block(part: slice) -> None:
        chosen = warm[part]
        block_users = users.run(chosen)
        block = scorer.scores(block_users, rows[chosen])
        items[chosen], scores[chosen] = best_of(block, block_users)

    block_size = max(BLOCK_SCORES // cold_scores.shape[1], MIN_BLOCK_USERS)
    run_pieces(rank_block, even_slices(len(warm), block_size), threads, check_stop)
    return items, scores


def rank_task(
    scorer: Scorer,
    task: Task,
    k: int,
    threads: int = 1,
    check_stop: Callable[[], None] = lambda: None,
) -> Array:
    """A list of k items for each user of the task's ground truth."""
    return top_k(
        scorer,
        task.histories,
        task.train_rows,
        k,
        keep_seen=task.keep_repeats,
        threads=threads,
        check_stop=check_stop,
    )[0]
