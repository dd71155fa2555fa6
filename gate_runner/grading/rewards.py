"""The rewards that a rule set can name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gate_runner.arrays import Flags, Floats

_FEWEST_PARAMETERS = 5


class Standing(NamedTuple):
    """How each strategy stands against the gates."""

    passed: Flags
    violation: Floats  # The greatest.
    margin: Floats  # The least.


@dataclass(frozen=True)
class Reward:
    pay: Callable[[Mapping[str, Floats], Standing, int], Floats]  # From metrics, standing and the most parameters.
    meaning: str  # For the brief. {parameters} is what the language counts.
    reads_gates: bool = True


def _linear(metrics: Mapping[str, Floats], standing: Standing, most_parameters: int) -> Floats:
    return 0.70 * np.tanh(metrics["dsr"]) - 0.20 * metrics["pbo"] - 0.05 * metrics["complexity"] + 0.10


def _tiered(metrics: Mapping[str, Floats], standing: Standing, most_parameters: int) -> Floats:
    for_a_pass = 0.60 + 0.30 * standing.margin.clip(0, 1)
    for_a_failure = 0.10 + 0.35 * (1 - standing.violation.clip(0, 1))
    extra = (metrics["parameter_count"] - _FEWEST_PARAMETERS) / (most_parameters - _FEWEST_PARAMETERS)
    reward: Floats = np.where(standing.passed, for_a_pass, for_a_failure) - 0.01 * extra.clip(0, 1)
    return reward


LINEAR = Reward(_linear, "The reward rises with dsr, and falls with pbo and with the number of numeric fields.")
TIERED = Reward(
    _tiered,
    "A pass earns 0.60 to 0.90, by its narrowest margin. A failure earns 0.10 to 0.45, by its worst miss. "
    "{parameters} beyond five cost up to 0.01.",
)
