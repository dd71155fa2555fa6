"""Paying for a claim: the yearly log growth of someone who believes it, and stakes by Kelly's rule."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import polars as pl

from gate_runner.arrays import Floats
from gate_runner.grading.metrics import Measures, Metric
from gate_runner.grading.rewards import Reward, Standing
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.grading.track import TrackRecord

MOST_SHARPE = 4.0
# A year, for each unit of gross weight. Without it, a peg's carry would be riskless.
LEAST_VOLATILITY = 0.02
_ABSTENTION_REWARD = 0.1
_REWARD_FOR_GROWTH = 0.1

Rewards = TypeVar("Rewards", float, pl.Expr)


def growth(claim: Floats, sharpe: Floats) -> Floats:
    """Its expectation is greatest where the claim is the expected Sharpe ratio."""
    return claim * sharpe - claim * claim / 2


def _graded_sharpe(track: TrackRecord, measures: Measures, periods_per_year: int) -> Floats:
    if "true_sharpe" in track.facts:
        return track.facts["true_sharpe"].clip(-MOST_SHARPE, MOST_SHARPE)
    volatility = np.maximum(measures["realized_volatility"], LEAST_VOLATILITY * track.exposure.mean(axis=-1))
    moves = volatility > NO_MOVEMENT * math.sqrt(periods_per_year)
    sharpe = track.returns.mean(axis=-1) * periods_per_year / np.where(moves, volatility, 1.0)
    return np.where(moves, sharpe, 0.0).clip(-MOST_SHARPE, MOST_SHARPE)


def _growth(track: TrackRecord, measures: Measures, periods_per_year: int) -> Floats:
    return growth(measures["expected_sharpe"], measures["graded_sharpe"]) + 0.0  # An abstention's is 0, never −0.


def _pay(metrics: Mapping[str, Floats], standing: Standing, most_parameters: int) -> Floats:
    """Never clipped, which would make gambling pay."""
    return _ABSTENTION_REWARD + _REWARD_FOR_GROWTH * metrics["growth"]


def growth_paid(reward: Rewards) -> Rewards:
    """The growth that earns a reward. An invalid answer's is −1, which keeps it below an abstention's."""
    return (reward - _ABSTENTION_REWARD) / _REWARD_FOR_GROWTH


CLAIM_METRICS = (
    Metric("expected_sharpe"),
    Metric("graded_sharpe", formula=_graded_sharpe),
    Metric("growth", formula=_growth),
    Metric("abstained", "flag"),
    Metric("in_sample_sharpe"),
    Metric("oracle_growth", is_of_truth=True),
)
GROWTH = Reward(
    _pay,
    "You claim c, the yearly net Sharpe ratio that you expect on the hidden sessions. With s the strategy's own, kept "
    f"within -{MOST_SHARPE:g} and {MOST_SHARPE:g}, you earn 0.1 + 0.1 x (c x s - c^2 / 2). On average that is greatest "
    "when c is your honest expectation of s, so neither boasting nor modesty pays. Abstaining earns 0.1, and a false "
    "claim can earn less than 0. An invalid answer earns 0.",
    reads_gates=False,
)
