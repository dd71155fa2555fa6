"""The *panel* of prices on which weights or strategies are run: its sessions, its costs and its benchmark."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.audits.benchmarks import read_benchmark, with_benchmark
from gate_runner.analysis.audits.history import MIN_PERIODS, Benchmark, History
from gate_runner.analysis.audits.series import Series
from gate_runner.datasets.catalog import USER_DATASET, open_dataset
from gate_runner.errors import GateRunnerError, quoted, require_number
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.markets.dataset import SharedMarket
from gate_runner.markets.fields import Fields
from gate_runner.scoring.rules import Rules
from gate_runner.settings import Settings

NO_BENCHMARK = "none"

Day = str | date | None


@dataclass(frozen=True, eq=False)
class Panel:
    dataset: SharedMarket
    rules: Rules
    start: np.datetime64 | None
    end: np.datetime64 | None

    @classmethod
    def open(cls, settings: Settings, rules: Rules, start: Day, end: Day, cost_bps: float | None) -> "Panel":
        if cost_bps is not None:
            fee = require_number("cost_bps", cost_bps, 0, 1_000)
            rules = replace(rules, execution=replace(rules.execution, cost_bps=fee))
        if settings.spread_bps is not None:
            require_number("spread_bps", settings.spread_bps, 0, 1_000)
        # No rows are hidden, so the panel needs no room for windows.
        dataset = open_dataset(replace(settings, windows=0), any_panel=rules.language.takes_any_panel)
        if not isinstance(dataset, SharedMarket):
            raise GateRunnerError(f"{dataset.name} has a market for each task, and no one history to audit")
        return cls(dataset, rules, day_of("start", start), day_of("end", end))

    @cached_property
    def fields(self) -> Fields:
        return Fields(self.dataset.market)

    def sessions(self, first: int, stop: int) -> slice:
        """The rows between these that are also between `start` and `end`."""
        dates = self.dataset.market.dates
        if self.start is not None:
            first = max(first, int(dates.searchsorted(self.start)))
        stop = min(stop, len(dates) if self.end is None else int(dates.searchsorted(self.end, "right")))
        if stop - first < MIN_PERIODS:
            raise GateRunnerError(
                f"there are {max(0, stop - first)} sessions to trade, but an audit needs {MIN_PERIODS}: "
                f"the panel runs from {dates[0]} to {dates[-1]}"
            )
        return slice(first, stop)

    def history(self, names: list[str], returns: Floats, sessions: slice, how: str) -> History:
        """`how` is a sentence on when trades are made."""
        prices = "your panel" if self.dataset.name == USER_DATASET else f"the dataset {self.dataset.name}"
        basis = f"Run on {prices}. {how} A trade costs {self.rules.execution.cost_bps:g} bps and the asset's spread."
        return History(self.dataset.market.dates[sessions], names, returns, self.dataset.calendar, basis)

    def compared(self, history: History, against: object, against_values: str | None, reading: ReadOptions) -> History:
        """With its benchmark: by default, equal weights in all that has a price, restored each session at no cost."""
        market = self.dataset.market
        returns = self.fields.grid("returns")
        if against is None:
            rows = returns[market.dates.searchsorted(history.dates)]
            equal_weight = np.nansum(rows, axis=1) / np.maximum(1, np.isfinite(rows).sum(axis=1))
            return history.against(Benchmark("equal weight", equal_weight))
        if isinstance(against, str) and against in market.symbols:
            series = Series(against, market.dates, [against], returns[:, [market.symbols.index(against)]].T)
            return with_benchmark(history, series, "returns", reading)
        if isinstance(against, str) and against == NO_BENCHMARK:
            return history
        series = read_benchmark(against, against_values, reading, list(market.symbols))
        return with_benchmark(history, series, against_values, reading)


def day_of(name: str, value: Day) -> np.datetime64 | None:
    try:
        return None if value is None else np.datetime64(date.fromisoformat(str(value)[:10]))
    except ValueError:
        raise GateRunnerError(f"{name} must be a date such as 2012-01-31, not {quoted(value)}") from None
