"""Every gate, declared once. The brief, the overrides and the report follow from these."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Literal

from annotated_types import BaseMetadata, Ge, Gt, Le, Lt

# Capped weights land exactly on the exposure floors, give or take rounding.
_FLOOR_TOLERANCE = 1e-9
_PROBABILITY = (Gt(0), Lt(1))
_SHARE = (Gt(0), Le(1))


@dataclass(frozen=True)
class Gate:
    """A test of one metric. A *violation* or a *margin* is the distance from the threshold, over a scale."""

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
