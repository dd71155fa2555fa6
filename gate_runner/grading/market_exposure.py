"""How much of a strategy's return is the market's."""

import math

import numpy as np

from gate_runner.arrays import Floats
from gate_runner.grading.metrics import Measures, Metric
from gate_runner.grading.sharpe import NO_MOVEMENT, shape_of
from gate_runner.grading.track import TrackRecord


def beta(returns: Floats, market: Floats) -> Floats:
    """The least-squares slope of returns on the market's, along the last axis; 0 where the market never moves."""
    centred = market - market.mean(axis=-1, keepdims=True)
    squares = (centred * centred).sum(axis=-1)
    moves = squares > NO_MOVEMENT**2 * market.shape[-1]
    return np.where(moves, (returns * centred).sum(axis=-1) / np.where(moves, squares, 1.0), 0.0)


def _market_beta(track: TrackRecord, measures: Measures, periods_per_year: int) -> Floats:
    return beta(track.returns, track.facts["market_returns"])


def _residual_sharpe(track: TrackRecord, measures: Measures, periods_per_year: int) -> Floats:
    residuals = track.returns - measures["market_beta"][:, None] * track.facts["market_returns"]
    return shape_of(residuals).sharpe * math.sqrt(periods_per_year)


MARKET_METRICS = (Metric("market_beta", formula=_market_beta), Metric("residual_sharpe", formula=_residual_sharpe))
