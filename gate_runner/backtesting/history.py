"""A *history* holds every strategy's returns on one calendar, and any benchmarks'. An audit sees nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.sheet import MAX_CELLS
from gate_runner.markets.panel import Dates, sessions_a_year

# A strategy with fewer returns than this, zeros aside, is not tested.
MIN_PERIODS = 20
# Each benchmark after the first is fitted in its own period and the two beside it.
_PERIODS_A_BENCHMARK = 3
_CALENDAR_TOLERANCE = 0.15
# A step between dates that is this many times the usual one is a break in the record, and no part of its calendar.
_LONGEST_STEP = 10


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A benchmark is a series that strategies are compared with: a market, a factor, or cash."""

    name: str
    returns: Floats  # By period, with none missing.
    # The share of its capital that is charged cash: 1 for a market, 0 for a factor, and by period for a strategy.
    invested: float | Floats = 1.0
    is_unclear: bool = False  # Nothing shows whether it should be charged cash.
    before_costs: Floats | None = None  # For a strategy: its returns if it had paid no costs.

    @property
    def mean_invested(self) -> float:
        return float(np.mean(self.invested))

    def during(self, periods: slice) -> "Benchmark":
        parts = {name: values[periods] for name, values in vars(self).items() if isinstance(values, np.ndarray)}
        return replace(self, **parts)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class History:
    dates: Dates  # The end of each period.
    names: list[str]
    returns: Floats  # By [strategy, period]. NaN before a strategy starts, after it ends, and where it is missing.
    periods_per_year: int
    basis: str  # Sentences that say where the returns came from.
    benchmark: Benchmark | None = None  # The first, where there are several.
    cash: Benchmark | None = None  # What cash earned. Tests are of the returns over it.
    opening: np.datetime64 | None = None  # The start of the first period, where that is known.
    # By [strategy, period]. For a backtest whose returns leave out the interest on idle capital: its net weight.
    net_exposure: Floats | None = None
    turnover: Floats | None = None  # By strategy, for a backtest: the weight that it traded in its whole run.
    filled: Flags | None = None  # By [strategy, period]: brief blanks, which were taken for returns of 0.
    other_benchmarks: tuple[Benchmark, ...] = ()

    @property
    def benchmarks(self) -> tuple[Benchmark, ...]:
        return () if self.benchmark is None else (self.benchmark, *self.other_benchmarks)

    @property
    def benchmark_excess(self) -> Floats:
        """Return what the benchmarks earned over cash, by [benchmark, period]."""
        cash = 0.0 if self.cash is None else self.cash.returns
        excess = [one.returns - one.invested * cash for one in self.benchmarks]
        return np.array(excess).reshape(len(excess), len(self.dates))

    @property
    def min_periods(self) -> int:
        """Return the fewest returns with which a strategy can be tested against these benchmarks."""
        return MIN_PERIODS + _PERIODS_A_BENCHMARK * len(self.other_benchmarks)

    def with_benchmarks(self, benchmarks: Sequence[Benchmark]) -> "History":
        return replace(self, benchmark=next(iter(benchmarks), None), other_benchmarks=tuple(benchmarks[1:]))

    def invested_by(self, loadings: Floats) -> float:
        """Return the capital that it takes to hold the benchmarks with these `loadings`."""
        return float(loadings @ [one.mean_invested for one in self.benchmarks])

    @property
    def edges(self) -> Dates:
        """Return the start of the first period, and the end of each."""
        return edges_of(self.dates) if self.opening is None else np.append(self.opening, self.dates)

    def with_cash(self, cash: Benchmark) -> "History":
        """Return a history that is tested over `cash`. A backtest earns cash's return on what it does not invest, and
        pays it on what it borrows.
        """
        if self.net_exposure is None:
            return replace(self, cash=cash)
        returns = self.returns + (1 - self.net_exposure) * cash.returns
        return replace(self, returns=returns, cash=cash, net_exposure=None)

    def during(self, periods: slice) -> "History":
        return replace(
            self,
            dates=self.dates[periods],
            returns=self.returns[:, periods],
            benchmark=self.benchmark and self.benchmark.during(periods),
            other_benchmarks=tuple(one.during(periods) for one in self.other_benchmarks),
            cash=self.cash and self.cash.during(periods),
            opening=self.edges[periods.start],
            net_exposure=None if self.net_exposure is None else self.net_exposure[:, periods],
            filled=None if self.filled is None else self.filled[:, periods],
        )

    def only(self, strategy: int) -> "History":
        """Return the history of one `strategy`."""
        own = slice(strategy, strategy + 1)
        parts = {name: getattr(self, name) for name in ("names", "returns", "net_exposure", "turnover", "filled")}
        return replace(self, **{name: values[own] for name, values in parts.items() if values is not None})

    def without(self, cells: Flags) -> "History":
        """Return the history with these `cells` blanked. They are given by period or by [strategy, period]."""
        return replace(self, returns=np.where(cells, np.nan, self.returns))

    def saying(self, sentence: str) -> "History":
        return replace(self, basis=f"{self.basis} {sentence}")

    def life(self, strategy: int) -> Integers:
        """Return the periods in which a strategy has a return."""
        return np.flatnonzero(~np.isnan(self.returns[strategy]))


def known_span(values: Floats) -> slice:
    known = np.flatnonzero(~np.isnan(values))
    return slice(int(known[0]), int(known[-1]) + 1) if len(known) else slice(0, 0)


def usual_step(dates: Dates) -> int:
    """Return the median number of days from one date to the next."""
    return round(float(np.median(np.diff(dates).astype(np.int64))))


def edges_of(dates: Dates) -> Dates:
    """Return these dates, preceded by the likely start of the period that the first of them ends."""
    return np.append(dates[0] - usual_step(dates), dates)


def periods_a_year(dates: Dates) -> int:
    """Return the periods in a year: a usual calendar's if the dates are near one, or else their own rate, as for
    quarters.
    """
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
