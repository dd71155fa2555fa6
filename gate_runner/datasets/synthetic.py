"""This module draws the `synthetic` market. The order of the random draws is part of its definition."""

import numpy as np

from gate_runner.markets.panel import SPREAD_BOUNDS_BPS, Market, weekdays

_ROWS = 3_395
_STOCKS = 20
_SYMBOLS = (*(f"ASSET_{number:02d}" for number in range(1, _STOCKS + 1)), "INDEX_A", "INDEX_B")


def synthetic_market(seed: int) -> Market:
    """Return a market with one common factor, slowly decaying alphas, and a few spikes that reverse."""
    random = np.random.default_rng(seed)
    assets = len(_SYMBOLS)
    betas = random.uniform(0.75, 1.25, assets)
    noise_scales = random.uniform(0.006, 0.012, assets)
    factor_shocks, alpha_shocks, noise = np.hsplit(random.standard_normal((_ROWS - 1, 1 + 2 * assets)), [1, 1 + assets])

    day = np.arange(1, _ROWS)[:, None]
    factor_scale = 0.0065 + 0.0045 * (0.5 + 0.5 * np.sin(day / 95))
    factor = 0.00022 + 0.00018 * np.sin(day / 180) + factor_scale * factor_shocks
    alphas = np.zeros((_ROWS, assets))
    for row, shock in enumerate(0.00016 * alpha_shocks):
        alphas[row + 1] = 0.992 * alphas[row] + shock

    returns = np.zeros((_ROWS, assets))
    returns[1:] = betas * factor + alphas[:-1] + noise_scales * noise
    for row in range(420, 3_375, 233):
        returns[row : row + 8, random.integers(0, _STOCKS)] += [0.10] + [-0.018] * 7
    returns = returns.clip(-0.22, 0.22)

    volume = random.lognormal(0, 0.35, returns.shape)
    return Market(
        dates=weekdays("2012-01-03", _ROWS),
        symbols=_SYMBOLS,
        close=100 * np.exp(np.log1p(returns).cumsum(axis=0)),
        spread_bps=(1.5 + 170 * np.abs(returns) / np.sqrt(volume)).clip(*SPREAD_BOUNDS_BPS),
    )
