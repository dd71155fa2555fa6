"""A project runs backtests on its rows here, under its terms and just as an audit does."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.backtests import Backtests
from gate_runner.backtesting.benchmark_sets import STATE_FUNDING, require_independent
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.cash import policy_cash
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.backtesting.panel import Panel, Run
from gate_runner.backtesting.programs import ProgramRunner
from gate_runner.backtesting.rules import OWN_DATA_LANGUAGE, OWN_DATA_RULES, Costs, with_costs
from gate_runner.backtesting.strategies import history_of_strategies, holdings_of_strategy, parsed_on
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.sheet import listing
from gate_runner.languages.base import Written
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest
from gate_runner.languages.factor.language import FactorEngine
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.markets.dataset import SharedMarket
from gate_runner.markets.fields import Fields
from gate_runner.projects.data import CASH, Data
from gate_runner.projects.terms import BenchmarkTerm, Terms
from gate_runner.verdicts.decision import CashStatement

_STRATEGIES_KEPT = 4_096


@dataclass(frozen=True, eq=False)
class Simulator:
    """A simulator runs strategies on some of a project's rows, under its terms."""

    terms: Terms
    data: Data
    runner: ProgramRunner = field(default_factory=ProgramRunner)
    _trial_runs: dict[tuple[str, int, bool], Benchmark] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def panel(self) -> Panel:
        terms = self.terms
        first = terms.hedged_term
        market = replace(self.data.market, benchmark=None if first.kind == "default" else self._given(first))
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
        engine = self.engine  # To hold `self` would keep the panel in memory until the collector runs.
        return lru_cache(_STRATEGIES_KEPT)(lambda text: parsed_on(engine, json.loads(text)))

    def backtest(
        self, strategies: dict[str, Written], first_row: int = 0, known: Mapping[str, Run] | None = None
    ) -> History:
        """Return the history of named `strategies` that start flat at `first_row`, before any interest on cash.

        The start does not depend on them, so each one's returns are the same in any company. Some runs may be `known`.
        """
        return history_of_strategies(
            strategies, replace(self.panel, start=self.data.market.dates[first_row]), known=known
        )

    @property
    def open_backtest(self) -> Backtest:
        """Return a backtest of all the rows, as a trial has."""
        return self.panel.backtest(slice(DECISION_LAG, self.panel.fields.rows))

    def backtests(self, strategy: Written, first_row: int) -> Backtests:
        """Return one `strategy` from `first_row`, ready to be run under each reading that a verdict tries."""

        def run(named: dict[str, Written], panel: Panel) -> History:
            own = self
            if panel.market is not self.panel.market:
                own = replace(self, data=replace(self.data, market=panel.market))
                panel = panel.on(own.panel.market)
            return own.compared(history_of_strategies(named, panel), notes_costs=True)

        panel = replace(self.panel, start=self.data.market.dates[first_row])
        return Backtests(panel, {"strategy": strategy}, run, holdings_of_strategy)

    def history(self, names: list[str], returns: Floats) -> History:
        """Return the history of `returns` by [name, row], which include any interest, with the benchmark and cash."""
        dates = self.data.market.dates
        return self.compared(
            History(dates[1:], names, returns[:, 1:], self.terms.periods_per_year, "", opening=dates[0])
        )

    def with_cash(self, history: History) -> History:
        """Return a `history` of these rows with any interest on cash."""
        if self.cash is None:
            return history
        rows = self.data.market.dates.searchsorted(history.dates)
        return history.with_cash(Benchmark(str(self.terms.cash), self.cash[rows]))

    def compared(self, history: History, *, notes_costs: bool = False) -> History:
        """Return a `history` of these rows with the benchmarks and cash. Periods that a benchmark lacks are left out.

        A trial among them starts flat when the history does. With `notes_costs`, it is also run without its costs.
        """
        rows = self.data.market.dates.searchsorted(history.dates)
        history, benchmarks = self.with_cash(history), []
        for term in self.terms.benchmark_terms:
            whole = self._benchmark(term, int(rows[0]))
            returns = whole.returns[rows]
            history = history.without(np.isnan(returns)) if np.isnan(returns).any() else history
            invested = whole.invested[rows] if isinstance(whole.invested, np.ndarray) else whole.invested
            free = None
            if notes_costs and term.kind == "trial":
                free = np.nan_to_num(self._trial_run(term, int(rows[0]), is_free=True).returns[rows])
            benchmarks.append(Benchmark(term.name, np.nan_to_num(returns), invested, before_costs=free))
        return history.with_benchmarks(benchmarks)

    @cached_property
    def benchmark(self) -> Benchmark | None:
        """Return the first benchmark's returns by row, with NaN where they are not known."""
        return next((self._benchmark(term, 0) for term in self.terms.benchmark_terms), None)

    @property
    def benchmark_strategies(self) -> list[Written]:
        """Return the strategies of the trials that are benchmarks."""
        return [json.loads(term.source) for term in self.terms.benchmark_terms if term.kind == "trial"]

    def _benchmark(self, term: BenchmarkTerm, first_row: int) -> Benchmark:
        if term.kind == "trial":
            return self._trial_run(term, first_row, is_free=False)
        returns = self.panel.equal_weight if term.kind == "default" else self._given(term)
        return Benchmark(term.name, returns, float(term.is_funded is not False))

    def _given(self, term: BenchmarkTerm) -> Floats:
        """Return the returns of a table or a symbol, by row."""
        return self.data.series[term.source] if term.kind == "table" else self._symbols_returns[term.name]

    @cached_property
    def _symbols_returns(self) -> dict[str, Floats]:
        market = self.data.market
        fields, names = Fields(market), [term.name for term in self.terms.benchmark_terms if term.kind == "symbol"]
        for name in names:
            if name not in market.symbols:
                raise GateRunnerError(f"the data lacks {name}, which is the project's benchmark")
        return {name: fields.grid("returns")[:, market.symbols.index(name)].copy() for name in names}

    def _trial_run(self, term: BenchmarkTerm, first_row: int, *, is_free: bool) -> Benchmark:
        """Return a trial's returns before interest and its net weight, by row, if it starts flat at `first_row`."""
        first_row = max(first_row, DECISION_LAG)
        if (key := (term.source, first_row, is_free)) not in self._trial_runs:
            strategy = self.parse(term.source)
            if isinstance(strategy, str):
                raise GateRunnerError(f"{term.name} is a benchmark, but cannot be run on this data: {strategy}")
            panel = replace(self.panel, start=self.data.market.dates[first_row])
            if is_free:
                execution = replace(panel.rules.execution, cost_bps=0.0, other_costs=(), financing_bps=0.0)
                panel = replace(panel, rules=replace(panel.rules, execution=execution))
                panel = panel.on(panel.market.with_flat_spread(0.0))
            history = history_of_strategies({term.name: json.loads(term.source)}, panel)
            assert history.net_exposure is not None
            returns = np.append(np.full(first_row, np.nan), history.returns[0])
            # As in the trial's own figures, it has no returns until its lookback has passed.
            warm_up = self.open_backtest.warm_up(strategy)
            returns[: min([DECISION_LAG + warm_up, *np.flatnonzero(np.nan_to_num(returns))[:1]])] = np.nan
            invested = np.append(np.zeros(first_row), history.net_exposure[0])
            self._trial_runs[key] = Benchmark(term.name, returns, invested)
        return self._trial_runs[key]

    def require_benchmarks(self) -> None:
        """Refuse benchmarks that cannot be had, that repeat one another, or that may or may not be charged cash."""
        unclear = [term.name for term in self.terms.benchmark_terms if term.is_funded is None]
        if unclear and (self.is_cash_unstated or self.cash is not None):
            raise GateRunnerError(f"it is unclear whether to charge cash to {listing(unclear)}: {STATE_FUNDING}")
        require_independent(self.history([""], np.zeros((1, len(self.data.market.dates)))))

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

    def _benchmarks_in_words(self, *, names: bool) -> str:
        terms = self.terms.benchmark_terms
        if len(terms) > 1:
            named = f": {', '.join(term.name for term in terms)}" if names else ""
            return f"There are {len(terms)} benchmarks{named}. What is tested is what is left after all of them."
        if not terms:
            return "There is no benchmark."
        hidden = "another strategy" if terms[0].kind == "trial" else "an index"
        return f"The benchmark is {terms[0].name if names or terms[0].kind == 'default' else hidden}."

    def described(self, *, names: bool = True) -> list[str]:
        """Return sentences on the costs, the benchmark and cash.

        Without `names`, they name no symbol, currency or table.
        """
        execution = self.panel.rules.execution
        spread = "the asset's spread" if self.terms.spread_bps is None else f"a spread of {self.terms.spread_bps:g} bp"
        sentences = [
            f"A strategy decides on one close and trades at the next, for {execution.cost_bps:g} bp and {spread}.",
            *(cost.meaning for cost in execution.other_costs),
            *([execution.financing_meaning] if execution.financing_bps else []),
            self._benchmarks_in_words(names=names),
        ]
        if self.is_cash_unstated:
            return [*sentences, "Cash is not stated, so a verdict must hold at any rate that it could have earned."]
        if self.cash is None:
            return sentences
        interest = str(self.terms.cash) if CASH in self.data.series else f"the {self.terms.cash} policy rate"
        return [*sentences, f"Cash earns {interest if names else 'interest'}, and Sharpe ratios are over it."]
