"""This module holds the array types, and the one way in which the package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from gate_runner import __version__
from gate_runner._runtime.compiling import KERNELS

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache notices a change to a kernel's own file, and no other. Raise this when `compiled` changes, or a
# constant that a kernel imports: tests/_runtime/test_kernel_cache.py lists those.
_CACHE_VERSION = 2

# Freeing one large block raises glibc's thresholds for handing memory back to the kernel (see mallopt(3)). Without it,
# each batch's arrays are faulted in afresh, and `lab` takes about a fifth more processor time. It is never touched.
np.empty(31 * 1024**2, np.uint8)


def median(values: Floats) -> Floats:
    """Return the median along the last axis. On arrays as small as a market's row, `np.median` is much slower."""
    ordered = np.sort(values, axis=-1)
    count = values.shape[-1]
    middle: Floats = (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
    return middle


def frozen_grid(values: Floats) -> Floats:
    """Return `values` as a contiguous, read-only array. Numba compiles a kernel anew for each other kind of array."""
    view = np.ascontiguousarray(values).view()
    view.setflags(write=False)
    return view


def compiled(function: Function) -> Function:
    """Compile a `function` without fast-math, so that every sum keeps the order in which it is written.

    A kernel must call no kernel of another file, or its cached code could go stale. To compile quickly, it should be
    handed its arrays and not fill them with `np.zeros` or `np.full`. To assign one array to another costs seconds.
    """
    # Numba names the cache's files by this. Another release's could name a class that is gone, and fail to load.
    function.__qualname__ = f"{function.__name__}.{__version__}.v{_CACHE_VERSION}"
    try:
        kernel = numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # No folder for the cache can be written to, so each process compiles for itself.
        kernel = numba.njit(function, nogil=True, error_model="numpy")
    KERNELS.append(kernel)
    return cast(Function, kernel)
