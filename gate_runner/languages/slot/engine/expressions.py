"""The engine's plan is made of these parts: Polars idioms chosen by measurement, lookback tables, and ordered sums.

Polars' grouped sums differ from run to run in their last bits; a score must not.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner._runtime.plans import frozen

# A *stage* is the expressions of one `with_columns`. It can read the columns of the stages before it.
Stages = list[list[pl.Expr]]
Columns = dict[str, NDArray[Any]]


def lookup(table: NDArray[Any]) -> Callable[[pl.Expr], pl.Expr]:
    """Return a table as a function from an expression of positions to an expression of values."""
    return pl.lit(pl.Series(table)).gather


def at_least(values: pl.Expr, least: float) -> pl.Expr:
    """Return the `values`, raised to `least` where they are below it. `clip` is several times slower."""
    return pl.max_horizontal(values, least)


def in_stages(frame: pl.LazyFrame, stages: Stages) -> pl.LazyFrame:
    """Return the `frame` with each stage's columns added. The plan runs as written, so a shared value comes earlier."""
    for stage in stages:
        frame = frame.with_columns(stage)
    return frame


def frame_of(columns: Mapping[str, NDArray[Any]]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, values) for name, values in columns.items()])


# How many floats can lie between a rounded quotient and the largest factor whose rounded product stays within bounds.
_MAX_ERROR = 2


class Moments:
    """This class gives the deviation of the values that end at `cell`, and how far the last is above their mean.

    Both need the columns of `constants`, and then `stages`.

    Plain prefix sums cancel badly on a peg or after a large move. Here, sums run outwards from an anchor *inside*
    the window, relative to the anchor's value: the cell in it whose position has the most trailing zero bits. So a
    flat window gives exactly zero, and no value outside a window affects its result, even in the last bit.
    """

    def __init__(self, values: Floats, shortest: int, longest: int) -> None:
        lowest = (shortest - 1).bit_length() - 1
        highest = (longest - 1).bit_length()
        # A level's anchors are the odd multiples of its reach. One more table has the highest level's even multiples.
        levels = [(1 << level, 1 << level) for level in range(lowest, highest + 1)] + [(1 << highest, 0)]
        offsets = np.empty((len(levels), len(values)))
        sums = np.empty_like(offsets)
        squares = np.empty_like(offsets)
        for table, (reach, first_anchor) in enumerate(levels):
            _fill_outward_sums(values, reach, first_anchor, offsets[table], sums[table], squares[table])

        offset_at = lookup(offsets.ravel())
        sum_at = lookup(sums.ravel())
        square_at = lookup(squares.ravel())
        last = pl.col("cell")
        reach_back = pl.col("reach_back")
        count = pl.col("count")
        left = pl.col("left")
        right = pl.col("right")
        total = pl.col("total")
        mean = pl.col("mean_offset")
        # The highest bit in which a window's two ends differ picks its table.
        zeros = at_least((last - reach_back).xor(last).bitwise_leading_zeros(), 30 - highest)
        self._variance = (square_at(left) + square_at(right) - total * mean) / (count - 1)
        self.stages: Stages = [
            [((31 - lowest - zeros) * len(values) + last).alias("right")],
            [(right - reach_back).alias("left")],
            [(sum_at(left) + sum_at(right)).alias("total")],
            [(total / count).alias("mean_offset")],
        ]
        self.above_mean = offset_at(right) - mean

    def deviation(self, least: float) -> pl.Expr:
        return at_least(self._variance, least * least).sqrt()

    @staticmethod
    def constants(length: Floats) -> Columns:
        return {"reach_back": (length - 1).astype(np.uint32), "count": length}


@compiled
def _fill_outward_sums(
    values: Floats, reach: int, first_anchor: int, offsets: Floats, sums: Floats, squares: Floats
) -> None:
    for anchor in range(first_anchor, len(values), 2 * reach):
        forwards = (anchor, min(anchor + reach, len(values)), 1)
        backwards = (anchor - 1, max(anchor - 1 - reach, -1), -1)
        origin = values[anchor]
        for start, stop, stride in (forwards, backwards):
            total = 0.0
            square = 0.0
            for position in range(start, stop, stride):
                cell = np.uint64(position)  # Unsigned, which spares Numba's test for a negative index.
                offset = values[cell] - origin
                total += offset
                square += offset * offset
                offsets[cell] = offset
                sums[cell] = total
                squares[cell] = square


class Highs:
    """This class gives the highest of the `length` values before a cell, from two overlapping power-of-two spans."""

    def __init__(self, values: Floats, shortest: int, longest: int) -> None:
        lowest = shortest.bit_length() - 1
        highest = longest.bit_length() - 1
        tables = np.empty((highest - lowest + 1, len(values)))
        highs = values
        for level in range(1, highest + 1):
            half = 1 << (level - 1)
            doubled = tables[level - lowest] if level >= lowest else np.empty(len(values))
            doubled[:half] = highs[:half]
            np.maximum(highs[half:], highs[:-half], out=doubled[half:])
            highs = doubled
        self._highs = lookup(tables.ravel())
        self._lowest = lowest
        self._size = len(values)

    def spans(self, length: Integers) -> tuple[Integers, Integers]:
        """Return what to add to a cell to find the two spans. They depend on the length alone."""
        level = np.log2(length).astype(np.int64)
        near = (level - self._lowest) * self._size - 1
        return near, near - length + (1 << level)

    def highest(self, near: pl.Expr, far: pl.Expr) -> pl.Expr:
        return pl.max_horizontal(self._highs(near), self._highs(far))


def steady_rises(values: Floats, longest: int) -> Floats:
    """Return, by [n − 1, cell], the largest g for which `value ≥ |the value before| × g` on each of the last n rows."""
    limits = np.empty((longest, len(values)))
    limits[:, 0] = -np.inf
    _fill_rise_limits(values[:-1], values[1:], limits[0, 1:], limits[0, 1:].view(np.int64))
    for earlier in range(1, longest):
        np.minimum(limits[0, 1:], limits[earlier - 1, :-1], out=limits[earlier, 1:])
    return limits


@compiled
def _fill_rise_limits(befores: Floats, values: Floats, limits: Floats, bits: Integers) -> None:
    """Fill in each exact limit. A quotient may be a bit or two off, and round prices meet round buffers exactly."""
    for cell in range(len(values)):
        limits[cell] = values[cell] / abs(befores[cell])
    # `bits` is a view of `limits`. Floats of one sign are ordered as their bits are, so adding 1 gives a neighbour.
    for cell in range(len(values)):
        up = 1 if bits[cell] >= 0 else -1
        limit = bits[cell] - _MAX_ERROR * up
        for _ in range(2 * _MAX_ERROR):
            limit += up * (abs(befores[cell]) * np.int64(limit + up).view(np.float64) <= values[cell])
        bits[cell] = limit


def by_runs(kernel: Callable[..., None], key: pl.Expr, *values: pl.Expr) -> pl.Expr:
    """Return an expression that `kernel(key, *values, out)` fills, one run of equal keys at a time."""

    def apply(columns: Sequence[pl.Series]) -> pl.Series:
        out = np.empty(len(columns[0]))
        kernel(*map(frozen, columns), out)
        return pl.Series(out)

    return pl.map_batches([key, *values], apply, return_dtype=pl.Float64)


def run_total(values: pl.Expr, key: pl.Expr) -> pl.Expr:
    """Return, on every row, the total of its run of equal keys."""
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
