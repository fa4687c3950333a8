"""Inner loops over flat, contiguous slices, in the form that LLVM vectorizes.

Rows of a volume are too short to fill vector registers, so these run over whole planes, and reach a
neighbor by a fixed offset.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from stream_lv.core.kernels import compile_kernel, intrinsic

# The minimax polynomial for log2(1 + f) on [0, 1], rescaled to f as a 23-bit whole number.
_SERIES = np.array([1.44196563, -0.70966296, 0.41759630, -0.19627036, 0.04638570])
_C1, _C2, _C3, _C4, _C5 = (_SERIES / 2.0 ** (23 * np.arange(1, 6))).astype(np.float32)


def exact_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but never reordered, so a vector lane and a scalar remainder agree bit for bit."""
    return compile_kernel(function, nogil=True, fastmath=False)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """An exact kernel on scalars that is always inlined, because a call stops a loop from vectorizing."""
    return compile_kernel(function, forceinline=True, fastmath=False)


def make_read_only_view(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would otherwise compile a kernel once for each kind of input."""
    view = array.view()
    view.flags.writeable = False
    return view


@intrinsic
def copy_run(_typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """`target.flat[to:to + count] = source.flat[start:start + count]` for C arrays of one type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to_pointer, from_pointer = (
            builder.gep(
                context.make_array(signature.args[n])(context, builder, values[n]).data, [values[n + 1]]
            )
            for n in (0, 2)
        )
        cgutils.raw_memcpy(builder, to_pointer, from_pointer, values[4], target.dtype.bitwidth // 8)

    return numba.void(target, numba.intp, source, numba.intp, numba.intp), emit


@exact_kernel
def allocate_aligned_zeros(count: int, like: np.ndarray) -> np.ndarray:
    """Zeros of the type of `like` that start on a cache line, where wide loads are twice as fast."""
    padded = np.zeros(count + 64, like.dtype)
    skip = -np.intp(padded.ctypes.data) % 64 // padded.itemsize
    return padded[skip : skip + count]


@exact_kernel
def compute_box_sum(source: np.ndarray, taps: np.ndarray, target: np.ndarray) -> None:
    """`target[n]` is the sum of `source[n + tap]` over the taps, of which the first must be 0."""
    if len(taps) < 3:
        for n in range(len(target)):
            target[n] = source[n]
        done = 1
    elif len(taps) < 7:
        b, c = source[taps[1] :], source[taps[2] :]
        for n in range(len(target)):
            target[n] = source[n] + b[n] + c[n]
        done = 3
    else:
        b, c, d = source[taps[1] :], source[taps[2] :], source[taps[3] :]
        e, f, g = source[taps[4] :], source[taps[5] :], source[taps[6] :]
        for n in range(len(target)):
            target[n] = source[n] + b[n] + c[n] + d[n] + e[n] + f[n] + g[n]
        done = 7
    for tap in range(done, len(taps)):
        b = source[taps[tap] :]
        for n in range(len(target)):
            target[n] += b[n]


@exact_kernel
def make_taps(count: int | np.intp, step: int | np.intp) -> np.ndarray:
    """`count` taps, `step` apart. Pass constants as `np.intp`, or numba compiles once for each."""
    taps = np.empty(count, np.intp)
    for n in range(count):
        taps[n] = n * step
    return taps


@intrinsic
def multiply_add(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in float32, as one instruction on processors that have it."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        real = values[0].type
        fused = builder.module.declare_intrinsic("llvm.fmuladd", [real], ir.FunctionType(real, [real] * 3))
        return builder.call(fused, values)

    return numba.float32(numba.float32, numba.float32, numba.float32), emit


@inline_kernel
def biased_log2(x: np.float32) -> np.float32:
    """127 + log2 of a positive float32, within 3e-5: its exponent bits plus a polynomial in the others."""
    bits = np.float32(x).view(np.int32)
    mantissa = np.float32(np.int32(bits & 0x7FFFFF))
    series = multiply_add(multiply_add(multiply_add(_C5, mantissa, _C4), mantissa, _C3), mantissa, _C2)
    return multiply_add(multiply_add(series, mantissa, _C1), mantissa, np.float32(np.int32(bits >> 23)))
