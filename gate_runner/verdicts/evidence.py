"""This module measures how strongly each strategy's returns, taken alone, speak against a mean of zero.

The answer is a *score*: a t-statistic, turned into the standard normal value that has the same p-value.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import ndtri, stdtr

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.backtesting.history import MIN_PERIODS, History
from gate_runner.grading.groups import one_blas_thread
from gate_runner.grading.metrics import beta
from gate_runner.grading.sharpe import NO_MOVEMENT, Shape, shape_of

_CELLS_A_BATCH = 1_000_000
# What is left of the benchmark itself, as a share of its deviation, is no more than this.
_ROUNDING = 1e-6
# Regressors that differ by less than this share of their size are one.
_COLLINEAR = 1e-10
_MAX_PERSISTENCE = 0.97
_MAX_LAGS = 10
_MIN_STALE_BETA = 0.1
_MIN_STALE_ERRORS = 4
_MIN_BLOCKS = 500
# Beyond this, a p-value underflows.
_MAX_SCORE = 37.0


class Evidence(NamedTuple):
    """Evidence describes each strategy's *tested* returns: its own over cash, less what the benchmarks explain."""

    tested: Floats  # By [strategy, period]; 0 outside a strategy's life.
    is_tested: Flags  # Where it is false, the figures below mean nothing.
    is_replica: Flags  # It is its benchmark and cash, and nothing else.
    starts: Integers
    ends: Integers  # The last period with a return.
    periods: Integers
    shape: Shape
    loadings: Floats  # By [strategy, benchmark].
    loading_t: Floats  # Their t-statistics, from White's errors (HC1); NaN where the fit is exact.
    is_stale: Flags  # Its exposure shows in a benchmark's next or last few periods, so a loading is the sum on all.
    inflation: Floats  # How many times autocorrelation multiplies the variance of the mean; at least 1.
    score: Floats
    # By [strategy, block]: what no benchmark explains, centred and of length 1. A dot product is a correlation.
    directions: Floats

    @property
    def beta(self) -> Floats:
        """Return each strategy's loading on the first benchmark, or 0 if there is none."""
        first: Floats = self.loadings[:, :1].sum(axis=1)
        return first


def block_starts(periods: int) -> range:
    """Return the first period of each block. A long history is summed over *blocks* of a few periods. That saves time,
    and shows how trials drift together.
    """
    return range(0, periods, max(1, periods // _MIN_BLOCKS))


def weigh(history: History) -> Evidence:
    count = len(history.names)
    is_known = ~np.isnan(history.returns)
    evidence = Evidence(
        tested=np.zeros(history.returns.shape),
        is_tested=np.zeros(count, np.bool_),
        is_replica=np.zeros(count, np.bool_),
        starts=is_known.argmax(axis=1),
        ends=len(history.dates) - 1 - is_known[:, ::-1].argmax(axis=1),
        periods=is_known.sum(axis=1),
        shape=Shape(*np.zeros((len(Shape._fields), count))),
        loadings=np.zeros((count, len(history.benchmarks))),
        loading_t=np.full((count, len(history.benchmarks)), np.nan),
        is_stale=np.zeros(count, np.bool_),
        inflation=np.ones(count),
        score=np.zeros(count),
        directions=np.zeros((count, len(block_starts(len(history.dates))))),
    )
    with one_blas_thread():
        for strategies, life in _cohorts(is_known, max(1, _CELLS_A_BATCH // len(history.dates))):
            if len(life) >= history.min_periods:
                _fill(evidence, history, strategies, life)
    return evidence


def _cohorts(is_known: Flags, size: int) -> Iterator[tuple[Integers, Integers]]:
    """Yield strategies that have returns in the same periods, at most `size` at a time, and those periods."""
    cohorts = defaultdict(list)
    for strategy, key in enumerate(np.packbits(is_known, axis=1)):
        cohorts[key.tobytes()].append(strategy)
    for members in cohorts.values():
        life = np.flatnonzero(is_known[members[0]])
        if len(life) >= MIN_PERIODS:
            for first in range(0, len(members), size):
                yield np.array(members[first : first + size]), life


def _fill(evidence: Evidence, history: History, strategies: Integers, life: Integers) -> None:
    own = history.returns[strategies].take(life, axis=1)
    returns = own if history.cash is None else own - history.cash.returns[life]
    benchmarks = history.benchmark_excess
    during = benchmarks.take(life, axis=1)
    if len(benchmarks) == 1:
        betas = beta(returns, during[0])[:, None]
    else:
        betas = returns @ np.linalg.pinv(during - during.mean(axis=1, keepdims=True), _COLLINEAR)
    tested = returns - betas @ during
    varies = (np.count_nonzero(own, axis=1) >= MIN_PERIODS) & (own.std(axis=1) > NO_MOVEMENT)
    rounding = np.maximum(NO_MOVEMENT, _ROUNDING * returns.std(axis=1))
    kept = varies & (tested.std(axis=1) > rounding)
    evidence.is_replica[strategies] = varies & ~kept & (np.abs(tested.mean(axis=1)) <= rounding)
    evidence.loadings[strategies] = betas
    if not kept.any():
        return
    strategies, returns, tested, betas = strategies[kept], returns[kept], tested[kept], betas[kept]

    fit = _fit(returns, during)
    scores, inflation = fit.score, fit.inflation
    if len(benchmarks):
        errors = fit.errors_of(fit.solver)
        # Benchmarks that move together leave each one's loading less sure, by this factor.
        overlap = np.linalg.norm(fit.solver, axis=0) * during.std(axis=1) * math.sqrt(len(life))
        # Stale prices, or dates that are one period out, hide exposure from a plain beta (Dimson, 1979).
        lags = min(_MAX_LAGS, max(1, len(life) // 50))
        neighbours = np.concatenate([_shifted(market, lags)[:, life] for market in benchmarks])
        fit = _fit(returns, neighbours)
        scores = np.minimum(scores, fit.score)
        total = fit.slopes.reshape(len(returns), len(benchmarks), -1).sum(axis=2)
        error = fit.residuals.std(axis=1, keepdims=True) * math.sqrt((lags + 2) / len(life))
        error = error * np.maximum(overlap, 1) / np.maximum(benchmarks.std(axis=1), NO_MOVEMENT)
        is_stale = (np.abs(total - betas) > np.maximum(_MIN_STALE_BETA, _MIN_STALE_ERRORS * error)).any(axis=1)
        tested[is_stale] = returns[is_stale] - fit.slopes[is_stale] @ neighbours
        betas, inflation = np.where(is_stale[:, None], total, betas), np.where(is_stale, fit.inflation, inflation)
        if is_stale.any():
            errors[is_stale] = fit.errors_of(fit.solver.reshape(len(life), len(benchmarks), -1).sum(axis=2))[is_stale]
        evidence.loading_t[strategies] = betas / np.where(errors > 0, errors, np.nan)
        evidence.is_stale[strategies] = is_stale

    periods = evidence.tested.shape[1]
    evidence.is_tested[strategies] = True
    evidence.tested[strategies] = _padded(tested, life, periods)
    evidence.loadings[strategies] = betas
    evidence.inflation[strategies] = inflation
    evidence.score[strategies] = scores
    for whole, part in zip(evidence.shape, shape_of(tested), strict=True):
        whole[strategies] = part
    # Exposure that all share would make them look like fewer trials, so this comes from the fuller fit.
    sums = np.add.reduceat(_padded(fit.residuals, life, periods), block_starts(periods), axis=1)
    evidence.directions[strategies] = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), NO_MOVEMENT)


def _padded(values: Floats, life: Integers, periods: int) -> Floats:
    if len(life) == periods:
        return values
    padded = np.zeros((len(values), periods))
    padded[:, life] = values
    return padded


def _shifted(market: Floats, lags: int) -> Floats:
    """Return the `market`'s returns in the next period, in this one, and in a few before, with a row for each."""
    padded = np.pad(market, (lags, 1), constant_values=market.mean())
    return np.lib.stride_tricks.sliding_window_view(padded, len(market))


class _Fit(NamedTuple):
    score: Floats
    inflation: Floats
    slopes: Floats
    residuals: Floats
    solver: Floats  # By [period, regressor]: each return's weight in each slope.

    def errors_of(self, weights: Floats) -> Floats:
        """Return the standard errors of slopes, or sums of slopes, in which the returns have these `weights`."""
        periods, regressors = self.solver.shape
        variances: Floats = np.square(self.residuals) @ np.square(weights) * periods / (periods - 1 - regressors)
        return np.sqrt(variances)


def _fit(returns: Floats, regressors: Floats) -> _Fit:
    """Test the intercept of a regression. Of the scores with and without autocorrelation, the lower stands."""
    periods = returns.shape[1]
    means = regressors.mean(axis=1)
    centred = regressors - means[:, None]
    solver = np.linalg.pinv(centred, _COLLINEAR)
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
    scores = (
        corrected_score(plain, skew_of_mean, freedom),
        corrected_score(plain / np.sqrt(inflation), skew_of_mean, cosines),
    )
    return _Fit(np.minimum(*scores), np.maximum(inflation, 1.0), slopes, residuals, solver)


def _inflation(errors: Floats) -> tuple[Floats, int]:
    """Return the long-run variance ÷ the plain one, and the degrees of freedom of that estimate.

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


def corrected_score(statistic: Floats, skew_of_mean: Floats, freedom: int) -> Floats:
    """Return the score of a t-`statistic`. Rare large losses make a high one likelier, so it is then shrunk.

    `log(1 + ct)/c`, with `c = −⅔ skew/√n`, has the leading term of Johnson's (1978) correction, and always rises.
    """
    bend = np.maximum(-2 / 3 * skew_of_mean, NO_MOVEMENT)
    shrunk = np.minimum(statistic, np.log1p(bend * np.maximum(statistic, 0)) / bend)
    score: Floats = np.clip(-ndtri(stdtr(freedom, -shrunk)), -_MAX_SCORE, _MAX_SCORE)
    return score
