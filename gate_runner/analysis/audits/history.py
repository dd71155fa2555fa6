"""A *history*: every strategy's returns on one calendar, and maybe a benchmark's. An audit sees nothing else."""

from dataclasses import dataclass, replace

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.sheet import MAX_CELLS
from gate_runner.markets.panel import Dates, sessions_a_year

# A strategy with fewer returns than this, zeros aside, is not tested.
MIN_PERIODS = 20
_CALENDAR_TOLERANCE = 0.15
# A step between dates that is this many times the usual one is a break in the record, and no part of its calendar.
_LONGEST_STEP = 10


@dataclass(frozen=True, eq=False)
class Benchmark:
    name: str
    returns: Floats  # By period, with none missing.


@dataclass(frozen=True, eq=False)
class History:
    dates: Dates  # The end of each period.
    names: list[str]
    returns: Floats  # By [strategy, period]. NaN before a strategy starts and after it ends, and nowhere else.
    periods_per_year: int
    basis: str  # A sentence that says where the returns came from.
    benchmark: Benchmark | None = None
    delayed: "History | None" = None  # For weights: the same, traded one session later.

    def against(self, benchmark: Benchmark) -> "History":
        return replace(self, benchmark=benchmark, delayed=self.delayed and self.delayed.against(benchmark))

    def during(self, periods: slice) -> "History":
        return replace(
            self,
            dates=self.dates[periods],
            returns=self.returns[:, periods],
            benchmark=self.benchmark and replace(self.benchmark, returns=self.benchmark.returns[periods]),
            delayed=self.delayed and self.delayed.during(periods),
        )

    def life(self, strategy: int) -> slice:
        """The periods from a strategy's first return to its last."""
        return known_span(self.returns[strategy])


def known_span(values: Floats) -> slice:
    known = np.flatnonzero(~np.isnan(values))
    return slice(int(known[0]), int(known[-1]) + 1) if len(known) else slice(0, 0)


def periods_a_year(dates: Dates) -> int:
    """A usual calendar's, if the dates are near one; or else their own rate, as for quarters."""
    steps = np.diff(dates).astype(np.int64)
    steps = steps[steps <= _LONGEST_STEP * np.median(steps)]
    usual = sessions_a_year(dates[0] + np.append(0, steps.cumsum()))
    rate = 365.25 / float(steps.mean())
    return usual if abs(rate / usual - 1) <= _CALENDAR_TOLERANCE else max(1, round(rate))


def require_room(strategies: int, periods: int) -> None:
    if strategies * periods > MAX_CELLS:
        raise GateRunnerError(
            f"{strategies:,} strategies × {periods:,} periods are past the limit of {MAX_CELLS:,} values: "
            "audit fewer, and count the rest in --trials"
        )
