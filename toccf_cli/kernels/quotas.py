"""Walks down rankings, and takes each item for which a list's quotas have room.

A quota limits a list's items from one group, or its repeats (items that the user already has).
Rankings and lists have a row of items for each user, padded with -1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel

Array = NDArray[Any]


@kernel
def mark_members(lists: Array, indptr: Array, items: Array, n_items: int, marks: Array) -> None:
    """Sets `marks` where a user's list has an item from that user's sparse row.

    The rows are `items[indptr[user] : indptr[user + 1]]`.
    """
    member_of = np.full(n_items, -1, np.int64)
    for user in range(len(lists)):
        for entry in range(indptr[user], indptr[user + 1]):
            member_of[items[entry]] = user
        for rank in range(lists.shape[1]):
            if lists[user, rank] >= 0 and member_of[lists[user, rank]] == user:
                marks[user, rank] = True


@kernel
def fill_lists(
    ranking: Array,
    is_repeat: Array,
    repeats_left: Array,
    starts: Array,
    groups: Array,
    limits: Array,
    lists: Array,
) -> Array:
    """Extends `lists`, which may be partly filled, and returns each new entry's place in `ranking`.

    Item i is in the groups `groups[starts[i] : starts[i + 1]]`, and a list may hold `limits[g]`
    items of group g. `repeats_left` has how many more items marked in `is_repeat` each user may
    get, and is counted down in place.
    """
    places = np.full(lists.shape, -1, np.int32)
    listed_by = np.full(len(starts) - 1, -1, np.int64)
    room = limits.copy()
    for user in range(len(lists)):
        size = 0
        while size < lists.shape[1] and lists[user, size] >= 0:
            item = lists[user, size]
            listed_by[item] = user
            for entry in range(starts[item], starts[item + 1]):
                room[groups[entry]] -= 1
            size += 1
        for place in range(ranking.shape[1]):
            if size == lists.shape[1]:
                break
            item = ranking[user, place]
            if item < 0 or listed_by[item] == user:
                continue
            fits = repeats_left[user] > 0 or not is_repeat[user, place]
            for entry in range(starts[item], starts[item + 1]):
                fits = fits and room[groups[entry]] > 0
            if fits:
                repeats_left[user] -= is_repeat[user, place]
                for entry in range(starts[item], starts[item + 1]):
                    room[groups[entry]] -= 1
                lists[user, size], places[user, size] = item, place
                size += 1
        for item in lists[user, :size]:
            for entry in range(starts[item], starts[item + 1]):
                room[groups[entry]] += 1
    return places
