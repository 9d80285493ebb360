"""Computes a dot product for each lane of a pack, as `packs.py` lays them out.

A pack is several SGD fits whose factors are interleaved, and a lane is one of them. A block is
BLOCK factors, and a piece is one of the LLVM vectors that make up a row.

The order of every sum here decides the last bits of a fit. If you change one, raise the `version`
of the SGD models.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from toccf_cli.kernels.compiling import intrinsic
from toccf_cli.kernels.packs import emit_fma, most_lanes, two_numbers
from toccf_cli.kernels.vectors import (
    BLOCK,
    UNFUSED,
    RowType,
    add_halves,
    partial_sums,
    shuffle,
    split,
)


def _factors(builder: Any, lanes: int, vector: Any, chosen: Sequence[int], more: Any = None) -> Any:
    """Picks the chosen factors of every lane from `vector`, followed by `more` if given."""
    places = [factor * lanes + lane for factor in chosen for lane in range(lanes)]
    return shuffle(builder, vector, places, more)


def _add_products(builder: Any, blocks: list[Any], d: int, first: int) -> Any:
    """Sums the products of up to three pairs of blocks, for rows of `d` factors.

    With three pairs, the one at index `first` is multiplied, and the others are added by FMA.
    """
    if d <= 2 * BLOCK:
        products = [builder.fmul(x, y, flags=UNFUSED) for x, y in blocks]
        return builder.fadd(*products) if len(products) > 1 else products[0]
    total = builder.fmul(*blocks[first], flags=UNFUSED)
    for x, y in blocks[:first] + blocks[first + 1 :]:
        total = emit_fma(builder, x, y, total)
    return total


def _block_sums(builder: Any, row: RowType, left: Any, right: Any, first: int = 1) -> Any:
    """Returns, for each lane, one block of floats that add up to its dot product."""
    d = row.width // row.lanes
    if most_lanes(d) == 1:  # such a fit always runs alone, so the compiler may fuse freely
        return partial_sums(builder, left, right)
    pieces = list(zip(split(builder, left), split(builder, right), strict=True))
    if row.lanes == 1:
        blocks = [
            [_factors(builder, 1, piece, range(at, at + BLOCK)) for piece in pair]
            for pair in pieces
            for at in range(0, pair[0].type.count, BLOCK)
        ]
        return _add_products(builder, blocks, d, first)
    # A full pack's piece is half a block, and a last half that would be all zeros is left out.
    low = _add_products(builder, pieces[::2], d, first)
    high = _add_products(builder, pieces[1::2], d, first) if pieces[1:] else low.type(None)
    return _factors(builder, row.lanes, low, range(BLOCK), high)


def _total(builder: Any, row: RowType, sums: Any) -> Any:
    """Adds up each lane's block of partial sums to one number."""
    while sums.type.count > row.lanes:
        sums = add_halves(builder, sums)
    return cgutils.make_anonymous_struct(builder, [sums])


@intrinsic
def lane_dot(_: Any, left: Any, right: Any) -> Any:
    """Returns the dot product of two rows in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _total(builder, left, _block_sums(builder, left, *args))

    return RowType(left.lanes, left.lanes)(left, left), emit


@intrinsic
def sum_of_squares(_: Any, row: Any) -> Any:
    """Returns `lane_dot(row, row)`, but adds the blocks in an order that may round differently."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _total(builder, row, _block_sums(builder, row, args[0], args[0], first=0))

    return RowType(row.lanes, row.lanes)(row), emit


@intrinsic
def two_dots(_: Any, row: Any, first: Any, second: Any) -> Any:
    """Returns the row's dot products with two others, sharing the instructions that sum them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one, other = (_block_sums(builder, row, args[0], arg) for arg in args[1:])
        sums = builder.fadd(
            _factors(builder, row.lanes, one, [0, 8, 1, 9, 4, 12, 5, 13], other),
            _factors(builder, row.lanes, one, [2, 10, 3, 11, 6, 14, 7, 15], other),
        )
        sums = add_halves(builder, add_halves(builder, sums))
        both = [_factors(builder, row.lanes, sums, [place]) for place in (0, 1)]
        return two_numbers(context, builder, signature, both)

    return types.UniTuple(RowType(row.lanes, row.lanes), 2)(row, row, row), emit
