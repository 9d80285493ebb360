"""Lets kernels hold a row of float32 factors as one value in SIMD registers.

Numba's array expressions allocate, and its loops over twenty floats spend their time on set-up. A
row here has its width in its type, so `k * v + g * z` is a few instructions. A row is made of one
or more LLVM vectors, called pieces, which LLVM splits further to fit the CPU's registers.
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

BLOCK = 8  # rows are padded with zeros to a multiple of this many floats
_PIECE = 16  # the most floats in one LLVM vector
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_FUSABLE = ("contract",)
# Numba lets LLVM fuse a multiplication into an addition if it has no fast-math flags. Setting this
# flag, which has no effect on a multiplication, prevents that.
UNFUSED = ("arcp",)


class Table(NamedTuple):
    """Holds a matrix whose rows kernels can `load` and `store`."""

    values: NDArray[np.float32]
    blocks: tuple[int, ...]  # a zero per BLOCK floats of a row, so the Numba type holds the width


def padded_width(d: int) -> int:
    """Rounds `d` up to a multiple of BLOCK."""
    return -(-d // BLOCK) * BLOCK


def as_table(matrix: NDArray[Any]) -> Table:
    """Returns a padded copy of the matrix that starts on a cache line."""
    rows, d = matrix.shape
    width = padded_width(d)
    memory = np.zeros(rows * width + CACHE_LINE // 4, np.float32)
    first = -memory.ctypes.data % CACHE_LINE // 4
    values = memory[first : first + rows * width].reshape(rows, width)
    values[:, :d] = matrix
    return Table(values, (0,) * (width // BLOCK))


class RowType(types.Type):  # type: ignore[misc]
    """Describes a row to Numba. `lanes` counts the fits that share it in `packs.py`, or is 0."""

    def __init__(self, width: int, lanes: int) -> None:
        self.width, self.lanes = width, lanes
        # Rows of 24 floats may start in the middle of a cache line, which makes wide loads slow.
        piece = BLOCK if width == _PIECE + BLOCK else _PIECE
        self.offsets = range(0, width, piece)
        sizes = [min(piece, width - offset) for offset in self.offsets]
        self.pieces = [ir.VectorType(_FLOAT, size) for size in sizes]
        super().__init__(f"Row{width}x{lanes}")


@register_model(RowType)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: RowType) -> None:
        super().__init__(manager, row, ir.LiteralStructType(row.pieces))


def _row_of(table: Any) -> RowType:
    lanes = len(table[2]) if len(table) > 2 else 0  # only `packs.PackTable` has that field
    return RowType(len(table[1]) * BLOCK or lanes, lanes)


def split(builder: Any, row: Any) -> list[Any]:
    """Returns the LLVM vectors that make up a row."""
    return [builder.extract_value(row, index) for index in range(len(row.type.elements))]


def _pointers(context: Any, builder: Any, signature: Any, args: Any, offsets: range) -> list[Any]:
    """Returns the addresses at `offsets` floats into a row. `args` has its table and index."""
    table, width = signature.args[0], _row_of(signature.args[0]).width
    data = context.make_array(table[0])(context, builder, builder.extract_value(args[0], 0)).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(data, [builder.mul(index, index.type(width))])
    return [builder.gep(start, [_INT(offset)]) for offset in offsets]


@intrinsic
def load(_: Any, table: Any, index: Any) -> Any:
    """Returns a row of a table."""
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
    """Writes a row into a table."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _pointers(context, builder, signature, args, _row_of(table).offsets)
        for pointer, piece in zip(pointers, split(builder, args[2]), strict=True):
            builder.store(piece, builder.bitcast(pointer, piece.type.as_pointer()), align=4)

    return types.void(table, index, _row_of(table)), emit


@intrinsic
def prefetch_row(_: Any, table: Any, index: Any) -> Any:
    """Starts to fetch a row of a table into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lines = range(0, _row_of(table).width, CACHE_LINE // 4)
        for pointer in _pointers(context, builder, signature, args, lines):
            emit_prefetch(builder, pointer)

    return types.void(table, index), emit


@intrinsic
def zero_row(_: Any, table: Any) -> Any:
    """Returns a row of zeros as wide as the table's rows."""
    row = _row_of(table)
    return row(table), lambda context, *_: context.get_constant_null(row)


def shuffle(builder: Any, vector: Any, places: list[int], second: Any = None) -> Any:
    """Picks the floats at `places` from an LLVM vector, followed by `second` if it is given."""
    mask = ir.Constant(ir.VectorType(_INT, len(places)), places)
    return builder.shuffle_vector(vector, second or vector, mask)


def add_halves(builder: Any, vector: Any) -> Any:
    """Adds the upper half of an LLVM vector to its lower half."""
    places = list(range(vector.type.count))
    half = len(places) // 2
    low, high = shuffle(builder, vector, places[:half]), shuffle(builder, vector, places[half:])
    return builder.fadd(low, high)


def partial_sums(builder: Any, left: Any, right: Any) -> Any:
    """Returns one block of floats that add up to the dot product, summed as a tree for speed."""
    pairs = zip(split(builder, left), split(builder, right), strict=True)
    terms = [builder.fmul(x, y, flags=_FUSABLE) for x, y in pairs]
    while len(terms) > 1 or terms[0].type.count > BLOCK:
        first = terms.pop(0)
        if terms and terms[0].type == first.type:
            terms.append(builder.fadd(first, terms.pop(0), flags=_FUSABLE))
        else:
            terms.append(add_halves(builder, first))
        terms.sort(key=lambda term: -term.type.count)
    return terms[0]


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """Returns the dot product of two rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = partial_sums(builder, *args)
        while sums.type.count > 1:
            sums = add_halves(builder, sums)
        return builder.extract_element(sums, _INT(0))

    return types.float32(left, left), emit


def widest(*operands: Any) -> RowType | None:
    """Returns the widest operand's row type, or None if `pieces_as` cannot widen the others."""
    rows = [operand for operand in operands if isinstance(operand, RowType)]
    row = max(rows, key=lambda row_type: row_type.width, default=None)
    if row is None or not set(operands) <= {row, RowType(row.lanes or 1, row.lanes), types.float32}:
        return None
    return row


def pieces_as(builder: Any, row: RowType, operand: Any) -> list[Any]:
    """Returns an operand as pieces of `row`, repeating a float32 or a number per lane to fit."""
    if operand.type == _FLOAT:
        unit = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), operand, _INT(0))
    elif list(operand.type.elements) == row.pieces:
        return split(builder, operand)
    else:
        (unit,) = split(builder, operand)
    places = [place % unit.type.count for place in range(_PIECE)]
    return [shuffle(builder, unit, places[: piece.count]) for piece in row.pieces]


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Teaches Numba `left <operation> right`, where one is a row and the other may be a float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row, combine = signature.return_type, getattr(builder, instruction)
        flags = UNFUSED if row.lanes and instruction == "fmul" else _FUSABLE
        pairs = zip(*(pieces_as(builder, row, arg) for arg in args), strict=True)
        return cgutils.make_anonymous_struct(
            builder, [combine(x, y, flags=flags) for x, y in pairs]
        )

    type_callable(operation)(lambda _: lambda left, right: widest(left, right))
    for operands in (RowType, RowType), (types.float32, RowType), (RowType, types.float32):
        lower_builtin(operation, *operands)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
