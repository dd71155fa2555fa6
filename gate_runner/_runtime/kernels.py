"""Array types, the one way in which this package compiles a loop, and a cache of compiled code whose faults cost only
the time to compile again.
"""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, serialize, sigutils
from numpy.typing import NDArray


class _CheckedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Damaged machine code would still load, and then crash or give wrong numbers."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(content), content

    def rebuild(self, target_context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, content = entry
        if zlib.crc32(content) != checksum:
            raise ValueError("the cached code is damaged")
        return super().rebuild(target_context, pickle.loads(content))


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CheckedCode

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Unpickling damaged bytes can raise anything.
        with suppress(Exception):
            compiled = super().load_overload(signature, target_context)
            if compiled is None or compiled.signature.args == tuple(sigutils.normalize_signature(signature)[0]):
                return compiled
        # Saving reads the index first, so a damaged one must go.
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def enable_caching(kernel: Any, function: Callable[..., Any]) -> None:
    # Where neither the package nor the user's cache folder is writable, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        # This is all that Numba's `enable_caching` does, but it offers no choice of class.
        kernel._cache = _ForgivingCache(function)


Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])

# Freeing one large block raises glibc's thresholds for handing memory back to the kernel (see mallopt(3)).
# Without it, each batch's arrays are faulted in afresh, which costs more than filling them. The block is never touched.
np.empty(31 * 1024**2, np.uint8)


def median(values: Floats) -> Floats:
    """Along the last axis. On arrays as small as a market's row, `np.median` is several times slower."""
    ordered = np.sort(values, axis=-1)
    count = values.shape[-1]
    middle: Floats = (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
    return middle


def frozen_grid(values: Floats) -> Floats:
    """A contiguous, read-only view or copy of `values`. Numba compiles a kernel anew for each other kind of array."""
    view = np.ascontiguousarray(values).view()
    view.setflags(write=False)
    return view


def compiled(function: Function) -> Function:
    """Compile without fast-math, so that every sum keeps the order in which it is written."""
    kernel = numba.njit(nogil=True, error_model="numpy")(function)
    enable_caching(kernel, function)
    return cast(Function, kernel)
