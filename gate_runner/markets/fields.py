"""The signal language sees a market as *fields* such as `close`, by [row, asset], with NaN for null.

An asset is *quoted* on a row where it has a close of its own. That close then *stands* for a few rows, so that a
holiday or a short halt does not break a signal. Where no close stands, every field is null.
"""

from collections.abc import Iterable
from copy import copy
from functools import cached_property

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled, frozen_grid
from gate_runner.markets.panel import Market

STANDING_ROWS = 10
_DAY_PRICES = ("open", "high", "low")


class Fields:
    """This class gives a market's fields. Each grid is made when it is first used, and kept."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self.rows, self.assets = market.close.shape
        self._grids: dict[str, Floats] = {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Return the names of the numeric fields and of the groups."""
        carry = () if self.market.rates is None else ("carry",)
        return ("close", "returns", *carry, *self.market.columns, *self.market.features)

    def grid(self, name: str) -> Floats:
        if name not in self._grids:
            self._grids[name] = self._new_grid(name)
        return self._grids[name]

    def with_grid(self, name: str, values: Floats) -> "Fields":
        """Return these fields and one more, such as a program's signal. They share the grids that are already made."""
        extended = copy(self)
        extended._grids = self._grids | {name: values}
        return extended

    def frame(self, names: Iterable[str], first_row: int, stop_row: int) -> pl.DataFrame:
        """Return these fields beside `date` and `symbol`, sorted by both: a date is `assets` rows of the frame."""
        keys = self._keys.slice(first_row * self.assets, (stop_row - first_row) * self.assets)
        return keys.hstack([pl.Series(name, self.grid(name)[first_row:stop_row].ravel()) for name in names])

    @cached_property
    def quoted(self) -> Flags:
        quoted: Flags = ~np.isnan(self.market.close)
        return quoted

    @cached_property
    def last_quoted_rows(self) -> Integers:
        """Return the row on which each asset is sold: that of its last close or, if it has one, of its delisting.

        An asset that is never quoted cannot be bought, so its value does not matter.
        """
        rows: Integers = self.rows - 1 - self.quoted[::-1].argmax(axis=0)
        for delisting in self.market.delistings:
            rows[delisting.asset] = delisting.row
        return rows

    @cached_property
    def last_close(self) -> Floats:
        """Return each asset's latest close on each row, however old it is."""
        return self.market.close if self._is_complete else _carried_forward(self.market.close, self.rows)

    @cached_property
    def spot(self) -> Floats:
        """Return the price's return since its last close, or a delisting's; 0 where there is none."""
        if self._is_complete:
            return self.market.spot
        spot = np.zeros(self.market.close.shape)
        np.divide(self.last_close[1:], self.last_close[:-1], out=spot[1:])
        spot[1:] -= 1
        spot[np.isnan(spot)] = 0.0
        for row, asset, value in self.market.delistings:
            spot[row, asset] = value
        return spot

    @cached_property
    def carry_return(self) -> Floats:
        """Return carry on the session's closing value, so that spot + carry is the total return."""
        return self.market.carry if self.market.rates is None else (1 + self.spot) * self.market.carry

    @cached_property
    def _is_complete(self) -> bool:
        return bool(self.quoted.all())

    @cached_property
    def _keys(self) -> pl.DataFrame:
        symbols = pl.Series("symbol", self.market.symbols, pl.Enum(self.market.symbols))
        dates = pl.Series("date", self.market.dates)
        return dates.to_frame().join(symbols.to_frame(), how="cross", maintain_order="left_right").rechunk()

    def _new_grid(self, name: str) -> Floats:
        market = self.market
        if name == "close":
            return market.close if self._is_complete else _carried_forward(market.close, STANDING_ROWS)
        if name == "returns":
            values = 1 + self.spot if market.rates is None else (1 + self.spot) * (1 + market.carry)
            values -= 1
            values[0] = np.nan
            values[1:][np.isnan(self.last_close[:-1])] = np.nan
        elif name == "carry" and market.rates is not None:
            values = market.rates.differential
        elif name in market.features:
            values = market.features[name]
        elif self._is_complete and not np.isnan(market.columns[name]).any():
            values = market.columns[name]
        elif name in (*_DAY_PRICES, "volume") and name not in market.groups:
            values = np.where(self.quoted, market.columns[name], 0.0 if name == "volume" else self.grid("close"))
        else:
            values = _carried_forward(market.columns[name], STANDING_ROWS)
        if self._is_complete:
            return np.ascontiguousarray(values)
        # This is 0 or NaN, and to subtract it is several times faster than `np.where`.
        nulls: Floats = np.multiply(self.grid("close"), 0, order="C")
        return np.subtract(values, nulls, out=nulls)


def _carried_forward(values: Floats, max_rows: int) -> Floats:
    filled = np.empty(values.shape)
    _fill_forward(frozen_grid(values), max_rows, np.full(values.shape[1], np.nan), np.zeros(values.shape[1]), filled)
    return filled


@compiled
def _fill_forward(values: Floats, max_rows: int, latest: Floats, ages: Floats, filled: Floats) -> None:
    for row in range(len(values)):
        own, out = values[row], filled[row]  # With views, and no branches, the loops are vectorised.
        for asset in range(len(own)):
            ages[asset] = (ages[asset] + 1) * (own[asset] != own[asset])
        for asset in range(len(own)):
            value, earlier = own[asset], latest[asset]
            latest[asset] = value if value == value else earlier
        for asset in range(len(own)):
            value = latest[asset]
            out[asset] = value if ages[asset] <= max_rows else np.nan
