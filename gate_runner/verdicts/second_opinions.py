"""This module holds other tests of a search: the probability of backtest overfitting, as Bailey, Borwein, López de
Prado and Zhu (2017) define it; and, from `arch`, Hansen's test of superior predictive ability (SPA) and Romano and
Wolf's StepM.

The history is cut into *slices*, and a *split* takes half of them as in sample. A strategy's Sharpe on either side is
that of its returns pooled. The gates' PBO takes the mean of the slices' Sharpes instead.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.grading.groups import one_blas_thread
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.verdicts.evidence import block_starts
from gate_runner.verdicts.significance import LEVEL, SEED, Judgement

SLICES = 16
_CELLS_A_BATCH = 250_000
# Sharpes that are this close are tied, as are those of levered copies.
_TIE = 1e-9


class Splits(NamedTuple):
    """Each of these arrays has one value for each split."""

    winner: Integers  # The best strategy in sample.
    sharpe_in: Floats
    sharpe_out: Floats
    rank_out: Floats  # Its rank out of sample ÷ (N + 1): near 0 for the worst, and near 1 for the best.

    @property
    def pbo(self) -> float:
        """Return the share of splits whose winner falls below the median. One at the median counts as half."""
        return float(np.mean(1 + np.sign(0.5 - self.rank_out)) / 2)


def cross_validate(judgement: Judgement) -> Splits | None:
    """Rank each split's in-sample winner out of sample, or return None if there are not two strategies to rank. A blend
    has seen both halves, so it is left out.
    """
    strategies = np.flatnonzero(judgement.is_single)
    if len(strategies) < 2:
        return None
    slices = np.array_split(judgement.evidence.tested, SLICES, axis=1)
    counts = np.array([part.shape[1] for part in slices])
    sums = np.array([part.sum(axis=1)[strategies] for part in slices])
    squares = np.array([np.einsum("sp,sp->s", part, part)[strategies] for part in slices])

    def pooled_sharpes(chosen: Floats) -> Floats:
        count = (chosen @ counts)[:, None]
        means = chosen @ sums / count
        deviations = np.sqrt(np.maximum(chosen @ squares - count * means * means, 0) / (count - 1))
        sharpes: Floats = means / np.where(deviations > NO_MOVEMENT, deviations, np.inf)
        return sharpes

    halves = np.eye(SLICES)[list(combinations(range(SLICES), SLICES // 2))].sum(axis=1)
    batches = []
    with one_blas_thread():
        for chosen in np.array_split(halves, min(len(halves), 1 + len(halves) * len(strategies) // _CELLS_A_BATCH)):
            inside = pooled_sharpes(chosen)
            outside = pooled_sharpes(1 - chosen)
            winners = inside.argmax(axis=1)
            later = outside[np.arange(len(chosen)), winners]
            gaps = outside - later[:, None]
            ranks = ((gaps < -_TIE).sum(axis=1) + (gaps <= _TIE).sum(axis=1) + 1) / 2
            batches.append((strategies[winners], inside.max(axis=1), later, ranks / (len(strategies) + 1)))
    return Splits(*map(np.concatenate, zip(*batches, strict=True)))


_RESAMPLES = 1_000


class Superiority(NamedTuple):
    spa_p_value: float
    survives: Flags  # By strategy.


def superiority_of(judgement: Judgement) -> Superiority:
    from arch.bootstrap import StepM  # It takes seconds, with pandas and statsmodels.

    evidence = judgement.evidence
    singles = judgement.is_single
    if judgement.merit.max() <= 0:
        return Superiority(1.0, np.zeros_like(singles))
    periods = evidence.tested.shape[1]
    blocks = block_starts(periods)
    gains = np.add.reduceat(evidence.tested, blocks, axis=1)[singles]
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
    survives[np.flatnonzero(singles)[np.array(test.superior_models, np.int64)]] = True
    # StepM knows only of the columns that it is given, and nothing of blends.
    passes = judgement.p_values <= LEVEL
    survives &= passes | ((judgement.gains == 0) & (not judgement.luck.unsupplied))
    survives |= passes & ~singles
    highest_score = float(evidence.score[singles].max())
    # Hansen's statistic is never below 0, but that of `arch` can be.
    p_value = float(test.spa.pvalues["consistent"]) if judgement.merit[singles].max() > 0 else 1.0
    return Superiority(judgement.luck.with_unsupplied(p_value, highest_score), survives)
