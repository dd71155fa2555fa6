"""The metrics that depend on a strategy's group, for all the groups of a batch at once."""

import math

import numpy as np

from gate_runner.arrays import Floats, Integers
from gate_runner.grading.diversity import diversity
from gate_runner.grading.measure import Measures, shape_in
from gate_runner.grading.overfitting import pbo_contributions
from gate_runner.grading.sharpe import deflated_sharpe_ratio
from gate_runner.rules import Rules


def group_metrics(measures: Measures, members: Integers, trials: Integers, rules: Rules) -> dict[str, Floats]:
    """`measures` holds the groups one after another. Each has `members` valid strategies among `trials` completions."""
    count, horizon = measures["returns"].shape
    scatter, pbo, contribution, rank, correlation = np.zeros((5, count))
    starts = members.cumsum() - members
    for size in set(members.tolist()) - {0}:
        rows = starts[members == size, None] + np.arange(size)
        if size > 1:
            scatter[rows] = measures["sharpe"][rows].std(axis=-1, ddof=1, keepdims=True)
        earned = pbo_contributions(measures["window_sharpes"][rows], first_winner_only=rules.reward == "linear")
        contribution[rows], pbo[rows] = earned, earned.sum(axis=-1, keepdims=True)
        rank[rows], correlation[rows] = (values[:, None] for values in diversity(measures["returns"][rows]))
    return {
        "dsr": rewarded_dsr(measures, scatter, members.repeat(members), trials.repeat(members), rules),
        "diagnostic_dsr": deflated_sharpe_ratio(shape_in(measures), scatter, np.ceil(rank - 1e-9), horizon),
        "pbo": pbo,
        "pbo_contribution": contribution,
        "behavioral_effective_rank": rank,
        "mean_pairwise_absolute_correlation": correlation,
    }


def rewarded_dsr(measures: Measures, scatter: Floats, members: Integers, trials: Integers, rules: Rules) -> Floats:
    """The DSR that the gates see. `scatter` is the deviation of the Sharpe ratios in each strategy's group."""
    horizon = measures["returns"].shape[-1]
    null = 1 / math.sqrt(horizon - 1)
    observed = np.where(members > 1, scatter, null)
    floored = np.maximum(observed, null)
    dispersion = {"observed": observed, "floored": floored, "null": np.full_like(observed, null)}[rules.dispersion]
    return deflated_sharpe_ratio(shape_in(measures), dispersion, np.maximum(trials, rules.least_trials), horizon)


def copied_group_metrics(measures: Measures, size: int, rules: Rules) -> dict[str, Floats]:
    """What the gates would see if each strategy were scored in a group of `size` copies of itself."""
    sizes = np.full(len(measures["sharpe"]), size)
    metrics = {"dsr": rewarded_dsr(measures, np.zeros(len(sizes)), sizes, sizes, rules)}
    if "pbo" in rules.gate_names:
        copies = measures["window_sharpes"][:, None].repeat(size, axis=1)
        metrics["pbo"] = pbo_contributions(copies, first_winner_only=rules.reward == "linear").sum(axis=-1)
    return metrics
