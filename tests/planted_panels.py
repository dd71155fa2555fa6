"""A made-up panel with all that could break a planted market, or give one away."""

import warnings
from functools import cache

import numpy as np
import polars as pl
from support import SMALL, long_panel

from gate_runner import GateRunnerBenchmark

FIRST = 2_000_000
ROWS = 700
SYMBOLS = [f"REAL{number:02d}" for number in range(12)]
PEG, ORIGINAL, NEAR_COPY, HALTED, LATE, DELISTED = range(6)


@cache
def messy_panel():
    """Every asset drifts up. `coming` is the return two rows later, and `market_cap` follows the real price."""
    random = np.random.default_rng(0)
    shape = (ROWS, len(SYMBOLS))
    returns = 0.002 + 0.01 * random.standard_t(4, shape) + 0.01 * random.standard_normal((ROWS, 1))
    returns[:, PEG] = 1e-4
    returns[:, NEAR_COPY] = returns[:, ORIGINAL] + 1e-5 * random.standard_normal(ROWS)
    returns[400, 7] = 0.8
    close = 50 * (1 + returns).cumprod(axis=0)
    close[300:330, HALTED] = close[:200, LATE] = close[650:, DELISTED] = close[::37, 6] = np.nan
    delisting = np.full(shape, np.nan)
    delisting[649, DELISTED] = -0.9
    panel = long_panel(
        close,
        SYMBOLS,
        open=close * random.uniform(0.995, 1.005, shape),
        high=close * random.uniform(1.005, 1.03, shape),
        low=close * random.uniform(0.99, 0.995, shape),
        volume=np.exp(random.normal(12, 1, shape)),
        coming=np.roll(returns, -2, axis=0),
        market_cap=close * np.arange(1, 13),
        season=np.sin(np.arange(ROWS) / 40)[:, None] + np.zeros(shape),
        delisting_return=delisting,
    )
    sector = pl.col("symbol").replace_strict(SYMBOLS, ["oil", "banks", "food"] * 4)
    return panel.with_columns(sector=sector).fill_nan(None).drop_nulls("close")


def planted(panel=None, **settings):
    with warnings.catch_warnings(action="ignore"):
        return GateRunnerBenchmark(
            data_path=messy_panel() if panel is None else panel, **SMALL | {"plant": "edges"} | settings
        )
