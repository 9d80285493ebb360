"""Selects the top K of many scores. Among equal scores, the lower index wins.

A list under construction is a binary heap with its worst entry first. It starts blank, with items
of -1 and scores of -inf, so a score of -inf or NaN is never listed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel

Array = NDArray[Any]

GROUPS = 128  # `offer_row` deals a row's scores into this many groups
UNROLL = 4  # scores of a group that are compared before its maximum is stored again


@inlined
def beats(score: float, item: int, other_score: float, other_item: int) -> bool:
    """Tells whether the first item ranks above the other."""
    return (score > other_score) | ((score == other_score) & (item < other_item))


@inlined
def replace_worst(items: Array, scores: Array, size: int, item: int, score: float) -> None:
    """Puts an entry in place of the worst of the heap's first `size` entries."""
    hole = 0
    while 2 * hole + 1 < size:
        left = 2 * hole + 1
        right = min(left + 1, size - 1)
        child = left + beats(scores[left], items[left], scores[right], items[right])
        if not beats(score, item, scores[child], items[child]):
            break
        items[hole], scores[hole] = items[child], scores[child]
        hole = child
    items[hole], scores[hole] = item, score


@inlined
def sort_heap(items: Array, scores: Array) -> None:
    """Turns a heap into a list, best first."""
    for size in range(len(items) - 1, 0, -1):
        item, score = int(items[size]), scores[size]
        items[size], scores[size] = items[0], scores[0]
        replace_worst(items, scores, size, item, score)


@inlined
def contains(ascending: Array, item: int) -> bool:
    """Tells by binary search whether an ascending array has the item."""
    first, size = 0, len(ascending)
    while size > 1:
        half = size // 2
        first += half * (ascending[first + half] <= item)
        size -= half
    return size == 1 and ascending[first] == item


@inlined
def offer_items(offered: Array, values: Array, allowed: Array, items: Array, scores: Array) -> None:
    """Puts each allowed item of `offered` into the heap, if its value beats the worst entry."""
    for place in range(len(offered)):
        item, score = int(offered[place]), values[place]
        if beats(score, item, scores[0], items[0]) and allowed[item]:
            replace_worst(items, scores, len(items), item, score)


@inlined
def offer_row(row: Array, maxima: Array, items: Array, scores: Array) -> None:
    """Puts a whole row of scores through the heap. `maxima` is working space for GROUPS scores.

    Group g has every GROUPS-th score from g on, and one vectorised pass finds each group's maximum.
    With k the heap's size, at least k scores reach the k-th largest maximum, so the groups below it
    need no second look.
    """
    k = len(items)
    for group in range(GROUPS):
        maxima[group] = -np.inf
    whole = len(row) - len(row) % (UNROLL * GROUPS)
    for first in range(0, whole, UNROLL * GROUPS):
        for group in range(GROUPS):
            best = maxima[group]
            for step in range(UNROLL):
                score = row[np.uint64(first + step * GROUPS + group)]
                best = score if score > best else best
            maxima[group] = best
    for first in range(whole, len(row), GROUPS):
        for group in range(min(GROUPS, len(row) - first)):
            score, best = row[np.uint64(first + group)], maxima[group]
            maxima[group] = score if score > best else best
    floor = scores[0]
    for group in range(GROUPS):
        best = maxima[group]
        if best > floor:
            reaching = np.int32(0)  # a SIMD vector holds twice as many int32 as int64
            for other in range(GROUPS):
                reaching = np.int32(reaching + (maxima[other] >= best))
            if reaching >= k:
                floor = best
    for group in range(GROUPS):
        if maxima[group] >= floor:
            for item in range(group, len(row), GROUPS):
                score = row[np.uint64(item)]
                if not score >= floor:
                    continue
                if beats(score, item, scores[0], items[0]):
                    replace_worst(items, scores, k, item, score)
                    floor = max(floor, scores[0])
                elif not beats(maxima[group], item, scores[0], items[0]):
                    break  # the rest of the group can only tie, and lose on its index


@kernel
def select_best(block: Array, indptr: Array, seen: Array, items: Array, scores: Array) -> None:
    """Fills blank lists with each row's best items that are not `seen`. It overwrites `block`.

    `block` has the scores as users x items. `indptr` and `seen` hold each user's items to leave
    out, as compressed sparse rows. The lists are `items` and `scores`, with a row for each user.
    """
    maxima = np.empty(GROUPS, block.dtype)
    for user in range(len(block)):
        row, best_items, best_scores = block[user], items[user], scores[user]
        for entry in range(indptr[user], indptr[user + 1]):
            row[seen[entry]] = -np.inf
        offer_row(row, maxima, best_items, best_scores)
        sort_heap(best_items, best_scores)
