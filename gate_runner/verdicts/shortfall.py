"""This module tests whether a record has *fallen short* of a claimed Sharpe ratio, however often that is asked.

It is Wald's sequential test. If the claim is true, the likelihood ratio of a lower Sharpe ratio to the claimed one is a
martingale, so its chance of ever reaching 1/α is at most α.
"""

import math

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import MIN_PERIODS
from gate_runner.grading.sharpe import NO_MOVEMENT

# α is 3%. The rest of 5% allows for a deviation that is estimated, and for returns that are not normal.
BAR = math.log(1 / 0.03)
# The lower Sharpe ratio is 0, or this much under a smaller claim. Otherwise a claim of 0 could never fall short.
_MIN_GAP = 0.5
_MAX_AUTOCORRELATION = 0.9


def evidence_of_shortfall(excess: Floats, claim: float, year: int) -> Floats:
    """Return the log likelihood ratio against a `claim` after each period. It has fallen short once that reaches `BAR`.

    `excess` has returns over cash along its last axis, with `year` periods in a year. No value uses a later period.
    """
    count = np.arange(1, excess.shape[-1] + 1)
    mean = excess.cumsum(axis=-1) / count
    variance = np.maximum(np.square(excess).cumsum(axis=-1) / count - mean**2, NO_MOVEMENT**2)
    products = np.zeros(excess.shape)
    products[..., 1:] = excess[..., 1:] * excess[..., :-1]
    # Returns that follow one another, as from stale prices, hold less evidence.
    autocorrelation = ((products.cumsum(axis=-1) / count - mean**2) / variance).clip(0, _MAX_AUTOCORRELATION)
    claimed, gap = claim / math.sqrt(year), max(claim, _MIN_GAP) / math.sqrt(year)
    ratio = count * gap * (claimed - gap / 2 - mean / np.sqrt(variance))
    return np.where(count < MIN_PERIODS, 0.0, ratio * (1 - autocorrelation) / (1 + autocorrelation))
