"""This module puts a long table's closes in the order in which each can be compared with the one before it."""

from functools import cached_property

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.ingest.long_table import cell_keys, symbols_of

_TICK_ROWS = 20


class Closes:
    """This class holds a long table's positive closes in the order of symbol and date.

    A *place* is an index into them.
    """

    def __init__(self, panel: pl.DataFrame, is_wanted: pl.Expr | bool = True) -> None:
        self.panel = panel
        is_priced = pl.col("close").is_between(0, np.inf, "none") & is_wanted
        priced = panel.select(is_priced).to_series().arg_true().to_numpy()
        keys = cell_keys(panel)[priced]
        order = np.argsort(keys, kind="stable")
        self.rows = priced[order]
        self.keys = keys[order]
        self.values = self.of("close")
        self.assets = self.keys >> 32
        # Each symbol's first place, and then the number of places.
        self.bounds = self.assets.searchsorted(np.arange(len(symbols_of(panel)) + 1))

    def of(self, name: str) -> Floats:
        """Return one of the table's columns by place, with NaN for null."""
        values: Floats = self.panel[name].to_numpy()[self.rows]
        return values

    @cached_property
    def moves(self) -> Floats:
        """Return the log returns by place, with NaN at a symbol's first close."""
        return self.changes(np.log(self.values))

    def changes(self, values: Floats) -> Floats:
        """Return each of the `values` less the one before it, with NaN at a symbol's first close."""
        changes: Floats = np.diff(values, prepend=np.nan)
        changes[self.bounds[self.bounds < len(values)]] = np.nan
        return changes

    def spans(self, places: Integers) -> Integers:
        """Return how many of the table's dates lie from the place before to each of these `places`."""
        after, before = (self._days.searchsorted(self.keys[at] & 0xFFFFFFFF) for at in (places, places - 1))
        spans: Integers = after - before
        return spans

    @cached_property
    def _days(self) -> Integers:
        return np.sort(self.panel["date"].unique().to_physical().to_numpy()).astype(np.int64) + (1 << 30)

    def by_symbol(self, places: Integers | Flags) -> Flags:
        """Return whether each symbol has any of these `places`."""
        found = np.zeros(len(self.bounds) - 1, np.bool_)
        found[self.assets[places]] = True
        return found

    def products(self, steps: Floats) -> Floats:
        """Return the product of each symbol's `steps`, up to and including each place."""
        products = np.ones(len(steps))
        for asset in np.flatnonzero(self.by_symbol(steps != 1)):
            own = slice(*self.bounds[asset : asset + 2])
            products[own] = steps[own].cumprod()
        return products

    def are_on_ticks(self, *, at_start: bool = False) -> Flags:
        """Return whether most of each symbol's last closes, or those `at_start`, are whole cents or whole 64ths."""
        firsts, stops = self.bounds[:-1, None], self.bounds[1:, None]
        places = firsts + np.arange(_TICK_ROWS) if at_start else stops - 1 - np.arange(_TICK_ROWS)
        last = self.values[places.clip(firsts, stops - 1).clip(0, len(self.values) - 1)]
        # Prices below 1 have finer ticks. Yahoo's have single precision.
        grids = (np.where(last < 1, 10_000, 100), 64)
        is_whole = [np.abs(last - (last * ticks).round() / ticks) < 1e-6 + 2e-7 * last for ticks in grids]
        are_whole: Flags = (np.logical_or(*is_whole).mean(axis=1) > 0.75) | (firsts == stops)[:, 0]
        return are_whole

    def by_row(self, factors: Floats) -> pl.Series:
        """Return the `factors` in the table's order, with 1 on the rows that have no close."""
        ordered = np.ones(self.panel.height)
        ordered[self.rows] = factors
        return pl.Series(ordered)

    def row(self, place: int) -> dict[str, object]:
        return self.panel.row(int(self.rows[place]), named=True)

    def placed(self, events: pl.DataFrame) -> pl.DataFrame:
        """Return each event with the `place` of its symbol's first close on or after it. One with no close before it is
        dropped.
        """
        places = self.keys.searchsorted(cell_keys(events))
        assets = events["symbol"].to_physical().to_numpy()
        bounded = places.clip(0, len(self.keys) - 1)
        is_inside = (places == bounded) & (self.assets[bounded] == assets) & ~np.isnan(self.moves[bounded])
        return events.with_columns(place=places).filter(is_inside).sort("place", "date", maintain_order=True)
