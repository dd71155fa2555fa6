"""These metrics depend on a strategy's group: its diversity, the probability of overfitting, and deflation.

They follow Bailey, Borwein, López de Prado and Zhu, "The Probability of Backtest Overfitting" (2017). Ties are shared.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import cast

import numpy as np
from threadpoolctl import ThreadpoolController

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner.grading.gates import Scheme
from gate_runner.grading.metrics import MetricValues
from gate_runner.grading.sharpe import NO_MOVEMENT, Shape, deflated_sharpe_ratio, shape_of

_blas_lock = RLock()


def diversity(returns: Floats) -> tuple[Floats, Floats]:
    """Return each group's effective rank and mean absolute pairwise correlation, from [group, member, session].

    The effective rank is exp(entropy) of the correlation matrix's eigenvalue shares (Roy and Vetterli, 2007).
    Members that never move are left out of both.
    """
    groups, members, sessions = returns.shape
    unit = np.zeros(returns.shape)
    movers = np.zeros(groups, np.int64)
    _fill_unit_series(returns, unit, movers)
    with one_blas_thread():
        correlations = unit @ unit.mT
        # Both products have the same non-zero eigenvalues, so the smaller serves.
        eigenvalues = cast(Floats, np.linalg.eigvalsh(correlations if members <= sessions else unit.mT @ unit))
    effective_rank = movers.astype(np.float64)
    mean_correlation = np.zeros(groups)
    _fill_summaries(correlations, eigenvalues, movers, effective_rank, mean_correlation)
    return effective_rank, mean_correlation


@compiled
def _fill_unit_series(returns: Floats, unit: Floats, movers: Integers) -> None:
    """Centre each series that moves, and scale it to length 1, so that a dot product is a correlation."""
    groups, members, sessions = returns.shape
    for group in range(groups):
        for member in range(members):
            series = returns[group, member]
            scaled = unit[group, member]
            total = 0.0
            squares = 0.0
            for value in series:
                total += value
            mean = total / sessions
            for value in series:
                squares += (value - mean) * (value - mean)
            length = np.sqrt(squares)
            if length > NO_MOVEMENT:
                movers[group] += 1
                for session in range(sessions):
                    scaled[session] = (series[session] - mean) / length


@compiled
def _fill_summaries(correlations: Floats, eigenvalues: Floats, movers: Integers, ranks: Floats, means: Floats) -> None:
    for group, count in enumerate(movers):
        if count > 1:
            total = 0.0
            entropy = 0.0
            pairs = 0.0
            for value in eigenvalues[group]:
                total += max(value, 0.0)
            for value in eigenvalues[group]:
                if value > 0:
                    entropy -= value / total * np.log(value / total)
            for member in range(correlations.shape[1]):
                for other in range(member):
                    pairs += abs(correlations[group, member, other])
            ranks[group] = np.exp(entropy)
            means[group] = 2 * pairs / (count * (count - 1))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, as its order of summing depends on their count. The limit is process-wide."""
    with _blas_lock, _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def pbo_contributions(window_sharpes: Floats, *, first_winner_only: bool) -> Floats:
    """Return how often each member won on half of the windows and fell below the median on the rest.

    The input is by [group, member, window]. A group's PBO is the sum over its members. With `first_winner_only`,
    the linear reward's rule, a tie goes to the earliest member, and being at the median is a loss.
    """
    groups, members, windows = window_sharpes.shape
    earnings = np.zeros((groups, members))
    splits = _splits(windows)
    if members > 1:
        sharpes = np.ascontiguousarray(window_sharpes.transpose(0, 2, 1))
        # Subset sums of the early and of the late windows, so that any split's mean is one addition.
        partial = np.zeros((2, 1 << windows // 2, members))
        _fill_earnings(sharpes, splits, first_winner_only, partial, np.empty(members), earnings)
    return earnings / len(splits)


@cache
def _splits(windows: int) -> Integers:
    """Return each way to choose half of the windows, as a bit mask."""
    return np.flatnonzero(np.bitwise_count(np.arange(1 << windows)) == windows // 2)


@compiled
def _fill_earnings(
    sharpes: Floats, splits: Integers, first_winner_only: bool, partial: Floats, inside: Floats, earnings: Floats
) -> None:
    groups, windows, members = sharpes.shape
    half = windows // 2
    full = (1 << half) - 1
    for group in range(groups):
        for side in range(2):
            for window in range(half):
                for subset in range(1 << window):
                    for member in range(members):
                        share = sharpes[group, side * half + window, member] / half
                        partial[side, subset + (1 << window), member] = partial[side, subset, member] + share

        for split in splits:
            early = split & full
            late = split >> half
            best = -np.inf
            for member in range(members):
                inside[member] = partial[0, early, member] + partial[1, late, member]
                best = max(best, inside[member])
            min_winning = best - (1e-8 + 1e-5 * abs(best))
            winners = 0
            for member in range(members):
                winners += inside[member] >= min_winning

            ranked = np.nan
            loses = False
            for winner in range(members):
                if inside[winner] < min_winning:
                    continue
                outside = partial[0, full - early, winner] + partial[1, full - late, winner]
                if outside != ranked:  # Copies of one strategy are ranked once.
                    ranked = outside
                    tolerance = 1e-8 + 1e-5 * abs(outside)
                    double_rank = 1
                    for member in range(members):
                        gap = partial[0, full - early, member] + partial[1, full - late, member] - outside
                        double_rank += (gap < -tolerance) + (gap <= tolerance)
                    loses = double_rank < members + 1 + first_winner_only
                if loses:
                    earnings[group, winner] += 1.0 if first_winner_only else 1.0 / winners
                if first_winner_only:
                    break


def group_metrics(measures: MetricValues, members: Integers, trials: Integers, scheme: Scheme) -> dict[str, Floats]:
    """Return the metrics of groups that follow one another in `measures`, each with `members` valid among `trials`."""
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
    """Return the dispersion and trials of the gates' DSR. `scatter` is the deviation of a group's Sharpe ratios."""
    null = 1 / math.sqrt(horizon - 1)
    dispersion = np.where((members > 1) & (scheme.dispersion != "null"), scatter, null)
    floor = null if scheme.dispersion == "floored" else 0.0
    return np.maximum(dispersion, floor), np.maximum(trials, scheme.min_trials)


def copied_group_metrics(measures: MetricValues, size: int, scheme: Scheme) -> dict[str, Floats]:
    """Return what the gates would see if each strategy were scored in a group of `size` copies of itself."""
    count, horizon = measures["returns"].shape
    sizes = np.full(count, size)
    deflation = _rewarded_deflation(np.zeros(count), sizes, sizes, horizon, scheme)
    metrics = {"dsr": deflated_sharpe_ratio(_shape_in(measures), *deflation, horizon)}
    if "pbo" in scheme.gate_names:
        copies = measures["window_sharpes"][:, None].repeat(size, axis=1)
        metrics["pbo"] = pbo_contributions(copies, first_winner_only=scheme.blames_first_winner).sum(axis=-1)
    return metrics


def _shape_in(measures: MetricValues) -> Shape:
    return Shape(*(measures[name] for name in Shape._fields))
