"""Strategies are run on a panel here, which gives their history and their holdings."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.backtesting.backtests import Positions
from gate_runner.backtesting.history import History, known_span, require_room
from gate_runner.backtesting.panel import Panel, Run
from gate_runner.backtesting.rules import TradingRules
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.base import Engine, Parsed, Written
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest
from gate_runner.languages.factor.language import FactorEngine
from gate_runner.languages.factor.parser import in_computing_order
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.languages.program.strategy import PROGRAM_SIGNAL, ProgramStrategy, is_program, read_program_strategy
from gate_runner.languages.program.walk import Walk
from gate_runner.markets.costs import BorrowingFee


def programs_a_step(workers: Workers) -> int:
    """Return how many programs run together. Each has a process of its own, and a signal as large as the panel."""
    return 1 if workers.is_cluster else 4


def history_of_strategies(
    strategies: dict[str, Written], panel: Panel, workers: Workers | None = None, known: Mapping[str, Run] | None = None
) -> History:
    """Run each strategy unbroken on the `panel`, here or on `workers`, and return their history. All start together.

    One whose run is `known` is not run again.
    """
    sessions = sessions_for(strategies, panel)
    length = sessions.stop - sessions.start
    require_room(len(strategies), length)
    engine, fees = _engine_and_fees(panel, sessions)
    parsed = _parsed(strategies, engine, panel.rules)
    run = Run(np.empty((len(parsed), length)), np.empty((len(parsed), length)), np.empty(len(parsed)))
    workers = workers if workers and len(parsed) > 1 else Workers()
    places: dict[bool, list[int]] = {True: [], False: []}
    for place, (name, strategy) in enumerate(zip(strategies, parsed, strict=True)):
        if known and name in known:
            run.returns[[place]], run.net_exposure[[place]], run.turnover[[place]] = known[name]
        else:
            places[isinstance(strategy, ProgramStrategy)].append(place)
    # A copy of the panel has none of the grids that were computed here, so it is small to send.
    jobs: list[tuple[Any, object, list[list[int]]]] = [
        (_backtest, (engine, sessions.start, fees), list(chunked(places[False], engine.batch_size))),
        (
            _backtest_programs,
            (replace(panel) if workers.is_cluster else panel, sessions),
            list(chunked(places[True], programs_a_step(workers))),
        ),
    ]
    with progress("backtesting", "strategies", sum(map(len, places.values()))) as bar:
        for work, shared, batches in (job for job in jobs if job[2]):
            results = workers.map(work, shared, ([parsed[place] for place in batch] for batch in batches))
            for number, result in enumerate(results):
                rows = batches[number]
                run.returns[rows], run.net_exposure[rows], run.turnover[rows] = result
                bar.update(len(rows))
    if panel.rules.has_signals:
        _leave_out_unknown(run.returns, parsed, panel.backtest(sessions))
    fill = "the next close" if panel.rules.execution.fill_lag else "that close"
    how = f"Under the rules {panel.rules.name}, a strategy decides on one close and trades at {fill}."
    return panel.history(list(strategies), run, sessions, how)


def _leave_out_unknown(returns: Floats, strategies: list[Strategy], backtest: Backtest) -> None:
    """Blank the `returns`, in place, where a strategy is flat before one of its fields begins or after one ends."""
    market = backtest.fields.market
    grids = {**market.columns, **market.features}
    spans = {name: known_span(np.fmax.reduce(grid, axis=1)) for name, grid in grids.items() if _has_blank_end(grid)}
    for own, strategy in zip(returns, strategies, strict=True) if spans else ():
        read = [spans[name] for name in fields_of(strategy) if name in spans]
        traded = np.flatnonzero(own)
        if read and len(traded):
            offset = DECISION_LAG - backtest.start
            own[: min(traded[0], backtest.warm_up(strategy, max(span.start for span in read)))] = np.nan
            own[max(traded[-1] + 1, min(span.stop for span in read) + offset) :] = np.nan


def _has_blank_end(grid: Floats) -> bool:
    return bool(np.isnan(grid[[0, -1]]).all(axis=1).any())


def fields_of(strategy: Strategy) -> list[str]:
    """Return the names of the fields that a `strategy`'s signal and portfolio read."""
    return [part.text for part in in_computing_order(list(strategy.formulas)) if part.operator is None]


def _backtest(shared: tuple[Engine, int, Floats], batch: list[Parsed]) -> Run:
    """Run a `batch` of strategies. Beside what the engine charges, shorts pay each session's borrowing fee."""
    engine, first_row, fees = shared
    tracks = list(engine.track(engine.pack(batch), [first_row], np.array([len(batch)])))
    runs = [(t.returns - fees * (t.exposure - t.net_exposure) / 2, t.net_exposure, t.turnover) for t in tracks]
    return Run(*map(np.concatenate, zip(*runs, strict=True)))


def _backtest_programs(shared: tuple[Panel, slice], batch: list[ProgramStrategy]) -> Run:
    """Run a `batch` of programs. One has no returns in the sessions on which it is first trained."""
    panel, sessions = shared
    runs = []
    for strategy, (backtest, walk) in zip(batch, walked(batch, panel, sessions), strict=True):
        track = backtest.track([strategy])
        track.returns[:, : walk.first_row + DECISION_LAG - sessions.start] = np.nan
        runs.append((track.returns, track.net_exposure, track.turnover))
    return Run(*map(np.concatenate, zip(*runs, strict=True)))


def walked(strategies: Sequence[ProgramStrategy], panel: Panel, sessions: slice) -> list[tuple[Backtest, Walk]]:
    """Return the walk of each of the `strategies` over these `sessions`, and a backtest that has its signal."""
    plain = panel.backtest(sessions)
    walks = panel.runner.walks([(one.program, plain.decided_rows(one)) for one in strategies], panel.fields)
    return [(replace(plain, fields=panel.fields.with_grid(PROGRAM_SIGNAL, walk.signal)), walk) for walk in walks]


def backtest_of(strategy: Written, panel: Panel) -> tuple[Strategy, Backtest]:
    """Return a formula or a program as it is parsed, and its backtest on the `panel`. A program is run for that."""
    sessions = sessions_for({"strategy": strategy}, panel)
    (parsed,) = _parsed({"strategy": strategy}, _engine_and_fees(panel, sessions)[0], panel.rules)
    if isinstance(parsed, ProgramStrategy):
        return parsed, walked([parsed], panel, sessions)[0][0]
    return parsed, panel.backtest(sessions)


def holdings_of_strategy(strategy: Written, panel: Panel) -> Positions:
    """Return what a `strategy` holds in each session on the `panel`."""
    market = panel.market
    weights = np.zeros(market.close.shape)
    if panel.rules.has_signals:
        formula, backtest = backtest_of(strategy, panel)
        weights[backtest.start : backtest.stop] = next(backtest.each_holdings([formula])).weight
        return Positions(weights, None)
    sessions = sessions_for({"strategy": strategy}, panel)
    engine, _ = _engine_and_fees(panel, sessions)
    (parsed,) = _parsed({"strategy": strategy}, engine, panel.rules)
    ledger = engine.ledger([parsed], sessions.start)
    assets = pl.col("symbol").cast(pl.String).cast(pl.Enum(market.symbols)).to_physical()
    held = ledger.select("date", assets, "weight").collect()
    np.add.at(weights, (market.dates.searchsorted(held["date"].to_numpy()), held["symbol"]), held["weight"].to_numpy())
    return Positions(weights, None)


def sessions_for(strategies: dict[str, Written], panel: Panel) -> slice:
    """Return the sessions to trade. They start a year into the panel, so that usual lookbacks have all passed. In a
    short panel, they start after the strategies' longest lookback.
    """
    market = panel.market
    rows = len(market.dates)
    first = market.first_cutoff
    if panel.rules.has_signals and panel.start is not None:
        first = DECISION_LAG
    elif panel.rules.has_signals and rows < 2 * first:
        engine, _ = _engine_and_fees(panel, slice(0, rows))
        lookback = max(strategy.lookback for strategy in _parsed(strategies, engine, panel.rules))
        first = min(first, DECISION_LAG + lookback)
    return panel.sessions(first, rows)


def _engine_and_fees(panel: Panel, sessions: slice) -> tuple[Engine, Floats]:
    """Return an engine that treats the whole run as one task with one window, and each session's borrowing fee that the
    engine cannot charge itself.
    """
    length = sessions.stop - sessions.start
    fees = np.zeros(length)
    if not panel.rules.has_signals:
        costs = panel.rules.execution.other_costs
        for cost in costs:
            if isinstance(cost, BorrowingFee):
                fees += cost.bps(panel.fields)[sessions, 0] / 10_000
        panel = panel.charging([cost for cost in costs if not isinstance(cost, BorrowingFee)])
    return panel.rules.language.engine(replace(panel.dataset, horizon=length), panel.rules.execution, length), fees


def parsed_on(engine: Engine, written: Written) -> Parsed | str:
    """Return a `written` strategy as an `engine` reads it, or else its fault. A factor strategy may have a program."""
    if is_program(written) and isinstance(engine, FactorEngine):
        return read_program_strategy(json.loads(str(strategy_text(written))), engine.vocabulary)
    return engine.parse(strategy_text(written))


def _parsed(strategies: dict[str, Written], engine: Engine, rules: TradingRules) -> list[Parsed]:
    parsed = []
    for name, written in strategies.items():
        parsed.append(parsed_on(engine, written))
        if isinstance(parsed[-1], str):
            raise GateRunnerError(f"{quoted(name, 80)} is invalid under the rules {rules.name}: {parsed[-1]}")
    return parsed
