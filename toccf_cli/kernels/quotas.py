"""Walk down rankings, and take each item for which a list's quotas have room."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel

Array = NDArray[Any]


@kernel
def mark_own(lists: Array, indptr: Array, own: Array, n_items: int, marks: Array) -> None:
    """Set `marks` wherever a list has one of its user's `own` items."""
    owner = np.full(n_items, -1, np.int64)
    for user in range(len(lists)):
        for entry in range(indptr[user], indptr[user + 1]):
            owner[own[entry]] = user
        for rank in range(lists.shape[1]):
            if lists[user, rank] >= 0 and owner[lists[user, rank]] == user:
                marks[user, rank] = True


@kernel
def fill_lists(
    ranking: Array, is_own: Array, own_room: Array, groups: Array, limits: Array, lists: Array
) -> Array:
    """Extend `lists`, which may be partly filled; return each new entry's place in `ranking`.

    `groups` is items x caps, and holds indices into `limits`. `own_room` is used up.
    """
    places = np.full(lists.shape, -1, np.int32)
    listed_by = np.full(len(groups), -1, np.int64)
    room = limits.copy()
    for user in range(len(lists)):
        size = 0
        while size < lists.shape[1] and lists[user, size] >= 0:
            listed_by[lists[user, size]] = user
            for cap in range(groups.shape[1]):
                room[groups[lists[user, size], cap]] -= 1
            size += 1
        for place in range(ranking.shape[1]):
            if size == lists.shape[1]:
                break
            item = ranking[user, place]
            if item < 0 or listed_by[item] == user:
                continue
            fits = own_room[user] > 0 or not is_own[user, place]
            for cap in range(groups.shape[1]):
                fits = fits and room[groups[item, cap]] > 0
            if fits:
                own_room[user] -= is_own[user, place]
                for cap in range(groups.shape[1]):
                    room[groups[item, cap]] -= 1
                lists[user, size], places[user, size] = item, place
                size += 1
        for rank in range(size):
            for cap in range(groups.shape[1]):
                room[groups[lists[user, rank], cap]] += 1
    return places
