"""This module turns a long table's columns into grids by [row, asset], and finds the spreads that those imply."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner._runtime.plans import frozen
from gate_runner._runtime.threads import in_parallel

DEFAULT_SPREAD_BPS = 5.0
MIN_SPREAD_BPS = 1.0
_MAX_SPREAD_FROM_VOLUME_BPS = 100.0
_USUAL_VOLUME_ROWS = 252
_CELLS_A_BATCH = 1_000_000
# Threads share the pieces of a long table. No two write different values to one place.
_ROWS_A_PIECE = 2_000_000


class Axes:
    """The axes are the dates and the symbols that a long table has, each sorted. The table must have a row."""

    def __init__(self, panel: pl.DataFrame) -> None:
        symbols = panel["symbol"]
        if not isinstance(symbols.dtype, pl.Enum):
            symbols = symbols.cast(pl.Enum(symbols.unique().cast(pl.String)))
        self._names = symbols.dtype.categories.to_list()  # type: ignore[attr-defined]
        self._codes = codes_of(symbols)
        self._days = days_of(panel["date"])
        self._pieces = [slice(first, first + _ROWS_A_PIECE) for first in range(0, len(panel), _ROWS_A_PIECE)]
        self._first_day = int(self._days.min())
        self._has_day = np.zeros(int(self._days.max()) - self._first_day + 1, np.bool_)
        self._has_code = np.zeros(len(self._names), np.bool_)
        marks = self._first_day, self._has_day, self._has_code
        in_parallel(lambda own: _mark(self._days[own], self._codes[own], *marks), self._pieces)

    @cached_property
    def dates(self) -> NDArray[np.datetime64]:
        return (np.flatnonzero(self._has_day) + self._first_day).astype("datetime64[D]")

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(sorted(self._names[code] for code in np.flatnonzero(self._has_code)))

    def grid(self, column: pl.Series) -> Floats:
        """Return a `column` of the table by [row, asset], with NaN where it has no value. No cell may come twice."""
        shape = len(self.dates), len(self.symbols)
        cells = np.empty(shape) if len(column) == shape[0] * shape[1] else np.full(shape, np.nan)
        asset_of = {symbol: asset for asset, symbol in enumerate(self.symbols)}
        assets = np.array([asset_of.get(name, 0) for name in self._names])
        rows = self._has_day.cumsum() - 1
        values = column.to_physical().cast(pl.Float64)

        def scatter(own: slice) -> None:
            _scatter(self._days[own], self._codes[own], self._first_day, rows, assets, frozen(values[own]), cells)

        in_parallel(scatter, self._pieces)
        return cells


def days_of(dates: pl.Series) -> Integers:
    """Return the `dates` as days since 1970."""
    return frozen(dates.to_physical())


def codes_of(symbols: pl.Series) -> Integers:
    """Return an enum's numbers, in one type for all but the widest panels, so that a kernel is compiled once."""
    codes = symbols.to_physical()
    return frozen(codes.cast(pl.UInt16) if codes.dtype == pl.UInt8 else codes)


@compiled
def _mark(days: Integers, codes: Integers, first_day: int, has_day: Flags, has_code: Flags) -> None:
    for index in range(len(days)):
        # To write only what changes keeps threads from fighting over the same memory.
        if not (has_day[days[index] - first_day] and has_code[codes[index]]):
            has_day[days[index] - first_day] = has_code[codes[index]] = True


@compiled
def _scatter(
    days: Integers, codes: Integers, first_day: int, rows: Integers, assets: Integers, values: Floats, cells: Floats
) -> None:
    for index in range(len(days)):
        cells[rows[days[index] - first_day], assets[codes[index]]] = values[index]


def spreads_of(close: Floats, columns: Mapping[str, Floats]) -> Floats:
    """Return each asset's spread, with no upper bound. The last one stands, and it is 0 until the asset lists."""
    if "spread_bps" in columns:
        spreads = columns["spread_bps"].copy()
    elif "high" in columns and "low" in columns:
        with np.errstate(all="ignore"):  # Prices that are not positive are refused later.
            spreads = columns["high"] - columns["low"]
            spreads *= 0.02
            spreads /= close
            spreads *= 10_000
        np.maximum(spreads, MIN_SPREAD_BPS, out=spreads)
    elif "volume" in columns:
        spreads = _from_volumes(close, columns["volume"])
    else:
        spreads = np.full(close.shape, DEFAULT_SPREAD_BPS)
        if not np.isnan(close[0]).any():
            return spreads
    _let_stand(close, spreads)
    return spreads


def _from_volumes(close: Floats, volumes: Floats) -> Floats:
    volume = pl.col("volume")
    usual = volume.rolling_median(_USUAL_VOLUME_ROWS, min_samples=1).over("asset")
    # No volume at all is as illiquid as it gets, even where that is usual (0/0).
    widest = _MAX_SPREAD_FROM_VOLUME_BPS
    spread = (4 / (volume / usual).sqrt()).fill_nan(widest).clip(MIN_SPREAD_BPS, widest)
    spreads = np.empty(close.shape)
    step = max(1, _CELLS_A_BATCH // len(close))
    for first in range(0, close.shape[1], step):
        assets = slice(first, first + step)
        quoted = ~np.isnan(close[:, assets].T)
        own = pl.DataFrame({"asset": np.nonzero(quoted)[0], "volume": volumes[:, assets].T[quoted]}, nan_to_null=True)
        spreads[:, assets].T[quoted] = own.set_sorted("asset").select(spread).to_series().to_numpy()
    return spreads


@compiled
def _let_stand(close: Floats, spreads: Floats) -> None:
    """Carry `spreads` forward in place. An asset that has listed with no spread of its own yet has the default one."""
    latest = np.full(close.shape[1], np.nan)
    for row in range(len(close)):
        for asset in range(len(latest)):
            if not np.isnan(close[row, asset]):
                if not np.isnan(spreads[row, asset]):
                    latest[asset] = spreads[row, asset]
                elif np.isnan(latest[asset]):
                    latest[asset] = DEFAULT_SPREAD_BPS
            spreads[row, asset] = 0.0 if np.isnan(latest[asset]) else latest[asset]
