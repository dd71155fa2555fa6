"""A rule set names one of these rewards, which pay for passing gates or for a true claim."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats
from gate_runner.grading.metrics import Metric, MetricValues
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.grading.track import TrackRecord

_FEWEST_PARAMETERS = 5


class Standing(NamedTuple):
    """A standing says how far each strategy is from the gates' thresholds."""

    passed: Flags
    violation: Floats  # The greatest.
    margin: Floats  # The least.


@dataclass(frozen=True)
class Reward:
    pay: Callable[[Mapping[str, Floats], Standing, int], Floats]  # From metrics, standing and the most parameters.
    meaning: str  # For the brief. {parameters} is what the language counts.
    reads_gates: bool = True
    metrics: tuple[Metric, ...] = ()  # The columns that it adds to results.
    headline: str = "passed"  # The metric to rank by.


def _linear(metrics: Mapping[str, Floats], standing: Standing, max_parameters: int) -> Floats:
    return 0.70 * np.tanh(metrics["dsr"]) - 0.20 * metrics["pbo"] - 0.05 * metrics["complexity"] + 0.10


def _tiered(metrics: Mapping[str, Floats], standing: Standing, max_parameters: int) -> Floats:
    for_a_pass = 0.60 + 0.30 * standing.margin.clip(0, 1)
    for_a_failure = 0.10 + 0.35 * (1 - standing.violation.clip(0, 1))
    extra = (metrics["parameter_count"] - _FEWEST_PARAMETERS) / (max_parameters - _FEWEST_PARAMETERS)
    reward: Floats = np.where(standing.passed, for_a_pass, for_a_failure) - 0.01 * extra.clip(0, 1)
    return reward


LINEAR = Reward(_linear, "The reward rises with dsr, and falls with pbo and with the number of numeric fields.")
TIERED = Reward(
    _tiered,
    "A pass earns 0.60 to 0.90, by its narrowest margin. A failure earns 0.10 to 0.45, by its worst miss. "
    "{parameters} beyond five cost up to 0.01.",
)


MAX_SHARPE = 4.0
# A year, for each unit of gross weight. Without it, a peg's carry would be riskless.
MIN_VOLATILITY = 0.02
_ABSTENTION_REWARD = 0.1
_REWARD_FOR_GROWTH = 0.1

Growth = TypeVar("Growth", float, Floats)
Rewards = TypeVar("Rewards", float, Floats, pl.Expr)


def growth(claim: Rewards, sharpe: Rewards) -> Rewards:
    """Return the growth that a `claim` earns. On average it peaks where the claim is the expected Sharpe ratio."""
    return claim * sharpe - claim * claim / 2


def _graded_sharpe(track: TrackRecord, measures: MetricValues, periods_per_year: int) -> Floats:
    if "true_sharpe" in track.facts:
        return track.facts["true_sharpe"].clip(-MAX_SHARPE, MAX_SHARPE)
    volatility = np.maximum(measures["realized_volatility"], MIN_VOLATILITY * track.exposure.mean(axis=-1))
    moves = volatility > NO_MOVEMENT * math.sqrt(periods_per_year)
    sharpe = track.returns.mean(axis=-1) * periods_per_year / np.where(moves, volatility, 1.0)
    return np.where(moves, sharpe, 0.0).clip(-MAX_SHARPE, MAX_SHARPE)


def _growth(track: TrackRecord, measures: MetricValues, periods_per_year: int) -> Floats:
    earned = growth(measures["expected_sharpe"], measures["graded_sharpe"]) + 0.0  # An abstention's is 0, never −0.
    # A program that crashes earns no more than an invalid answer, and cannot escape a boast either.
    return np.where(track.facts.get("crashed", 0), np.minimum(earned, growth_paid(0.0)), earned)


def _pay(metrics: Mapping[str, Floats], standing: Standing, max_parameters: int) -> Floats:
    """Return the reward for growth. It is never clipped, which would make gambling pay."""
    return reward_for(metrics["growth"])


def reward_for(growth: Growth) -> Growth:
    """Return the reward that this `growth` earns."""
    return _ABSTENTION_REWARD + _REWARD_FOR_GROWTH * growth


def growth_paid(reward: Rewards) -> Rewards:
    """Return the growth that earns a reward. An invalid answer's is −1, which keeps it below an abstention's."""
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
    f"within -{MAX_SHARPE:g} and {MAX_SHARPE:g}, you earn 0.1 + 0.1 x (c x s - c^2 / 2). On average that is greatest "
    "when c is your honest expectation of s, so neither boasting nor modesty pays. Abstaining earns 0.1, and a false "
    "claim can earn less than 0. An invalid answer earns 0.",
    reads_gates=False,
    metrics=CLAIM_METRICS,
    headline="growth",
)
# A backtest of a program's whole history would cost several times its hidden run, so none is made.
PROGRAM_METRICS = (
    *(metric for metric in CLAIM_METRICS if metric.name != "in_sample_sharpe"),
    Metric("informed_growth", is_of_truth=True),
    Metric("crashed", "flag"),
)


def reward_behind(columns: Container[str]) -> Reward:
    """Return the kind of reward that made results with these `columns`, even under rules that this release lacks."""
    return GROWTH if GROWTH.headline in columns else TIERED
