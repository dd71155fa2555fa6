"""This module takes the levels out of prices that were adjusted backwards.

Such a close was divided by every later split, so a low one tells that the stock will rise and split. A random factor
for each symbol would leave that in. Starting every symbol at 1 does not.
"""

import re
from dataclasses import replace

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Market

# How a field of one of these names follows the price of a share. Sums of money do not depend on it.
_POWERS = {
    f"open|high|low|vwap|bid|ask|{UNADJUSTED}|eps|dps|bvps|.*per_share": 1,
    "volume|shares|shares_outstanding|shrout": -1,
    ".*(cap|capitalization|dollar|amount|market_value).*": 0,
}
# Any other field follows it if its typical size goes with that of the close, from symbol to symbol.
_MIN_CORRELATION = 0.6
_MIN_SYMBOLS = 4
_MIN_TILT = 0.3  # A correlation.
# Beyond this, the weights are the tilt. What a regression leaves of them still follows the levels in other ways.
_WHOLE_TILT = 0.8


def rebased(market: Market, known_by: int | None = None) -> Market:
    """Return the `market` with each symbol's prices divided by its first close, and its volumes multiplied by that.

    With `known_by`, no row after that one, or after a field's own first, decides how the field is scaled.
    """
    firsts: Floats = market.close[np.isfinite(market.close).argmax(axis=0), np.arange(len(market.symbols))]

    def scaled(name: str, values: Floats) -> Floats:
        named = (power for pattern, power in _POWERS.items() if re.fullmatch(pattern, name))
        power = 0 if name in market.groups else next(named, None)
        if power is None:
            stop = None if known_by is None else max(known_by, int(np.isfinite(values).any(axis=1).argmax())) + 1
            power = _power_of_price(values[:stop], market.close[:stop])
        return values / firsts**power if power else values

    return replace(
        market,
        close=market.close / firsts,
        columns={name: scaled(name, values) for name, values in market.columns.items()},
        features={name: scaled(name, values) for name, values in market.features.items()},
    )


def without_tilt_to_low_prices(weights: Floats, fields: Fields) -> Floats | None:
    """Return `weights` less the part that follows the levels of closes, or None if they do not favour low ones."""
    close = np.roll(fields.grid("close"), 1, axis=0)
    is_used = np.isfinite(close) & weights.any(axis=1, keepdims=True)
    counts = is_used.sum(axis=1, keepdims=True).clip(1)
    grids = np.where(is_used, [weights, close.argsort(axis=1).argsort(axis=1), np.log(close)], 0.0)
    own, *levels = (grids - grids.sum(axis=2, keepdims=True) / counts)[:, is_used]
    tilt, size = -own @ levels[0], np.linalg.norm(own) * np.linalg.norm(levels[0])
    if counts.max() < _MIN_SYMBOLS or tilt <= _MIN_TILT * size:
        return None
    if tilt >= _WHOLE_TILT * size:
        return np.zeros(weights.shape)
    regressors = np.transpose(levels)
    untilted = weights.copy()
    untilted[is_used] -= regressors @ np.linalg.lstsq(regressors, own)[0]
    return untilted


def _power_of_price(values: Floats, close: Floats) -> int:
    """Return 1 for `values` that are in units of a share's price, -1 for counts of shares, and 0 for any others."""
    is_known = np.isfinite(values * close) & (values != 0)
    counts = is_known.sum(axis=0)
    if np.count_nonzero(counts) < _MIN_SYMBOLS:
        return 0
    sizes, levels = (
        np.log(np.abs(np.where(is_known, grid, 1))).sum(axis=0)[counts > 0] / counts[counts > 0]
        for grid in (values, close)
    )
    (variance, covariance), (_, level_variance) = np.cov(sizes, levels)
    if covariance**2 <= _MIN_CORRELATION**2 * variance * level_variance:
        return 0
    return int(np.clip(round(covariance / level_variance), -1, 1))
