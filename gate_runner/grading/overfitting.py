"""The probability of backtest overfitting, by combinatorially symmetric cross-validation.

After Bailey, Borwein, López de Prado and Zhu, "The Probability of Backtest Overfitting" (2017), with ties shared.
"""

from functools import cache

import numpy as np

from gate_runner.arrays import Floats, Integers, compiled


def pbo_contributions(window_sharpes: Floats, *, first_winner_only: bool) -> Floats:
    """By [group, member]: how often it won on half of the windows and fell below the median on the rest.

    The input is by [group, member, window]. A group's PBO is the sum over its members. With `first_winner_only`,
    the linear reward's rule, a tie goes to the earliest member, and being at the median is a loss.
    """
    groups, members, windows = window_sharpes.shape
    earnings = np.zeros((groups, members))
    splits = _splits(windows)
    if members > 1:
        _fill_earnings(np.ascontiguousarray(window_sharpes.transpose(0, 2, 1)), splits, first_winner_only, earnings)
    return earnings / len(splits)


@cache
def _splits(windows: int) -> Integers:
    """Each way to choose half of the windows, as a bit mask."""
    return np.flatnonzero(np.bitwise_count(np.arange(1 << windows)) == windows // 2)


@compiled
def _fill_earnings(sharpes: Floats, splits: Integers, first_winner_only: bool, earnings: Floats) -> None:
    groups, windows, members = sharpes.shape
    half = windows // 2
    full = (1 << half) - 1
    # Subset sums of the early and of the late windows, so that any split's mean is one addition.
    partial = np.zeros((2, full + 1, members))
    inside = np.zeros(members)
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
            least_winning = best - (1e-8 + 1e-5 * abs(best))
            winners = 0
            for member in range(members):
                winners += inside[member] >= least_winning

            ranked = np.nan
            loses = False
            for winner in range(members):
                if inside[winner] < least_winning:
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
