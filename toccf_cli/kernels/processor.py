"""Gives kernels the processor controls that Numba lacks: prefetching and the float mode."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, intrinsic

CACHE_LINE = 64  # bytes

_INT = ir.IntType(32)
_BYTES = ir.IntType(8).as_pointer()
# Only x86 is slow on subnormal floats, so elsewhere the float mode is left alone.
_IS_X86 = binding.get_process_triple().startswith("x86_64")
_SUBNORMALS_ARE_ZERO = 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits


def has_feature(name: str) -> bool:
    """Tells whether the CPU that Numba compiles for has a feature. That need not be this CPU."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _call(builder: Any, name: str, pointer: Any, *other_args: Any) -> None:
    """Emits a call to a void LLVM function whose first argument is a pointer."""
    args = [builder.bitcast(pointer, _BYTES), *other_args]
    prototype = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Emits an instruction that starts to fetch the data at `pointer` into the cache."""
    for_reading, nearest_cache, data = _INT(0), _INT(3), _INT(1)
    _call(builder, "llvm.prefetch.p0", pointer, for_reading, nearest_cache, data)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to fetch `array[index]` into the cache. An index out of range does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        emit_prefetch(builder, builder.gep(data, [args[1]]))

    return types.void(array, types.intp), emit


@inlined
def prefetch_run(array: NDArray[Any], index: int) -> None:
    """Starts to fetch 64 four-byte values from `array[index]` on. The CPU fetches the rest."""
    for line in range(4):
        prefetch(array, index + line * (CACHE_LINE // 4))


@intrinsic
def flush_subnormals(_: Any) -> Any:
    """Makes this thread treat subnormal floats as zero, and returns the mode to restore."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _IS_X86:
            return _INT(0)
        slot = cgutils.alloca_once(builder, _INT)
        # This aligns the whole stack frame, where rows too wide for the registers are kept.
        slot.align = CACHE_LINE
        _call(builder, "llvm.x86.sse.stmxcsr", slot)
        mode = builder.load(slot)
        builder.store(builder.or_(mode, _INT(_SUBNORMALS_ARE_ZERO)), slot)
        _call(builder, "llvm.x86.sse.ldmxcsr", slot)
        return mode

    return types.uint32(), emit


@intrinsic
def restore_float_mode(_: Any, mode: Any) -> Any:
    """Restores the float mode that `flush_subnormals` returned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if _IS_X86:
            _call(builder, "llvm.x86.sse.ldmxcsr", cgutils.alloca_once_value(builder, args[0]))

    return types.void(types.uint32), emit
