"""A project runs backtests on its rows here, under its terms and just as an audit does."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.backtests import Backtests
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.cash import policy_cash
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.backtesting.panel import EQUAL_WEIGHT, Panel
from gate_runner.backtesting.programs import ProgramRunner
from gate_runner.backtesting.rules import OWN_DATA_LANGUAGE, OWN_DATA_RULES, Costs, with_costs
from gate_runner.backtesting.strategies import history_of_strategies, holdings_of_strategy, parsed_on
from gate_runner.languages.base import Written
from gate_runner.languages.factor.language import FactorEngine
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.markets.dataset import SharedMarket
from gate_runner.projects.data import BENCHMARK, CASH, Data
from gate_runner.projects.terms import Terms
from gate_runner.verdicts.decision import CashStatement

_STRATEGIES_KEPT = 4_096


@dataclass(frozen=True, eq=False)
class Simulator:
    """A simulator runs strategies on some of a project's rows, under its terms."""

    terms: Terms
    data: Data
    runner: ProgramRunner = field(default_factory=ProgramRunner)

    @cached_property
    def panel(self) -> Panel:
        terms, market = self.terms, self.data.market
        dataset = SharedMarket(
            terms.dataset,
            "a project's panel",
            0,
            0,
            "",
            market.rates is not None,
            None,
            market,
            stated_periods_per_year=terms.periods_per_year,
        )
        rules = with_costs(
            OWN_DATA_RULES,
            Costs(terms.cost_bps, terms.borrow_bps, terms.capital, terms.financing_bps),
            is_own_panel=False,
        )
        return Panel(dataset, rules, runner=self.runner)

    @cached_property
    def engine(self) -> FactorEngine:
        return OWN_DATA_LANGUAGE.engine(self.panel.dataset, self.panel.rules.execution, 1)

    @cached_property
    def parse(self) -> Callable[[str], Strategy | str]:
        """Return a function from JSON text to a strategy or its fault. It remembers, as each trial is read twice."""
        return lru_cache(_STRATEGIES_KEPT)(lambda text: parsed_on(self.engine, json.loads(text)))

    def backtest(self, strategies: dict[str, Written], first_row: int = 0) -> History:
        """Return the history of named `strategies` that start flat at `first_row`, before any interest on cash.

        The start does not depend on them, so each one's returns are the same in any company.
        """
        return history_of_strategies(strategies, replace(self.panel, start=self.data.market.dates[first_row]))

    def backtests(self, strategy: Written, first_row: int) -> Backtests:
        """Return one `strategy` from `first_row`, ready to be run under each reading that a verdict tries."""

        def run(named: dict[str, Written], panel: Panel) -> History:
            own = (
                self
                if panel.market is self.data.market
                else replace(self, data=replace(self.data, market=panel.market))
            )
            return own.compared(history_of_strategies(named, panel))

        panel = replace(self.panel, start=self.data.market.dates[first_row])
        return Backtests(panel, {"strategy": strategy}, run, holdings_of_strategy)

    def history(self, names: list[str], returns: Floats) -> History:
        """Return the history of `returns` by [name, row], which include any interest, with the benchmark and cash."""
        dates = self.data.market.dates
        return self.compared(
            History(dates[1:], names, returns[:, 1:], self.terms.periods_per_year, "", opening=dates[0])
        )

    def compared(self, history: History) -> History:
        """Return a `history` of these rows with the benchmark and cash.

        Periods that the benchmark lacks are left out.
        """
        rows = self.data.market.dates.searchsorted(history.dates)
        if self.cash is not None:
            history = history.with_cash(Benchmark(str(self.terms.cash), self.cash[rows]))
        if self.benchmark is None:
            return history
        returns = self.benchmark.returns[rows]
        history = history.without(np.isnan(returns)) if np.isnan(returns).any() else history
        return replace(history, benchmark=Benchmark(self.benchmark.name, np.nan_to_num(returns)))

    @cached_property
    def benchmark(self) -> Benchmark | None:
        """Return the benchmark's returns by row, with NaN where they are not known."""
        against = self.terms.against
        if against is None:
            return Benchmark(EQUAL_WEIGHT, self.panel.equal_weight)
        if BENCHMARK in self.data.series:
            return Benchmark(against, self.data.series[BENCHMARK])
        series = None if against == NONE else self.panel.returns_of(against)
        return None if series is None else Benchmark(against, series.values[0])

    @cached_property
    def cash(self) -> Floats | None:
        """Return what cash earns by row, or None if it earns nothing."""
        if self.terms.cash in (None, NONE):
            return None
        if CASH in self.data.series:
            return self.data.series[CASH]
        dates = self.data.market.dates
        return np.append(0.0, policy_cash(str(self.terms.cash), dates[1:], dates[0]).returns)

    def require_cash(self) -> None:
        """Refuse dates for which the currency has no known rate."""
        _ = self.cash

    @property
    def is_cash_unstated(self) -> bool:
        """Return whether the rate on cash is unknown. A market with short rates gives returns over cash already."""
        return self.terms.cash is None and self.data.market.rates is None

    @property
    def cash_statement(self) -> CashStatement:
        """Return how well the rate on cash is known."""
        if self.terms.cash == NONE or CASH in self.data.series or self.data.market.rates is not None:
            return "exact"
        return "unstated" if self.terms.cash is None else "policy rate"

    def described(self, *, names: bool = True) -> list[str]:
        """Return sentences on the costs, the benchmark and cash.

        Without `names`, they name no symbol, currency or table.
        """
        execution = self.panel.rules.execution
        spread = "the asset's spread" if self.terms.spread_bps is None else f"a spread of {self.terms.spread_bps:g} bp"
        benchmark = self.benchmark and (self.benchmark.name if names or self.terms.against is None else "an index")
        sentences = [
            f"A strategy decides on one close and trades at the next, for {execution.cost_bps:g} bp and {spread}.",
            *(cost.meaning for cost in execution.other_costs),
            f"The benchmark is {benchmark}." if benchmark else "There is no benchmark.",
        ]
        if self.is_cash_unstated:
            return [*sentences, "Cash is not stated, so a verdict must hold at any rate that it could have earned."]
        if self.cash is None:
            return sentences
        interest = str(self.terms.cash) if CASH in self.data.series else f"the {self.terms.cash} policy rate"
        return [*sentences, f"Cash earns {interest if names else 'interest'}, and Sharpe ratios are over it."]
