"""Finds top-K lists from user and item factors, skipping the items that cannot enter a list.

Items are scored in blocks, called tiles. No item scores more than its bias plus the product of its
norm and the user's (Cauchy-Schwarz), so a user skips each tile whose bound is too low.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.scoring import PANEL, multiply_panels
from toccf_cli.kernels.selection import beats, contains, offer_items, replace_worst, sort_heap
from toccf_cli.kernels.vectors import Table

Array = NDArray[Any]

TILE = 16 * PANEL  # items per tile; with a usual number of factors, a tile fits the L1 cache
GROUP_USERS = 24  # users scored at once, so that their scores for a tile fit that cache too


class Tiles(NamedTuple):
    """Holds the item factors tile by tile, with each tile's highest bias and norm."""

    panels: Table  # the factors and biases of the items in `order`, from `pack_panels`
    order: Array  # int32; the item at each position
    top_bias: Array  # float64, for each tile; raised a little to allow for rounding
    top_norm: Array  # float64, for each tile; raised in the same way


@kernel
def list_products(
    vectors: Array,
    tiles: Tiles,
    indptr: Array,
    seen: Array,
    seen_scores: Array,
    allowed: Array,
    items: Array,
    scores: Array,
) -> None:
    """Fills `items` and `scores`, which arrive as -1 and -inf, with each user's best items.

    `vectors` has the users' factors, and `allowed` marks the items that may be listed. `indptr` and
    `seen` hold each user's history as CSR rows, in ascending order. Those items get their entry of
    `seen_scores` in place of the dot product.
    """
    n_users, n_items = len(vectors), len(tiles.order)
    tile_rows = len(tiles.panels.values) // -(-n_items // PANEL) * (TILE // PANEL)
    norms = np.zeros(n_users)
    for user in range(n_users):
        for value in vectors[user]:
            norms[user] += np.float64(value) ** 2
        norms[user] = np.sqrt(norms[user])
        entries = slice(indptr[user], indptr[user + 1])
        offer_items(seen[entries], seen_scores[entries], allowed, items[user], scores[user])
    floors = scores[:, 0].copy()  # each list is a heap, with its worst score first
    active_users = np.empty(n_users, np.int64)
    gathered = np.empty((GROUP_USERS, vectors.shape[1]), np.float32)
    buffer = np.empty(GROUP_USERS * TILE, np.float32)
    for tile in range(len(tiles.top_bias)):
        count = 0
        for user in range(n_users):
            active_users[count] = user
            count += not tiles.top_bias[tile] + norms[user] * tiles.top_norm[tile] < floors[user]
        tile_items = tiles.order[tile * TILE : (tile + 1) * TILE]
        rows = tiles.panels.values[tile * tile_rows : (tile + 1) * tile_rows]
        for first in range(0, count, GROUP_USERS):
            size = min(GROUP_USERS, count - first)
            for place in range(size):
                for factor in range(vectors.shape[1]):
                    gathered[place, factor] = vectors[active_users[first + place], factor]
            block = buffer[: size * len(tile_items)].reshape(size, len(tile_items))
            multiply_panels(gathered, Table(rows, tiles.panels.blocks), block)
            for place in range(size):
                user = active_users[first + place]
                if _reaches(block, place, floors[user]):
                    history = seen[indptr[user] : indptr[user + 1]]
                    _offer(block[place], tile_items, history, allowed, items[user], scores[user])
                    floors[user] = scores[user, 0]
    for user in range(n_users):
        sort_heap(items[user], scores[user])


@inlined
def _reaches(block: Array, row: int, floor: float) -> bool:
    """Tells whether any score in the block's row is at least `floor`."""
    count = np.int32(0)
    for column in range(block.shape[1]):  # with no early exit, so that it is vectorised
        count = np.int32(count + (block[row, column] >= floor))
    return bool(count)


@inlined
def _offer(
    row: Array, members: Array, history: Array, allowed: Array, items: Array, scores: Array
) -> None:
    """Offers a tile's scores to a user's heap, skipping history items and those not allowed."""
    floor = scores[0]
    for place in range(len(row)):
        if row[place] >= floor:
            item, score = members[place], row[place]
            if (
                beats(score, item, floor, items[0])
                and allowed[item]
                and not contains(history, item)
            ):
                replace_worst(items, scores, len(items), item, score)
                floor = scores[0]
