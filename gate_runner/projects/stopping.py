"""This module guards against a strategy that stops, or stakes less, once it is ahead.

A formula can sum its own returns since the seal began. One that stops when their t-statistic is high passes a plain
test far more often than the test's level. Such a rule does as well when each sealed date's returns get a random sign,
and a real edge does not. So this is a randomisation test, in which the strategy is run again on each placebo.

A program can tell a placebo from real rows, as by prices that are no whole cents. So it faces a test that holds however
it varies its stake, which needs a little more evidence.
"""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from gate_runner.backtesting.history import MIN_PERIODS
from gate_runner.datasets.plant_flips import RealReturns, signs_of
from gate_runner.languages.base import Written
from gate_runner.projects.placebos import flipped
from gate_runner.projects.simulator import Simulator
from gate_runner.verdicts.evidence import weigh
from gate_runner.verdicts.significance import SEED, Judgement

# The numbers of placebos, times the level: at most, and when none has done as well so far.
_MOST, _FEWEST = 10, 2
# One fewer than the level allows, which pays for ending early.
_MATCHES_TO_FAIL = _MOST - 1
_MEMORY = 0.94  # Of the recent variance, for each period.
_WARM_UP = 10
_MAX_STEP = 4.0


def does_as_well_on_placebos(strategy: Written, simulator: Simulator, first_row: int, judgement: Judgement) -> bool:
    """Return whether a `strategy` too often reaches its `judgement`'s score on placebos of rows from `first_row`."""
    rows, level = len(simulator.data.market.dates), judgement.level
    # So low a p-value would stand even if the strategy had a fresh try every few sessions.
    if ndtr(-judgement.evidence.score[0]) <= level * MIN_PERIODS / (2 * (rows - first_row)):
        return False
    real = RealReturns.of(simulator.data.market)
    random = np.random.default_rng(SEED)
    matches = 0
    for count in range(1, math.ceil(_MOST / level)):
        placebo = flipped(simulator, real, signs_of(random.random(rows - first_row)))
        evidence = weigh(placebo.compared(placebo.backtest({"strategy": strategy}, first_row)))
        matches += bool(evidence.is_tested[0] and evidence.score[0] >= judgement.evidence.score[0])
        if matches == _MATCHES_TO_FAIL or (not matches and count >= _FEWEST / level):
            break
    return matches == _MATCHES_TO_FAIL


def holds_under_stopping(judgement: Judgement) -> bool:
    """Return whether the one strategy of a `judgement` passes a test that no rule for stopping or staking can fool.

    Each return is divided by a deviation that was known before it. With no edge, their sum is then a random walk in
    the time that their squares measure, whatever is staked. Such a walk passes c√n before the time n with a chance of
    2Φ(−c) (the reflection principle), so the bar is that of a two-sided test, and n is fixed by the dates.
    """
    returns = judgement.evidence.tested[0, judgement.history.life(0)]
    returns = returns[returns.astype(bool).argmax() :]
    squares = np.square(returns)
    counts = np.arange(1, len(returns) + 1)
    from scipy.signal import lfilter  # It takes half a second to import.

    recent = lfilter([1 - _MEMORY], [1, -_MEMORY], squares) / (1 - _MEMORY**counts)
    deviations = np.sqrt((squares.cumsum() / counts + recent) / 2)
    steps = returns[_WARM_UP:] / deviations[_WARM_UP - 1 : -1]
    # A few huge stakes would be no random walk. A loss still counts in full.
    time = np.square(steps.clip(-_MAX_STEP, _MAX_STEP)).cumsum()
    horizon = len(judgement.history.dates)
    return bool(steps.clip(max=_MAX_STEP)[time <= horizon].sum() >= -ndtri(judgement.level / 2) * math.sqrt(horizon))
