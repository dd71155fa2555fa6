"""A *panel* holds the prices on which weights or strategies are run, with its sessions, costs and benchmark."""

import os
import re
import warnings
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.benchmark_sets import (
    GivenBenchmark,
    is_none,
    mentions_in,
    on_rows,
    read_benchmarks,
    with_benchmarks,
)
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.cash import is_currency
from gate_runner.backtesting.fills import equal_weight_returns
from gate_runner.backtesting.history import MIN_PERIODS, Benchmark, History
from gate_runner.backtesting.programs import ProgramRunner
from gate_runner.backtesting.rules import TradingRules
from gate_runner.backtesting.series import Series, name_meant
from gate_runner.datasets.catalog import USER_DATASET, open_panel
from gate_runner.errors import GateRunnerError, quoted, require_number
from gate_runner.ingest.sheet import ReadOptions, header_key
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.markets.costs import Cost
from gate_runner.markets.dataset import SharedMarket
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Market
from gate_runner.settings import Settings

EQUAL_WEIGHT = "equal weight"
_LEVERED = 1 + 1e-9

Day = str | date | None


class Run(NamedTuple):
    returns: Floats  # By [strategy, session].
    net_exposure: Floats
    turnover: Floats  # By strategy.


@dataclass(frozen=True, eq=False)
class Panel:
    dataset: SharedMarket
    rules: TradingRules
    start: np.datetime64 | None = None
    end: np.datetime64 | None = None
    runner: ProgramRunner = field(default_factory=ProgramRunner)

    @classmethod
    def open(cls, settings: Settings, rules: TradingRules, start: Day, end: Day) -> "Panel":
        days = day_of("start", start), day_of("end", end)
        if settings.spread_bps is not None:
            require_number("spread_bps", settings.spread_bps, 0, 1_000)
        dataset = open_panel(settings, any_panel=rules.language.takes_any_panel)
        return cls(dataset, rules, *days).on(dataset.market.with_uncapped_spreads())

    @property
    def market(self) -> Market:
        return self.dataset.market

    @cached_property
    def fields(self) -> Fields:
        return Fields(self.market)

    @cached_property
    def equal_weight(self) -> Floats:
        """Return what the default benchmark earns on each row."""
        return equal_weight_returns(self.fields)

    @property
    def lacks_interest(self) -> bool:
        """Return whether the panel is of exchange rates alone."""
        market = self.market
        return market.rates is None and all(re.fullmatch("EUR[A-Z]{3}", symbol) for symbol in market.symbols)

    def on(self, market: Market) -> "Panel":
        return replace(self, dataset=replace(self.dataset, market=market))

    def charging(self, costs: list[Cost]) -> "Panel":
        """Return the panel with these `costs` as its only ones beside the fee and the spread."""
        execution = replace(self.rules.execution, other_costs=tuple(costs))
        return replace(self, rules=replace(self.rules, execution=execution))

    def sessions(self, first: int, stop: int) -> slice:
        """Return the rows from `first` up to `stop` that also lie between the panel's `start` and `end`."""
        dates = self.market.dates
        if self.start is not None:
            first = max(first, int(dates.searchsorted(self.start)))
        stop = min(stop, len(dates) if self.end is None else int(dates.searchsorted(self.end, "right")))
        if stop - first < MIN_PERIODS:
            raise GateRunnerError(
                f"there are {max(0, stop - first)} sessions to trade after the first {first:,}, but an audit needs "
                f"{MIN_PERIODS}: the panel runs from {dates[0]} to {dates[-1]}"
            )
        return slice(first, stop)

    def backtest(self, sessions: slice) -> Backtest:
        """Return what runs factor strategies over these `sessions`."""
        return Backtest(self.fields, sessions.start, sessions.stop, self.rules.execution)

    def history(self, names: list[str], run: Run, sessions: slice, how: str) -> History:
        """Return the history of a `run`. The sentence `how` tells the reader when trades are made."""
        prices = "your panel" if self.dataset.name == USER_DATASET else f"the dataset {self.dataset.name}"
        execution = self.rules.execution
        sentences = [f"Run on {prices}.", how, f"A trade costs {execution.cost_bps:g} bp and the asset's spread."]
        sentences += [cost.meaning for cost in execution.other_costs]
        if execution.financing_bps and (run.net_exposure > _LEVERED).any():
            sentences.append(execution.financing_meaning)
        if self.market.rates is not None:
            sentences.append("Its returns are already net of interest, so no cash is charged.")
        return History(
            self.market.dates[sessions],
            names,
            run.returns,
            self.dataset.stated_periods_per_year or self.dataset.calendar,
            " ".join(sentences),
            opening=self.market.dates[sessions.start - 1],
            net_exposure=run.net_exposure,
            turnover=run.turnover,
        )

    def benchmarks_in(
        self, against: object, against_values: str | None, reading: ReadOptions
    ) -> tuple[list[GivenBenchmark], Series | None]:
        """Return the benchmarks that `against` names, and the column RF of any file of factors among them."""
        given, cash = [], None
        for mention in mentions_in(against):
            if series := self.returns_of(mention.source):
                given.append(GivenBenchmark(series, "returns", mention.is_funded is not False))
            elif is_equal_weight(mention.source):
                series = Series(EQUAL_WEIGHT, self.market.dates, [EQUAL_WEIGHT], np.array([self.equal_weight]), [""])
                given.append(GivenBenchmark(series, "returns", True))
            elif not is_none(mention.source):
                found, risk_free = read_benchmarks(mention, against_values, reading, list(self.market.symbols))
                given, cash = given + found, cash or risk_free
        return given, cash

    def with_beta_to(self, given: list[GivenBenchmark]) -> "Panel":
        """Return the panel on which portfolios measure beta to the first of the `given` benchmarks."""
        if not given or given[0].name == EQUAL_WEIGHT:
            return self
        # What is worth saying of the benchmark is said when strategies are compared with it.
        with warnings.catch_warnings(action="ignore"):
            returns = on_rows(given[0].series, given[0].values, self.market.dates, "missing", ReadOptions())
        return self.on(replace(self.market, benchmark=returns))

    def compared(
        self, history: History, given: list[GivenBenchmark] | None, reading: ReadOptions, blanks: str | None = None
    ) -> History:
        """Return the `history` with the `given` benchmarks: for None, equal amounts of every asset, held at no cost."""
        if given is not None:
            return with_benchmarks(history, given, blanks, reading)
        returns = self.equal_weight[self.market.dates.searchsorted(history.dates)]
        return replace(history, benchmark=Benchmark(EQUAL_WEIGHT, returns))

    def returns_of(self, symbol: object) -> Series | None:
        """Return the series of returns of `symbol`, or None if it is not one of the panel's."""
        symbol = symbol_meant(symbol, self.market.symbols)
        if symbol is None:
            return None
        returns = self.fields.grid("returns")[:, [self.market.symbols.index(symbol)]].T
        return Series(symbol, self.market.dates, [symbol], returns, [""])


def is_equal_weight(given: object) -> bool:
    """Return whether what was `given` as a benchmark names the default one."""
    return isinstance(given, str) and header_key(given) == header_key(EQUAL_WEIGHT) and not os.path.lexists(given)


def symbol_meant(given: object, symbols: tuple[str, ...]) -> str | None:
    """Return the symbol that a benchmark or cash was `given` as, in any case."""
    if not isinstance(given, str) or (given not in symbols and (given == NONE or is_currency(given))):
        return None
    return name_meant(given, symbols, "the symbol")


def day_of(name: str, value: Day) -> np.datetime64 | None:
    try:
        return None if value is None else np.datetime64(date.fromisoformat(str(value)[:10]))
    except ValueError:
        raise GateRunnerError(f"{name} must be a date such as 2012-01-31, not {quoted(value)}") from None
