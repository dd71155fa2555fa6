"""A known market with splits, dividends, halts and delistings, and the table that each vendor would give of it."""

from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl

SPLIT_RATIOS = (2, 3, 7, 1.5, 1.25, 1.1, 0.2)


@dataclass(frozen=True)
class Known:
    """Each grid is by [row, asset], as traded. `close` is NaN where nothing was: unlisted, halted or delisted."""

    dates: np.ndarray
    close: np.ndarray
    volume: np.ndarray
    split: np.ndarray
    dividend: np.ndarray
    is_halted: np.ndarray
    delisting: np.ndarray  # On the row of the last close, and otherwise NaN.

    def before(self, row):
        """The market of a download that was made earlier."""
        return replace(self, **{field.name: getattr(self, field.name)[:row] for field in fields(self)})

    @property
    def standing(self):
        """The closes, repeated through halts."""
        filled = pl.DataFrame(self.close, nan_to_null=True).fill_null(strategy="forward").to_numpy()
        return np.where(self.is_halted, filled, self.close)

    @property
    def previous(self):
        return np.vstack([np.full_like(self.close[:1], np.nan), self.standing[:-1]])

    @property
    def reinvested(self):
        """What a day's dividend multiplies a holding by, if it buys shares at that day's close."""
        return np.nan_to_num(1 + self.dividend / self.close, nan=1)

    @property
    def deducted(self):
        """The same, if it is taken off the close before, as Yahoo and China's exchanges have it."""
        return np.nan_to_num(1 / (1 - self.dividend * self.split / self.previous), nan=1)

    @property
    def worth(self):
        """A holding that started as one share."""
        return self.close * (self.split * self.reinvested).cumprod(axis=0)

    @property
    def money(self):
        return self.close * self.volume


def known_market(seed, rows=400, assets=6):
    """The first asset is halted, the second lists late and the third is delisted. The last never splits or pays."""
    random = np.random.default_rng(seed)
    shape = rows, assets
    split, yields = np.ones(shape), np.zeros(shape)
    for asset in range(assets - 1):
        split[random.choice(np.arange(70, rows - 5), 2, replace=False), asset] = random.choice(SPLIT_RATIOS, 2)
        yields[random.integers(5, 60) :: 63, asset] = random.uniform(0.002, 0.015)
    split[rows // 2, 3] = 2
    is_halted = np.zeros(shape, bool)
    halt = random.integers(30, rows - 60)
    is_halted[halt : halt + random.integers(1, 15), 0] = True
    is_traded = ~is_halted
    is_traded[:40, 1] = is_traded[rows - 50 :, 2] = False
    has_no_action = ~is_traded
    has_no_action[:41, 1] = True
    split[has_no_action], yields[has_no_action] = 1, 0
    moves = random.normal(0, 0.006, (rows, 1)) + random.normal(0, 0.012, shape) - yields
    close = (random.uniform(150, 400, assets) * np.exp(moves.cumsum(axis=0)) / split.cumprod(axis=0)).round(2)
    volume = (random.lognormal(13, 0.3, shape) * split.cumprod(axis=0)).round(-2)
    delisting = np.full(shape, np.nan)
    delisting[rows - 51, 2] = -0.3
    dates = np.busday_offset("2012-01-03", np.arange(rows))
    traded = (np.where(is_traded, grid, np.nan) for grid in (close, volume))
    return Known(dates, *traded, split, (close * yields).round(2), is_halted, delisting)


def later(steps):
    """The product of the steps after each row."""
    return steps.prod(axis=0) / steps.cumprod(axis=0)


def table(known, keys, columns, *, fills_halts=True, symbol="S{}"):
    """A long table, by symbol and date. `keys` head its dates and its symbols."""
    rows, assets = known.close.shape
    frame = pl.DataFrame(
        {
            keys[0]: np.tile(known.dates, assets),
            keys[1]: np.repeat([symbol.format(asset) for asset in range(assets)], rows),
            **{name: grid.T.ravel() for name, grid in columns.items()},
        },
        nan_to_null=True,
    )
    return frame.filter(~np.isnan(known.standing if fills_halts else known.close).T.ravel())


def _bars(known):
    close = known.standing
    width = np.where(known.is_halted, 0, 0.01)
    prices = {"open": 1 + width / 2, "high": 1 + width, "low": 1 - width, "close": 1}
    return {name: (close * ratio).round(2) for name, ratio in prices.items()}, np.nan_to_num(known.volume)


def yfinance(known, auto_adjust=False, actions=True):
    """Prices, volumes and dividends are all adjusted for later splits. Prices have single precision."""
    prices, volume = _bars(known)
    splits, dividends = later(known.split), later(known.deducted)
    columns = {name.title(): grid / splits / (dividends if auto_adjust else 1) for name, grid in prices.items()}
    if not auto_adjust:
        columns["Adj Close"] = prices["close"] / splits / dividends
    columns = {name: grid.astype(np.float32).astype(float) for name, grid in columns.items()}
    columns["Volume"] = (volume * splits).round()
    if actions:
        columns["Dividends"] = (known.dividend / splits).round(6)
        columns["Stock Splits"] = np.where(known.split == 1, 0, known.split)
    return table(known, ("Date", "Ticker"), columns)


def _with_adjusted(known, decimals):
    prices, volume = _bars(known)
    adjusted = {name: (grid / later(known.split * known.reinvested)).round(decimals) for name, grid in prices.items()}
    return prices | {"volume": volume}, adjusted | {"volume": (volume * later(known.split)).round()}


def tiingo(known):
    raw, adjusted = _with_adjusted(known, 10)
    columns = raw | {f"adj{name.title()}": grid for name, grid in adjusted.items()}
    frame = table(known, ("date", "ticker"), columns | {"divCash": known.dividend, "splitFactor": known.split})
    return frame.with_columns(pl.col("date").dt.strftime("%Y-%m-%dT00:00:00.000Z"))


def alpha_vantage(known):
    """Newest first, with four decimals."""
    raw, adjusted = _with_adjusted(known, 4)
    actions = {"dividend_amount": known.dividend, "split_coefficient": known.split}
    return table(known, ("timestamp", "symbol"), raw | {"adjusted_close": adjusted["close"]} | actions).reverse()


def quandl(known):
    """Its WIKI table."""
    raw, adjusted = _with_adjusted(known, 12)
    columns = {name.title(): grid for name, grid in raw.items()}
    columns |= {"Ex-Dividend": known.dividend, "Split Ratio": known.split}
    columns |= {f"Adj. {name.title()}": grid for name, grid in adjusted.items()}
    return table(known, ("Date", "Ticker"), columns).reverse()


def crsp(known):
    """The daily stock file. A day with no trade has its quotes' midpoint as a negative price."""
    prices, volume = _bars(known)
    sign = np.where(known.is_halted, -1, 1)
    growth = known.standing * known.split / known.previous
    columns = {
        "DLSTCD": np.where(np.isnan(known.delisting), np.nan, 552),
        "DIVAMT": np.where(known.dividend > 0, known.dividend * known.split, np.nan),
        "FACPR": np.where((known.split != 1) | (known.dividend > 0), known.split - 1, np.nan).round(5),
        "DLRET": known.delisting,
        "BIDLO": sign * prices["low"],
        "ASKHI": sign * prices["high"],
        "PRC": sign * prices["close"],
        "VOL": volume,
        "RET": (growth * known.reinvested - 1).round(6),
        "CFACPR": later(known.split).round(6),
        "CFACSHR": later(known.split).round(6),
        "OPENPRC": np.where(known.is_halted, np.nan, prices["open"]),
    }
    return table(known, ("date", "PERMNO"), columns, symbol="1000{}").with_columns(
        pl.col("date").dt.strftime("%Y%m%d"),
        pl.col("RET").cast(pl.String).fill_null("C"),
        PERMNO=pl.col("PERMNO").cast(pl.Int64),
        TICKER=pl.lit("SAME"),
    )


def tushare(known, adj=None):
    """`daily` joined to `adj_factor`, or `pro_bar` with adj="qfq". A halt has no row.

    `vol` is in lots of 100 shares, and `amount` in thousands.
    """
    prices, volume = _bars(known)
    steps = known.split * known.deducted
    columns = prices | {"pre_close": known.previous / steps}
    columns = {name: (grid / (later(steps) if adj else 1)).round(2) for name, grid in columns.items()}
    columns |= {"vol": volume / 100, "amount": (known.money / 1000).round(3)}
    columns["adj_factor"] = (12.5 * steps.cumprod(axis=0)).round(4)
    frame = table(known, ("trade_date", "ts_code"), columns, fills_halts=False, symbol="00000{}.SZ")
    return frame.with_columns(pl.col("trade_date").dt.strftime("%Y%m%d")).reverse()


# Each of these shows its closes as they were traded, or how to get them back.
VENDORS = {
    "yfinance": yfinance,
    "yfinance, adjusted": lambda known: yfinance(known, auto_adjust=True),
    "Tiingo": tiingo,
    "Alpha Vantage": alpha_vantage,
    "Quandl": quandl,
    "CRSP": crsp,
    "Tushare": tushare,
}
