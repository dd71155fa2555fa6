"""This module takes the levels out of prices that were adjusted backwards.

Such a close was divided by every later split, so a low one tells that the stock will rise and split. A random factor
for each symbol would leave that in. Starting every symbol at 1 does not.
"""

import re
from dataclasses import replace

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.markets.panel import Market

_PRICES = ("open", "high", "low", UNADJUSTED)
_COUNTS_SHARES = re.compile(r"(^|_)(volume|vol|shares|shrout)($|_out)")
# Any other field is a price, as a VWAP or a bid is, if this share of its values are this near the close.
_MOST, _NEAR = 0.9, 0.25


def rebased(market: Market) -> Market:
    """Return the `market` with each symbol's prices divided by its first close, and its volumes multiplied by that."""
    close = market.close
    firsts: Floats = close[np.isfinite(close).argmax(axis=0), np.arange(close.shape[1])]

    def scaled(name: str, values: Floats) -> Floats:
        if name in market.groups:
            return values
        if name in _PRICES or _follows(values, close):
            return values / firsts
        return values * firsts if _COUNTS_SHARES.search(name) else values

    return replace(
        market,
        close=close / firsts,
        columns={name: scaled(name, values) for name, values in market.columns.items()},
        features={name: scaled(name, values) for name, values in market.features.items()},
    )


def _follows(values: Floats, close: Floats) -> bool:
    gaps = np.abs(values / close - 1)
    return bool(np.count_nonzero(gaps < _NEAR) > _MOST * np.count_nonzero(np.isfinite(gaps)))
