"""In the `planted` dataset, each task is its own generated market, and most hide one edge.

Changing any number here changes what the dataset scores, and so needs a new dataset name.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.generated import MarketGenerator, MarketSeed, fat_tailed, nominal_dates, smoothed
from gate_runner.datasets.planted_policy import factor_policy, reference_policy
from gate_runner.markets.panel import Market, ShortRates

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
    """Return ranks along the last axis, with mean 0 and variance 1."""
    count = values.shape[-1]
    centred: Floats = values.argsort(axis=-1).argsort(axis=-1) - (count - 1) / 2
    return centred / math.sqrt((count * count - 1) / 12)


def _variance_ratio(returns: Floats, span: int) -> float:
    """Return the mean square of `span`-day sums, over `span` times that of one day (Lo and MacKinlay, 1988)."""
    path = returns.cumsum(axis=0)
    return float(np.mean((path[span:] - path[:-span]) ** 2) / (span * np.mean(returns**2)))


CUTOFF_ROW = 772

_SYMBOLS = tuple(f"SIM_{number:02d}" for number in range(1, 21))
_EMPTY_SHARE = 0.25
_VOLATILITY_HALF_LIFE = 30.0
_VOLATILITY_OF_VOLATILITY = 0.25
_RATE_HALF_LIVES = (10.0, 30.0)
_DIFFERENTIAL_DEVIATION = 3.0
# For each edge: the range of its half-life in sessions, and its middling strength.
_EDGES = {
    "trend": ((30.0, 120.0), 0.098),
    "reversal": ((3.0, 12.0), 0.225),
    "carry": (_RATE_HALF_LIVES, 0.11),
    "anti_carry": (_RATE_HALF_LIVES, 0.11),
}


@dataclass(frozen=True)
class Edge:
    """An edge is what a market hides. `strength` is the deviation of expected daily returns, over own volatility."""

    kind: str
    half_life: float
    strength: float


def hidden_edge(recipe: MarketSeed) -> Edge:
    empty, choice, time_scale, size = recipe.stream(0).random(4)
    if empty < _EMPTY_SHARE:
        return Edge("none", 0.0, 0.0)
    kind = list(_EDGES)[int(choice * len(_EDGES))]
    half_lives, middling = _EDGES[kind]
    half_life = _log_between(half_lives, time_scale)
    strength = middling * _log_between((0.75, 1.33), size) * 2 ** (1 - 2 * recipe.difficulty)
    if kind == "reversal":
        # At this strength a shock is wholly undone in time; more would overshoot into a trend.
        decay = 0.5 ** (1 / half_life)
        strength = min(strength, math.sqrt((1 - decay) / (1 + decay)))
    return Edge(kind, half_life, strength)


def planted_market(recipe: MarketSeed, horizon: int) -> Market:
    """Return the `recipe`'s market. Every stream is drawn row by row, so a longer horizon extends the same market."""
    edge = hidden_edge(recipe)
    assets = len(_SYMBOLS)
    rows = CUTOFF_ROW + horizon
    traits, heavy, light = (recipe.stream(number) for number in (1, 2, 3))
    volatility = traits.uniform(0.006, 0.009) * traits.uniform(0.8, 1.25, assets)
    factor_loading = traits.uniform(0.003, 0.006) * traits.uniform(0.7, 1.3, assets)
    spread = traits.uniform(2, 6, assets)
    base_rate = traits.uniform(1, 5)
    rate_half_life = edge.half_life if "carry" in edge.kind else _log_between(_RATE_HALF_LIVES, traits.random())

    shocks = fat_tailed(heavy, (rows, assets + 1))
    drivers = light.standard_normal((rows, assets + 1))
    log_volatility = _VOLATILITY_OF_VOLATILITY * smoothed(drivers[:, assets:], _VOLATILITY_HALF_LIFE)
    shocks *= np.exp(log_volatility - _VOLATILITY_OF_VOLATILITY**2)
    carry_signal = smoothed(drivers[:, :assets], rate_half_life)

    # The expected total return of a row depends on earlier rows alone, and is 0 where there is no edge.
    signal = smoothed(shocks[:, :assets], edge.half_life) if edge.kind in ("trend", "reversal") else carry_signal
    sign = -1 if edge.kind in ("reversal", "anti_carry") else 1
    own = shocks[1:, :assets] + sign * edge.strength * signal[:-1]
    totals = volatility * own + factor_loading * shocks[1:, assets:]
    dates = nominal_dates(rows)
    differential = _DIFFERENTIAL_DEVIATION * carry_signal
    # A price moves by the total return less the interest that accrued.
    accruals = differential[:-1] / 100 * np.diff(dates).astype(np.float64)[:, None] / 365
    close = 100 * np.vstack([np.ones(assets), (1 + totals.clip(-0.3, 0.3)) / (1 + accruals)]).cumprod(axis=0)
    rates = ShortRates(np.full((rows, 1), base_rate), base_rate - differential)
    return Market(dates, _SYMBOLS, close, np.tile(spread, (rows, 1)), rates, CUTOFF_ROW)


def _truth(recipe: MarketSeed) -> dict[str, Any]:
    edge = hidden_edge(recipe)
    return {"edge": edge.kind, "half_life": edge.half_life, "strength": edge.strength}


PLANTED = MarketGenerator(
    CUTOFF_ROW,
    has_rates=True,
    market=planted_market,
    truth=_truth,
    evidence=evidence_lines,
    policies={"slots": reference_policy, "factors": factor_policy},
)


def _log_between(bounds: tuple[float, float], position: float) -> float:
    return float(bounds[0] * (bounds[1] / bounds[0]) ** position)
