"""Rows of float32 factors as values in SIMD registers, for use inside kernels.

Numba's own array expressions allocate, and its loops over twenty floats spend their time on
set-up. A row here has its width in its type, so `k * v + g * z` is a few instructions.
LLVM splits them to fit whatever CPU it compiles for.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import intrinsic
from toccf_cli.kernels.processor import CACHE_LINE, emit_prefetch

Row = Any  # exists in compiled code only

_BLOCK = 8  # rows are padded with zeros to a multiple of this many floats
_PIECE = 16  # the most floats in one LLVM vector
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_FUSABLE = ("contract",)


class Table(NamedTuple):
    """A matrix whose rows kernels can `load` and `store`."""

    values: NDArray[np.float32]
    blocks: tuple[int, ...]  # only its length matters: that puts the width into the Numba type


def padded_width(d: int) -> int:
    return -(-d // _BLOCK) * _BLOCK


def as_table(matrix: NDArray[Any]) -> Table:
    """A padded copy that starts on a cache line."""
    rows, d = matrix.shape
    width = padded_width(d)
    memory = np.zeros(rows * width + CACHE_LINE // 4, np.float32)
    first = -memory.ctypes.data % CACHE_LINE // 4
    values = memory[first : first + rows * width].reshape(rows, width)
    values[:, :d] = matrix
    return Table(values, (0,) * (width // _BLOCK))


class _RowType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        # Rows of 24 start mid-line, where a piece of 16 costs more than the instruction it saves.
        piece = _BLOCK if width == _PIECE + _BLOCK else _PIECE
        self.offsets = range(0, width, piece)
        sizes = [min(piece, width - offset) for offset in self.offsets]
        self.pieces = [ir.VectorType(_FLOAT, size) for size in sizes]
        super().__init__(f"Row{width}")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: _RowType) -> None:
        super().__init__(manager, row, ir.LiteralStructType(row.pieces))


def _row_of(table: Any) -> _RowType:
    return _RowType(len(table[1]) * _BLOCK)


def _split(builder: Any, row: Any) -> list[Any]:
    return [builder.extract_value(row, index) for index in range(len(row.type.elements))]


def _pointers(context: Any, builder: Any, signature: Any, args: Any, offsets: range) -> list[Any]:
    """Addresses at `offsets` floats along the row that the arguments (table, index) name."""
    table, width = signature.args[0], _row_of(signature.args[0]).width
    data = context.make_array(table[0])(context, builder, builder.extract_value(args[0], 0)).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(data, [builder.mul(index, index.type(width))])
    return [builder.gep(start, [_INT(offset)]) for offset in offsets]


@intrinsic
def load(_: Any, table: Any, index: Any) -> Any:
    row = _row_of(table)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _pointers(context, builder, signature, args, row.offsets)
        pieces = [
            builder.load(builder.bitcast(pointer, piece.as_pointer()), align=4)
            for pointer, piece in zip(pointers, row.pieces, strict=True)
        ]
        return cgutils.make_anonymous_struct(builder, pieces)

    return row(table, index), emit


@intrinsic
def store(_: Any, table: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _pointers(context, builder, signature, args, _row_of(table).offsets)
        for pointer, piece in zip(pointers, _split(builder, args[2]), strict=True):
            builder.store(piece, builder.bitcast(pointer, piece.type.as_pointer()), align=4)

    return types.void(table, index, _row_of(table)), emit


@intrinsic
def prefetch_row(_: Any, table: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lines = range(0, _row_of(table).width, CACHE_LINE // 4)
        for pointer in _pointers(context, builder, signature, args, lines):
            emit_prefetch(builder, pointer)

    return types.void(table, index), emit


@intrinsic
def zero_row(_: Any, table: Any) -> Any:
    row = _row_of(table)
    return row(table), lambda context, *_: context.get_constant_null(row)


def _shuffle(builder: Any, vector: Any, places: list[int], second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(places)), places)
    return builder.shuffle_vector(vector, second or vector, mask)


def _add_halves(builder: Any, vector: Any) -> Any:
    places = list(range(vector.type.count))
    half = len(places) // 2
    low, high = _shuffle(builder, vector, places[:half]), _shuffle(builder, vector, places[half:])
    return builder.fadd(low, high)


def _partial_sums(builder: Any, left: Any, right: Any) -> Any:
    """One block of floats that add up to the dot product, summed as a tree to shorten the wait."""
    pairs = zip(_split(builder, left), _split(builder, right), strict=True)
    terms = [builder.fmul(x, y, flags=_FUSABLE) for x, y in pairs]
    while len(terms) > 1 or terms[0].type.count > _BLOCK:
        first = terms.pop(0)
        if terms and terms[0].type == first.type:
            terms.append(builder.fadd(first, terms.pop(0), flags=_FUSABLE))
        else:
            terms.append(_add_halves(builder, first))
        terms.sort(key=lambda term: -term.type.count)
    return terms[0]


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = _partial_sums(builder, *args)
        while sums.type.count > 1:
            sums = _add_halves(builder, sums)
        return builder.extract_element(sums, _INT(0))

    return types.float32(left, left), emit


@intrinsic
def two_dots(_: Any, row: Any, first: Any, second: Any) -> Any:
    """`dot(row, first), dot(row, second)`, which share the instructions that add them up."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one, other = (_partial_sums(builder, args[0], arg) for arg in args[1:])
        sums = builder.fadd(
            _shuffle(builder, one, [0, 8, 1, 9, 4, 12, 5, 13], other),
            _shuffle(builder, one, [2, 10, 3, 11, 6, 14, 7, 15], other),
        )
        sums = _add_halves(builder, _add_halves(builder, sums))
        both = [builder.extract_element(sums, _INT(place)) for place in (0, 1)]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(types.float32, 2)(row, row, row), emit


def _define(operation: Callable[..., Any], instruction: str, left_type: Any) -> None:
    """Teach Numba `left <operation> row`, where `left` is a row or a float32."""

    def infer(left: Any, right: Any) -> Any:
        expected = right if left_type is _RowType else left_type
        return right if isinstance(right, _RowType) and left == expected else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rights = _split(builder, args[1])
        if left_type is _RowType:
            lefts = _split(builder, args[0])
        else:
            single = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), args[0], _INT(0))
            lefts = [_shuffle(builder, single, [0] * piece.type.count) for piece in rights]
        combine = getattr(builder, instruction)
        pieces = [combine(x, y, flags=_FUSABLE) for x, y in zip(lefts, rights, strict=True)]
        return cgutils.make_anonymous_struct(builder, pieces)

    type_callable(operation)(lambda _: infer)
    lower_builtin(operation, left_type, _RowType)(emit)


_define(operator.add, "fadd", _RowType)
_define(operator.sub, "fsub", _RowType)
_define(operator.mul, "fmul", types.float32)
