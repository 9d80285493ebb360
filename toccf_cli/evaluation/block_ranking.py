"""Ranks one block of users, in the quickest way that a scorer allows. They agree to the bit."""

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

SHORTCUT_ITEMS = 8192  # with fewer, scoring them all is about as quick
BLOCK_SCORES = 1 << 19
MIN_BLOCK_USERS = 12  # fewer would read a large catalogue's factors for too little work
BLOCK_PRODUCTS = 1 << 26  # a few hundredths of a second, should no tile be skipped
BLOCK_FACTOR_USERS = 96, 1024  # the fewest and the most
BLOCK_SPARSE_USERS = 1024  # or one per 256 items: each block clears a sum for every item


class BlockRanker(NamedTuple):
    """A function that ranks a block of users, and the size of block that suits it."""

    # Takes histories, training rows, and the blank items and scores to fill.
    fill: Callable[[Histories, Array, Array, Array], None]
    dtype: np.dtype[np.generic]  # of the scores
    block_users: int


def block_ranker(scorer: Scorer, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    """Returns the quickest ranker that the scorer allows.

    `allowed` has a bool for each candidate, or is None if all are.
    """
    form = scorer.shortcut
    if isinstance(form, HistoryScores) and len(form.base.values) >= SHORTCUT_ITEMS:
        return _from_history(form, keep_seen, allowed)
    if isinstance(form, SparseSum) and len(form.base.values) >= SHORTCUT_ITEMS:
        return _sparse(form, keep_seen, allowed)
    if isinstance(form, FactorProduct) and len(form.bias) >= SHORTCUT_ITEMS:
        return _factored(scorer, form, keep_seen, allowed)
    if isinstance(form, Shortlisted):
        return _shortlisted(scorer, form, keep_seen, allowed)
    return _dense(scorer, keep_seen, allowed)


def _dense(scorer: Scorer, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    sample = scorer.scores(Histories.empty(), np.array([-1], np.int32))
    eligible = _eligible(allowed, sample.shape[1])
    barrier = None if allowed is None else np.where(eligible, 0, -np.inf).astype(sample.dtype)

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        block = np.ascontiguousarray(scorer.scores(users, rows), sample.dtype)
        if barrier is not None:
            block += barrier
        seen = np.zeros_like(users.indptr) if keep_seen else users.indptr
        select_best(block, seen, users.items, items, scores)

    return BlockRanker(fill, sample.dtype, max(BLOCK_SCORES // sample.shape[1], MIN_BLOCK_USERS))


def _eligible(allowed: Array | None, n_items: int) -> Array:
    """Returns a bool for each of a scorer's items, which are the first of the candidates."""
    return np.ones(n_items, bool) if allowed is None else allowed[:n_items]


def _among(shared: SharedScores, allowed: Array | None) -> Shared:
    return shared.values, shared.order if allowed is None else shared.order[allowed[shared.order]]


def _from_history(form: HistoryScores, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    base, dtype = _among(form.base, allowed), form.base.values.dtype
    eligible = _eligible(allowed, len(form.base.values))

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        seen = form.history_scores(users) if keep_seen else np.full(len(users.items), -np.inf)
        list_history_scores(
            users.indptr, users.items, seen.astype(dtype), base, eligible, items, scores
        )

    return BlockRanker(fill, dtype, BLOCK_SPARSE_USERS)


def _shortlisted(
    scorer: Scorer, form: Shortlisted, keep_seen: bool, allowed: Array | None
) -> BlockRanker:
    base = _among(form.base, allowed)
    eligible = _eligible(allowed, len(form.base.values))

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        barred = np.zeros_like(users.indptr) if keep_seen else users.indptr, users.items
        list_candidates(form.candidates(scorer, users, rows), barred, base, eligible, items, scores)

    return BlockRanker(fill, form.base.values.dtype, form.block_users)


def _sparse(form: SparseSum, keep_seen: bool, allowed: Array | None) -> BlockRanker:
    n_items = len(form.base.values)
    base, cold = _among(form.base, allowed), _among(form.cold, allowed)
    eligible = _eligible(allowed, n_items)

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        histories = users.indptr, users.items, form.weights(users)
        list_sparse_sums(histories, form.matrix, base, cold, eligible, keep_seen, items, scores)

    return BlockRanker(fill, form.base.values.dtype, max(BLOCK_SPARSE_USERS, n_items // 256))


def _factored(
    scorer: Scorer, form: FactorProduct, keep_seen: bool, allowed: Array | None
) -> BlockRanker:
    tiles, n_items = form.tiles, len(form.bias)
    eligible = _eligible(allowed, n_items)

    def fill(users: Histories, rows: Array, items: Array, scores: Array) -> None:
        vectors, seen = form.vectors(scorer, users, rows)
        indptr = np.zeros_like(users.indptr) if keep_seen and seen is None else users.indptr
        if seen is None or not keep_seen:
            seen = np.full(len(users.items), -np.inf, np.float32)
        list_products(vectors, tiles, indptr, users.items, seen, eligible, items, scores)
        # Only the scorer can tell whether all scores are zero, where the best is.
        if form.falls_back and len(unsure := np.flatnonzero(scores[:, 0] == 0)):
            dense = _dense(scorer, keep_seen, allowed)
            for part in even_slices(len(unsure), dense.block_users):
                again = unsure[part]
                lists = blank_lists(len(again), items.shape[1], dense)
                dense.fill(users.take(again), rows[again], *lists)
                items[again], scores[again] = lists

    block_users = int(np.clip(BLOCK_PRODUCTS // n_items, *BLOCK_FACTOR_USERS))
    return BlockRanker(fill, np.dtype(np.float32), block_users)


def blank_lists(n_users: int, k: int, ranker: BlockRanker) -> tuple[Array, Array]:
    return np.full((n_users, k), -1, np.int32), np.full((n_users, k), -np.inf, ranker.dtype)
