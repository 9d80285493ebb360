"""A strip: 16 float32 values that a kernel holds in vector registers, on any CPU.

Every operation fixes its order of rounding, so a result never depends on how a loop was compiled.
Offsets count elements of a C-contiguous float32 array, whatever its shape, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

STRIP = 16

_VECTOR = ir.VectorType(ir.FloatType(), STRIP)
_INDEX = ir.IntType(32)


class _StripType(types.Type):  # type: ignore[misc]
    pass


_strip = _StripType("strip")
register_model(_StripType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _is_packed(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return (_strip(array, types.intp), emit) if _is_packed(array) else None


def _store(typing: Any, array: Any, offset: Any, strip: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return (types.void(array, types.intp, _strip), emit) if _is_packed(array) else None


def _splat(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), args[0], _INDEX(0))
        return _shuffle(builder, first, [0] * STRIP)

    return _strip(types.float32), emit


def _multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        name = f"llvm.fmuladd.v{STRIP}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _strip(_strip, _strip, _strip), emit


def _element(typing: Any, strip: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float32(_strip, types.intp), emit


def _total(typing: Any, strip: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            low = _shuffle(builder, vector, list(range(half)))
            vector = builder.fadd(low, _shuffle(builder, vector, list(range(half, 2 * half))))
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(_strip), emit


load = intrinsic(_load)  # (array, offset) -> strip
store = intrinsic(_store)  # (array, offset, strip)
splat = intrinsic(_splat)  # (number) -> strip of that number
multiply_add = intrinsic(_multiply_add)  # (a, b, c) -> a * b + c
element = intrinsic(_element)  # (strip, position) -> number
total = intrinsic(_total)  # (strip) -> the sum of its values
