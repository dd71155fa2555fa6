"""Which strategy is best, how strongly its returns speak against a mean of zero, and whether luck explains it.

The answer is a *score*: a t-statistic, turned into the standard normal value that has the same p-value.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.special import log_ndtr, ndtri, stdtr

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.analysis.audits.history import MIN_PERIODS, History
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.grading.groups import one_blas_thread
from gate_runner.grading.metrics import beta
from gate_runner.grading.sharpe import NO_MOVEMENT, Shape, shape_of

_CELLS_A_BATCH = 1_000_000
# What is left of the benchmark itself, as a share of its deviation, is no more than this.
_ROUNDING = 1e-6
_MAX_PERSISTENCE = 0.97
_MAX_LAGS = 10
_MIN_BLOCKS = 500
# Beyond this, a p-value underflows.
_MAX_SCORE = 37.0


class Evidence(NamedTuple):
    """By strategy, and of the *tested* returns: a strategy's own, less its beta times any benchmark's."""

    tested: Floats  # By [strategy, period]; 0 outside a strategy's life.
    is_tested: Flags  # Where it is false, the figures below mean nothing.
    starts: Integers
    periods: Integers
    shape: Shape
    beta: Floats
    stale_beta: Floats  # The sum of the betas on the benchmark's next, same and last few periods.
    inflation: Floats  # How many times autocorrelation multiplies the variance of the mean; at least 1.
    score: Floats
    # By [strategy, block]: what no benchmark explains, centred and of length 1. A dot product is a correlation.
    directions: Floats


def block_starts(periods: int) -> range:
    """A long history is summed over *blocks* of a few periods. That saves time, and shows how trials drift together."""
    return range(0, periods, max(1, periods // _MIN_BLOCKS))


def weigh(history: History) -> Evidence:
    count = len(history.names)
    lives = [history.life(strategy) for strategy in range(count)]
    evidence = Evidence(
        tested=np.zeros(history.returns.shape),
        is_tested=np.zeros(count, np.bool_),
        starts=np.array([life.start for life in lives]),
        periods=np.array([life.stop - life.start for life in lives]),
        shape=Shape(*np.zeros((len(Shape._fields), count))),
        beta=np.zeros(count),
        stale_beta=np.zeros(count),
        inflation=np.zeros(count),
        score=np.zeros(count),
        directions=np.zeros((count, len(block_starts(len(history.dates))))),
    )
    for strategies, life in _cohorts(lives, max(1, _CELLS_A_BATCH // len(history.dates))):
        market = None if history.benchmark is None else history.benchmark.returns[life]
        _fill(evidence, strategies, life, history.returns[strategies, life], market)
    return evidence


def _cohorts(lives: list[slice], size: int) -> Iterator[tuple[Integers, slice]]:
    """Strategies that start and end together, at most `size` at a time."""
    cohorts = defaultdict(list)
    for strategy, life in enumerate(lives):
        if life.stop - life.start >= MIN_PERIODS:
            cohorts[life.start, life.stop].append(strategy)
    for (start, stop), members in cohorts.items():
        for first in range(0, len(members), size):
            yield np.array(members[first : first + size]), slice(start, stop)


def _fill(evidence: Evidence, strategies: Integers, life: slice, returns: Floats, market: Floats | None) -> None:
    betas = np.zeros(len(returns)) if market is None else beta(returns, market)
    tested = returns if market is None else returns - betas[:, None] * market
    shape = shape_of(tested)
    moves = shape.deviation > np.maximum(NO_MOVEMENT, _ROUNDING * returns.std(axis=1))
    kept = moves & (np.count_nonzero(returns, axis=1) >= MIN_PERIODS)
    strategies = strategies[kept]
    returns = returns[kept]
    evidence.is_tested[strategies] = True
    evidence.tested[strategies, life] = tested[kept]
    evidence.beta[strategies] = betas[kept]
    for whole, part in zip(evidence.shape, shape, strict=True):
        whole[strategies] = part[kept]
    if not kept.any():
        return

    no_regressors = np.empty((0, returns.shape[1]))
    fit = _fit(returns, no_regressors if market is None else market[None])
    evidence.inflation[strategies] = fit.inflation
    evidence.score[strategies] = fit.score
    if market is not None:
        # Stale prices, or dates that are one period out, hide exposure from a plain beta (Dimson, 1979).
        fit = _fit(returns, _shifted(market))
        evidence.stale_beta[strategies] = fit.total_beta
        evidence.score[strategies] = np.minimum(evidence.score[strategies], fit.score)
    # Exposure that all share would make them look like fewer trials, so this comes from the fuller fit.
    evidence.directions[strategies] = _directions(fit.residuals, life, evidence.tested.shape[1])


def _directions(residuals: Floats, life: slice, periods: int) -> Floats:
    padded = np.pad(residuals, ((0, 0), (life.start, periods - life.stop)))
    sums = np.add.reduceat(padded, block_starts(periods), axis=1)
    unit: Floats = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), NO_MOVEMENT)
    return unit


def _shifted(market: Floats) -> Floats:
    """The next period's returns, this one's, and those of a few before."""
    lags = min(_MAX_LAGS, max(1, len(market) // 50))
    padded = np.pad(market, (lags, 1), constant_values=market.mean())
    return np.lib.stride_tricks.sliding_window_view(padded, len(market))


class _Fit(NamedTuple):
    score: Floats
    inflation: Floats
    total_beta: Floats
    residuals: Floats


def _fit(returns: Floats, regressors: Floats) -> _Fit:
    """Test the intercept of a regression. Of the scores with and without autocorrelation, the lower stands."""
    periods = returns.shape[1]
    means = regressors.mean(axis=1)
    centred = regressors - means[:, None]
    solver = np.linalg.pinv(centred)
    slopes = returns @ solver
    intercepts = returns.mean(axis=1) - slopes @ means
    residuals = returns - returns.mean(axis=1, keepdims=True) - slopes @ centred
    # Each period's part in the intercept's error, which includes the error in the betas.
    errors = residuals * (1 - periods * solver @ means)
    freedom = periods - 1 - len(regressors)
    shape = shape_of(errors)
    deviation = np.maximum(shape.deviation, NO_MOVEMENT) * math.sqrt((periods - 1) / freedom)
    plain = intercepts * math.sqrt(periods) / deviation
    inflation, cosines = _inflation(errors)
    skew_of_mean = shape.skew / math.sqrt(periods)
    scores = _score(plain, skew_of_mean, freedom), _score(plain / np.sqrt(inflation), skew_of_mean, cosines)
    return _Fit(np.minimum(*scores), np.maximum(inflation, 1.0), slopes.sum(axis=1), residuals)


def _inflation(errors: Floats) -> tuple[Floats, int]:
    """The long-run variance ÷ the plain one, and the degrees of freedom of that estimate.

    It is the mean square of the slowest cosine waves in the series (Lazarus, Lewis, Stock and Watson, 2018). Where
    returns persist, faster waves are weaker, so each is first scaled up as an AR(1) process would have it.
    """
    periods = errors.shape[1]
    cosines = min(round(2 * math.sqrt(periods)), periods // 3)
    squares = np.maximum((errors * errors).sum(axis=1), NO_MOVEMENT**2)
    persistence = np.clip((errors[:, 1:] * errors[:, :-1]).sum(axis=1) / squares, 0, _MAX_PERSISTENCE)[:, None]
    frequencies = np.pi * np.arange(1, cosines + 1) / periods
    gains = 1 + 2 * persistence * (1 - np.cos(frequencies)) / (1 - persistence) ** 2
    waves = dct(errors, norm="ortho")[:, 1 : cosines + 1]
    long_run = (gains * waves * waves).mean(axis=1)
    return np.maximum(long_run * (periods - 1) / squares, NO_MOVEMENT), cosines


def _score(statistic: Floats, skew_of_mean: Floats, freedom: int) -> Floats:
    """Rare large losses make a high t-statistic likelier, so it is shrunk. Rare large gains earn nothing.

    `log(1 + ct)/c`, with `c = −⅔ skew/√n`, has the leading term of Johnson's (1978) correction, and always rises.
    """
    bend = np.maximum(-2 / 3 * skew_of_mean, NO_MOVEMENT)
    shrunk = np.minimum(statistic, np.log1p(bend * np.maximum(statistic, 0)) / bend)
    score: Floats = np.clip(-ndtri(stdtr(freedom, -shrunk)), -_MAX_SCORE, _MAX_SCORE)
    return score


# Every random draw of an audit starts from this, so that its results repeat.
SEED = 17
_DRAWS = 10_000
_DRAWS_A_BATCH = 500
# Outside these quantiles, too few draws are left to count.
_TRUSTED = (0.05, 0.995)


@lru_cache(1)
def _multipliers(blocks: int) -> NDArray[np.float32]:
    """By [batch, draw, block]."""
    shape = _DRAWS // _DRAWS_A_BATCH, _DRAWS_A_BATCH, blocks
    return np.random.default_rng(SEED).standard_normal(shape, np.float32)


@dataclass(frozen=True, eq=False)
class Luck:
    best_scores: Floats  # Sorted: in each draw, the highest score among the tested strategies, if none had skill.
    tested: int
    unsupplied: int  # Trials that were made but not handed in. Each counts as independent of all others.

    @classmethod
    def among(cls, evidence: Evidence, unsupplied: int) -> "Luck":
        """Each draw gives every block a normal multiplier, which all strategies share."""
        unit = evidence.directions[evidence.is_tested].astype(np.float32)
        batches = [(multipliers @ unit.T).max(axis=1) for multipliers in _multipliers(unit.shape[1])]
        return cls(np.sort(np.concatenate(batches)).astype(np.float64), len(unit), unsupplied)

    def p_values(self, scores: Floats) -> Floats:
        """The chance that the best of all the trials would score so high."""
        chance: Floats = -np.expm1((self._independent_trials(scores) + self.unsupplied) * log_ndtr(scores))
        return chance

    def effective_trials(self, level: float) -> float:
        """How many independent trials would set the same bar for significance at this level."""
        bar = np.quantile(self.best_scores, [1 - level])
        return float(self._independent_trials(bar)[0]) + self.unsupplied

    def with_unsupplied(self, p_value: float, score: float) -> float:
        """Another test's p-value for the supplied trials, with the chance that one of the rest reaches `score`."""
        return p_value - (1 - p_value) * math.expm1(self.unsupplied * log_ndtr(score))

    def _independent_trials(self, scores: Floats) -> Floats:
        """The N for which Φ(score)^N is the share of draws that stay below the score."""
        trusted = np.clip(scores, *np.quantile(self.best_scores, _TRUSTED))
        below = self.best_scores.searchsorted(trusted) / len(self.best_scores)
        trials: Floats = np.clip(np.log(below) / log_ndtr(trusted), 1, self.tested)
        return trials


LEVEL = 0.05
MAX_TRIALS = 10**12


@dataclass(frozen=True, eq=False)
class Judgement:
    history: History
    evidence: Evidence
    luck: Luck
    trials: int
    merit: Floats  # By strategy: Sharpe × √periods, so that a short lucky run does not lead. −∞ if it is not tested.
    p_values: Floats  # By strategy, with the whole search allowed for.

    @property
    def best(self) -> int:
        return int(self.merit.argmax())

    @property
    def p_value(self) -> float:
        return float(self.p_values[self.best])

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL


def judge(history: History, trials: int | None = None) -> Judgement:
    supplied = len(history.names)
    trials = supplied if trials is None else require_integer("trials", trials, 1, MAX_TRIALS)
    if trials < supplied:
        raise GateRunnerError(f"trials counts all that were tried, so it cannot be {trials:,}: {supplied:,} are here")
    with one_blas_thread():
        evidence = weigh(history)
        if not evidence.is_tested.any():
            apart = "" if history.benchmark is None else " apart from the benchmark"
            raise GateRunnerError(
                f"nothing can be tested: a strategy needs {MIN_PERIODS} returns that are not 0, and must vary{apart}"
            )
        luck = Luck.among(evidence, trials - supplied)
    merit = np.where(evidence.is_tested, evidence.shape.sharpe * np.sqrt(evidence.periods), -np.inf)
    p_values = np.where(evidence.is_tested, luck.p_values(evidence.score), np.nan)
    return Judgement(history, evidence, luck, trials, merit, p_values)
