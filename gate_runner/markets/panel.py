"""A market holds closes, spreads and, maybe, short rates, by date and symbol."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner.markets.grids import MIN_SPREAD_BPS, Axes, spreads_of
from gate_runner.markets.truth import Truth

YEAR = 252
MIN_CUTOFF = 260
_CALENDARS = (12, 52, YEAR, 365)
SPREAD_BOUNDS_BPS = (MIN_SPREAD_BPS, 25.0)
_CELLS_A_DIGEST = 1 << 16

Dates = NDArray[np.datetime64]


@dataclass(frozen=True, eq=False)
class ShortRates:
    """Rates are in percent a year, as known on each date: one column for the base currency, and one for each quote."""

    base: Floats
    quote: Floats

    @cached_property
    def differential(self) -> Floats:
        return self.base - self.quote


class Jump(NamedTuple):
    """A jump is a move of a close that may be a split or a bad price. A position held in session `row` earns it."""

    row: int
    asset: int
    ratio: float  # The close, over the one before it.
    factor: float  # The part of that ratio which is suspect: 0.5 for a 2-for-1 split.
    looks_like: str  # Such as "a 2-for-1 split".


class Delisting(NamedTuple):
    """A delisting's return runs from the last close to what holders got. A position held in session `row` earns it."""

    row: int
    asset: int
    value: float


@dataclass(frozen=True, eq=False)
class Market:
    """A market holds prices and spreads. Every array has a row for each of `dates` and a column for each of `symbols`.

    `close` has the closing prices, and `spread_bps` what a trade pays besides the fee, in basis points. Optional
    `columns` and `features` are further fields by name, and a `truth` lets answers be graded on true Sharpe ratios.

    For a language that takes any panel, `close` is NaN where an asset has none of its own, and `spot` does not apply.
    `spread_bps` is always finite: the last one stands.

    >>> close = np.array([[100.0, 50.0], [110.0, 45.0]])
    >>> market = Market(weekdays("2024-01-01", 2), ("A", "B"), close, spread_bps=np.ones(close.shape))
    >>> market.spot[1].round(2).tolist()
    [0.1, -0.1]
    """

    dates: Dates
    symbols: tuple[str, ...]
    close: Floats
    spread_bps: Floats
    rates: ShortRates | None = None
    first_cutoff: int = MIN_CUTOFF
    # A long panel's other columns, such as `open` and `volume`, by field name: as given, and NaN where not given.
    columns: Mapping[str, Floats] = field(default_factory=dict)
    # A features file's columns, as they were known on each date, and NaN where none was.
    features: Mapping[str, Floats] = field(default_factory=dict)
    # Which of those two hold text. Each of their texts is a whole number, from 0.
    groups: frozenset[str] = frozenset()
    # Each group's texts, by number.
    group_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    # Findings about the data, as sentences for the user. They name no file.
    notes: tuple[str, ...] = ()
    jumps: tuple[Jump, ...] = field(default=(), kw_only=True)
    delistings: tuple[Delisting, ...] = field(default=(), kw_only=True)
    # Where some estimate in `spread_bps` was cut to its upper bound: the estimates with no such bound.
    uncapped_spread_bps: Floats | None = field(default=None, kw_only=True)
    # Each close's level was known on its date. Otherwise it may have been divided by later splits, and tell of them.
    is_as_traded: bool = field(default=True, kw_only=True)
    # By row: the returns to which a portfolio measures beta, with NaN where not known. By default, equal weights'.
    benchmark: Floats | None = field(default=None, kw_only=True)
    truth: Truth | None = None

    @cached_property
    def spot(self) -> Floats:
        """Return each close's return, `c[t]/c[t−1] − 1`, and 0 on the first row."""
        spot = np.zeros(self.close.shape)
        np.divide(self.close[1:], self.close[:-1], out=spot[1:])
        spot[1:] -= 1
        return spot

    @cached_property
    def carry(self) -> Floats:
        """Return the previous row's rate differential, accrued over the calendar days since."""
        carry = np.zeros(self.close.shape)
        if self.rates is not None:
            carry[1:] = self.rates.differential[:-1] / 100 * np.diff(self.dates).astype(np.float64)[:, None] / 365
        return carry

    def spot_deviations(self, length: int, first_end: int, count: int = 1) -> Floats:
        """Return each asset's deviation over `length` spot returns, in `count` windows ending from `first_end` on."""
        deviations = np.zeros((count, len(self.symbols)))
        _fill_deviations(self.spot, length, first_end, deviations, np.zeros(len(self.symbols)))
        return deviations

    def before(self, row: int) -> "Market":
        """Return the market as it was known before a row: with nothing later, and no truth."""
        return Market(
            self.dates[:row],
            self.symbols,
            self.close[:row],
            self.spread_bps[:row],
            None if self.rates is None else ShortRates(self.rates.base[:row], self.rates.quote[:row]),
            columns={name: values[:row] for name, values in self.columns.items()},
            features={name: values[:row] for name, values in self.features.items()},
            groups=self.groups,
            group_labels=self.group_labels,
            jumps=tuple(jump for jump in self.jumps if jump.row < row),
            delistings=tuple(delisting for delisting in self.delistings if delisting.row < row),
            uncapped_spread_bps=None if self.uncapped_spread_bps is None else self.uncapped_spread_bps[:row],
            is_as_traded=self.is_as_traded,
            benchmark=None if self.benchmark is None else self.benchmark[:row],
        )

    def with_flat_spread(self, spread_bps: float | None) -> "Market":
        """Return the market with one spread for every trade, or as it is for None."""
        if spread_bps is None:
            return self
        return replace(self, spread_bps=np.full(self.close.shape, spread_bps), uncapped_spread_bps=None)

    def with_uncapped_spreads(self) -> "Market":
        """Return the market with the spreads that its ranges or volumes imply, however wide."""
        if self.uncapped_spread_bps is None:
            return self
        return replace(self, spread_bps=self.uncapped_spread_bps, uncapped_spread_bps=None)

    def without_jumps(self, jumps: Iterable[Jump] | None = None) -> "Market":
        """Return the market with these suspect jumps undone, by default all. Each changes the rows from its own on."""
        undone = set(self.jumps if jumps is None else jumps)
        if not undone:
            return self
        close = self.close.copy()
        scaled = {name: grid.copy() for name, grid in self.columns.items() if name in ("open", "high", "low", "volume")}
        for jump in sorted(undone):
            for name, grid in {"close": close, **scaled}.items():
                grid[jump.row :, jump.asset] *= jump.factor if name == "volume" else 1 / jump.factor
        left = tuple(jump for jump in self.jumps if jump not in undone)
        return replace(self, close=close, columns={**self.columns, **scaled}, jumps=left)

    def describe(self, jump: Jump) -> str:
        """Return a jump in words: its symbol, date and ratio, and what it looks like."""
        return f"{self.symbols[jump.asset]} on {self.dates[jump.row]} (×{jump.ratio:.3g}, like {jump.looks_like})"

    def content_hash(self) -> str:
        """Return a digest of everything that can reach a brief or a score."""
        digest = hashlib.sha256(json.dumps(self.symbols).encode())
        digest.update(self.dates.astype("<i8").tobytes())
        rates = () if self.rates is None else (self.rates.base, self.rates.quote)
        for values in (self.close, self.spread_bps, *rates):
            _feed(digest, values)
        for kind, grids in (("column", self.columns), ("feature", self.features)):
            for name in sorted(grids):
                digest.update(f"{kind} {name} {name in self.groups}".encode())
                _feed(digest, grids[name])
        if self.delistings:
            digest.update(json.dumps(self.delistings).encode())
        return digest.hexdigest()[:16]


def _feed(digest: "hashlib._Hash", grid: Floats) -> None:
    """Add a `grid` to the `digest`, with one spelling of NaN on every machine. A few rows at a time stay in cache."""
    step = max(1, _CELLS_A_DIGEST // grid.shape[1])
    for first in range(0, len(grid), step):
        values = grid[first : first + step]
        missing = np.isnan(values)
        digest.update(np.ascontiguousarray(np.where(missing, np.nan, values) if missing.any() else values, "<f8").data)


def sessions_a_year(dates: Dates) -> int:
    """Return the calendar that these dates keep: the nearest of monthly, weekly, weekdays and every day."""
    years = float((dates[-1] - dates[0]).astype(np.float64)) / 365.25
    return min(_CALENDARS, key=lambda sessions: abs(sessions - len(dates) / years)) if years else YEAR


def warm_up_rows(calendar: int) -> int:
    """Return the least history before a cutoff, for a calendar of this many sessions a year: about a year."""
    return MIN_CUTOFF if calendar >= YEAR else calendar


@compiled
def _fill_deviations(values: Floats, length: int, first_end: int, deviations: Floats, means: Floats) -> None:
    """Fill in each window's `deviations`. Rows are taken as views, so that the loops over assets are vectorised."""
    for window in range(len(deviations)):
        stop = first_end + window + 1
        squares = deviations[window]
        means[:] = 0.0
        for row in values[stop - length : stop]:
            for asset in range(len(row)):
                means[asset] += row[asset]
        for asset in range(len(means)):
            means[asset] /= length
        for row in values[stop - length : stop]:
            for asset in range(len(row)):
                squares[asset] += (row[asset] - means[asset]) * (row[asset] - means[asset])
        for asset in range(len(means)):
            squares[asset] = np.sqrt(squares[asset] / (length - 1))


def weekdays(first: str, count: int) -> Dates:
    """Return an array of `count` weekdays, from the date `first` or, if that is on a weekend, the Monday after it.

    >>> weekdays("2024-01-05", 2).astype(str).tolist()
    ['2024-01-05', '2024-01-08']
    """
    dates: Dates = np.busday_offset(first, np.arange(count), roll="forward")
    return dates


def market_from_panel(panel: pl.DataFrame, *, any_panel: bool = False) -> Market:
    """Return a market from a long panel: `date, symbol, close`, and maybe `high, low, volume` or `spread_bps`.

    With `any_panel`, it may have holes, and its other columns are kept: numbers, or enums for groups.
    """
    axes = Axes(panel)
    dates = axes.dates
    close = axes.grid(panel["close"])
    others = {name: axes.grid(panel[name]) for name in panel.columns if name not in ("date", "symbol", "close")}
    spreads = spreads_of(close, others)
    market = Market(dates, axes.symbols, close, spreads)
    if others and "spread_bps" not in others and spreads.max() > SPREAD_BOUNDS_BPS[1]:
        market = replace(market, spread_bps=np.minimum(spreads, SPREAD_BOUNDS_BPS[1]), uncapped_spread_bps=spreads)
    if not any_panel:
        return market
    labels = labels_of(panel.select(list(others)))
    first_cutoff = warm_up_rows(sessions_a_year(dates))
    return replace(market, first_cutoff=first_cutoff, columns=others, groups=frozenset(labels), group_labels=labels)


def labels_of(fields: pl.DataFrame) -> dict[str, tuple[str, ...]]:
    """Return the texts of each column that is a group, by number."""
    return {name: tuple(kind.categories) for name, kind in fields.schema.items() if isinstance(kind, pl.Enum)}
