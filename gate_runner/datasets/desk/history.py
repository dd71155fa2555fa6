"""This module measures how a signal did in the history, when it was traded once a week."""

import math

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.desk.draws import FILE_ROWS, WEEK
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.markets.panel import YEAR

# The closes at which a weekly strategy decides, whose week of returns is all in the files.
WEEKLY_ROWS = range(60, FILE_ROWS - DECISION_LAG - WEEK + 1, WEEK)
WEEKS_A_YEAR = YEAR / WEEK


def returns_ahead(returns: Floats, sessions: int) -> Floats:
    """Return what a decision on each row of the files earns in so many `sessions`, as far as the files go.

    The `returns` are by [row, asset], with NaN where there is none. Each session's mean is taken out.
    """
    returns = returns[:FILE_ROWS]
    is_known = np.isfinite(returns)
    means = np.nansum(returns, axis=1, keepdims=True) / is_known.sum(axis=1, keepdims=True).clip(min=1)
    sums = np.where(is_known, returns - means, 0).cumsum(axis=0)
    fills = np.arange(FILE_ROWS) + DECISION_LAG - 1
    ahead: Floats = sums[np.minimum(fills + sessions, FILE_ROWS - 1)] - sums[np.minimum(fills, FILE_ROWS - 1)]
    return ahead


def returns_of(growth: Floats) -> Floats:
    """Return each session's return, from the `growth` of each asset by [row, asset]."""
    return np.diff(growth, axis=0, prepend=np.nan) / np.roll(growth, 1, axis=0)


def weekly_sharpe(scores: Floats, ahead: Floats) -> float:
    """Return the yearly Sharpe ratio, before costs, of weights that follow `scores` on the `WEEKLY_ROWS`.

    `ahead` is the `returns_ahead` of one week.
    """
    earned = (scores * ahead[WEEKLY_ROWS]).sum(axis=1)[scores.any(axis=1)]
    return float(earned.mean() / earned.std() * math.sqrt(WEEKS_A_YEAR)) if earned.any() else 0.0
