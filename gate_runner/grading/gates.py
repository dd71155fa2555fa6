"""Gates, and the reward that follows from them."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from gate_runner.arrays import Flags, Floats, Integers
from gate_runner.rules import Rules

# Capped weights land exactly on the exposure floors, give or take rounding.
_FLOOR_TOLERANCE = 1e-9
_FEWEST_PARAMETERS = 5


@dataclass(frozen=True)
class Gate:
    """A test of one metric. A violation or a margin is the distance from the threshold, over its scale."""

    metric: str
    comparison: Literal[">", "<", ">="]
    threshold: float
    violation_scale: float
    margin_scale: float = math.inf  # A floor has no margin.

    @property
    def sign(self) -> int:
        return -1 if self.comparison == "<" else 1

    @property
    def least_clearance(self) -> float:
        return -_FLOOR_TOLERANCE if self.comparison == ">=" else sys.float_info.min

    def holds(self, value: float) -> bool:
        return self.sign * (value - self.threshold) >= self.least_clearance


class Verdict(NamedTuple):
    reward: Floats
    passed: Flags
    binding_gate: Integers  # A position in the rule set's gates.


def gates_of(rules: Rules) -> tuple[Gate, ...]:
    at = rules.terms.gates
    floors = {
        name: Gate(name, ">=", getattr(at, name), getattr(at, name))
        for name in ("active_fraction", "active_windows", "mean_active_gross_exposure")
    }
    graded = (
        Gate("dsr", ">", at.dsr, at.dsr, 1 - at.dsr),
        Gate("pbo", "<", at.pbo, 1 - at.pbo, at.pbo),
        Gate("window_tail_score", ">", at.window_tail_score, 2.0, 0.75),
        Gate("expected_shortfall_ratio", "<", at.expected_shortfall_ratio, 7.0, 2.0),
    )
    by_name = floors | {gate.metric: gate for gate in graded}
    return tuple(by_name[name] for name in rules.gate_names)


@lru_cache(maxsize=32)
def _gate_columns(rules: Rules) -> Floats:
    """By [property, gate, 1], so that all the gates are tested at once."""
    rows = [
        (gate.sign, gate.threshold, gate.least_clearance, gate.violation_scale, gate.margin_scale)
        for gate in gates_of(rules)
    ]
    return np.array(rows).T[..., None]


def judge(metrics: Mapping[str, Floats], rules: Rules) -> Verdict:
    """The binding gate of a failure is the one most violated, and of a pass the one with the least margin."""
    sign, threshold, least, violation_scale, margin_scale = _gate_columns(rules)
    clearance = sign * (np.array([metrics[name] for name in rules.gate_names]) - threshold)
    violations = np.where(clearance >= least, -np.inf, -clearance / violation_scale)
    margins = np.where(margin_scale < np.inf, clearance / margin_scale, np.inf)
    violation = violations.max(axis=0)
    passed = violation == -np.inf
    if rules.reward == "linear":
        reward = linear_reward(metrics["dsr"], metrics["pbo"], metrics["complexity"])
    else:
        reward = tiered_reward(passed, violation, margins.min(axis=0), metrics["parameter_count"], rules)
    return Verdict(reward, passed, np.where(passed, margins.argmin(axis=0), violations.argmax(axis=0)))


def linear_reward(dsr: Floats, pbo: Floats, complexity: Floats) -> Floats:
    return 0.70 * np.tanh(dsr) - 0.20 * pbo - 0.05 * complexity + 0.10


def tiered_reward(passed: Flags, violation: Floats, margin: Floats, parameters: Floats, rules: Rules) -> Floats:
    """A pass earns 0.60 to 0.90 and a failure 0.10 to 0.45, less up to 0.01 for extra parameters."""
    tier = np.where(passed, 0.60 + 0.30 * margin.clip(0, 1), 0.10 + 0.35 * (1 - violation.clip(0, 1)))
    extra = (parameters - _FEWEST_PARAMETERS) / (rules.most_parameters - _FEWEST_PARAMETERS)
    reward: Floats = tier - 0.01 * extra.clip(0, 1)
    return reward
