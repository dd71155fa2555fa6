"""A track record is all that grading knows of strategies, whichever engine or outside tool ran them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gate_runner._runtime.kernels import Floats

# No session is scored as losing more than this.
WORST_SESSION = -0.99


@dataclass(frozen=True)
class TrackRecord:
    """The first five arrays are by [strategy, session], and the rest by strategy. `w` is an asset's weight."""

    returns: Floats  # Net of costs.
    exposure: Floats  # Σ|w|
    net_exposure: Floats  # Σw
    concentration: Floats  # Σw²
    largest_weight: Floats
    turnover: Floats
    carry: Floats
    # What returns cannot show: `parameter_count`, `reference_window_risk`, and whatever a rule set's own metrics read.
    facts: Mapping[str, Floats]


def drawdowns(returns: Floats) -> Floats:
    """Return how far each period of `returns` ends below the highest value so far, as 0 to −1, along the last axis."""
    # In logarithms, so that no run of gains overflows.
    with np.errstate(divide="ignore"):
        log_equity = np.log1p(returns.clip(min=-1)).cumsum(axis=-1)
    falls: Floats = np.expm1(log_equity - np.maximum.accumulate(log_equity.clip(min=0), axis=-1))
    return falls


def ruined_period(returns: Floats) -> int | None:
    """Return the first period in which these `returns` lose everything, or None if there is none."""
    ruined = np.flatnonzero(returns <= -1)
    return int(ruined[0]) if len(ruined) else None


# Growth is capped here, far beyond any real record, so that it cannot overflow.
_MAX_LOG = 700.0


def yearly_growth(returns: Floats, periods_per_year: int) -> float:
    """Return the compound yearly rate at which these `returns` grow."""
    if not len(returns):
        return 0.0
    return math.expm1(min(_MAX_LOG, log_equity(returns)[-1] * periods_per_year / len(returns)))


def log_equity(returns: Floats) -> Floats:
    """Return the log of what 1 grows to. It is −∞ from the period in which everything is lost."""
    with np.errstate(divide="ignore"):
        logs: Floats = np.log1p(np.maximum(returns, -1)).cumsum()
    return np.minimum(logs, _MAX_LOG)
