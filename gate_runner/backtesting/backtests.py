"""These types hold weights or strategies with their panel, so that they can be run again under other assumptions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.backtesting.history import History
from gate_runner.backtesting.panel import Panel


class Targets(NamedTuple):
    rows: Integers  # The panel's rows at whose closes they are set; rising.
    weights: Floats  # By [one of those rows, asset].

    def held(self, sessions: slice) -> Floats:
        """Return the latest weights that were set before each of the `sessions`, by [session, asset]."""
        latest = self.rows.searchsorted(np.arange(sessions.start, sessions.stop)) - 1
        return np.where(latest[:, None] >= 0, self.weights[latest], 0.0)


class Positions(NamedTuple):
    weights: Floats  # By [the panel's row, asset]: what is held in each session.
    targets: Targets | None  # Where the user set them: at the closes at which they trade.


@dataclass(frozen=True, eq=False)
class Backtests:
    panel: Panel
    named: dict[str, Any]  # Strategies or targets.
    run: Callable[[dict[str, Any], Panel], History]  # With the benchmark and cash.
    holdings_of: Callable[[Any, Panel], Positions]
    fills_at_once: bool = False  # A trade fills at a close that its decision may have seen.
