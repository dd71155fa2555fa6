"""How decisions become trades."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Execution:
    cost_bps: float  # The fee on each purchase and sale, besides the asset's spread.
    fill_lag: Literal[0, 1]  # Sessions from the close that a decision sees to the close at which it fills.
    charges_drift: bool  # Trading back to the target after prices move is charged.
    allows_reentry: bool  # An asset may be entered again in the session of its exit.
