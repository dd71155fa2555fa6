"""This module scores a strategy that, like a seller of insurance, gains steadily and loses in rare crashes.

A short record often holds too few of them. So their cost is estimated apart from the calm periods' gain, and from the
rows before the record too.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import MIN_PERIODS, History
from gate_runner.grading.sharpe import NO_MOVEMENT, shape_of
from gate_runner.verdicts.evidence import Evidence, corrected_score, weigh

# A crash is a loss of this many usual deviations. Returns that are less skewed than this have no need of the test.
_CRASH = 8.0
_MAX_SKEW = -2.5
# Nine in ten normal values are within this many deviations.
_NINE_IN_TEN = 1.645
# Earlier rows were open to the search, so they make the estimate no surer than this many more crashes would.
_MAX_EARLIER_CRASHES = 4


class CrashScore(NamedTuple):
    """A record with crashes has two scores. It must always reach the first."""

    score: float
    # This may stand in for the record's own score, which cannot tell how rare a crash is. It is 0 with no earlier one.
    with_earlier: float


def could_crash(evidence: Evidence, strategy: int) -> bool:
    """Return whether a `strategy`'s own record is as skewed as that of a seller of insurance."""
    return bool(evidence.shape.skew[strategy] < _MAX_SKEW)


def crash_score(history: History, evidence: Evidence, earlier: Iterable[Floats]) -> CrashScore | None:
    """Return the lowest score of a `history`'s one strategy, given each series of `earlier` returns that stands for it.

    The result is None if neither the record nor any of those series has crashes.
    """
    found = [_with_earlier(history, evidence, returns) for returns in list(earlier) or [np.empty(0)]]
    scores = [score for score in found if score is not None]
    return CrashScore(*np.min(scores, axis=0).tolist()) if scores else None


def _with_earlier(history: History, evidence: Evidence, earlier: Floats) -> CrashScore | None:
    life = history.life(0)
    tested = evidence.tested[0, life]
    parts = [values - np.median(values) for values in (tested, earlier) if np.count_nonzero(values) >= MIN_PERIODS]
    if not parts or shape_of(np.concatenate(parts)).skew >= _MAX_SKEW:
        return None
    usual = max(np.quantile(np.abs(values[values != 0]), 0.9) for values in parts if values.any()) / _NINE_IN_TEN
    is_crash = tested < -_CRASH * usual
    own, before = -tested[is_crash], -earlier[earlier < -_CRASH * usual]
    if not len(own) + len(before):
        return None

    # Earlier rows count only for as long as their crashes take at the record's own pace, so they never lower the cost.
    span = min(len(earlier), len(life) * before.sum() / own.sum()) if len(own) else len(earlier)
    # One more is counted than was seen, as in the exact upper bound on a Poisson rate.
    sizes = np.concatenate([own, before])
    sizes = np.append(sizes, sizes.mean())
    cost = sizes.sum() / (len(life) + span)

    returns = history.returns - cost
    returns[0, life[is_crash]] = np.nan
    calm = weigh(replace(history, returns=returns))
    if not calm.is_tested[0]:
        return CrashScore(0.0, 0.0)

    def score(count: int) -> float:
        """Return the score if the cost were as sure as this `count` of crashes makes it."""
        second, third = (
            np.mean((sizes / sizes.mean()) ** power) * cost**power / count ** (power - 1) for power in (2, 3)
        )
        deviation = calm.shape.deviation[0]
        error = math.sqrt(max(second + deviation**2 * calm.inflation[0] / calm.periods[0], NO_MOVEMENT**2))
        statistic = calm.shape.sharpe[0] * deviation / error
        return float(min(corrected_score(statistic, -third / error**3, int(calm.periods[0])), calm.score[0]))

    counted = len(sizes) - max(0, len(before) - _MAX_EARLIER_CRASHES)
    return CrashScore(score(len(sizes)), score(counted) if len(before) else 0.0)
