"""A second opinion from `arch`: Hansen's test of superior predictive ability (SPA), and Romano and Wolf's StepM."""

import math
from typing import NamedTuple

import numpy as np

from gate_runner.analysis.auditing.evidence import block_starts
from gate_runner.analysis.auditing.judgement import LEVEL, Judgement
from gate_runner.analysis.auditing.luck import SEED
from gate_runner.arrays import Flags
from gate_runner.grading.sharpe import NO_MOVEMENT

_RESAMPLES = 1_000


class Superiority(NamedTuple):
    spa_p_value: float
    survives: Flags  # By strategy.


def superiority_of(judgement: Judgement) -> Superiority:
    from arch.bootstrap import StepM  # It takes seconds, with pandas and statsmodels.

    evidence = judgement.evidence
    periods = evidence.tested.shape[1]
    blocks = block_starts(periods)
    gains = np.add.reduceat(evidence.tested, blocks, axis=1)[evidence.is_tested]
    # Unscaled, the most volatile columns would decide the test. `arch` can studentise, but far more slowly.
    gains /= np.maximum(gains.std(axis=1, keepdims=True), NO_MOVEMENT)
    test = StepM(
        np.zeros(gains.shape[1]),
        np.ascontiguousarray(-gains.T),
        size=LEVEL,
        block_size=max(1, round(math.sqrt(periods) / blocks.step)),
        reps=_RESAMPLES,
        studentize=False,
        seed=SEED,
    )
    test.compute()
    test.spa.compute()  # StepM leaves the p-values of its last step.
    survives = np.zeros(len(evidence.is_tested), np.bool_)
    survives[np.flatnonzero(evidence.is_tested)[np.array(test.superior_models, np.int64)]] = True
    if judgement.luck.unsupplied:
        # StepM knows only of the columns that it is given.
        survives &= judgement.p_values <= LEVEL
    highest_score = float(evidence.score[evidence.is_tested].max())
    # Hansen's statistic is never below 0, but that of `arch` can be.
    p_value = float(test.spa.pvalues["consistent"]) if judgement.merit.max() > 0 else 1.0
    return Superiority(judgement.luck.with_unsupplied(p_value, highest_score), survives)
