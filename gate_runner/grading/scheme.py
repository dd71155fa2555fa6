"""A rule set's part in grading, and the verdict that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gate_runner.arrays import Flags, Floats, Integers
from gate_runner.grading.gates import Gate
from gate_runner.grading.metrics import Metric
from gate_runner.grading.rewards import Reward, Standing


class Verdict(NamedTuple):
    reward: Floats
    passed: Flags
    binding_gate: Integers  # A position in the scheme's gates.


@dataclass(frozen=True)
class Scheme:
    metrics: tuple[Metric, ...]
    gates: tuple[Gate, ...]
    reward: Reward
    dispersion: Literal["observed", "floored", "null"]  # Of the trials' Sharpe ratios, for deflation.
    least_trials: int
    activity: Literal["sessions", "exposure"]  # What `active_fraction` measures.
    most_parameters: int
    complexity_scale: int
    counts_total_weight: bool = False  # A session is active by its gross weight; otherwise by its largest.
    blames_first_winner: bool = False  # For PBO, where several tie; otherwise they share the blame.

    @cached_property
    def gate_names(self) -> tuple[str, ...]:
        return tuple(gate.metric for gate in self.gates)

    def judge(self, metrics: Mapping[str, Floats]) -> Verdict:
        """The binding gate of a failure is the one most violated, and of a pass the one with the least margin."""
        sign, threshold, least, violation_scale, margin_scale = self._gate_columns
        clearance = sign * (np.array([metrics[name] for name in self.gate_names]) - threshold)
        violations = np.where(clearance >= least, -np.inf, -clearance / violation_scale)
        margins = np.where(margin_scale < np.inf, clearance / margin_scale, np.inf)
        violation = violations.max(axis=0)
        passed = violation == -np.inf
        reward = self.reward.pay(metrics, Standing(passed, violation, margins.min(axis=0)), self.most_parameters)
        return Verdict(reward, passed, np.where(passed, margins.argmin(axis=0), violations.argmax(axis=0)))

    @cached_property
    def _gate_columns(self) -> Floats:
        """By [property, gate, 1], so that all the gates are tested at once."""
        rows = [
            (gate.sign, gate.threshold, gate.least_clearance, *gate.violation_and_margin_scales) for gate in self.gates
        ]
        return np.array(rows).T[..., None]
