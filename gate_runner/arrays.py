"""Array types, and the one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from gate_runner.kernel_cache import enable_caching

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


def compiled(function: Function) -> Function:
    """Compile without fast-math, so that every sum keeps the order in which it is written."""
    kernel = numba.njit(nogil=True, error_model="numpy")(function)
    enable_caching(kernel, function)
    return cast(Function, kernel)
