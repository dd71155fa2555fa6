"""A market starts as companies with no edge. This module draws their lives, returns, splits and names."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.datasets.desk.draws import FILE_ROWS, WEEK, MarketDraws
from gate_runner.datasets.wild.assets import MomentsAfterBeta
from gate_runner.markets.panel import YEAR

SECTORS = ("Consumer", "Energy", "Financials", "Health", "Industrials", "Materials", "Technology", "Utilities")
QUARTER = 63
# On these rows the company that has fallen most in half a year is delisted, and another one lists soon after.
_REVIEWS = range(130, FILE_ROWS + 2 * YEAR, 30)
_FALL_ROWS = 125
_TICKER_CHANGES = 100
_TAIL = 5  # Student's degrees of freedom.

_FIRST_SYLLABLES = "Al Bel Cor Dun El Fen Gal Hal Ir Jor Kel Lum Mar Nor Or Pel Quin Ros Sol Tor Ul Ver Wes Zen"
_LAST_SYLLABLES = (
    "adin avia brook cast dell eon fort gate holm ion lex mont nova ora pex ridge sira tek vane vio wick worth"
)
_LETTERS = "BCDFGHJKLMPQRSTVWXZ"  # With no vowel and no N, no ticker is read as a missing value or a number.


def invented_names(random: np.random.Generator, count: int) -> list[str]:
    """Return `count` different names, which belong to nobody."""
    names = ["".join(parts) for parts in product(_FIRST_SYLLABLES.split(), _LAST_SYLLABLES.split())]
    return [names[place] for place in random.permutation(len(names))[:count]]


@dataclass(frozen=True, eq=False)
class Companies:
    """These arrays describe a market before any edge is added. Each is by asset, or by [row, asset]."""

    sectors: Integers
    first_rows: Integers
    stop_rows: Integers  # The row after the last close.
    values: Floats  # The market value at the listing.
    levels: Floats  # The price at the listing, near which splits keep it.
    spreads: Floats  # In basis points.
    returns: Floats  # With dividends.
    dividends: Floats  # As a share of the price before it.
    splits: Floats  # New shares for each old one: 1 where there is no split.
    turnover: Floats  # The share of the company that is traded.
    risks: MomentsAfterBeta  # Its alphas are 0.
    securities: pl.DataFrame  # A row for each listing and each change of ticker, which is a number here.
    tickers: pl.Series  # By number.

    @property
    def count(self) -> int:
        return len(self.sectors)

    @cached_property
    def is_listed(self) -> Flags:
        rows = np.arange(len(self.returns))[:, None]
        return (rows >= self.first_rows) & (rows < self.stop_rows)

    def growth(self, returns: Floats) -> Floats:
        """Return what 1 has grown to since each listing, with these `returns`, or NaN where there is no listing."""
        moves = np.where(np.arange(len(returns))[:, None] > self.first_rows, returns.clip(-0.5, 0.5), 0)
        return np.where(self.is_listed, (1 + moves).cumprod(axis=0), np.nan)

    def prices(self, returns: Floats) -> pl.DataFrame:
        """Return the clean table of prices that these `returns` give. Its `growth` is in no file."""
        growth = self.growth(returns)
        kept = growth * (1 - self.dividends).cumprod(axis=0)
        shares = self.splits.cumprod(axis=0) * (self.values / self.levels)
        value = kept * self.values
        grids = {"close": value / shares, "volume": self.turnover * shares, "market_value": value, "growth": growth}
        rows, assets = np.nonzero(self.is_listed)
        return pl.DataFrame(
            {"known": rows, "key": assets} | {name: grid[self.is_listed] for name, grid in grids.items()}
        )

    def actions(self, prices: pl.DataFrame) -> pl.DataFrame:
        """Return the splits, the dividends that these `prices` pay, and each delisting on the day after it."""
        rows, assets = prices["known"].to_numpy(), prices["key"].to_numpy()
        paid, split = self.dividends[rows, assets], self.splits[rows, assets]
        amounts = {"split": (split != 1, split), "dividend": (paid > 0, prices["close"].to_numpy() * paid / (1 - paid))}
        parts = [
            pl.DataFrame({"known": rows[happens], "key": assets[happens], "action": name, "amount": amount[happens]})
            for name, (happens, amount) in amounts.items()
        ]
        (ended,) = np.nonzero(self.stop_rows < len(self.returns))
        parts.append(pl.DataFrame({"known": self.stop_rows[ended], "key": ended, "action": "delisted", "amount": 0.0}))
        return pl.concat(parts).sort("known", "key", "action")


def draw_companies(draws: MarketDraws, listed: int) -> Companies:
    """Draw a market in which about so many companies are `listed` at a time."""
    traits, assets, rows = draws.traits(), listed + len(_REVIEWS), draws.rows
    sectors = traits.permutation(assets) % len(SECTORS)
    first_rows = np.append(np.zeros(listed, np.int64), _REVIEWS + traits.integers(1, _REVIEWS.step, len(_REVIEWS)))
    values = traits.lognormal(21.5, 1.0, assets)
    smallness = 1 - (values.argsort().argsort() + 0.5) / assets
    usual = traits.uniform(0.014, 0.019)
    betas = traits.uniform(0.7, 1.3, assets)
    premium = traits.uniform(0.04, 0.10) / YEAR
    sector_volatility = usual * traits.uniform(0.28, 0.36)

    def by_row(weekly: Floats) -> Floats:
        return weekly.repeat(WEEK, axis=0)[:rows]

    # After the assets' columns come the market's, and then the sectors'.
    shocks = draws.grid("standard_t", assets + 1 + len(SECTORS), _TAIL) * math.sqrt(1 - 2 / _TAIL)
    turbulence = by_row(np.exp(0.15 * draws.drift(assets + 1, 40) - 0.15**2))
    own_volatility = usual * traits.uniform(0.9, 1.1, assets) * turbulence[:, :assets]
    own = own_volatility * shocks[:, :assets]
    market = premium + traits.uniform(0.008, 0.011) * turbulence[:, assets] * shocks[:, assets]
    returns = own + market[:, None] * betas + sector_volatility * shocks[:, assets + 1 :][:, sectors]

    is_payday = (np.arange(rows)[:, None] - first_rows) % QUARTER == traits.integers(1, QUARTER, assets)
    yields = traits.uniform(0.002, 0.008, assets) * (traits.random(assets) < 0.5)
    dividends = is_payday * (np.arange(rows)[:, None] > first_rows) * yields
    swings = 0.3 * by_row(draws.drift(assets, 20)) + 0.25 * draws.grid("standard_normal", assets)
    members = (sectors[:, None] == np.arange(len(SECTORS))).astype(np.float64)
    stop_rows = _stop_rows(own, first_rows)
    spreads = (0.4 * 8**smallness).round(1)
    return Companies(
        sectors,
        first_rows,
        stop_rows,
        values,
        traits.lognormal(3.7, 1.0, assets),
        spreads,
        returns,
        dividends,
        _splits(returns, first_rows, traits.integers(0, QUARTER, assets)),
        0.005 * traits.lognormal(0, 0.4, assets) * np.exp(swings),
        MomentsAfterBeta(np.zeros(returns.shape), premium * betas, own_volatility, members, sector_volatility),
        _securities(draws.traits(), first_rows, np.minimum(stop_rows, rows), sectors, spreads),
        _tickers(draws.traits(), assets + _TICKER_CHANGES),
    )


def _stop_rows(own_returns: Floats, first_rows: Integers) -> Integers:
    stop_rows = np.full(len(first_rows), np.iinfo(np.int32).max, np.int64)
    for row in (row for row in _REVIEWS if row < len(own_returns)):
        is_open = (first_rows <= row - _FALL_ROWS) & (stop_rows > row)
        stop_rows[np.where(is_open, own_returns[row - _FALL_ROWS : row].sum(axis=0), np.inf).argmin()] = row
    return stop_rows


def _splits(returns: Floats, first_rows: Integers, days: Integers) -> Floats:
    """Return splits for companies that look at their price once a quarter, each on its own one of these `days`."""
    rows = np.arange(len(returns))[:, None]
    growth = np.where(rows > first_rows, 1 + returns, 1).cumprod(axis=0)
    splits, shares = np.ones(returns.shape), np.ones(len(days))
    for start in range(0, len(returns), QUARTER):
        (assets,) = np.nonzero(start + days < len(returns))
        price = growth[start + days[assets], assets] / shares[assets]
        ratios = np.where(price > 1.7, 2.0, np.where(price < 0.5, 0.5, 1.0))
        splits[start + days[assets], assets] = ratios
        shares[assets] *= ratios
    return splits


def _securities(
    random: np.random.Generator, first_rows: Integers, stop_rows: Integers, sectors: Integers, spreads: Floats
) -> pl.DataFrame:
    assets = len(first_rows)
    codes = random.choice(900_000, assets, replace=False) + 100_000
    numbers = random.choice(10**9, assets, replace=False)
    endings = random.choice(["Inc", "Corp", "Group", "Holdings", "Ltd"], assets)
    described = pl.DataFrame(
        {
            "id": [f"S{code}" for code in codes],
            "isin": [f"XZ{number:010d}" for number in numbers],
            "name": [f"{name} {ending}" for name, ending in zip(invented_names(random, assets), endings, strict=True)],
            "sector": np.array(SECTORS)[sectors],
            "spread_bps": spreads,
        }
    )
    known = np.append(first_rows, random.choice(np.arange(1, _REVIEWS.stop), _TICKER_CHANGES, replace=False))
    key = np.append(np.arange(assets), random.permutation(assets)[:_TICKER_CHANGES])
    is_change = np.arange(len(key)) >= assets
    rows = pl.DataFrame({"known": known, "key": key, "ticker": np.arange(len(key))}).hstack(described[key])
    return rows.filter((known >= first_rows[key] + is_change) & (known < stop_rows[key])).sort("known", "key")


def _tickers(random: np.random.Generator, count: int) -> pl.Series:
    places = np.unravel_index(random.choice(len(_LETTERS) ** 4, count, replace=False), (len(_LETTERS),) * 4)
    return pl.Series("ticker", ["".join(_LETTERS[place] for place in own) for own in zip(*places, strict=True)])
