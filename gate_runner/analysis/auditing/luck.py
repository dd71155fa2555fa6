"""What luck gives the best of many trials, when the trials move together as these do."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from gate_runner.analysis.auditing.evidence import Evidence
from gate_runner.arrays import Floats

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
