"""How an operator becomes a Polars expression over the dates × symbols frame.

Inside the plan, a null is any value that is not finite. That costs no validity mask, and a kernel reads a column in
place. Arithmetic keeps such a value not finite; every other operator tests for it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner.plans import frozen

NULL = pl.lit(np.nan)


class Call(NamedTuple):
    """One use of an operator in a plan. A *row* is a date of the panel, which is `assets` rows of the frame."""

    inputs: Sequence[pl.Expr]
    days: int  # 0 for an operator that has no window.
    assets: int
    first_row: int  # The frame's, in the panel.
    unread_rows: int  # The frame's first rows, which this call can leave out: only longer lookbacks need them.


Implementation = Callable[[Call], pl.Expr]


def plain(formula: Callable[..., pl.Expr]) -> Implementation:
    """A Polars formula that takes care of nulls itself."""
    return lambda call: formula(*call.inputs)


def guarded(formula: Callable[..., pl.Expr]) -> Implementation:
    """A Polars formula that is made null wherever an input is."""

    def implementation(call: Call) -> pl.Expr:
        are_known = [value.is_finite() for value in call.inputs]
        return pl.when(*are_known).then(formula(*call.inputs).cast(pl.Float64)).otherwise(NULL)

    return implementation


def delayed(call: Call) -> pl.Expr:
    return call.inputs[0].shift(call.days * call.assets, fill_value=np.nan)


def kernel(fill: Callable[..., None], **options: object) -> Implementation:
    """`fill(*grids, out)`, or with a window `fill(*grids, days, first_row, out)`."""
    with_options = partial(fill, **options)
    return lambda call: pl.map_batches(list(call.inputs), partial(_run, with_options, call), return_dtype=pl.Float64)


def _run(fill: Callable[..., None], call: Call, columns: Sequence[pl.Series]) -> pl.Series:
    grids = [frozen(column).reshape(-1, call.assets) for column in columns]
    out = np.empty(grids[0].shape)
    unread = call.unread_rows
    out[:unread] = np.nan
    window = (call.days, call.first_row + unread) if call.days else ()
    fill(*(grid[unread:] for grid in grids), *window, out[unread:])
    return pl.Series(out.ravel())
