"""Signals are studied on a project's open rows here. Each is a trial, which holds assets by the signal's rank."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.analysis.tear_sheets.sheet import TearSheet
from gate_runner.analysis.tear_sheets.tables import tables_of
from gate_runner.analysis.tear_sheets.values import read_values
from gate_runner.backtesting.strategies import walked
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.parser import Part, parse_signal
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.languages.program.sandbox import ProgramError
from gate_runner.languages.program.strategy import ProgramStrategy, is_program
from gate_runner.projects.arguments import one_strategy
from gate_runner.projects.backtests import parsed_strategy, signal_in_words, strategy_key
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import NewTrial, Trial, key_of, measured
from gate_runner.tools.study import Outcomes

MAX_SIGNALS = 1_000
ANY_PORTFOLIO = {"method": "proportional", "direction": "both"}
_CELLS_A_BATCH = 16_000_000
_CORRELATION_SCHEMA = {"other_trial": pl.Int64, "other": pl.String, "correlation": pl.Float64}


@dataclass(frozen=True, kw_only=True)
class StudyTrial(Trial):
    """A study measures a signal before costs. Its `text` is the signal's formula or its program's JSON."""

    kind: str = "study"
    verb = "studied"
    is_before_costs = True
    lag: int
    is_timing: bool = False  # It holds all the assets alike, by the signal's rank among its own earlier values.

    @property
    def description(self) -> str:
        return self.name + ("" if self.lag == 1 else f" (lag {self.lag})")

    @property
    def blind_description(self) -> str:
        if self.libraries is not None:
            return "a program"
        return self.description if self.name == self.text else self.text

    @property
    def source(self) -> object:
        """Return the signal as `read_signal` takes it."""
        return self.text if self.libraries is None else json.loads(self.text)

    def can_run_on(self, simulator: Simulator) -> bool:
        try:
            read_signal(self.name, self.source, simulator, self.lag, ReadOptions())
        except GateRunnerError:
            return False
        return True

    @classmethod
    def run_again(cls, trials: Sequence[Self], simulator: Simulator, *, in_full: bool) -> Sequence[NewTrial | None]:
        # The longest horizon decides which dates the IC covers, so figures need the usual ones.
        horizons = None if in_full else [1]
        outcomes = cache(
            lambda lag: Outcomes.of(simulator.panel.fields, simulator.terms.periods_per_year, lag, horizons)
        )
        runs = []
        for trial in trials:
            signal = read_signal(trial.name, trial.source, simulator, trial.lag, ReadOptions())
            (result,) = studied([signal], outcomes(trial.lag), simulator, with_tables=in_full)
            runs.append(None if isinstance(result, str) else result.new)
        return runs

    def carried_over(self, returns: Floats, old: Simulator, new: Simulator, *, has_new_rows: bool) -> NewTrial | None:
        if has_new_rows or self.is_timing:
            return None
        bare = replace(self, figures={name: self.figures.get(name) for name in ("ic", "ic_t")})
        return measured([bare], np.array([returns - _interest(old) + _interest(new)]), new)[0]


def _interest(simulator: Simulator) -> Floats | float:
    """Return what a study earns on cash. Its longs pay for its shorts, so all of its capital does."""
    return 0.0 if simulator.cash is None else simulator.cash


class StudySubject(NamedTuple):
    """A subject is a signal that has been read, and is ready to be studied."""

    name: str
    text: str
    source: Part | ProgramStrategy | Floats  # A formula, a program, or a table's values.
    key: str


class Studied(NamedTuple):
    """A finished study has its trial, and its tables by name."""

    new: NewTrial
    tables: dict[str, pl.DataFrame]


def named_signals(signals: object) -> list[tuple[str | None, object]]:
    """Return each of the `signals` that `Project.study` was given, with its name if it has one."""
    if isinstance(signals, Mapping) and not is_program(signals):
        named: list[tuple[str | None, object]] = [(str(name), source) for name, source in signals.items()]
    else:
        named = [(None, source) for source in (signals if isinstance(signals, list | tuple) else [signals])]
    if not 0 < len(named) <= MAX_SIGNALS:
        raise GateRunnerError(f"a study takes 1 to {MAX_SIGNALS:,} signals, not {len(named):,}")
    return named


def read_signal(name: str | None, source: object, simulator: Simulator, lag: int, reading: ReadOptions) -> StudySubject:
    """Return the signal of a `source`: a formula's text, a program, or a table of values.

    A program is written as in a strategy, but needs no portfolio. It or a table may be given as a `Path`.
    """
    if isinstance(source, os.PathLike) and Path(source).suffix.lower() in (".py", ".json"):
        source = {"program": source} if Path(source).suffix.lower() == ".py" else one_strategy(source)
    if isinstance(source, dict) and is_program(source):
        written = {key: value for key, value in one_strategy(source).items() if key != "portfolio"}
        name = name or signal_in_words(written)
        strategy = parsed_strategy(name, written | {"portfolio": ANY_PORTFOLIO}, simulator)
        assert isinstance(strategy, ProgramStrategy)
        key = key_of(StudyTrial.kind, strategy_key(strategy), str(lag))
        return StudySubject(name, str(strategy_text(written)), strategy, key)
    if isinstance(source, str):
        parsed = parse_signal(source, simulator.engine.vocabulary)
        if isinstance(parsed, str):
            raise GateRunnerError(f"signal {quoted(name or source, 80)}, {parsed}")
        return StudySubject(name or source, source, parsed.root, key_of(StudyTrial.kind, parsed.root.text, str(lag)))
    name = name or (Path(source).stem if isinstance(source, os.PathLike) else "values")
    values = read_values(source, name, simulator.data.market, reading)
    return StudySubject(name, "a table of values", values, key_of(StudyTrial.kind, values, str(lag)))


def studied(
    signals: Sequence[StudySubject], outcomes: Outcomes, simulator: Simulator, *, with_tables: bool = True
) -> Iterator[Studied | str]:
    """Yield the trial and the tables of each of the `signals`, or why it has none."""
    fields = outcomes.fields
    with progress("studying", "signals", len(signals)) as bar:
        for batch in chunked(signals, max(1, _CELLS_A_BATCH // (fields.rows * fields.assets))):
            parts = {signal.key: signal.source for signal in batch if isinstance(signal.source, Part)}
            grids = dict(zip(parts, signal_grids(fields, list(parts.values()), 0, fields.rows), strict=True))
            for signal in batch:
                values, libraries = grids.get(signal.key, signal.source), None
                if isinstance(values, ProgramStrategy):
                    try:
                        values, libraries = _held_signal(values, simulator)
                    except ProgramError as error:
                        yield str(error)
                        continue
                assert isinstance(values, np.ndarray)
                measures = outcomes.measure(values)
                bar.update()
                if isinstance(measures, str):
                    yield f"signal {quoted(signal.name, 80)}: {measures}"
                    continue
                if measures.net_exposure is not None:
                    # What is invested earns no interest, and a short earns more.
                    paid = measures.net_exposure * _interest(simulator)
                    measures = measures._replace(returns=measures.returns - paid)
                tables = tables_of(measures, outcomes, simulator.terms.periods_per_year) if with_tables else {}
                figures = tables["summary"].select("ic", "ic_t").row(0, named=True) if tables else {}
                trial = StudyTrial(
                    key=signal.key,
                    name=signal.name,
                    text=signal.text,
                    lag=outcomes.lag,
                    is_timing=measures.net_exposure is not None,
                    figures=figures,
                    libraries=libraries,
                )
                (new,) = measured([trial], np.array([measures.returns + _interest(simulator)]), simulator)
                if tables:
                    beta = pl.lit(new.trial.figures.get("beta"), pl.Float64).fill_nan(None)
                    tables["summary"] = tables["summary"].with_columns(beta=beta)
                yield Studied(new, tables)


def _held_signal(strategy: ProgramStrategy, simulator: Simulator) -> tuple[Floats, dict[str, str]]:
    """Return a program's signal, in which each decision stands until the next, and the versions that it ran with."""
    rows = simulator.panel.fields.rows
    ((backtest, walk),) = walked([strategy], simulator.panel, slice(DECISION_LAG, rows))
    latest = np.zeros(rows, np.int64)
    latest[backtest.decided_rows(strategy)] = backtest.decided_rows(strategy)
    return walk.signal[np.maximum.accumulate(latest)], walk.libraries


def tear_sheet(
    studies: dict[int, Studied], alike: dict[int, list[tuple[Trial, float]]], outcomes: Outcomes
) -> TearSheet:
    """Return the tear sheet of `studies` by trial number, each of which is `alike` to some earlier trials."""
    tables: dict[str, list[pl.DataFrame]] = {}
    for number, (new, own) in studies.items():
        others = [(other.number, other.description, correlation) for other, correlation in alike[number]]
        keys = pl.lit(number, pl.Int64).alias("trial"), pl.lit(new.trial.record["name"], pl.String).alias("signal")
        for name, table in (own | {"correlations": pl.DataFrame(others, _CORRELATION_SCHEMA, orient="row")}).items():
            tables.setdefault(name, []).append(table.with_columns(keys).select("trial", "signal", *table.columns))
    dates = outcomes.fields.market.dates
    fills = ("at the close that it sees, which no one can", "at the close after the one that it sees")
    fill = fills[outcomes.lag] if outcomes.lag < len(fills) else f"{outcomes.lag} closes after the one that it sees"
    basis = (
        f"Measured on the open dates, {dates[0]} to {dates[-1]}, before costs. A signal is traded {fill}. "
        f"The summary is for a horizon of {outcomes.horizons[0]}."
    )
    if timed := [str(number) for number, study in studies.items() if study.new.trial.record["is_timing"]]:
        basis += (
            f" A timing signal, as in trial {', '.join(timed)}, is ranked among its own earlier values, and is set "
            "against the mean return of the assets that have a value."
        )
    return TearSheet(basis, **{name: pl.concat(parts).to_arrow() for name, parts in tables.items()})
