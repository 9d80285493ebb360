"""Lists where a history changes few scores, at a cost that does not grow with the catalogue.

The best of the other items, worst first, are a heap as they stand; the few are offered to it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.cooccurrence import Rows
from toccf_cli.kernels.processor import prefetch
from toccf_cli.kernels.selection import beats, holds, offer_items, replace_worst, sort_heap

Array = NDArray[Any]
Shared = tuple[Array, Array]  # a score for each item, and the allowed items from best to worst

AHEAD = 4  # history entries between the prefetch of a row and its use


@kernel
def list_own_scores(
    indptr: Array,
    seen: Array,
    own_scores: Array,
    base: Shared,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Turn blank lists into each user's best items, best first.

    An item in a user's rising `seen` has its entry of `own_scores` in place of the shared one.
    """
    shared_scores, order = base
    for user in range(len(items)):
        entries, room = slice(indptr[user], indptr[user + 1]), items.shape[1]
        own = seen[entries]
        for item in order:
            if room == 0 or not shared_scores[item] > -np.inf:
                break
            if not holds(own, item):
                room -= 1
                items[user, room], scores[user, room] = item, shared_scores[item]
        offer_items(own, own_scores[entries], allowed, items[user], scores[user])
        sort_heap(items[user], scores[user])


@kernel
def list_candidates(
    candidates: Rows,
    barred: tuple[Array, Array],
    base: Shared,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Turn blank lists into each user's candidates, best first, and then the shared order."""
    (starts, offered, values), (indptr, seen), (shared_scores, order) = candidates, barred, base
    for user in range(len(items)):
        own, best, best_scores = seen[indptr[user] : indptr[user + 1]], items[user], scores[user]
        for entry in range(starts[user], starts[user + 1]):
            item, score = int(offered[entry]), values[entry]
            if (
                beats(score, item, best_scores[0], best[0])
                and allowed[item]
                and not holds(own, item)
            ):
                replace_worst(best, best_scores, len(best), item, score)
        sort_heap(best, best_scores)
        if best[-1] < 0:
            listed = np.sort(best[best >= 0])
            place = len(listed)
            for item in order:
                if place == len(best):
                    break
                if not (holds(own, item) or holds(listed, item)):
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
    """Turn blank lists into each user's best items, best first.

    An item whose sum is zero has its score from `base`, or from `cold` if all sums are. The sums
    round just as those of `add_sparse_rows` do.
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
            links = range(np.uint64(starts[seen[entry]]), np.uint64(starts[seen[entry] + 1]))
            if count + np.uint64(len(links)) >= np.uint64(len(allowed)):
                count = np.uint64(len(allowed))  # which stands for every item
                for link in links:
                    sums[targets[link]] += weight * values[link]
                continue
            for link in links:
                item = targets[link]
                touched[count] = item
                count += np.uint64(sums[item] == 0)
                sums[item] += weight * values[link]
        if count == len(allowed):
            for item in range(len(allowed)):
                touched[item] = item
        shared = cold if _all_zero(sums, touched[:count]) else base
        barred = seen[first : first if keep_seen else stop]
        _select(sums, touched[:count], barred, shared, allowed, items[user], scores[user])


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
    barred: Array,
    shared: Shared,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Fill one list, and leave `sums` all zeros again."""
    shared_scores, order = shared
    for item in barred:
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
    for item in barred:
        sums[item] = 0
    sort_heap(items, scores)
