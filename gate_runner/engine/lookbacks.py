"""Tables that answer a lookback of any length with a fixed number of gathers."""

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, compiled
from gate_runner.engine.tape import lookup


class Moments:
    """Mean and deviation of the `length` values that end at a cell.

    Plain prefix sums cancel badly on a peg or after a large move. Here, sums run outwards from an anchor *inside*
    the window, relative to the anchor's value: the cell in it whose position has the most trailing zero bits. So a
    flat window gives exactly zero, and no value outside a window affects its result, even in the last bit.
    """

    def __init__(self, values: Floats, shortest: int, longest: int) -> None:
        lowest, highest = (shortest - 1).bit_length() - 1, (longest - 1).bit_length()
        # A level's anchors are the odd multiples of its reach. One more table has the highest level's even multiples.
        levels = [(1 << level, 1 << level) for level in range(lowest, highest + 1)] + [(1 << highest, 0)]
        sums, squares = np.empty((2, len(levels), len(values)))
        for table, (reach, first_anchor) in enumerate(levels):
            _fill_outward_sums(values, reach, first_anchor, sums[table], squares[table])

        # The highest bit in which a window's two ends differ picks its table.
        self._widest = 2 << highest
        tables = np.array([max(0, bits.bit_length() - 1 - lowest) for bits in range(self._widest + 1)])
        self._table_start = lookup((tables * len(values)).astype(np.uint32))
        self._anchor_mask = lookup(-np.array([reach for reach, _ in levels], dtype=np.uint32)[tables])
        self._values, self._sums, self._squares = lookup(values), lookup(sums.ravel()), lookup(squares.ravel())

    def stages(self, last: pl.Expr, length: pl.Expr) -> list[list[pl.Expr]]:
        """Steps for `with_columns` that add `anchor`, `mean_offset` (the mean less the anchor) and `deviation`."""
        first, differing = pl.col("first"), pl.col("differing")
        left, right, total = pl.col("left"), pl.col("right"), pl.col("total")
        variance = (self._squares(left) + self._squares(right) - total * pl.col("mean_offset")) / (pl.col("count") - 1)
        return [
            [(last + 1 - length).alias("first"), length.cast(pl.Float64).alias("count")],
            [first.xor(last).clip(upper_bound=self._widest).alias("differing")],
            [
                (self._table_start(differing) + first).alias("left"),
                self._values(last & self._anchor_mask(differing)).alias("anchor"),
            ],
            [(left + (last - first)).alias("right")],
            [(self._sums(left) + self._sums(right)).alias("total")],
            [(total / pl.col("count")).alias("mean_offset")],
            [variance.clip(lower_bound=0.0).sqrt().alias("deviation")],
        ]


@compiled
def _fill_outward_sums(values: Floats, reach: int, first_anchor: int, sums: Floats, squares: Floats) -> None:
    for anchor in range(first_anchor, len(values), 2 * reach):
        for start, stop, step in ((anchor, min(anchor + reach, len(values)), 1), (anchor - 1, anchor - 1 - reach, -1)):
            total = square = 0.0
            for cell in range(start, max(stop, -1), step):
                offset = values[cell] - values[anchor]
                total += offset
                square += offset * offset
                sums[cell], squares[cell] = total, square


class Highs:
    """The highest of the `length` values before a cell, from two overlapping power-of-two spans."""

    def __init__(self, values: Floats, shortest: int, longest: int) -> None:
        lowest, highest = shortest.bit_length() - 1, longest.bit_length() - 1
        tables, highs = [], values
        for level in range(highest):
            span = 1 << level
            highs = np.concatenate([highs[:span], np.maximum(highs[span:], highs[:-span])])
            if level + 1 >= lowest:
                tables.append(highs)
        self._highs = lookup(np.concatenate(tables))
        lengths = np.arange(longest + 1).clip(min=shortest)
        levels = np.log2(lengths).astype(np.int64)
        starts = (levels - lowest) * len(values)
        # Unsigned wrap-around makes these offsets, which may be negative, add up correctly.
        self._near = lookup((starts - 1).astype(np.uint32))
        self._far = lookup((starts - 1 - lengths + (1 << levels)).astype(np.uint32))

    def offsets(self, length: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
        """What to add to a cell to find the two spans. They depend on the length alone."""
        return self._near(length), self._far(length)

    def highest(self, near: pl.Expr, far: pl.Expr) -> pl.Expr:
        return pl.max_horizontal(self._highs(near), self._highs(far))
