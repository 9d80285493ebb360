"""Finds top-K lists for models where all users share scores, of which a history changes a few.

The cost does not grow with the catalogue. The best unchanged items, put worst first, already form a
heap (see `selection.py`), and only the changed items are offered to it. The lists are `items` and
`scores`, with a row for each user, and are blank when those are -1 and -inf. `base` has the shared
scores, and `allowed` marks the items that may be listed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.cooccurrence import Rows
from toccf_cli.kernels.processor import prefetch
from toccf_cli.kernels.selection import beats, contains, offer_items, replace_worst, sort_heap

Array = NDArray[Any]
Shared = tuple[Array, Array]  # a score for each item, and the allowed items from best to worst

AHEAD = 4  # history entries between the prefetch of a row and its use


@kernel
def list_history_scores(
    indptr: Array,
    seen: Array,
    seen_scores: Array,
    base: Shared,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Fills blank lists with each user's best items, best first.

    `indptr` and `seen` hold each user's history as CSR rows, in ascending order. Those items get
    their entry of `seen_scores` in place of the shared score.
    """
    shared_scores, order = base
    for user in range(len(items)):
        entries, room = slice(indptr[user], indptr[user + 1]), items.shape[1]
        history = seen[entries]
        for item in order:
            if room == 0 or not shared_scores[item] > -np.inf:
                break
            if not contains(history, item):
                room -= 1
                items[user, room], scores[user, room] = item, shared_scores[item]
        offer_items(history, seen_scores[entries], allowed, items[user], scores[user])
        sort_heap(items[user], scores[user])


@kernel
def list_candidates(
    candidates: Rows,
    excluded: tuple[Array, Array],
    base: Shared,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Fills blank lists with each user's best candidates, and then with the best of `base`.

    `candidates` has each user's items and their scores, and `excluded` the items to leave out. Both
    are compressed sparse rows, and those of `excluded` must each be ascending.
    """
    (starts, candidate_items, values), (indptr, seen), (shared_scores, order) = (
        candidates,
        excluded,
        base,
    )
    for user in range(len(items)):
        history, best, best_scores = (
            seen[indptr[user] : indptr[user + 1]],
            items[user],
            scores[user],
        )
        for entry in range(starts[user], starts[user + 1]):
            item, score = int(candidate_items[entry]), values[entry]
            if (
                beats(score, item, best_scores[0], best[0])
                and allowed[item]
                and not contains(history, item)
            ):
                replace_worst(best, best_scores, len(best), item, score)
        sort_heap(best, best_scores)
        if best[-1] < 0:
            listed = np.sort(best[best >= 0])
            place = len(listed)
            for item in order:
                if place == len(best):
                    break
                if not (contains(history, item) or contains(listed, item)):
                    best[place], best_scores[place] = item, shared_scores[item]
                    place += 1


@kernel
def list_sparse_sums(
    histories: Rows,
    matrix: Rows,
    base: Shared,
    cold: Shared,
    allowed: Array,
    keep_seen: bool,
    items: Array,
    scores: Array,
) -> None:
    """Fills blank lists with the best items of each weighted history times a sparse matrix.

    An item whose sum is zero gets its score from `base`, or from `cold` if all sums are zero. The
    history's own items are listed only under `keep_seen`. The sums round just as those of
    `scoring.add_sparse_rows` do, so that scoring every item gives the same lists.
    """
    indptr, seen, weights = histories
    starts, targets, values = matrix
    sums = np.zeros(len(allowed), np.float32)
    touched = np.empty(len(allowed), np.uint32)
    for user in range(len(items)):
        first, stop = indptr[user], indptr[user + 1]
        count = np.uint64(0)
        for entry in range(first, stop):
            if entry + 2 * AHEAD < len(seen):
                prefetch(starts, seen[entry + 2 * AHEAD])
                prefetch(targets, starts[seen[entry + AHEAD]])
                prefetch(values, starts[seen[entry + AHEAD]])
            weight = weights[entry]
            if weight == 0:
                continue
            cells = range(np.uint64(starts[seen[entry]]), np.uint64(starts[seen[entry] + 1]))
            if count + np.uint64(len(cells)) >= np.uint64(len(allowed)):
                count = np.uint64(len(allowed))  # this count means that every item is touched
                for cell in cells:
                    sums[targets[cell]] += weight * values[cell]
                continue
            for cell in cells:
                item = targets[cell]
                touched[count] = item
                count += np.uint64(sums[item] == 0)
                sums[item] += weight * values[cell]
        if count == len(allowed):
            for item in range(len(allowed)):
                touched[item] = item
        shared = cold if _all_zero(sums, touched[:count]) else base
        excluded = seen[first : first if keep_seen else stop]
        _select(sums, touched[:count], excluded, shared, allowed, items[user], scores[user])


@inlined
def _all_zero(sums: Array, touched: Array) -> bool:
    place = 0
    while place < len(touched) and sums[touched[place]] == 0:
        place += 1
    return place == len(touched)


@inlined
def _select(
    sums: Array,
    touched: Array,
    excluded: Array,
    shared: Shared,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Fills one user's list from the touched sums and the shared scores, and zeroes `sums`."""
    shared_scores, order = shared
    for item in excluded:
        sums[item] = np.nan
    room = len(items)
    for item in order:
        if room == 0 or not shared_scores[item] > -np.inf:
            break
        if sums[item] == 0:
            room -= 1
            items[room], scores[room] = item, shared_scores[item]
    for place in range(len(touched)):
        item = touched[place]
        total, sums[item] = sums[item], 0
        if beats(total, int(item), scores[0], items[0]) and total != 0 and allowed[item]:
            replace_worst(items, scores, len(items), int(item), total)
    for item in excluded:
        sums[item] = 0
    sort_heap(items, scores)
