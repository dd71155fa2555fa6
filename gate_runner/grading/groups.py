"""The metrics that depend on a strategy's group, for all the groups of a batch at once."""

import math

import numpy as np

from gate_runner.arrays import Floats, Integers
from gate_runner.grading.diversity import diversity
from gate_runner.grading.metrics import Measures
from gate_runner.grading.overfitting import pbo_contributions
from gate_runner.grading.scheme import Scheme
from gate_runner.grading.sharpe import Shape, deflated_sharpe_ratio, shape_of


def group_metrics(measures: Measures, members: Integers, trials: Integers, scheme: Scheme) -> dict[str, Floats]:
    """`measures` holds the groups one after another. Each has `members` valid strategies among `trials` completions."""
    count, horizon = measures["returns"].shape
    scatter, pbo, contribution, rank, correlation = np.zeros((5, count))
    starts = members.cumsum() - members
    for size in set(members.tolist()) - {0}:
        rows = starts[members == size, None] + np.arange(size)
        if size > 1:
            scatter[rows] = shape_of(measures["sharpe"][rows]).deviation[:, None]
        earned = pbo_contributions(measures["window_sharpes"][rows], first_winner_only=scheme.blames_first_winner)
        contribution[rows] = earned
        pbo[rows] = earned.sum(axis=-1, keepdims=True)
        rank[rows], correlation[rows] = (values[:, None] for values in diversity(measures["returns"][rows]))
    dispersion, tries = _rewarded_deflation(scatter, members.repeat(members), trials.repeat(members), horizon, scheme)
    dsr, diagnostic_dsr = deflated_sharpe_ratio(
        _shape_in(measures), np.array([dispersion, scatter]), np.array([tries, np.ceil(rank - 1e-9)]), horizon
    )
    return {
        "dsr": dsr,
        "diagnostic_dsr": diagnostic_dsr,
        "pbo": pbo,
        "pbo_contribution": contribution,
        "behavioral_effective_rank": rank,
        "mean_pairwise_absolute_correlation": correlation,
    }


def _rewarded_deflation(
    scatter: Floats, members: Integers, trials: Integers, horizon: int, scheme: Scheme
) -> tuple[Floats, Integers]:
    """The dispersion and trials of the DSR that the gates see. `scatter` is the deviation of a group's Sharpes."""
    null = 1 / math.sqrt(horizon - 1)
    dispersion = np.where((members > 1) & (scheme.dispersion != "null"), scatter, null)
    floor = null if scheme.dispersion == "floored" else 0.0
    return np.maximum(dispersion, floor), np.maximum(trials, scheme.least_trials)


def copied_group_metrics(measures: Measures, size: int, scheme: Scheme) -> dict[str, Floats]:
    """What the gates would see if each strategy were scored in a group of `size` copies of itself."""
    count, horizon = measures["returns"].shape
    sizes = np.full(count, size)
    deflation = _rewarded_deflation(np.zeros(count), sizes, sizes, horizon, scheme)
    metrics = {"dsr": deflated_sharpe_ratio(_shape_in(measures), *deflation, horizon)}
    if "pbo" in scheme.gate_names:
        copies = measures["window_sharpes"][:, None].repeat(size, axis=1)
        metrics["pbo"] = pbo_contributions(copies, first_winner_only=scheme.blames_first_winner).sum(axis=-1)
    return metrics


def _shape_in(measures: Measures) -> Shape:
    return Shape(*(measures[name] for name in Shape._fields))
