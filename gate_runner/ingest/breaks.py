"""This module finds breaks in a symbol's trading: halts that a vendor filled in, and long gaps after which a ticker may
be another's.
"""

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.ingest.actions import ADJUSTED_CLOSE
from gate_runner.ingest.closes import Closes
from gate_runner.ingest.jumps import MAX_HALT_ROWS, MIN_JUMP, usual_moves
from gate_runner.ingest.long_table import Origin
from gate_runner.markets.panel import Market

HALTS_TOLD = "a repeated close with a volume of 0 is a halt, and is read as no price"
# Adjusted closes in single precision repeat only roughly.
_SAME_CLOSE = 1e-6
_LONG_GAP_DAYS = 180
# A price may drift this far in a gap, in deviations, but never by more than this factor.
_MAX_DEVIATIONS = 3
_MAX_DRIFT = 3


def _are_halted(moves: Floats, volumes: Floats, assets: Integers) -> Flags:
    """Return which closes only repeat during a halt. Each argument is by close, sorted by asset and date. `moves` are
    log returns, and NaN at an asset's first.
    """
    # A currency or an index has no volumes at all.
    is_idle = (volumes == 0) & (np.bincount(assets, volumes > 0)[assets] > 0)
    is_halted: Flags = is_idle & (np.abs(moves) < _SAME_CLOSE)
    # A history that starts in a halt has no close of its own before it.
    is_halted[:-1] |= is_idle[:-1] & np.isnan(moves[:-1]) & is_halted[1:]
    return is_halted


def without_halts(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Return a long table with no prices on the rows that repeat a close with a volume of 0."""
    if "volume" not in panel.columns or not (is_idle := panel["volume"] == 0).any():
        return panel
    closes = Closes(panel, pl.col("symbol").is_in(panel["symbol"].filter(is_idle).unique().implode()))
    moves = closes.moves
    if ADJUSTED_CLOSE in panel.columns:
        # A vendor may carry a halted close through a split.
        moves = np.fmin(np.abs(moves), np.abs(closes.changes(np.log(closes.of(ADJUSTED_CLOSE)))))
    rows = closes.rows[_are_halted(moves, closes.of("volume"), closes.assets)]
    if not len(rows):
        return panel
    origin.tell(HALTS_TOLD)
    rows.sort()
    bars = (name for name in ("open", "high", "low", "close", "volume") if name in panel.columns)
    return panel.with_columns(panel[name].clone().scatter(rows, None) for name in bars)


def halted_cells(close: Floats, volume: Floats) -> Flags:
    """Return, by [row, asset], whether the close is a repeated one with a volume of 0."""
    assets, rows = np.nonzero(((close > 0) & (volume == 0).any(axis=0)).T)
    moves = np.diff(np.log(close[rows, assets]), prepend=np.nan)
    moves[1:][assets[1:] != assets[:-1]] = np.nan
    cells = np.zeros(close.shape, np.bool_)
    cells[rows, assets] = _are_halted(moves, volume[rows, assets], assets)
    return cells


def gaps_to_other_levels(market: Market, assets: Integers | None = None) -> list[tuple[int, int, int]]:
    """Return the long gaps that one return should not span, in these `assets` or in all. None depends on a later row.

    Each is an asset, the row of its last close before the gap, and the row of its next, which is at another level.
    """
    gaps = []
    for asset in range(len(market.symbols)) if assets is None else assets.tolist():
        rows = np.flatnonzero(market.close[:, asset] > 0)
        if len(rows) < 2 or rows[-1] - rows[0] < len(rows):
            continue
        moves = np.diff(np.log(market.close[rows, asset]), prepend=np.nan)
        spans = np.diff(rows, prepend=rows[0])
        days = market.dates[rows].astype(np.int64)
        is_very_long = (np.diff(days, prepend=days[0]) > _LONG_GAP_DAYS) & (spans > 2)
        places = np.flatnonzero(((spans > MAX_HALT_ROWS) | is_very_long) & (np.abs(moves) > np.log(MIN_JUMP)))
        drift = usual_moves(moves, np.zeros_like(rows), places) * np.sqrt(spans[places])
        places = places[np.abs(moves[places]) > np.minimum(_MAX_DEVIATIONS * drift, np.log(_MAX_DRIFT))]
        gaps += [(asset, int(rows[place - 1]), int(rows[place])) for place in places]
    return gaps
