"""Lists from factors, a tile of items at a time, without the tiles that cannot reach a list.

No item scores more than its bias plus the product of its length and the user's (Cauchy-Schwarz).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.scoring import PANEL, multiply_panels
from toccf_cli.kernels.selection import beats, holds, offer_items, replace_worst, sort_heap
from toccf_cli.kernels.vectors import Table

Array = NDArray[Any]

TILE = 16 * PANEL  # items; at a usual d their factors stay in the nearest cache
TOGETHER = 24  # users whose scores for a tile stay there too


class Tiles(NamedTuple):
    panels: Table  # of the items in `order`
    order: Array  # int32
    top_bias: Array  # float64, for each tile, with room for rounding
    top_norm: Array  # likewise


@kernel
def list_products(
    vectors: Array,
    tiles: Tiles,
    indptr: Array,
    seen: Array,
    own_scores: Array,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Turn blank lists into each user's best items, best first.

    An item in a user's rising `seen` has its entry of `own_scores` in place of the product.
    """
    n_users, n_items = len(vectors), len(tiles.order)
    tile_rows = len(tiles.panels.values) // -(-n_items // PANEL) * (TILE // PANEL)
    norms = np.zeros(n_users)
    for user in range(n_users):
        for value in vectors[user]:
            norms[user] += np.float64(value) ** 2
        norms[user] = np.sqrt(norms[user])
        entries = slice(indptr[user], indptr[user + 1])
        offer_items(seen[entries], own_scores[entries], allowed, items[user], scores[user])
    floors = scores[:, 0].copy()
    waiting = np.empty(n_users, np.int64)
    gathered = np.empty((TOGETHER, vectors.shape[1]), np.float32)
    room = np.empty(TOGETHER * TILE, np.float32)
    for tile in range(len(tiles.top_bias)):
        count = 0
        for user in range(n_users):
            waiting[count] = user
            count += not tiles.top_bias[tile] + norms[user] * tiles.top_norm[tile] < floors[user]
        members = tiles.order[tile * TILE : (tile + 1) * TILE]
        rows = tiles.panels.values[tile * tile_rows : (tile + 1) * tile_rows]
        for first in range(0, count, TOGETHER):
            size = min(TOGETHER, count - first)
            for place in range(size):
                for factor in range(vectors.shape[1]):
                    gathered[place, factor] = vectors[waiting[first + place], factor]
            block = room[: size * len(members)].reshape(size, len(members))
            multiply_panels(gathered, Table(rows, tiles.panels.blocks), block)
            for place in range(size):
                user = waiting[first + place]
                if _reaches(block, place, floors[user]):
                    own = seen[indptr[user] : indptr[user + 1]]
                    _offer(block[place], members, own, allowed, items[user], scores[user])
                    floors[user] = scores[user, 0]
    for user in range(n_users):
        sort_heap(items[user], scores[user])


@inlined
def _reaches(block: Array, row: int, floor: float) -> bool:
    found = np.int32(0)
    for column in range(block.shape[1]):  # with no early exit, so that it is vectorised
        found = np.int32(found + (block[row, column] >= floor))
    return bool(found)


@inlined
def _offer(
    row: Array, members: Array, own: Array, allowed: Array, items: Array, scores: Array
) -> None:
    floor = scores[0]
    for place in range(len(row)):
        if row[place] >= floor:
            item, score = members[place], row[place]
            if beats(score, item, floor, items[0]) and allowed[item] and not holds(own, item):
                replace_worst(items, scores, len(items), item, score)
                floor = scores[0]
