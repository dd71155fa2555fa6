"""The numbers in a brief. They use rows before the cutoff alone."""

import math
from dataclasses import dataclass

import numpy as np

from gate_runner.arrays import Floats, median
from gate_runner.markets.panel import YEAR, Market

_MONTH = 20


@dataclass(frozen=True)
class Features:
    regime: str
    summary: dict[str, float]
    assets: dict[str, Floats]


def features_at(market: Market, cutoff: int) -> Features:
    last = cutoff - 1
    yearly, monthly = (market.close[last] / market.close[last - days] - 1 for days in (YEAR, _MONTH))
    first = max(last - YEAR, _MONTH - 1)
    volatilities = market.spot_deviations(_MONTH, first, last - first + 1) * math.sqrt(YEAR)
    market_volatility = median(volatilities)
    assets = {
        "return_252d": yearly,
        "realized_vol_20d": volatilities[-1],
        "rs_rank_20d": _ranks(monthly),
        "rs_rank_252d": _ranks(yearly),
    }
    summary = {
        "median_return_252d": float(median(yearly)),
        "median_realized_vol_20d": float(market_volatility[-1]),
        "dispersion_return_252d": float(yearly.std(ddof=1)) if len(yearly) > 1 else 0.0,
    }
    if market.rates is not None:
        base = market.rates.base[last]
        quote = market.rates.quote[last]
        assets |= {
            "eur_reference_rate_pct": base.repeat(len(quote)),
            "foreign_reference_rate_pct": quote,
            "long_eur_carry_pct_pa": base - quote,
            "cip_forward_points_3m_pct": 100 * ((1 + quote / 400) / (1 + base / 400) - 1),
        }
        summary["median_long_eur_carry_pct_pa"] = float(median(base - quote))
    return Features(_regime(market_volatility), summary, assets)


def _ranks(values: Floats) -> Floats:
    return (values.argsort(kind="stable").argsort() + 1) / len(values)


def _regime(volatility: Floats) -> str:
    low, high = np.quantile(volatility[:-1], [1 / 3, 2 / 3])
    return "low-vol" if volatility[-1] <= low else "high-vol" if volatility[-1] >= high else "mid-vol"
