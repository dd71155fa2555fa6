"""A strategy is backtested on a project's open rows here, as a trial."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from gate_runner._runtime.threads import in_parallel
from gate_runner.backtesting.caps import cap_report, reported_run
from gate_runner.backtesting.strategies import walked
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.base import Written
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.languages.program.sandbox import ProgramError
from gate_runner.languages.program.strategy import ProgramStrategy, is_program
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import NewTrial, Trial, key_of, measured


@dataclass(frozen=True, kw_only=True)
class BacktestTrial(Trial):
    """A backtest runs a strategy after costs. Its `text` is the strategy's JSON."""

    kind: str = "backtest"
    verb = "backtested"

    @property
    def strategy(self) -> Written:
        written: Written = json.loads(self.text)
        return written

    @property
    def description(self) -> str:
        return strategy_in_words(self.text)

    @property
    def blind_description(self) -> str:
        return "a program" if is_program(self.strategy) else self.description

    def can_run_on(self, simulator: Simulator) -> bool:
        return not isinstance(simulator.parse(self.text), str)

    @classmethod
    def run_again(cls, trials: Sequence[Self], simulator: Simulator, *, in_full: bool) -> Sequence[NewTrial | None]:
        formulas = {str(trial.number): trial.strategy for trial in trials if not is_program(trial.strategy)}
        runs = dict(zip(formulas, backtests(simulator, formulas, in_full=in_full) if formulas else (), strict=True))
        for trial in trials:
            # A program that fails on these rows still counts, with no figures.
            with suppress(ProgramError):
                if is_program(trial.strategy):
                    (runs[str(trial.number)],) = backtests(simulator, {trial.name: trial.strategy}, in_full=in_full)
        return [runs.get(str(trial.number)) for trial in trials]


def parsed_strategy(name: str, written: Written, simulator: Simulator) -> Strategy:
    """Return the strategy that is `written`, or raise an error that has its `name`."""
    if "entry" in written:
        raise GateRunnerError(
            f"{quoted(name, 80)} is in the slot language, but a project takes a signal and a portfolio"
        )
    text = strategy_text(written)
    strategy = simulator.parse(text) if isinstance(text, str) else "it has the unknown key role"
    if isinstance(strategy, str):
        raise GateRunnerError(f"{quoted(name, 80)} is invalid: {strategy}")
    return strategy


def strategy_key(strategy: Strategy) -> str:
    """Return the key of a `strategy`'s trial. Spaces, brackets, the order of keys and defaults make no other."""
    signal, *trading = strategy.key_parts
    signal = strategy.program.identity if isinstance(strategy, ProgramStrategy) else signal
    return key_of(BacktestTrial.kind, signal, *trading)


def backtests(simulator: Simulator, named: dict[str, Written], *, in_full: bool = True) -> list[NewTrial]:
    """Return the trials of `named` strategies. Each counts from its first rebalance after its own lookback.

    Unless `in_full`, what their caps did is left out.
    """
    strategies = [parsed_strategy(name, written, simulator) for name, written in named.items()]
    backtest = simulator.open_backtest
    formulas = {name: one for name, one in zip(named, strategies, strict=True) if not isinstance(one, ProgramStrategy)}
    # The report on a strategy's caps runs it too, and that need not be done twice.
    reported = (
        dict(zip(formulas, in_parallel(partial(reported_run, backtest), list(formulas.values())), strict=True))
        if in_full
        else {}
    )
    history = simulator.backtest(named, known={name: run for name, (_, run) in reported.items() if run})
    assert history.turnover is not None
    details = [
        _program_details(strategy, simulator, in_full=in_full)
        if isinstance(strategy, ProgramStrategy)
        else {"caps": (report := reported.get(name, (None,))[0]) and asdict(report)}
        for name, strategy in zip(named, strategies, strict=True)
    ]
    for returns, strategy in zip(history.returns, strategies, strict=True):
        returns[: min([backtest.warm_up(strategy), *np.flatnonzero(np.nan_to_num(returns))[:1]])] = np.nan
    years = np.isfinite(history.returns).sum(axis=1) / history.periods_per_year
    turnovers = history.turnover / np.where(years, years, np.nan)
    returns = np.full((len(strategies), len(simulator.data.market.dates)), np.nan)
    returns[:, DECISION_LAG:] = simulator.compared(history).returns
    # Interest alone is no record.
    returns[~np.nan_to_num(history.returns).any(axis=1)] = np.nan
    trials = [
        BacktestTrial(
            key=strategy_key(strategy),
            name=name,
            text=str(strategy_text(written)),
            figures={"turnover": turnover},
            **own,
        )
        for (name, written), strategy, turnover, own in zip(named.items(), strategies, turnovers, details, strict=True)
    ]
    return measured(trials, returns, simulator)


def _program_details(strategy: ProgramStrategy, simulator: Simulator, *, in_full: bool) -> dict[str, Any]:
    """Return the `libraries` that a program has just run with and, if `in_full`, what its `caps` did."""
    ((backtest, walk),) = walked([strategy], simulator.panel, slice(DECISION_LAG, simulator.panel.fields.rows))
    report = cap_report(backtest, strategy) if in_full else None
    return {"libraries": walk.libraries, "caps": report and asdict(report)}


def signal_in_words(written: Written) -> str:
    """Return a strategy's formula, or its program's name and parameters."""
    if not is_program(written):
        return str(written["signal"])
    parameters = ", ".join(f"{name}={value}" for name, value in written.get("parameters", {}).items())
    return f"{written.get('file_name', 'a program')}{f' ({parameters[:80]})' * bool(parameters)}"


def strategy_in_words(text: str) -> str:
    """Return a brief form of a valid strategy's JSON `text`."""
    written = json.loads(text)
    keys = dict(written["portfolio"])
    method, direction, neutral = keys.pop("method"), keys.pop("direction"), keys.pop("neutral", ())
    words = [f"top {keys.pop('k')}" if "k" in keys else method, direction.replace("_", " ")]
    words += [f"neutral to {' and '.join(neutral)}"] if neutral else []
    words += [f"{key.replace('_', ' ')} {value}" for key, value in keys.items()]
    words.append(written.get("rebalance") or f"every {written.get('rebalance_days', 1)}")
    return f"{signal_in_words(written)}; {', '.join(words)}"
