"""Strategies that a user wants run, as written or for each point of a grid, and the history that they give."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import polars as pl
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.analysis.audits.backtests import Holdings
from gate_runner.analysis.audits.history import History, known_span, require_room
from gate_runner.analysis.audits.panel import Panel, Run
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.text import joined_name
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.base import Engine, Parsed, Written
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.parser import Part, in_computing_order
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.markets.costs import BorrowingFee
from gate_runner.markets.fields import Fields
from gate_runner.scoring.rules import RULE_SETS, Rules

MAX_STRATEGIES = 100_000
# For each language, the rules that take all of it and trade a close after they decide.
DEFAULT_RULES = (RULE_SETS["factor"], RULE_SETS["strict"])

Grid = Mapping[str, Iterable[Any]] | list[str] | tuple[str, ...] | str


def named_strategies(strategies: object, grid: Grid | None) -> dict[str, Written]:
    """`strategies` is one, a list or a dict by name, or the path of a JSON file that holds any of these."""
    if isinstance(strategies, str | os.PathLike):
        strategies = _read_json(Path(strategies))
    if isinstance(strategies, list | tuple):
        named = {f"strategy {number}": strategy for number, strategy in enumerate(strategies, 1)}
    elif isinstance(strategies, Mapping) and not _is_one_strategy(strategies):
        named = {str(name): strategy for name, strategy in strategies.items()}
    else:
        named = {"strategy": strategies}
    if not named or not all(isinstance(strategy, Mapping) for strategy in named.values()):
        raise GateRunnerError("strategies must be a JSON object, a list of them, or an object that gives each a name")
    if grid is None:
        return named
    if len(named) > 1:
        raise GateRunnerError(f"a grid varies one strategy, but there are {len(named):,}")
    return _swept(next(iter(named.values())), grid)


def rules_for(strategy: Mapping[str, Any]) -> Rules:
    """The default rules whose language has most of this strategy's keys."""
    return max(DEFAULT_RULES, key=lambda rules: len(_required_keys(rules) & strategy.keys()))


def _is_one_strategy(written: Mapping[str, Any]) -> bool:
    return not _required_keys(rules_for(written)).isdisjoint(written)


def _required_keys(rules: Rules) -> set[str]:
    return set(rules.language.json_schema()["required"])


def _read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise GateRunnerError(f"{path}: no such file") from None
    except (ValueError, RecursionError) as error:
        raise GateRunnerError(f"{path} is not JSON: {error}") from None


def _swept(template: Written, grid: Grid) -> dict[str, Written]:
    options = [grid] if isinstance(grid, str) else grid
    if isinstance(options, list | tuple) and all(isinstance(option, str) for option in options):
        grid = _grid_from_options(options)
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise GateRunnerError(f'grid must be as {{"k": [3, 5]}} or ["k=3,5", "days=20:250:10"], not {quoted(grid)}')
    axes = {}
    for name, values in grid.items():
        is_list = np.iterable(values) and not isinstance(values, str | bytes | Mapping)
        axes[name] = list(islice(values, MAX_STRATEGIES + 1)) if is_list else []
        if not axes[name]:
            raise GateRunnerError(f"the grid's {quoted(name)} must have a list of values")
    used = set(Template(repr(template)).get_identifiers())
    for name in sorted(used ^ set(axes))[:1]:
        lacking = "the grid gives it no values" if name in used else "the strategy does not use it"
        raise GateRunnerError(f"{quoted(f'${name}')} cannot be varied: {lacking}")
    if (count := math.prod(map(len, axes.values()))) > MAX_STRATEGIES:
        raise GateRunnerError(f"the grid has {count:,} points, which is past the limit of {MAX_STRATEGIES:,}")
    points = product(*axes.values())
    return {joined_name(axes, point): _filled(template, dict(zip(axes, point, strict=True))) for point in points}


def _filled(part: Any, point: dict[str, Any]) -> Any:
    """`"$k"` alone becomes the value itself, such as a number. Inside a longer text, it is written out."""
    if isinstance(part, Mapping):
        return {key: _filled(value, point) for key, value in part.items()}
    if not isinstance(part, str):
        return part
    if part.startswith("$") and (name := part[1:].strip("{}")) in point:
        return point[name]
    return Template(part).safe_substitute(point)


def _grid_from_options(options: Iterable[str]) -> dict[str, list[Any]]:
    """From `k=3,5,10`, or `days=20:250:10` for whole numbers from 20 to 250 in steps of 10."""
    grid: dict[str, list[Any]] = {}
    for option in options:
        name, _, texts = (part.strip() for part in option.partition("="))
        if not name.isidentifier() or not texts or name in grid:
            raise GateRunnerError(f"write --grid once for each name, as k=3,5 or days=20:250:10, not {quoted(option)}")
        grid[name] = [value for text in texts.split(",") for value in _values(text.strip())]
    return grid


def _values(text: str) -> list[Any]:
    if ":" not in text:
        try:
            return [json.loads(text)]
        except ValueError:
            return [text]
    try:
        first, last, step = map(int, text.split(":"))
        return list(range(first, last + 1, step)[: MAX_STRATEGIES + 1])
    except ValueError:
        raise GateRunnerError(f"a range is three whole numbers, as in 20:250:10, not {quoted(text)}") from None


def history_of_strategies(strategies: dict[str, Written], panel: Panel, workers: Workers | None = None) -> History:
    """Each as one unbroken run on the `panel`, under its rules, here or on `workers`. All start together."""
    sessions = sessions_for(strategies, panel)
    length = sessions.stop - sessions.start
    require_room(len(strategies), length)
    engine, fees = _engine(panel, sessions)
    parsed = _parsed(strategies, engine, panel.rules)
    batches = list(chunked(parsed, engine.batch_size))
    run = Run(np.empty((len(parsed), length)), np.empty((len(parsed), length)), np.empty(len(parsed)))
    workers = workers if workers and len(parsed) > 1 else Workers()
    with progress("backtesting", "strategies", len(parsed)) as bar:
        for number, results in enumerate(workers.map(_backtest, (engine, sessions.start, fees), batches)):
            rows = slice(number * engine.batch_size, (number + 1) * engine.batch_size)
            run.returns[rows], run.net_exposure[rows], run.turnover[rows] = results
            bar.update(len(batches[number]))
    if panel.rules.language.takes_any_panel:
        _leave_out_unknown(run.returns, parsed, panel.fields, sessions)
    fill = "the next close" if panel.rules.execution.fill_lag else "that close"
    how = f"Under the rules {panel.rules.name}, a strategy decides on one close and trades at {fill}."
    return panel.history(list(strategies), run, sessions, how)


def _leave_out_unknown(returns: Floats, strategies: list[Strategy], fields: Fields, sessions: slice) -> None:
    """In place. A strategy that is flat before a field of its begins, or after one ends, has no return there."""
    market = fields.market
    grids = {**market.columns, **market.features}
    spans = {name: known_span(np.fmax.reduce(grid, axis=1)) for name, grid in grids.items() if _has_blank_end(grid)}
    for own, strategy in zip(returns, strategies, strict=True) if spans else ():
        read = [spans[name] for name in fields_of(strategy.signal) if name in spans]
        traded = np.flatnonzero(own)
        if read and len(traded):
            offset = DECISION_LAG - sessions.start
            ready = max(0, max(span.start for span in read) + strategy.signal.lookback + offset)
            own[: min(traded[0], ready + -ready % strategy.rebalance_days)] = np.nan
            own[max(traded[-1] + 1, min(span.stop for span in read) + offset) :] = np.nan


def _has_blank_end(grid: Floats) -> bool:
    return bool(np.isnan(grid[[0, -1]]).all(axis=1).any())


def fields_of(signal: Part) -> list[str]:
    """Return the names of the fields that a `signal` reads."""
    return [part.text for part in in_computing_order([signal]) if part.operator is None]


def _backtest(shared: tuple[Engine, int, Floats], batch: list[Parsed]) -> Run:
    """Beside what the engine charges, a short pays the fees, by session."""
    engine, first_row, fees = shared
    tracks = list(engine.track(engine.pack(batch), [first_row], np.array([len(batch)])))
    runs = [(t.returns - fees * (t.exposure - t.net_exposure) / 2, t.net_exposure, t.turnover) for t in tracks]
    return Run(*map(np.concatenate, zip(*runs, strict=True)))


def holdings_of_strategy(strategy: Written, panel: Panel) -> Holdings:
    market = panel.market
    sessions = sessions_for({"strategy": strategy}, panel)
    engine, _ = _engine(panel, sessions)
    ledger = engine.ledger([engine.parse(strategy_text(strategy))], sessions.start)
    assets = pl.col("symbol").cast(pl.String).cast(pl.Enum(market.symbols)).to_physical()
    held = ledger.select("date", assets, "weight").collect()
    weights = np.zeros(market.close.shape)
    np.add.at(weights, (market.dates.searchsorted(held["date"].to_numpy()), held["symbol"]), held["weight"].to_numpy())
    return Holdings(weights, None)


def sessions_for(strategies: dict[str, Written], panel: Panel) -> slice:
    """From a year into the panel, so that usual lookbacks have all passed. In a short panel, from the longest."""
    market = panel.market
    rows = len(market.dates)
    first = market.first_cutoff
    if panel.rules.language.takes_any_panel and panel.start is not None:
        first = DECISION_LAG
    elif panel.rules.language.takes_any_panel and rows < 2 * first:
        engine, _ = _engine(panel, slice(0, rows))
        lookback = max(strategy.signal.lookback for strategy in _parsed(strategies, engine, panel.rules))
        first = min(first, DECISION_LAG + lookback)
    return panel.sessions(first, rows)


def _engine(panel: Panel, sessions: slice) -> tuple[Engine, Floats]:
    """To it, the whole run is one task with one window. And, by session, the borrowing fee that it cannot charge."""
    length = sessions.stop - sessions.start
    fees = np.zeros(length)
    if not panel.rules.language.takes_any_panel:
        costs = panel.rules.execution.other_costs
        for cost in costs:
            if isinstance(cost, BorrowingFee):
                fees += cost.bps(panel.fields)[sessions, 0] / 10_000
        panel = panel.charging([cost for cost in costs if not isinstance(cost, BorrowingFee)])
    return panel.rules.language.engine(replace(panel.dataset, horizon=length), panel.rules.execution, length), fees


def _parsed(strategies: dict[str, Written], engine: Engine, rules: Rules) -> list[Parsed]:
    parsed = []
    for name, written in strategies.items():
        parsed.append(engine.parse(strategy_text(written)))
        if isinstance(parsed[-1], str):
            raise GateRunnerError(f"{quoted(name, 80)} is invalid under the rules {rules.name}: {parsed[-1]}")
    return parsed
