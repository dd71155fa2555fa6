"""Sums in row order. Polars' grouped sums differ from run to run in their last bits; a score must not."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.plans import frozen


def by_runs(kernel: Callable[..., None], key: pl.Expr, *values: pl.Expr) -> pl.Expr:
    """An expression that `kernel(key, *values, out)` fills, one run of equal keys at a time."""

    def apply(columns: Sequence[pl.Series]) -> pl.Series:
        out = np.empty(len(columns[0]))
        kernel(*map(frozen, columns), out)
        return pl.Series(out)

    return pl.map_batches([key, *values], apply, return_dtype=pl.Float64)


def run_total(values: pl.Expr, key: pl.Expr) -> pl.Expr:
    """On every row, the total of its run of equal keys."""
    return by_runs(_fill_run_totals, key, values)


@compiled
def _fill_run_totals(keys: Integers, values: Floats, totals: Floats) -> None:
    start = 0
    total = 0.0
    for row in range(len(keys)):
        total += values[row]
        if row + 1 == len(keys) or keys[row + 1] != keys[row]:
            for member in range(start, row + 1):
                totals[member] = total
            start = row + 1
            total = 0.0
