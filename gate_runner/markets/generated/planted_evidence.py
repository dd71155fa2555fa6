"""Trailing statistics from which a careful reader can infer what drives a market. Rows before the cutoff alone."""

import math

import numpy as np

from gate_runner.arrays import Floats
from gate_runner.markets.panel import Market

_SESSIONS = 500
_PERIOD = 5
_RATIO_SPANS = (5, 20, 60)
_LOOKBACKS = (5, 10, 20, 60, 120, 250)
_CARRY_LAG = 20


def evidence_lines(market: Market, cutoff: int) -> list[str]:
    assert market.rates is not None
    spot = market.spot[:cutoff]
    carry = market.carry[:cutoff]
    total = ((1 + spot[-_SESSIONS:]) * (1 + carry[-_SESSIONS:])) - 1
    close = market.close[:cutoff]
    differential = market.rates.differential[:cutoff]

    # A signal is read on the last row before each period, and the periods do not overlap.
    read_on = np.arange(cutoff - _SESSIONS - 1, cutoff - 1, _PERIOD)
    outcomes = _standard_ranks(total.reshape(len(read_on), _PERIOD, -1).sum(axis=1))
    signals = {f"momentum_{days}d": close[read_on] / close[read_on - days] for days in _LOOKBACKS}
    signals["carry"] = differential[read_on]
    correlations = (_standard_ranks(np.array(list(signals.values()))) * outcomes).mean(axis=-1)
    means = correlations.mean(axis=-1)
    t_statistics = means / correlations.std(axis=-1, ddof=1) * math.sqrt(len(read_on))

    relative = total - total.mean(axis=1, keepdims=True)
    carry_ranks = _standard_ranks(differential[read_on])
    lag = _CARRY_LAG // _PERIOD
    return [
        f"## Evidence from the last {_SESSIONS} sessions",
        "Variance ratios of returns relative to the market (1 for a random walk):",
        ", ".join(f"variance_ratio_{span}d {_variance_ratio(relative, span):.2f}" for span in _RATIO_SPANS),
        f"Daily volatility relative to the market: relative_vol_1d {relative.std():.4f}",
        f"Rank correlation of carry with its own value {_CARRY_LAG} sessions before: "
        f"carry_persistence_{_CARRY_LAG}d {(carry_ranks[lag:] * carry_ranks[:-lag]).mean():.2f}",
        f"How well each signal ranked the assets' total returns over the next {_PERIOD} sessions:",
        "signal,rank_correlation,t_statistic",
        *(f"{name},{mean:.3f},{t:.1f}" for name, mean, t in zip(signals, means, t_statistics, strict=True)),
        "",
    ]


def _standard_ranks(values: Floats) -> Floats:
    """Ranks along the last axis, with mean 0 and variance 1."""
    count = values.shape[-1]
    centred: Floats = values.argsort(axis=-1).argsort(axis=-1) - (count - 1) / 2
    return centred / math.sqrt((count * count - 1) / 12)


def _variance_ratio(returns: Floats, span: int) -> float:
    """The mean square of overlapping `span`-day sums, over `span` times that of one day (Lo and MacKinlay, 1988)."""
    path = returns.cumsum(axis=0)
    return float(np.mean((path[span:] - path[:-span]) ** 2) / (span * np.mean(returns**2)))
