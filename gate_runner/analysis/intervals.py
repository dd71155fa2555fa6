"""95% intervals for a mean over tasks whose hidden horizons overlap.

Two tasks are taken to be related in proportion to the rows that they share: a Bartlett kernel in the distance between
their cutoffs, as in a Newey-West estimator. An eval split holds only a few horizons, where that estimator is biased
low and far from normal. So it is rescaled to be unbiased under that overlap, and read against Student's t with
Satterthwaite's degrees of freedom. With no overlap this is the usual t interval.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from gate_runner.arrays import Floats, Integers

LEVEL = 0.95
# With less than this, simulation does not bear the interval out: see scripts/interval_coverage.py.
LEAST_TASKS = 10
LEAST_HORIZONS = 2.5
_UPPER = (1 + LEVEL) / 2


class Estimate(NamedTuple):
    """`low` and `high` are None where there is too little independent data, or no variation to measure."""

    mean: float
    low: float | None
    high: float | None
    effective_tasks: float


@dataclass(frozen=True)
class _Overlap:
    kernel: Floats | None  # None where no two tasks overlap.
    horizons: float  # How many separate horizons the tasks are worth, if related exactly as they overlap.
    correction: float
    degrees_of_freedom: float


def estimate_mean(values: Floats, cutoffs: Integers, horizon: int, *, is_share: bool = False) -> Estimate:
    """`values` has one entry for each distinct cutoff. Pass a horizon of 1 for independent tasks."""
    count = len(values)
    mean = float(values.mean())
    overlap = _overlap(tuple(cutoffs.tolist()), horizon)
    if count < LEAST_TASKS or overlap.horizons < LEAST_HORIZONS:
        return Estimate(mean, None, None, overlap.horizons)

    residuals = values - mean
    related = residuals if overlap.kernel is None else overlap.kernel @ residuals
    independent = float(residuals @ residuals) / (count * (count - 1))
    # Overlap never adds information, whatever a short sample suggests.
    variance = max(float(residuals @ related) * overlap.correction / count**2, independent)
    varies = independent > 1e-24
    effective = count * independent / variance if varies else overlap.horizons
    quantile = float(stdtrit(overlap.degrees_of_freedom, _UPPER))
    if is_share:
        return Estimate(mean, *_share_bounds(mean, effective, variance if varies else 0.0, quantile), effective)
    if not varies:
        return Estimate(mean, None, None, effective)
    return Estimate(mean, mean - quantile * math.sqrt(variance), mean + quantile * math.sqrt(variance), effective)


def estimate_ratio(values: Floats, bases: Floats, cutoffs: Integers, horizon: int) -> Estimate:
    """The ratio of two means over the same tasks, by the delta method. The mean of `bases` must be above 0."""
    ratio = values.mean() / bases.mean()
    linearised = ratio + (values - ratio * bases) / bases.mean()
    return estimate_mean(linearised, cutoffs, horizon)._replace(mean=float(ratio))


def _share_bounds(share: float, effective: float, variance: float, quantile: float) -> tuple[float, float]:
    """Clopper-Pearson bounds at an effective size (the Korn-Graubard interval), so that 0% has a width too."""
    size = share * (1 - share) / variance * (float(ndtri(_UPPER)) / quantile) ** 2 if variance else effective
    hits = share * size
    misses = (1 - share) * size
    low = float(betaincinv(hits, misses + 1, 1 - _UPPER)) if hits > 0 else 0.0
    return low, float(betaincinv(hits + 1, misses, _UPPER)) if misses > 0 else 1.0


@lru_cache(maxsize=4)
def _overlap(cutoffs: tuple[int, ...], horizon: int) -> _Overlap:
    count = len(cutoffs)
    if count < 2 or np.diff(sorted(cutoffs)).min() >= horizon:
        return _Overlap(None, count, count / max(1, count - 1), count - 1)
    kernel = (1 - np.abs(np.subtract.outer(cutoffs, cutoffs)) / horizon).clip(min=0)
    centred = kernel - kernel.mean(axis=0) - kernel.mean(axis=1, keepdims=True) + kernel.mean()
    product = centred @ centred
    expected = float(product.trace())
    return _Overlap(kernel, count**2 / kernel.sum(), kernel.sum() / expected, expected**2 / (product * product).sum())
