"""Sharpe statistics, after Bailey and López de Prado, "The Deflated Sharpe Ratio" (2014).

Sharpe ratios here are for one period, not annualised. Kurtosis is raw: 3 for a normal distribution.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from gate_runner.arrays import Floats

# A deviation at or below this is rounding noise.
NO_MOVEMENT = 1e-12


class Shape(NamedTuple):
    deviation: Floats
    sharpe: Floats
    skew: Floats
    kurtosis: Floats


def _standardised(returns: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean, the centred returns, the sample deviation, and its inverse (0 where nothing moves)."""
    count = returns.shape[-1]
    mean = returns.sum(axis=-1) / count
    centred = returns - mean[..., None]
    deviation = np.sqrt((centred * centred).sum(axis=-1) / (count - 1))
    return mean, centred, deviation, (deviation > NO_MOVEMENT) / np.maximum(deviation, NO_MOVEMENT)


def sharpe_ratio(returns: Floats) -> Floats:
    """Mean ÷ sample deviation along the last axis, and 0 where nothing moves."""
    mean, _, _, inverse = _standardised(returns)
    return mean * inverse


def shape_of(returns: Floats) -> Shape:
    """The moments that the probabilistic Sharpe ratio needs, scaled by the sample deviation."""
    mean, centred, deviation, inverse = _standardised(returns)
    scaled = centred * inverse[..., None]
    squares, count = scaled * scaled, returns.shape[-1]
    skew, kurtosis = (squares * scaled).sum(axis=-1) / count, (squares * squares).sum(axis=-1) / count
    return Shape(deviation, mean * inverse, skew, kurtosis)


def expected_maximum_sharpe(dispersion: ArrayLike, trials: ArrayLike) -> Floats:
    """The best Sharpe that N unskilled trials should reach: `σ((1 − γ)Φ⁻¹(1 − 1/N) + γΦ⁻¹(1 − 1/Ne))`; 0 for one."""
    several = np.maximum(trials, 2)
    quantile = (1 - np.euler_gamma) * ndtri(1 - 1 / several) + np.euler_gamma * ndtri(1 - 1 / (several * np.e))
    return np.where(np.greater(trials, 1), np.multiply(dispersion, quantile), 0.0)


def probabilistic_sharpe_ratio(shape: Shape, benchmark: Floats, periods: int) -> Floats:
    """The probability that the true Sharpe exceeds `benchmark`; 0 where nothing moves.

    `Φ((SR − SR0) √(n − 1) / √(1 − skew SR + (kurtosis − 1)/4 SR²))`
    """
    variance = 1 - shape.skew * shape.sharpe + (shape.kurtosis - 1) / 4 * shape.sharpe * shape.sharpe
    score = (shape.sharpe - benchmark) * np.sqrt(periods - 1) / np.sqrt(np.maximum(variance, 1e-12))
    return np.where(shape.deviation > NO_MOVEMENT, ndtr(score), 0.0)


def deflated_sharpe_ratio(shape: Shape, dispersion: ArrayLike, trials: ArrayLike, periods: int) -> Floats:
    """The probability that the true Sharpe exceeds the best that luck would give so many trials."""
    return probabilistic_sharpe_ratio(shape, expected_maximum_sharpe(dispersion, trials), periods)
