"""Ranks items for one block of users, by the fastest method that a scorer supports.

Every method gives exactly the same lists and scores. A user's "training row" is their index in the
fit's data, or -1. A shortcut's `base` has the scores that are the same for every user.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array, Histories
from toccf_cli.kernels.factor_lists import list_products
from toccf_cli.kernels.selection import select_best
from toccf_cli.kernels.sparse_lists import (
    Shared,
    list_candidates,
    list_history_scores,
    list_sparse_sums,
)
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.shortcuts import (
    FactorProduct,
    HistoryScores,
    SharedScores,
    Shortlisted,
    SparseSum,
)

SHORTCUT_ITEMS = 8192  # with fewer items, scoring them all is about as quick as a shortcut
BLOCK_SCORES = 1 << 19  # users x items in a block, when every item is scored
MIN_BLOCK_USERS = 12  # fewer would read a large catalogue's factors for too little work
BLOCK_PRODUCTS = 1 << 26  # users x items in a factor block: tens of ms if all are scored
BLOCK_FACTOR_USERS = 96, 1024  # the fewest and the most users in a factor model's block
BLOCK_SPARSE_USERS = 1024  # a sparse block's users; `_sparse` takes more for a huge catalogue


class BlockRanker(NamedTuple):
    """Holds a function that ranks a block of users, and the block size that suits it."""

    # Takes the users' histories and training rows, and writes into arrays of items and scores.
    fill: Callable[[Histories, Array, Array, Array], None]
    dtype: np.dtype[np.generic]  # of the scores
    block_users: int


def block_ranker(scorer: Scorer, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    """Returns the quickest ranker that the scorer allows.

    `keep_seen` lets a user's history items be listed. `allowed` marks the candidates that may be
    listed, or is None if all may.
    """
    shortcut = scorer.shortcut
    if isinstance(shortcut, HistoryScores) and len(shortcut.base.values) >= SHORTCUT_ITEMS:
        return _from_history(shortcut, keep_seen, allowed)
    if isinstance(shortcut, SparseSum) and len(shortcut.base.values) >= SHORTCUT_ITEMS:
        return _sparse(shortcut, keep_seen, allowed)
    if isinstance(shortcut, FactorProduct) and len(shortcut.bias) >= SHORTCUT_ITEMS:
        return _factored(scorer, shortcut, keep_seen, allowed)
    if isinstance(shortcut, Shortlisted):
        return _shortlisted(scorer, shortcut, keep_seen, allowed)
    return _dense(scorer, keep_seen, allowed)


def _dense(scorer: Scorer, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    """Returns a ranker that scores every item, which works for any scorer."""
    sample = scorer.scores(Histories.empty(), np.array([-1], np.int32))
    eligible = _eligible(allowed, sample.shape[1])
    penalty = None if allowed is None else np.where(eligible, 0, -np.inf).astype(sample.dtype)

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        block = np.ascontiguousarray(scorer.scores(users, rows), sample.dtype)
        if penalty is not None:
            block += penalty
        # The kernel skips each user's history, and an `indptr` of zeros makes every history empty.
        indptr = np.zeros_like(users.indptr) if keep_seen else users.indptr
        select_best(block, indptr, users.items, items, scores)

    return BlockRanker(fill, sample.dtype, max(BLOCK_SCORES // sample.shape[1], MIN_BLOCK_USERS))


def _eligible(allowed: Array | None, n_items: int) -> Array:
    """Cuts `allowed` to the first `n_items` candidates, which are the ones a scorer covers."""
    return np.ones(n_items, bool) if allowed is None else allowed[:n_items]


def _allowed_scores(shared: SharedScores, allowed: Array | None) -> Shared:
    """Returns every item's score, and the allowed items from best to worst."""
    return shared.values, shared.order if allowed is None else shared.order[allowed[shared.order]]


def _from_history(shortcut: HistoryScores, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    """Returns a ranker for scores that differ between users only on their history items."""
    base, dtype = _allowed_scores(shortcut.base, allowed), shortcut.base.values.dtype
    eligible = _eligible(allowed, len(shortcut.base.values))

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        seen_scores = (
            shortcut.history_scores(users) if keep_seen else np.full(len(users.items), -np.inf)
        )
        list_history_scores(
            users.indptr, users.items, seen_scores.astype(dtype), base, eligible, items, scores
        )

    return BlockRanker(fill, dtype, BLOCK_SPARSE_USERS)


def _shortlisted(
    scorer: Scorer, shortcut: Shortlisted, keep_seen: bool, allowed: Array | None
) -> BlockRanker:
    """Returns a ranker for a model that scores only a shortlist of items for each user."""
    base = _allowed_scores(shortcut.base, allowed)
    eligible = _eligible(allowed, len(shortcut.base.values))

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        barred = np.zeros_like(users.indptr) if keep_seen else users.indptr, users.items
        list_candidates(
            shortcut.candidates(scorer, users, rows), barred, base, eligible, items, scores
        )

    return BlockRanker(fill, shortcut.base.values.dtype, shortcut.block_users)


def _sparse(shortcut: SparseSum, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    """Returns a ranker for scores that are weighted sums of a sparse matrix's rows."""
    n_items = len(shortcut.base.values)
    base, cold = _allowed_scores(shortcut.base, allowed), _allowed_scores(shortcut.cold, allowed)
    eligible = _eligible(allowed, n_items)

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        histories = users.indptr, users.items, shortcut.weights(users)
        list_sparse_sums(histories, shortcut.matrix, base, cold, eligible, keep_seen, items, scores)

    # Each block resets a sum per item, so a huge catalogue needs larger blocks to be worth it.
    return BlockRanker(fill, shortcut.base.values.dtype, max(BLOCK_SPARSE_USERS, n_items // 256))


def _factored(
    scorer: Scorer, shortcut: FactorProduct, keep_seen: bool, allowed: Array | None
) -> BlockRanker:
    """Returns a ranker for scores that are products of user and item factors."""
    tiles, n_items = shortcut.tiles, len(shortcut.bias)
    eligible = _eligible(allowed, n_items)

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        # `seen_scores` has the history items' scores, or is None if those are plain products too.
        vectors, seen_scores = shortcut.vectors(scorer, users, rows)
        indptr = np.zeros_like(users.indptr) if keep_seen and seen_scores is None else users.indptr
        if seen_scores is None or not keep_seen:
            seen_scores = np.full(len(users.items), -np.inf, np.float32)
        list_products(vectors, tiles, indptr, users.items, seen_scores, eligible, items, scores)
        # A best score of zero may mean that all are zero, and then the scorer uses popularity.
        if shortcut.falls_back and len(unsure := np.flatnonzero(scores[:, 0] == 0)):
            dense = _dense(scorer, keep_seen, allowed)
            for part in even_slices(len(unsure), dense.block_users):
                redone = unsure[part]
                lists = blank_lists(len(redone), items.shape[1], dense)
                dense.fill(users.take(redone), rows[redone], *lists)
                items[redone], scores[redone] = lists

    block_users = int(np.clip(BLOCK_PRODUCTS // n_items, *BLOCK_FACTOR_USERS))
    return BlockRanker(fill, np.dtype(np.float32), block_users)


def blank_lists(n_users: int, k: int, ranker: BlockRanker) -> tuple[Array, Array]:
    """Returns users x k arrays of items and scores, filled with -1 and -inf."""
    return np.full((n_users, k), -1, np.int32), np.full((n_users, k), -np.inf, ranker.dtype)
