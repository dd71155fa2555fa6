"""Backtests of many different formulas over the whole history of a large panel, as an audit runs them."""

import json
import tempfile
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from workloads import Rows, isolated, long_panel, random_closes, seconds

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import MIN_CUTOFF

DATES = 2_520
SYMBOLS = 3_000
FORMULAS = 1_000
FEWER = 250
# Every tenth formula is also run alone, and that time is scaled up.
ALONE_EVERY = 10


def _write(path: Path) -> None:
    volume = np.random.default_rng(1).lognormal(12, 0.5, (DATES, SYMBOLS)).round()
    long_panel(close=random_closes(DATES, SYMBOLS), volume=volume).write_parquet(path)


def _time_sweeps(path: Path) -> tuple[float, float, float]:
    """Seconds for all, for fewer, and for all one at a time."""
    environment = environment_of(GateRunnerBenchmark(data_path=path, rules="factor"))
    backtest = Backtest(Fields(environment.dataset.any_market()), MIN_CUTOFF, DATES, environment.rules.execution)
    random = Random(0)
    by_signal: dict[str, str] = {}
    while len(by_signal) < FORMULAS:
        strategy = environment.engine.sample(random)
        by_signal[strategy["signal"]] = json.dumps(strategy)
    texts = list(by_signal.values())
    random.shuffle(texts)

    def parsed(some: list[str]) -> list[Any]:
        return environment.valid_strategies(some)

    def sweep(some: list[str]) -> None:
        assert backtest.track(parsed(some)).turnover.any()

    sweep(texts[:20])
    alone = sum(seconds(backtest.track, parsed([text])) for text in texts[::ALONE_EVERY]) * ALONE_EVERY
    return seconds(sweep, texts), seconds(sweep, texts[:FEWER]), alone


def many_formulas() -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "panel.parquet"
        isolated(_write, path)
        (took, fewer, alone), peak = isolated(_time_sweeps, path)
    yield (
        f"{FORMULAS:,} different formulas, backtested on {DATES:,} dates × {SYMBOLS:,} symbols",
        f"{took:.1f} s; {peak:,.0f} MB",
        f"{took / fewer:.1f} × the time of {FEWER}, and {alone / took:.1f} × as fast as one at a time",
    )
