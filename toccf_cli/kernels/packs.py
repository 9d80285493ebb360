"""Lays out several SGD fits side by side, so that one SIMD instruction serves them all.

Each fit (one setting of the parameters) is a lane, and the lanes that train together are a pack. A
pack's row holds factor 0 of every lane, then factor 1, and so on. `Numbers` hold one float for each
lane.

A fit must give the same bits in a pack of any size, so the compiler may not choose which
multiplications to fuse with additions. Only explicit calls such as `fma` and `fms` are fused.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, intrinsic
from toccf_cli.kernels.processor import has_feature
from toccf_cli.kernels.vectors import as_table, pieces_as, prefetch_row, widest

Numbers = Any  # exists in compiled code only

PACK_LANES = 4
_FACTORS = 4  # one LLVM vector of a full pack holds this many factors of every lane
_MOST_FACTORS = 24  # beyond this, a step's rows do not fit even in AVX-512's registers
_INT = ir.IntType(32)


class PackTable(NamedTuple):
    """Holds a pack's rows, for kernels to `load`. If `blocks` is empty, each row is `Numbers`."""

    values: NDArray[np.float32]
    blocks: tuple[int, ...]  # a zero per 8 floats of a row, so the Numba type holds the width
    lanes: tuple[int, ...]  # a zero per lane, so the Numba type holds the number of lanes


def most_lanes(d: int) -> int:
    """Returns how many fits with `d` factors can share a pack on this CPU."""
    return PACK_LANES if d <= _MOST_FACTORS and has_feature("avx2") else 1


def fewest_lanes() -> int:
    """Returns how many fits it takes for a pack to be quicker than one fit after another.

    With AVX2's 16 registers, a pack's rows spill to memory, which two fits do not make up for.
    """
    return 2 if has_feature("avx512f") else 3


def _lanes_for(parts: Sequence[Any]) -> tuple[int, ...]:
    """Returns `PackTable.lanes` for one lane or a full pack. Spare lanes stay zero."""
    return (0,) * (1 if len(parts) == 1 else PACK_LANES)


def pack_rows(matrices: Sequence[NDArray[Any]]) -> PackTable:
    """Interleaves one matrix for each lane into a table."""
    (rows, d), lanes = matrices[0].shape, _lanes_for(matrices)
    width = -(-d // _FACTORS) * _FACTORS * len(lanes)
    table = PackTable(*as_table(np.broadcast_to(np.float32(0), (rows, width))), lanes)
    for lane, matrix in enumerate(matrices):
        lane_of(table, lane, d)[:] = matrix
    return table


def pack_numbers(vectors: Sequence[NDArray[Any]]) -> PackTable:
    """Interleaves one vector for each lane into a table."""
    lanes = _lanes_for(vectors)
    values = np.zeros((len(vectors[0]), len(lanes)), np.float32)
    for lane, vector in enumerate(vectors):
        values[:, lane] = vector
    return PackTable(values, (), lanes)


def lane_of(table: PackTable, lane: int, d: int) -> NDArray[np.float32]:
    """Returns a view of one lane's vector, or of its matrix, which has `d` columns."""
    if not table.blocks:
        return table.values[:, lane]
    return table.values[:, lane :: len(table.lanes)][:, :d]


@inlined
def prefetch_item(factors: PackTable, bias: PackTable, item: np.uint32) -> None:
    """Starts to fetch an item's factors and biases into the cache."""
    prefetch_row(factors, item)
    if len(bias.lanes) > 1:  # one lane's biases stay in the cache
        prefetch_row(bias, item)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emits a * b + c, which is rounded once on a CPU that has FMA, and twice on any other."""
    prototype = ir.FunctionType(a.type, [a.type] * 3)
    name = f"llvm.fmuladd.v{a.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [a, b, c])


def _piecewise(combine: Callable[..., Any], *operands: Any) -> Any:
    """Builds an intrinsic that applies `combine` to each LLVM vector of its operands."""
    row = widest(*operands)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert row
        pieces = zip(*(pieces_as(builder, row, arg) for arg in args), strict=True)
        return cgutils.make_anonymous_struct(
            builder, [combine(builder, *piece_args) for piece_args in pieces]
        )

    return row and (row(*operands), emit)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Returns c + a * b, fused."""
    return _piecewise(emit_fma, a, b, c)


@intrinsic
def fms(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Returns c - a * b, fused."""
    return _piecewise(lambda builder, a, b, c: emit_fma(builder, builder.fneg(a), b, c), a, b, c)


@intrinsic
def shrunk(_: Any, row: Any, share: Any) -> Any:
    """Returns row - share * row, fused."""
    return _piecewise(lambda builder, x, k: emit_fma(builder, builder.fneg(k), x, x), row, share)


def _where_below(builder: Any, x: Any, limit: Any, below: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, limit), below, otherwise)


@intrinsic
def where_below(_: Any, row: Any, limit: Any, below: Any, otherwise: Any) -> Any:
    """Returns `np.where(row < limit, below, otherwise)`."""
    return _piecewise(_where_below, row, limit, below, otherwise)


def _limited(builder: Any, comparison: str, x: Any, limit: Any) -> Any:
    """Emits x where the comparison with the limit holds, and the limit elsewhere or for NaN."""
    return builder.select(builder.fcmp_ordered(comparison, x, limit), x, limit)


def _clip(builder: Any, x: Any, low: Any, high: Any) -> Any:
    return _limited(builder, "<", _limited(builder, ">", x, low), high)


@intrinsic
def clip(_: Any, row: Any, low: Any, high: Any) -> Any:
    """Returns `np.clip(row, low, high)`, except that NaN becomes `low`."""
    return _piecewise(_clip, row, low, high)


def two_numbers(context: Any, builder: Any, signature: Any, vectors: list[Any]) -> Any:
    """Emits a tuple of two `Numbers` from two LLVM vectors."""
    rows = [cgutils.make_anonymous_struct(builder, [vector]) for vector in vectors]
    return context.make_tuple(builder, signature.return_type, rows)


def _clipped_indices(builder: Any, places: Any, last: Any) -> Any:
    """Turns floats into indices from 0 to `last`. Clipping is rare, so it sits behind a branch."""
    first, lanes = places.type(None), places.type.count
    whole, mask = ir.VectorType(_INT, lanes), ir.IntType(lanes)
    indices = cgutils.alloca_once_value(builder, builder.fptosi(places, whole))
    beyond = builder.fcmp_unordered("<", places, first), builder.fcmp_unordered(">", places, last)
    outside = builder.bitcast(builder.or_(*beyond), mask)
    with builder.if_then(cgutils.is_not_null(builder, outside), likely=False):
        builder.store(builder.fptosi(_clip(builder, places, first, last), whole), indices)
    return builder.load(indices)


@intrinsic
def look_up(_: Any, pairs: Any, places: Any, last: Any) -> Any:
    """Returns the two columns of `pairs[int(clip(place, 0, last))]`, for each lane's place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(pairs)(context, builder, args[0]).data
        start = builder.bitcast(data, ir.ArrayType(ir.FloatType(), 2).as_pointer())
        indices = _clipped_indices(builder, *(pieces_as(builder, places, a)[0] for a in args[1:]))
        columns = [places.pieces[0](None)] * 2
        for lane in map(_INT, range(places.lanes)):
            index = builder.zext(builder.extract_element(indices, lane), ir.IntType(64))
            for column in (0, 1):
                value = builder.load(builder.gep(start, [index, _INT(column)]))
                columns[column] = builder.insert_element(columns[column], value, lane)
        return two_numbers(context, builder, signature, columns)

    return types.UniTuple(places, 2)(pairs, places, types.float32), emit
