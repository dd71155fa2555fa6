"""The metrics that depend on a strategy's group, for all the groups of a batch at once."""

import math

import numpy as np

from gate_runner.arrays import Floats, Integers
from gate_runner.grading.diversity import diversity
from gate_runner.grading.measure import Measures, shape_in
from gate_runner.grading.overfitting import pbo_contributions
from gate_runner.grading.sharpe import deflated_sharpe_ratio, shape_of
from gate_runner.rules import Rules


def group_metrics(measures: Measures, members: Integers, trials: Integers, rules: Rules) -> dict[str, Floats]:
    """`measures` holds the groups one after another. Each has `members` valid strategies among `trials` completions."""
    count, horizon = measures["returns"].shape
    scatter, pbo, contribution, rank, correlation = np.zeros((5, count))
    starts = members.cumsum() - members
    for size in set(members.tolist()) - {0}:
        rows = starts[members == size, None] + np.arange(size)
        if size > 1:
            scatter[rows] = shape_of(measures["sharpe"][rows]).deviation[:, None]
        earned = pbo_contributions(measures["window_sharpes"][rows], first_winner_only=rules.reward == "linear")
        contribution[rows], pbo[rows] = earned, earned.sum(axis=-1, keepdims=True)
        rank[rows], correlation[rows] = (values[:, None] for values in diversity(measures["returns"][rows]))
    dispersion, tries = _rewarded_deflation(scatter, members.repeat(members), trials.repeat(members), horizon, rules)
    dsr, diagnostic_dsr = deflated_sharpe_ratio(
        shape_in(measures), np.array([dispersion, scatter]), np.array([tries, np.ceil(rank - 1e-9)]), horizon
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
    scatter: Floats, members: Integers, trials: Integers, horizon: int, rules: Rules
) -> tuple[Floats, Integers]:
    """The dispersion and trials of the DSR that the gates see. `scatter` is the deviation of a group's Sharpes."""
    null = 1 / math.sqrt(horizon - 1)
    dispersion = np.where((members > 1) & (rules.dispersion != "null"), scatter, null)
    floor = null if rules.dispersion == "floored" else 0.0
    return np.maximum(dispersion, floor), np.maximum(trials, rules.least_trials)


def copied_group_metrics(measures: Measures, size: int, rules: Rules) -> dict[str, Floats]:
    """What the gates would see if each strategy were scored in a group of `size` copies of itself."""
    count, horizon = measures["returns"].shape
    sizes = np.full(count, size)
    deflation = _rewarded_deflation(np.zeros(count), sizes, sizes, horizon, rules)
    metrics = {"dsr": deflated_sharpe_ratio(shape_in(measures), *deflation, horizon)}
    if "pbo" in rules.gate_names:
        copies = measures["window_sharpes"][:, None].repeat(size, axis=1)
        metrics["pbo"] = pbo_contributions(copies, first_winner_only=rules.reward == "linear").sum(axis=-1)
    return metrics
