"""This module computes signals' values over a run of rows: as grids, or as a lazy frame of dates × symbols with a
column for each.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from more_itertools import consume

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner._runtime.plans import deferred
from gate_runner.languages.factor.parser import Part, in_computing_order
from gate_runner.languages.factor.plan import Piece, each_piece
from gate_runner.markets.fields import Fields

KEYS = ("date", "symbol")


def signal_grids(fields: Fields, signals: Sequence[Part], first_row: int, stop_row: int) -> list[Floats]:
    """Return each of `signals` by [row, asset], from `first_row` up to `stop_row` of `fields`, with NaN for a null."""
    grids = [np.empty((stop_row - first_row, fields.assets)) for _ in signals]

    def keep(piece: Piece) -> None:
        _copy_known(piece.grid, grids[piece.position][piece.span.start - first_row :])

    consume(each_piece(fields, signals, range(first_row, stop_row), keep))
    return grids


@compiled
def _copy_known(values: Floats, out: Floats) -> None:
    for row in range(len(values)):
        for asset in range(values.shape[1]):
            out[row, asset] = values[row, asset] if abs(values[row, asset]) < np.inf else np.nan


def signal_frame(
    fields: Fields, signals: Mapping[str, Part], first_row: int, stop_row: int, *, for_user: bool = False
) -> pl.LazyFrame:
    """Return `date`, `symbol` and the grids of the named `signals`. Only those that a query reads are computed.

    A frame `for_user` has real nulls, symbols as text, and no row for an asset that has no close.
    """
    keys = fields.frame((), first_row, stop_row)
    schema = dict(keys.schema) | dict.fromkeys(signals, pl.Float64())

    def computed(columns: Sequence[str]) -> pl.DataFrame:
        names = [name for name in columns if name in signals]
        grids = signal_grids(fields, [signals[name] for name in names], first_row, stop_row)
        values = [pl.Series(name, grid.ravel(), nan_to_null=for_user) for name, grid in zip(names, grids, strict=True)]
        frame = keys.hstack(values)
        if not for_user:
            return frame
        # A row of nulls would give away an asset that lists later.
        listed = frame.filter(np.isfinite(fields.grid("close")[first_row:stop_row]).ravel())
        return listed.with_columns(pl.col("symbol").cast(pl.String))

    steps = "\n".join(part.text for part in in_computing_order(signals.values()))
    return deferred(computed, schema | ({"symbol": pl.String()} if for_user else {}), "signals", steps)
