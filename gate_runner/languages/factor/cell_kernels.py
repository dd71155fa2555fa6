"""These are the operators by cell that need more than one NumPy call. Each takes grids or single numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gate_runner._runtime.kernels import Floats, compiled, frozen_grid

CellFormula = Callable[..., Any]


def guarded(formula: CellFormula) -> CellFormula:
    """Return the `formula`, made null wherever an input is."""

    def guarded_formula(*inputs: Floats) -> Floats:
        result = np.asarray(formula(*inputs), np.float64)
        for values in inputs:
            np.copyto(result, np.nan, where=~np.isfinite(values))
        return result

    return guarded_formula


def divide(x: Floats, y: Floats) -> Floats:
    quotient = np.asarray(x / y)
    np.copyto(quotient, np.nan, where=np.isinf(y))
    return quotient


def if_else(condition: Floats, x: Floats, y: Floats) -> Floats:
    return _by_cell(_chosen, condition, x, y)


def fill_null(x: Floats, y: Floats) -> Floats:
    return np.where(np.isfinite(x), x, y)


def log(x: Floats) -> Floats:
    return _by_cell(_logs, x)


def exp(x: Floats) -> Floats:
    return _by_cell(_exponentials, x)


def power(x: Floats, exponent: Floats) -> Floats:
    return _by_cell(_powers, x, exponent)


def signed_power(x: Floats, exponent: Floats) -> Floats:
    signed: Floats = np.sign(x) * power(np.abs(x), exponent)
    return signed


def _by_cell(kernel: CellFormula, *inputs: Floats) -> Floats:
    shape = np.broadcast(*inputs).shape
    cells = [frozen_grid(values if values.shape == shape else np.full(shape, values)).ravel() for values in inputs]
    result: Floats = kernel(*cells).reshape(shape)
    return result


@compiled
def _chosen(conditions: Floats, x: Floats, y: Floats) -> Floats:
    """Choose `x` or `y` in each cell. `np.where` is several times slower where the choice is hard to predict."""
    out = np.empty(len(x))
    for cell in range(len(x)):
        if_true = x[cell]
        if_false = y[cell]
        chosen = if_true if conditions[cell] != 0 else if_false
        out[cell] = chosen if abs(conditions[cell]) < np.inf else np.nan
    return out


@compiled
def _logs(x: Floats) -> Floats:
    """Return the logarithms, which come from the C library once this is compiled. NumPy's own has other last bits on
    some processors, as has its power.
    """
    logs: Floats = np.log(x)
    return logs


@compiled
def _exponentials(x: Floats) -> Floats:
    out = np.empty(len(x))
    for cell in range(len(x)):
        out[cell] = np.exp(x[cell]) if abs(x[cell]) < np.inf else np.nan
    return out


_MAX_FACTORS = 9


@compiled
def _powers(x: Floats, exponents: Floats) -> Floats:
    """Raise `x` to its `exponents`. Square roots and small whole powers are taken the quick way."""
    out = np.empty(len(x))
    for cell in range(len(x)):
        base = x[cell]
        exponent = exponents[cell]
        if 1 <= exponent <= _MAX_FACTORS and exponent == int(exponent):
            result = base
            for factor in range(2, _MAX_FACTORS + 1):
                result *= base if factor <= exponent else 1.0
        else:
            result = np.sqrt(base) if exponent == 0.5 else base**exponent
        out[cell] = result if abs(base) < np.inf and abs(exponent) < np.inf else np.nan
    return out
