"""This module finds which strategy is best, and whether a search like this would find so good a score by luck."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.backtesting.history import History
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.grading.groups import one_blas_thread
from gate_runner.grading.sharpe import expected_maximum_sharpe
from gate_runner.verdicts.blends import Trials
from gate_runner.verdicts.evidence import Evidence, weigh

# Every random draw of an audit starts from this, so that its results repeat.
SEED = 17
_DRAWS = 10_000
_DRAWS_A_BATCH = 500
# Outside these quantiles, too few draws are left to count.
_TRUSTED = (0.05, 0.995)


@lru_cache(1)
def _multipliers(blocks: int) -> NDArray[np.float32]:
    """Return seeded standard normal draws, by [batch, draw, block]."""
    shape = _DRAWS // _DRAWS_A_BATCH, _DRAWS_A_BATCH, blocks
    return np.random.default_rng(SEED).standard_normal(shape, np.float32)


@dataclass(frozen=True, eq=False)
class Luck:
    best_scores: Floats  # Sorted: in each draw, the highest score among the tested strategies, if none had skill.
    tested: int
    unsupplied: int  # Trials that were made but not handed in. Each counts as independent of all others.

    @classmethod
    def among(cls, evidence: Evidence, unsupplied: int) -> "Luck":
        """Simulate the best score that luck would give. Each draw gives every block a normal multiplier, which all
        strategies share.
        """
        unit = evidence.directions[evidence.is_tested].astype(np.float32)
        batches = [(multipliers @ unit.T).max(axis=1) for multipliers in _multipliers(unit.shape[1])]
        return cls(np.sort(np.concatenate(batches)).astype(np.float64), len(unit), unsupplied)

    def p_values(self, scores: Floats) -> Floats:
        """Return the chance that the best of all the trials would score so high."""
        chance: Floats = -np.expm1((self._independent_trials(scores) + self.unsupplied) * log_ndtr(scores))
        return chance

    def effective_trials(self, level: float) -> float:
        """Return how many independent trials would set the same bar for significance at this level."""
        bar = np.quantile(self.best_scores, [1 - level])
        return float(self._independent_trials(bar)[0]) + self.unsupplied

    def with_unsupplied(self, p_value: float, score: float) -> float:
        """Return another test's p-value for the supplied trials, with the chance that one of the rest
        reaches `score`.
        """
        return p_value - (1 - p_value) * math.expm1(self.unsupplied * log_ndtr(score))

    def _independent_trials(self, scores: Floats) -> Floats:
        """Return the N for which Φ(score)^N is the share of draws that stay below the score."""
        trusted = np.clip(scores, *np.quantile(self.best_scores, _TRUSTED))
        below = self.best_scores.searchsorted(trusted) / len(self.best_scores)
        with np.errstate(divide="ignore"):
            trials: Floats = np.clip(np.log(below) / log_ndtr(trusted), 1, self.tested)
        return trials


LEVEL = 0.05
MAX_TRIALS = 10**12
_MAX_EXAMINED = 10
# Neighbours in a sweep gain a little from one another by chance. That is charged too, but they are not called blends.
_MIN_BLEND_GAIN = 0.5


@dataclass(frozen=True, eq=False)
class Judgement:
    """A judgement holds the result of testing a search. Its arrays have one value for each strategy."""

    history: History
    evidence: Evidence
    luck: Luck
    trials: int
    merit: Floats  # Sharpe × √periods, so that a short lucky run does not lead. −∞ if it is not tested.
    gains: Floats  # The part of its score that comes of blending other trials.
    parts: Integers  # How many trials it is built from; 0 if it is no blend.
    p_values: Floats  # With the whole search allowed for.
    best: int  # The highest merit. If that is a blend and is not significant, the best single strategy that is.
    level: float = LEVEL  # The highest p-value that is significant.

    def with_p_value(self, p_value: float) -> "Judgement":
        """Return the judgement with another `p_value` for the best strategy. If that fails it, no untried rival may
        seem to pass.
        """
        is_overturned = self.significant and p_value > self.level
        p_values = np.maximum(self.p_values, p_value) if is_overturned else self.p_values.copy()
        p_values[self.best] = p_value
        return replace(self, p_values=p_values)

    @property
    def p_value(self) -> float:
        return float(self.p_values[self.best])

    @property
    def significant(self) -> bool:
        return self.p_value <= self.level

    @property
    def luck_sharpe(self) -> float:
        """Return the yearly Sharpe to expect of such a search with no skill, with whatever the best
        gains as a blend.
        """
        score = expected_maximum_sharpe(1, round(self.luck.effective_trials(LEVEL))) + self.gains[self.best]
        return float(score * math.sqrt(self.history.periods_per_year / (self.evidence.periods[self.best] - 1)))

    @property
    def is_single(self) -> Flags:
        """Return which strategies are tested and are not blends. Tests that know nothing of blends are given these
        alone.
        """
        singles: Flags = self.evidence.is_tested & (self.parts == 0)
        return singles if singles.any() else self.evidence.is_tested


def judge(history: History, trials: int | None = None, level: float = LEVEL) -> Judgement:
    """Test each strategy of `history` at this `level`, as one of so many `trials`: by default, those in it."""
    supplied = len(history.names)
    trials = supplied if trials is None else require_integer("trials", trials, 1, MAX_TRIALS)
    if trials < supplied:
        raise GateRunnerError(f"trials counts all that were tried, so it cannot be {trials:,}: {supplied:,} are here")
    with one_blas_thread():
        evidence = weigh(history)
        if not evidence.is_tested.any():
            # A replica adds nothing to a search, but alone it has an answer: an alpha of 0.
            evidence = evidence._replace(is_tested=evidence.is_replica)
        if not evidence.is_tested.any():
            apart = "" if history.benchmark is None else " apart from the benchmark (give steady interest as --cash)"
            raise NothingToTestError(
                f"nothing can be tested: a strategy needs {history.min_periods} returns that are not 0, and must "
                f"vary{apart}"
            )
        luck = Luck.among(evidence, trials - supplied)
        merit = np.where(evidence.is_tested, evidence.shape.sharpe * np.sqrt(evidence.periods), -np.inf)
        gains, parts = _blending(history, evidence, luck, merit)
    p_values = np.where(evidence.is_tested, luck.p_values(evidence.score - gains), np.nan)
    passes = p_values <= level
    plain = int(np.where((gains == 0) | passes, merit, -np.inf).argmax())
    best = plain if passes[plain] else int(merit.argmax())
    return Judgement(history, evidence, luck, trials, merit, gains, parts, p_values, best, level)


class NothingToTestError(GateRunnerError):
    """No strategy has enough returns that vary."""


def _blending(history: History, evidence: Evidence, luck: Luck, merit: Floats) -> tuple[Floats, Integers]:
    """Return each strategy's gain from blending, and its number of parts. The best is examined, and then some of the
    others that would be significant.

    The rest take after the nearest that was examined, and none of them may then outscore all of those.
    """
    gains, parts = np.zeros(len(merit)), np.zeros(len(merit), np.int64)
    if luck.tested < 2:
        return gains, parts
    is_waiting = evidence.is_tested & (luck.p_values(evidence.score) <= LEVEL)
    nearest = np.zeros(len(merit))
    examined = [int(merit.argmax())]
    life = history.life(examined[0])
    count = luck.tested + luck.unsupplied
    trials = Trials(evidence.tested, life, count, luck.effective_trials(LEVEL))
    while True:
        strategy = examined[-1]
        if not np.array_equal(life, life := history.life(strategy)):
            trials = Trials(evidence.tested, life, count, luck.effective_trials(LEVEL))
        found = trials.blending(strategy, float(evidence.score[strategy]))
        correlations = trials.correlations(strategy)
        follows = is_waiting & (correlations > nearest)
        gains[follows], parts[follows] = found.gain * correlations[follows], found.parts
        nearest[follows] = correlations[follows]
        gains[strategy], parts[strategy], is_waiting[strategy] = found.gain, found.parts, False
        if not is_waiting.any() or len(examined) == _MAX_EXAMINED:
            break
        # Next is one that could still change the verdict, or else one that is unlike those so far.
        passes = luck.p_values(evidence.score - gains) <= LEVEL
        is_open = is_waiting & passes & ~passes[examined].any()
        priority = np.where(is_open, merit, -np.inf) if is_open.any() else merit * (1.01 - nearest)
        examined.append(int(np.where(is_waiting, priority, -np.inf).argmax()))
    parts[gains < _MIN_BLEND_GAIN] = 0
    if gains[examined].any():
        ceiling = (evidence.score - gains)[examined].max()
        gains[is_waiting] = np.maximum(gains, evidence.score - ceiling)[is_waiting]
    return gains, parts
