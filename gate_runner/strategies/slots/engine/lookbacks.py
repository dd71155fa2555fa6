"""Tables that answer a lookback of any length with a fixed number of gathers."""

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.strategies.slots.engine.expressions import Columns, Stages, at_least, lookup


class Moments:
    """Of the values that end at `cell`: their deviation, and how far the last is above their mean.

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
        variance = (square_at(left) + square_at(right) - total * mean) / (count - 1)
        self.stages: Stages = [
            [((31 - lowest - zeros) * len(values) + last).alias("right")],
            [(right - reach_back).alias("left")],
            [(sum_at(left) + sum_at(right)).alias("total")],
            [(total / count).alias("mean_offset")],
        ]
        self.above_mean = offset_at(right) - mean
        self._variance = variance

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
        for start, stop, stride in (forwards, backwards):
            total = 0.0
            square = 0.0
            for cell in range(start, stop, stride):
                offset = values[cell] - values[anchor]
                total += offset
                square += offset * offset
                offsets[cell] = offset
                sums[cell] = total
                squares[cell] = square


class Highs:
    """The highest of the `length` values before a cell, from two overlapping power-of-two spans."""

    def __init__(self, values: Floats, shortest: int, longest: int) -> None:
        lowest = shortest.bit_length() - 1
        highest = longest.bit_length() - 1
        tables = []
        highs = values
        for level in range(highest):
            span = 1 << level
            highs = np.concatenate([highs[:span], np.maximum(highs[span:], highs[:-span])])
            if level + 1 >= lowest:
                tables.append(highs)
        self._highs = lookup(np.concatenate(tables))
        self._lowest = lowest
        self._size = len(values)

    def spans(self, length: Integers) -> tuple[Integers, Integers]:
        """What to add to a cell to find the two spans. They depend on the length alone."""
        level = np.log2(length).astype(np.int64)
        near = (level - self._lowest) * self._size - 1
        return near, near - length + (1 << level)

    def highest(self, near: pl.Expr, far: pl.Expr) -> pl.Expr:
        return pl.max_horizontal(self._highs(near), self._highs(far))


def steady_rises(values: Floats, longest: int) -> Floats:
    """By [n − 1, cell]: the largest g for which `value ≥ |the value before| × g` on each of the last n rows."""
    limits = np.full((longest, len(values)), -np.inf)
    _fill_rise_limits(values, limits[0])
    for earlier in range(1, longest):
        np.minimum(limits[0, 1:], limits[earlier - 1, :-1], out=limits[earlier, 1:])
    return limits


@compiled
def _fill_rise_limits(values: Floats, limits: Floats) -> None:
    for cell in range(1, len(values)):
        value = values[cell]
        before = abs(values[cell - 1])
        # The quotient may be a bit or two off. Round prices meet round buffers exactly, so those bits matter.
        limit = value / before
        while before * limit > value:
            limit = np.nextafter(limit, -np.inf)
        while before * np.nextafter(limit, np.inf) <= value:
            limit = np.nextafter(limit, np.inf)
        limits[cell] = limit
