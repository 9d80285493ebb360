"""Finds each user's best items by any scorer, a block of users at a time."""

from collections.abc import Callable

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.evaluation.block_ranking import blank_lists, block_ranker
from toccf_cli.models.parallel import even_slices, run_pieces
from toccf_cli.models.scorers import Scorer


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
    """Returns items and their scores, users x k, best first and with ties to the lower index.

    `rows` has each user's row in the training data, or -1. `keep_seen` lets a user's history items
    be listed, and `allowed` has a bool per candidate. A short list is filled up with item -1 and
    score -inf. Ctrl-C reaches only the main thread, so a caller on another one passes a
    `check_stop` that raises.
    """
    ranker = block_ranker(scorer, keep_seen, allowed)
    items, scores = blank_lists(len(rows), k, ranker)

    def best_of(block_users: Histories, block_rows: Array) -> tuple[Array, Array]:
        lists = blank_lists(len(block_rows), k, ranker)
        ranker.fill(block_users, block_rows, *lists)
        return lists

    # Cold users, who have no history and no signals, all get the same list, so it is made once.
    cold = (users.lengths == 0) & (rows < 0)
    cold &= True if users.activity is None else users.activity.rows < 0
    if cold.any():
        items[cold], scores[cold] = best_of(Histories.empty(), np.array([-1], np.int32))
    warm = np.flatnonzero(~cold)

    def rank_block(part: slice) -> None:
        chosen = warm[part]
        items[chosen], scores[chosen] = best_of(users.take_contiguous(chosen), rows[chosen])

    run_pieces(rank_block, even_slices(len(warm), ranker.block_users), threads, check_stop)
    return items, scores
