"""How this package compiles its numba kernels."""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils

# An intrinsic's first parameter is the compiler's, which its callers do not pass.
intrinsic: Callable[[Any], Callable[..., Any]] = numba.extending.intrinsic

# Sums may be reordered, so that they vectorize. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from stream_lv\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)

NO_CACHE_WARNING = (
    "The compiled kernels cannot be kept, so every start compiles them again. "
    "Set NUMBA_CACHE_DIR to a directory that this account can write to."
)
_UNCACHED_VARIABLE = "STREAM_LV_UNCACHED"
"""Set once `NO_CACHE_WARNING` is logged, in the environment so that child processes do not repeat it."""


def is_cached() -> bool:
    return _UNCACHED_VARIABLE not in os.environ


@cache
def _read_module(path: Path) -> tuple[bytes, frozenset[Path]]:
    """A source file's digest, and the files of this package that its top-level statements import."""
    source = path.read_bytes()
    imported = set()
    for module, names in _IMPORT.findall(source.decode()):
        stem = _PACKAGE_DIRECTORY.joinpath(*module.split("."))
        submodules = [stem / f"{name}.py" for name in re.findall(r"\w+", names)] if stem.is_dir() else []
        imported |= {stem.with_suffix(".py"), stem / "__init__.py", *submodules}
    return hashlib.sha256(source).digest(), frozenset(filter(Path.is_file, imported))


@cache
def _hash_sources(path: Path) -> bytes:
    """A digest of a module's source and that of every module of this package that it depends on."""
    visited, pending = {path}, [path]
    while pending:
        added = _read_module(pending.pop())[1] - visited
        visited |= added
        pending += added
    return hashlib.sha256(b"".join(sorted(_read_module(each)[0] for each in visited))).digest()


def compile_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile on first use with these numba options, and cache on disk if there is a place for that."""
    try:
        dispatcher = numba.njit(cache=True, error_model="numpy", **options)(function)
        # numba stamps a cache with the kernel's own file, but inlines constants and kernels from others.
        if (path := Path(function.__code__.co_filename)).is_relative_to(_PACKAGE_DIRECTORY):
            dispatcher._cache._cache_file._source_stamp = _hash_sources(path)
        return cast(Function, dispatcher)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
    if is_cached():
        os.environ[_UNCACHED_VARIABLE] = "1"
        logging.getLogger(__name__).warning(NO_CACHE_WARNING)
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with fast sums, and release the GIL while running."""
    return compile_kernel(function, nogil=True, fastmath=_FAST_MATH)


@intrinsic
def prefetch(_typing: Any, array: Any, at: Any) -> Any:
    """Ask for `array.flat[at]` to be brought into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        to_read_and_keep = map(cgutils.int32_t, (0, 3, 1))
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind),
            [address, *to_read_and_keep],
        )

    return numba.void(array, numba.uint64), emit
