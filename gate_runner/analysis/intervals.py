"""This module estimates means over tasks whose hidden horizons overlap, with their 95% intervals.

Two tasks are taken to be related in proportion to the rows that they share: a Bartlett kernel in the distance between
their cutoffs, as in a Newey-West estimator. An eval split holds only a few horizons, where that estimator is biased
low and far from normal. So it is rescaled to be unbiased under that overlap, and read against Student's t with
Satterthwaite's degrees of freedom. With no overlap this is the usual t interval.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaincinv, ndtri, stdtrit

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.grading.rewards import growth_paid, reward_behind

LEVEL = 0.95
# With less than this, simulation does not bear the interval out: see scripts/interval_coverage.py.
MIN_TASKS = 10
MIN_HORIZONS = 2.5
_UPPER = (1 + LEVEL) / 2


class Estimate(NamedTuple):
    """An estimate is a mean with its 95% interval. `low` and `high` are None where there is too little independent
    data, or no variation to measure.
    """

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
    """Return the mean of `values`, with its interval. `values` has one entry for each distinct cutoff. Pass a horizon
    of 1 for independent tasks.
    """
    count = len(values)
    mean = float(values.mean())
    overlap = _overlap(tuple(cutoffs.tolist()), horizon)
    if count < MIN_TASKS or overlap.horizons < MIN_HORIZONS:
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
    """Return the ratio of two means over the same tasks, by the delta method. The mean of `bases` must be above 0."""
    ratio = values.mean() / bases.mean()
    linearised = ratio + (values - ratio * bases) / bases.mean()
    return estimate_mean(linearised, cutoffs, horizon)._replace(mean=float(ratio))


def _share_bounds(share: float, effective: float, variance: float, quantile: float) -> tuple[float, float]:
    """Return clopper-Pearson bounds at an effective size (the Korn-Graubard interval), so that 0% has a width too."""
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


MODEL = pl.col("model")
TASK = pl.col("as_of_index")
GROWTH = growth_paid(pl.col("reward")).alias("growth")

# For each model, a row for each of its tasks, with the task's mean `passed` and `reward`. Where answers make claims
# there is also `growth` and, where the truth is known, `oracle_growth`.
TasksByModel = dict[str, pl.DataFrame]


def task_means(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each model's mean figures on each task. A task is the unit of evidence: its rollouts share one hidden
    future.
    """
    known = [name for name in ("passed", "reward", "oracle_growth", "informed_growth") if name in rows.columns]
    growth = [] if reward_behind(rows.columns).reads_gates else [GROWTH.mean()]
    return rows.group_by(MODEL, TASK).agg(pl.col(known).mean(), *growth).sort(MODEL, TASK)


def estimate(tasks: pl.DataFrame, column: str, horizon: int, *, is_share: bool = False) -> Estimate:
    return estimate_mean(tasks[column].to_numpy(), tasks["as_of_index"].to_numpy(), horizon, is_share=is_share)


def with_bounds(name: str, mean: Estimate | None) -> dict[str, float | None]:
    names = (name, f"{name}_low", f"{name}_high")
    return dict.fromkeys(names) if mean is None else dict(zip(names, (mean.mean, mean.low, mean.high), strict=True))


def growth_figures(tasks: pl.DataFrame, horizon: int, suffix: str = "") -> dict[str, float | None]:
    """Return `growth` and `oracle_share` with their bounds, as far as these tasks have them."""
    figures: dict[str, float | None] = {}
    if "oracle_growth" in tasks.columns:
        growth, oracle, cutoffs = (tasks[name].to_numpy() for name in ("growth", "oracle_growth", "as_of_index"))
        share = estimate_ratio(growth, oracle, cutoffs, horizon) if oracle.any() else None
        figures |= with_bounds(f"oracle_share{suffix}", share)
    if not reward_behind(tasks.columns).reads_gates:
        figures |= with_bounds(f"growth{suffix}", estimate(tasks, "growth", horizon))
    return figures


def headline_in(figures: Container[str]) -> str:
    """Return the name of the one among these `figures` that ranks models."""
    return next(name for name in ("oracle_share", "growth", "pass_rate") if name in figures)


def rank_key(row: Mapping[str, Any]) -> tuple[float, float]:
    """Return a sort key that is least for the best model. It is rounded, so that equals share a place whatever the
    order of their sums.
    """
    headline = row[headline_in(row)]
    # Where the oracle earns nothing there is no share, and growth still tells an invalid answer from an abstention.
    return -round(row["growth"] if headline is None else headline, 12), -round(row["reward"], 12)


def frame_of(records: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None).cast({pl.Null: pl.Float64})
