"""`audit`: from whatever the user has to a history, and from there to the findings."""

from dataclasses import replace
from typing import Any

import numpy as np

from gate_runner.analysis.audits.benchmarks import MIN_COVER, read_benchmark, with_benchmark
from gate_runner.analysis.audits.findings import Audit, findings_of
from gate_runner.analysis.audits.history import MIN_PERIODS, History, known_span, periods_a_year
from gate_runner.analysis.audits.panel import Day, Panel
from gate_runner.analysis.audits.series import MEANINGS, Series, convert_to_returns, read_series, unit_of
from gate_runner.analysis.audits.significance import MAX_TRIALS, judge
from gate_runner.analysis.audits.strategies import (
    DEFAULT_RULES,
    Grid,
    history_of_strategies,
    named_strategies,
    rules_for,
)
from gate_runner.analysis.audits.weights import history_of_weights
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer, require_number
from gate_runner.ingest.sheet import ReadOptions, listing
from gate_runner.scoring.rules import load_rules
from gate_runner.settings import Settings


def history_of_returns(
    source: object, against: object, values: str | None, against_values: str | None, reading: ReadOptions
) -> History:
    if values is not None:
        require_choice("values", values, MEANINGS)
    series = read_series(source, "returns", replace(reading, percents_as_fractions=values != "percent"))
    if len(series.dates) < MIN_PERIODS:
        raise series.error(f"there are {len(series.dates)} dates, but an audit needs at least {MIN_PERIODS}")
    benchmark = None
    if isinstance(against, str | int) and str(against) in series.names:
        row = series.names.index(str(against))
        benchmark = series.only([row])
        series = series.only([other for other in range(len(series.names)) if other != row])
        against_values = against_values or values
        if not series.names:
            raise series.error(f"there is no strategy beside the benchmark {quoted(against)}")
    elif against is not None:
        benchmark = read_benchmark(against, against_values, reading, series.names)

    unit = unit_of(series, values, "--values")
    convert_to_returns(series, unit)
    _fill_holes(series, reading, has_benchmark=benchmark is not None)
    basis = f"The numbers are read as {MEANINGS[unit]}, with whatever costs they already include."
    history = History(series.dates, series.names, series.values, periods_a_year(series.dates), basis)
    return history if benchmark is None else with_benchmark(history, benchmark, against_values, reading)


def _fill_holes(series: Series, reading: ReadOptions, *, has_benchmark: bool) -> None:
    holed = []
    for name, returns in zip(series.names, series.values, strict=True):
        life = returns[known_span(returns)]
        holes = np.isnan(life)
        if not holes.any():
            continue
        if has_benchmark and 1 - holes.mean() < MIN_COVER:
            raise series.error(
                f"{quoted(name)} has no value on {holes.mean():.0%} of its dates, so its beta would be wrong: "
                "write 0 where it earned nothing, or put all the columns on one calendar"
            )
        life[holes] = 0.0
        holed.append(name)
    if holed:
        reading.note(series.source, f"a missing value inside a series counts as a return of 0, in {listing(holed)}")


_READING_SETTINGS = ("date_order", "decimal", "encoding", "columns", "periods_per_year")
_PANEL_SETTINGS = ("data_path", "dataset", "rates_path", "features_path", "spread_bps")
# What each kind of input takes, beside the options that all do.
_OPTIONS = {
    "returns": ("values",),
    "weights": ("values", "delay", "start", "end", "cost_bps", *_PANEL_SETTINGS),
    "strategies": ("grid", "rules", "start", "end", "cost_bps", *_PANEL_SETTINGS),
}


def audit(
    returns: object = None,
    trials: int | None = None,
    against: object = None,
    *,
    values: str | None = None,
    against_values: str | None = None,
    hurdle: float = 0.0,
    weights: object = None,
    delay: int | None = None,
    strategies: object = None,
    grid: Grid | None = None,
    start: Day = None,
    end: Day = None,
    cost_bps: float | None = None,
    **settings: Any,
) -> Audit:
    """Whether the best of these backtests shows skill, once the search for it is allowed for.

    `returns` is a path, a pandas or Polars frame or an Arrow table, of returns or of equity curves. `trials` is how
    many were tried in all, and `against` is a benchmark: a column's name, a path or a frame. In place of `returns`,
    give `weights` or `strategies`, with a panel as `data_path` or `dataset`. docs/audit.md explains the rest.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    inputs = {"returns": returns, "weights": weights, "strategies": strategies}
    options = {"values": values, "delay": delay, "grid": grid, "start": start, "end": end, "cost_bps": cost_bps}
    _require_one_input(inputs, options | settings)
    hurdle = require_number("hurdle", hurdle, -10, 10)
    if trials is not None:
        require_integer("trials", trials, 1, MAX_TRIALS)
    if against_values is not None:
        require_choice("against_values", against_values, MEANINGS)
    chosen = Settings(**settings)
    if chosen.periods_per_year is not None:
        require_integer("periods_per_year", chosen.periods_per_year, 1, 366)

    reading = ReadOptions.of(chosen)
    if returns is not None:
        history = history_of_returns(returns, against, values, against_values, reading)
    else:
        if weights is not None:
            panel = Panel.open(chosen, DEFAULT_RULES[0], start, end, cost_bps)
            history = history_of_weights(weights, panel, delay or 0, values, reading)
        else:
            named = named_strategies(strategies, grid)
            rules = rules_for(next(iter(named.values()))) if chosen.rules is None else load_rules(chosen.rules)
            panel = Panel.open(chosen, rules, start, end, cost_bps)
            history = history_of_strategies(named, panel)
        reading.notes.extend(panel.dataset.notes)
        history = panel.compared(history, against, against_values, reading)
    history = replace(history, periods_per_year=chosen.periods_per_year or history.periods_per_year)
    return findings_of(judge(history, trials), hurdle, reading.notes)


def _require_one_input(inputs: dict[str, object], options: dict[str, object]) -> None:
    given = [name for name, value in inputs.items() if value is not None]
    if len(given) != 1:
        raise GateRunnerError("give one of returns, weights and strategies")
    for name, value in options.items():
        if value is not None and name not in (*_OPTIONS[given[0]], *_READING_SETTINGS):
            raise GateRunnerError(f"{name} does not apply to an audit of {given[0]}")
    if given != ["returns"] and options.keys().isdisjoint(("data_path", "dataset")):
        raise GateRunnerError(f"{given[0]} need prices: give --data-path or --dataset (data_path or dataset in Python)")
