"""These statistics follow Bailey and López de Prado, "The Deflated Sharpe Ratio" (2014).

Sharpe ratios here are for one period, not annualised. Kurtosis is raw: 3 for a normal distribution.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from gate_runner._runtime.kernels import Floats, compiled, frozen_grid

# A deviation at or below this is rounding noise.
NO_MOVEMENT = 1e-12


class Shape(NamedTuple):
    deviation: Floats
    sharpe: Floats
    skew: Floats
    kurtosis: Floats


def shape_of(returns: Floats) -> Shape:
    """Return the `Shape` of `returns` along the last axis, scaled by the sample deviation.

    Where nothing moves, all but the deviation are 0.
    """
    series = frozen_grid(returns.reshape(-1, returns.shape[-1]))
    moments = np.zeros((len(Shape._fields), len(series)))
    _fill_shapes(series, moments)
    return Shape(*moments.reshape(-1, *returns.shape[:-1]))


@compiled
def _fill_shapes(series: Floats, moments: Floats) -> None:
    count = series.shape[1]
    for row in range(len(series)):
        total = 0.0
        squares = 0.0
        cubes = 0.0
        fourths = 0.0
        for period in range(count):
            total += series[row, period]
        mean = total / count
        for period in range(count):
            gap = series[row, period] - mean
            squares += gap * gap
            cubes += gap * gap * gap
            fourths += gap * gap * gap * gap
        deviation = np.sqrt(squares / (count - 1))
        moments[0, row] = deviation
        if deviation > NO_MOVEMENT:
            moments[1, row] = mean / deviation
            moments[2, row] = cubes / count / deviation**3
            moments[3, row] = fourths / count / deviation**4


def expected_maximum_sharpe(dispersion: ArrayLike, trials: ArrayLike) -> Floats:
    """Return the best Sharpe ratio that N unskilled trials should reach, or 0 for one trial.

    It is `σ((1 − γ)Φ⁻¹(1 − 1/N) + γΦ⁻¹(1 − 1/Ne))`.
    """
    several = np.maximum(trials, 2)
    quantile = (1 - np.euler_gamma) * ndtri(1 - 1 / several) + np.euler_gamma * ndtri(1 - 1 / (several * np.e))
    return np.where(np.greater(trials, 1), np.multiply(dispersion, quantile), 0.0)


def sharpe_variance(shape: Shape) -> Floats:
    """Return n − 1 times the variance of a Sharpe that is measured over n independent periods."""
    variance = 1 - shape.skew * shape.sharpe + (shape.kurtosis - 1) / 4 * shape.sharpe * shape.sharpe
    return np.maximum(variance, 1e-12)


def probabilistic_sharpe_ratio(shape: Shape, benchmark: Floats, periods: int) -> Floats:
    """Return the probability that the true Sharpe exceeds `benchmark`; 0 where nothing moves.

    `Φ((SR − SR0) √(n − 1) / √(1 − skew SR + (kurtosis − 1)/4 SR²))`
    """
    score = (shape.sharpe - benchmark) * np.sqrt(periods - 1) / np.sqrt(sharpe_variance(shape))
    return np.where(shape.deviation > NO_MOVEMENT, ndtr(score), 0.0)


def deflated_sharpe_ratio(shape: Shape, dispersion: ArrayLike, trials: ArrayLike, periods: int) -> Floats:
    """Return the probability that the true Sharpe exceeds the best that luck would give so many trials."""
    return probabilistic_sharpe_ratio(shape, expected_maximum_sharpe(dispersion, trials), periods)


def min_track_record(shape: Shape, benchmark: ArrayLike, confidence: float) -> Floats:
    """Return the periods after which the probabilistic Sharpe ratio reaches `confidence`, which may be infinite."""
    margin = np.maximum(shape.sharpe - np.asarray(benchmark), 0.0)
    with np.errstate(divide="ignore"):
        periods: Floats = 1 + sharpe_variance(shape) * (ndtri(confidence) / margin) ** 2
    return periods
