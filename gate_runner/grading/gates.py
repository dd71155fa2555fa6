"""This module declares every gate, and finds the verdict that a rule set's gates, metrics and reward give."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from annotated_types import BaseMetadata, Ge, Gt, Le, Lt

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.grading.metrics import Metric
from gate_runner.grading.rewards import Reward, Standing

# Capped weights land exactly on the exposure floors, give or take rounding.
_FLOOR_TOLERANCE = 1e-9
_PROBABILITY = (Gt(0), Lt(1))
_SHARE = (Gt(0), Le(1))


@dataclass(frozen=True)
class Gate:
    """A gate tests one metric. A *violation* or a *margin* is the distance from the threshold, over a scale."""

    metric: str
    comparison: Literal[">", "<", ">="]
    threshold: float
    # A probability's scales are the room on each side of its threshold. A floor's is its height, and it has no margin.
    scales: tuple[float, float] | Literal["probability", "floor"]
    limits: tuple[BaseMetadata, ...]  # On a user's own threshold.
    meaning: str

    @property
    def sign(self) -> int:
        return -1 if self.comparison == "<" else 1

    @property
    def least_clearance(self) -> float:
        return -_FLOOR_TOLERANCE if self.comparison == ">=" else sys.float_info.min

    @property
    def violation_and_margin_scales(self) -> tuple[float, float]:
        if self.scales == "floor":
            return self.threshold, math.inf
        if self.scales == "probability":
            return (self.threshold, 1 - self.threshold) if self.sign > 0 else (1 - self.threshold, self.threshold)
        return self.scales

    def holds(self, value: float) -> bool:
        return self.sign * (value - self.threshold) >= self.least_clearance


# In the order in which a record lists their overrides.
GATES = (
    DSR := Gate(
        "dsr",
        ">",
        0.90,
        "probability",
        _PROBABILITY,
        "deflated Sharpe ratio: the probability that your Sharpe beats the best that luck gives all attempts",
    ),
    WINDOW_TAIL := Gate(
        "window_tail_score",
        ">",
        -0.50,
        (2.0, 0.75),
        (),
        "mean log return of your worst windows, over a typical asset's window volatility",
    ),
    SHORTFALL := Gate(
        "expected_shortfall_ratio",
        "<",
        5.0,
        (7.0, 2.0),
        (Gt(0),),
        "mean loss on your worst 5% of days, over a typical asset's daily volatility",
    ),
    ACTIVE_SESSIONS := Gate(
        "active_fraction", ">=", 0.10, "floor", _SHARE, "share of sessions in which you hold a position"
    ),
    ACTIVE_WINDOWS := Gate("active_windows", ">=", 4, "floor", (Ge(1), Le(20)), "windows in which you hold a position"),
    ACTIVE_EXPOSURE := Gate(
        "mean_active_gross_exposure", ">=", 0.25, "floor", _SHARE, "mean gross weight while you hold something"
    ),
    PBO := Gate(
        "pbo", "<", 0.25, "probability", _PROBABILITY, "probability of backtest overfitting, across all attempts"
    ),
)
# Where activity is measured by exposure, `active_fraction` means this.
MEAN_EXPOSURE = replace(ACTIVE_SESSIONS, meaning="mean gross weight")


class GateResult(NamedTuple):
    reward: Floats
    passed: Flags
    binding_gate: Integers  # A position in the scheme's gates.


@dataclass(frozen=True)
class Scheme:
    metrics: tuple[Metric, ...]
    gates: tuple[Gate, ...]
    reward: Reward
    dispersion: Literal["observed", "floored", "null"]  # Of the trials' Sharpe ratios, for deflation.
    min_trials: int
    activity: Literal["sessions", "exposure"]  # What `active_fraction` measures.
    max_parameters: int
    complexity_scale: int
    counts_total_weight: bool = False  # A session is active by its gross weight; otherwise by its largest.
    blames_first_winner: bool = False  # For PBO, where several tie; otherwise they share the blame.

    @cached_property
    def gate_names(self) -> tuple[str, ...]:
        return tuple(gate.metric for gate in self.gates)

    def judge(self, metrics: Mapping[str, Floats]) -> GateResult:
        """Return the results. A failure's binding gate is the most violated, and a pass's has least margin."""
        sign, threshold, least, violation_scale, margin_scale = self._gate_columns
        clearance = sign * (np.array([metrics[name] for name in self.gate_names]) - threshold)
        violations = np.where(clearance >= least, -np.inf, -clearance / violation_scale)
        margins = np.where(margin_scale < np.inf, clearance / margin_scale, np.inf)
        violation = violations.max(axis=0)
        passed = violation == -np.inf
        reward = self.reward.pay(metrics, Standing(passed, violation, margins.min(axis=0)), self.max_parameters)
        return GateResult(reward, passed, np.where(passed, margins.argmin(axis=0), violations.argmax(axis=0)))

    @cached_property
    def _gate_columns(self) -> Floats:
        """Return the gates' numbers by [property, gate, 1], so that all the gates are tested at once."""
        rows = [
            (gate.sign, gate.threshold, gate.least_clearance, *gate.violation_and_margin_scales) for gate in self.gates
        ]
        return np.array(rows).T[..., None]
