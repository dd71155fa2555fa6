"""A track record: all that grading knows of strategies, whichever engine or outside tool ran them."""

from collections.abc import Mapping
from dataclasses import dataclass

from gate_runner._runtime.kernels import Floats

# No session is scored as losing more than this.
WORST_SESSION = -0.99


@dataclass(frozen=True)
class TrackRecord:
    """The first four are by [strategy, session], and the rest by strategy. `w` is an asset's weight."""

    returns: Floats  # Net of costs.
    exposure: Floats  # Σ|w|
    concentration: Floats  # Σw²
    largest_weight: Floats
    turnover: Floats
    carry: Floats
    # What returns cannot show: `parameter_count`, `reference_window_risk`, and whatever a rule set's own metrics read.
    facts: Mapping[str, Floats]
