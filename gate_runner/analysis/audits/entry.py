"""`audit` turns whatever the user has into a history, and the history into findings."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gate_runner._runtime.files import existing_paths
from gate_runner._runtime.workers import Workers
from gate_runner.analysis.audits.findings import Audit, findings_of
from gate_runner.backtesting.backtests import Backtests
from gate_runner.backtesting.benchmark_sets import sources_in
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.blanks import BLANKS
from gate_runner.backtesting.cash import CASH_MEANINGS, is_currency, with_stated_cash
from gate_runner.backtesting.grids import Grid, named_strategies
from gate_runner.backtesting.history import History
from gate_runner.backtesting.panel import Day, Panel
from gate_runner.backtesting.programs import ProgramRunner, chosen_sandbox
from gate_runner.backtesting.returns import history_of_returns
from gate_runner.backtesting.rules import OWN_DATA_RULES, Costs, TradingRules, with_costs
from gate_runner.backtesting.strategies import history_of_strategies, holdings_of_strategy, sessions_for
from gate_runner.backtesting.units import MEANINGS
from gate_runner.backtesting.weights import history_of_weights, holdings_of_weights, read_weights
from gate_runner.errors import GateRunnerError, require_choice, require_integer, require_number
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.languages.base import Written
from gate_runner.scoring.rules import RULE_SETS, load_rules
from gate_runner.settings import Settings
from gate_runner.verdicts.decision import CashStatement, Statements, decide, outcome_with_delay
from gate_runner.verdicts.significance import MAX_TRIALS

_MAX_DELAY = 100
_READING_SETTINGS = ("date_order", "decimal", "encoding", "columns", "periods_per_year")
_PANEL_SETTINGS = ("data_path", "dataset", "rates_path", "features_path", "actions_path", "closes", "spread_bps")
_PANEL_OPTIONS = ("start", "end", "cost_bps", "borrow_bps", "capital", "financing_bps", *_PANEL_SETTINGS)
# What each kind of input takes, beside the options that all do.
_OPTIONS = {
    "returns": ("values",),
    "weights": ("values", "delay", *_PANEL_OPTIONS),
    "strategies": ("grid", "rules", "sandbox", "python", "workers", "scheduler", *_PANEL_OPTIONS),
}


def audit(
    returns: object = None,
    trials: int | None = None,
    against: object = None,
    *,
    cash: object = None,
    values: str | None = None,
    against_values: str | None = None,
    cash_values: str | None = None,
    blanks: str | None = None,
    hurdle: float = 0.0,
    weights: object = None,
    delay: int | None = None,
    look_ahead: str | None = None,
    strategies: object = None,
    grid: Grid | None = None,
    start: Day = None,
    end: Day = None,
    cost_bps: float | None = None,
    borrow_bps: float | None = None,
    capital: float | None = None,
    financing_bps: float | None = None,
    sandbox: str | None = None,
    python: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Audit:
    """Say whether the best of these backtests shows skill, once the search for it is allowed for.

    Give one of `returns`, `weights` and `strategies`. A table is a path, a pandas or Polars frame, or an Arrow table.

    Args:
        returns: A table of returns or equity curves, wide or long.
        trials: How many strategies were tried in all; by default, those given.
        against: The benchmark, or a list of them: a column, a symbol, a table of one or several, or "none". With a
            panel, by default equal weight. "excess:" before a name says that it is not charged cash, and "total:"
            that it is.
        cash: What cash earned: a currency such as "USD", a column, a symbol, a table or "none". By default, it is
            the RF of a table of factors, or else a verdict must hold at any rate from 0 to the most that a benchmark's
            return allows.
        values: What the numbers are: "returns", "percent", "log", "equity" or "cumulative"; for weights, "weights" or
            "percent". It is asked for where that is unclear.
        against_values: The same, for the benchmark.
        cash_values: The same, for cash: "returns", "percent", "equity", or "rate" for percent a year.
        blanks: What a blank inside a record is: "flat" if nothing was held, or "missing".
        hurdle: The yearly Sharpe ratio that `psr` and `least_years` must beat.
        weights: A table of weights by date and symbol, a list of them, or a dict by name.
        delay: How many closes after their date the weights trade; by default 0.
        look_ahead: "none", to vouch that nothing uses later data and skip the check.
        strategies: A strategy as a dict, a list of them, a dict by name, or a JSON file of any of these.
        grid: Values for the strategy's `$names`, as `{"k": [3, 5]}` or `["k=3,5", "days=20:200:20"]`.
        start: With a panel, the first session.
        end: With a panel, the last session.
        cost_bps: The fee on each trade; by default 10.
        borrow_bps: What a short position pays a year; by default 50 on your own panel.
        capital: The money that is run. With volumes, its trades pay square-root impact.
        financing_bps: What borrowed capital pays a year, beside the interest on cash; by default 50.
        sandbox: Where programs run: "bubblewrap", which is the default, "user" or "none".
        python: The interpreter that runs programs; by default this one.
        workers: For strategies, the size of a local Dask cluster to run them on.
        scheduler: The same, for the address of a cluster that is running.
        **settings: The panel, as `data_path` or `dataset`, with `rates_path`, `features_path`, `actions_path`,
            `closes`, `spread_bps` and `rules`; and how to read tables: `date_order`, `decimal`, `encoding`, `columns`
            and `periods_per_year`.

    Returns:
        An `Audit`, with the `verdict` in words, Arrow tables such as `summary` and `strategies`, `figures()` and
        `to_html()`. In `summary`, `significant` is null where the data cannot settle it, and `doubts` then says why.

    Raises:
        GateRunnerError: If an argument or a table is bad, or could be read in two ways.

    Example:
        >>> trend = {"signal": "ts_return(close, 60)", "portfolio": {"method": "direct", "direction": "long"}}
        >>> found = audit(strategies=trend, dataset="synthetic", cash="none", trials=20)
        >>> found.verdict.split(".")[0], round(found.summary["sharpe"][0].as_py(), 2)
        ('Unlikely to be luck', 2.76)
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    inputs = {"returns": returns, "weights": weights, "strategies": strategies}
    options: dict[str, object] = {"values": values, "delay": delay, "grid": grid}
    options |= {"start": start, "end": end, "cost_bps": cost_bps, "borrow_bps": borrow_bps, "capital": capital}
    options |= {"financing_bps": financing_bps, "sandbox": sandbox, "python": python}
    _require_one_input(inputs, options | settings | {"workers": workers, "scheduler": scheduler})
    sweep = partial(history_of_strategies, workers=Workers(workers, scheduler))
    chosen = Settings(**settings)
    request = _AuditRequest(
        ReadOptions.of(chosen),
        require_number("hurdle", hurdle, -10, 10),
        trials,
        chosen.periods_per_year,
        against,
        against_values,
        cash,
        cash_values,
        blanks,
        look_ahead,
    )
    if returns is not None:
        return request.of_returns(returns, values)

    named = {} if strategies is None else named_strategies(strategies, grid)
    delay = require_integer("delay", 0 if delay is None else delay, 0, _MAX_DELAY)
    rules = _rules_for(next(iter(named.values()), {}), chosen)
    panel = Panel.open(
        chosen,
        with_costs(rules, Costs(cost_bps, borrow_bps, capital, financing_bps), is_own_panel="data_path" in settings),
        start,
        end,
    )
    request.reading.notes.extend(panel.dataset.notes)
    if named:
        hidden = existing_paths(*vars(chosen).values(), sources_in(against), cash)
        panel = replace(panel, runner=ProgramRunner(chosen_sandbox(sandbox, python, hidden)))
        panel = panel.with_beta_to(panel.benchmarks_in(against, against_values, request.reading)[0])
        # Each keeps its sessions when it is run again alone.
        panel = replace(panel, start=panel.market.dates[sessions_for(named, panel).start])
        return request.of_backtests(
            Backtests(panel, named, sweep, holdings_of_strategy, not panel.rules.execution.fill_lag)
        )
    targets = read_weights(weights, panel, values, request.reading)
    run, holdings_of = partial(history_of_weights, delay=delay), partial(holdings_of_weights, delay=delay)
    return request.of_backtests(Backtests(panel, targets, run, holdings_of, not delay), run(targets, panel, further=1))


@dataclass(frozen=True, eq=False)
class _AuditRequest:
    """A request holds the arguments that every kind of audit takes."""

    reading: ReadOptions
    hurdle: float
    trials: int | None
    periods_per_year: int | None
    against: object
    against_values: str | None
    cash: object
    cash_values: str | None
    blanks: str | None
    look_ahead: str | None

    def __post_init__(self) -> None:
        for name, most in (("trials", MAX_TRIALS), ("periods_per_year", 366)):
            if getattr(self, name) is not None:
                require_integer(name, getattr(self, name), 1, most)
        choices = {"against_values": MEANINGS, "cash_values": CASH_MEANINGS, "blanks": BLANKS, "look_ahead": [NONE]}
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), allowed)

    def of_returns(self, source: object, values: str | None) -> Audit:
        if values is not None:
            require_choice("values", values, MEANINGS)
        history = history_of_returns(
            source, self.reading, self.against, values, self.against_values, self.cash, self.cash_values, self.blanks
        )
        stated = self._statements(history, has_chosen_benchmark=self.against is not None)
        decision = decide(self._on_calendar(history), stated, trials=self.trials)
        return findings_of(decision, self.hurdle, self.reading.notes)

    def of_backtests(self, bare: Backtests, late: History | None = None) -> Audit:
        """Audit strategies or weights on their panel. `bare` runs without the benchmark and cash. `late` is such a run
        with one more session of delay.
        """
        backtests = replace(bare, run=lambda named, panel: self._compared(bare.run(named, panel), panel))
        panel = backtests.panel
        history = backtests.run(backtests.named, panel)
        stated = self._statements(history, has_chosen_benchmark=True)
        if panel.market.rates is not None:
            stated = replace(stated, cash="exact")
        elif panel.lacks_interest and stated.cash == "exact" and not (isinstance(self.cash, str) and self.cash == NONE):
            # A table of one's own cash says nothing of what the other currencies pay.
            stated = replace(stated, cash="policy rate")
        decision = decide(history, stated, backtests, self.trials)
        delayed = outcome_with_delay(decision, self._compared(late, panel)) if late else None
        return findings_of(decision, self.hurdle, self.reading.notes, delayed)

    def _statements(self, history: History, *, has_chosen_benchmark: bool) -> Statements:
        is_unstated = self.cash is None and history.cash is None
        cash: CashStatement = "unstated" if is_unstated else "policy rate" if is_currency(self.cash) else "exact"
        return Statements(cash, has_chosen_benchmark, trusts_timing=self.look_ahead is not None)

    def _compared(self, history: History, panel: Panel) -> History:
        given, risk_free = panel.benchmarks_in(self.against, self.against_values, self.reading)
        history = panel.compared(history, None if self.against is None else given, self.reading, self.blanks)
        if panel.market.rates is None:
            fund = panel.returns_of(self.cash)
            cash, unit = (
                (fund, "returns") if fund else (risk_free if self.cash is None else self.cash, self.cash_values)
            )
            history = with_stated_cash(history, cash, unit, self.reading, list(panel.market.symbols))
        return self._on_calendar(history)

    def _on_calendar(self, history: History) -> History:
        return replace(history, periods_per_year=self.periods_per_year or history.periods_per_year)


def _rules_for(strategy: Written, settings: Settings) -> TradingRules:
    """Return the rules that were asked for, or else those that take all of the `strategy`'s language."""
    strict = RULE_SETS["strict"]
    is_slot = len(strategy.keys() & strict.language.json_schema()["required"]) > len(
        strategy.keys() & {"signal", "portfolio"}
    )
    if settings.rules is None and not is_slot:
        return OWN_DATA_RULES
    rules = strict if settings.rules is None else load_rules(settings.rules)
    return TradingRules(rules.name, rules.language, rules.execution)


def _require_one_input(inputs: dict[str, object], options: dict[str, object]) -> None:
    given = [name for name, value in inputs.items() if value is not None]
    if len(given) != 1:
        raise GateRunnerError("give one of returns, weights and strategies")
    for name, value in options.items():
        if value is not None and name not in (*_OPTIONS[given[0]], *_READING_SETTINGS):
            raise GateRunnerError(f"{name} does not apply to an audit of {given[0]}")
    if given != ["returns"] and options.keys().isdisjoint(("data_path", "dataset")):
        raise GateRunnerError(f"{given[0]} need prices: give --data-path or --dataset (data_path or dataset in Python)")
