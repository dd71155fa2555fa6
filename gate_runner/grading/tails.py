"""Downside measures, in units of the market's own risk over the hidden rows."""

import math

import numpy as np

from gate_runner.arrays import Floats, median
from gate_runner.grading.sharpe import NO_MOVEMENT

_LEAST_RISK = 1e-6


def reference_window_risk(asset_deviations: Floats, window_days: int) -> float:
    """√D × the median daily deviation of the assets that move: a typical asset's risk over one window."""
    moving = asset_deviations[asset_deviations > NO_MOVEMENT]
    return max(_LEAST_RISK, math.sqrt(window_days) * float(median(moving))) if len(moving) else _LEAST_RISK


def window_tail_score(window_returns: Floats, risk: Floats) -> Floats:
    """From [..., window, session]: the mean log return of the worst quarter of windows (at least two) ÷ `risk`."""
    worst = max(2, math.ceil(window_returns.shape[-2] / 4))
    score: Floats = _mean_of_lowest(np.log1p(window_returns).sum(axis=-1), worst) / risk
    return score


def expected_shortfall(returns: Floats) -> Floats:
    """The mean loss in the worst 5% of sessions, as a positive number; 0 if even those gain."""
    return np.maximum(0.0 - _mean_of_lowest(returns, math.ceil(returns.shape[-1] / 20)), 0.0)


def _mean_of_lowest(values: Floats, count: int) -> Floats:
    mean: Floats = np.ascontiguousarray(np.sort(values, axis=-1)[..., :count]).sum(axis=-1) / count
    return mean
