"""Research episodes on `wild` and on a planted panel of 40 assets, which may take twice `lab`'s time."""

import json
from collections.abc import Callable
from itertools import count
from random import Random

import numpy as np
import polars as pl
from workloads import Rows, median_seconds

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.markets.panel import weekdays

ASSETS = 40
ROWS = 4_000
TRIALS = 64


def panel() -> pl.DataFrame:
    """With the fields of `lab`, and with holes, which `lab` is spared."""
    random = np.random.default_rng(0)
    shape = (ROWS, ASSETS)
    close = 100 * (1 + 0.012 * random.standard_normal(shape) + 0.008 * random.standard_normal((ROWS, 1))).cumprod(
        axis=0
    )
    grids = {"close": close, "volume": np.exp(random.normal(13, 0.4, shape))}
    grids |= {f"x{number}": random.standard_normal(shape).cumsum(axis=0) for number in range(1, 7)}
    keys = {"date": weekdays("2008-01-01", ROWS).repeat(ASSETS), "symbol": [f"S{n:02d}" for n in range(ASSETS)] * ROWS}
    frame = pl.DataFrame(keys | {name: grid.ravel() for name, grid in grids.items()})
    return frame.filter(random.random(len(frame)) > 0.01)


def episodes_on(benchmark: GateRunnerBenchmark) -> Callable[[], None]:
    """Each call builds a new market and its brief, and backtests different strategies."""
    environment = environment_of(benchmark)
    tasks = count(environment.dataset.cutoffs("train")[0])
    random = Random(0)

    def episode() -> None:
        opened = benchmark.episode(next(tasks))
        assert opened.question
        strategies = [environment.engine.sample(random) for _ in range(TRIALS)]
        assert '"error"' not in opened.call("backtest", json.dumps({"strategies": strategies}))

    return episode


def planted_episode() -> Rows:
    planted = GateRunnerBenchmark(data_path=panel(), plant="edges")
    benchmarks = (planted, GateRunnerBenchmark(dataset="wild"), GateRunnerBenchmark(dataset="lab"))
    *times, lab = median_seconds(41, *map(episodes_on, benchmarks))
    for place, took in zip((f"planted on a panel of {ASSETS} assets with holes", "on `wild`"), times, strict=True):
        measure = f"A new episode with {TRIALS} backtests, {place}"
        yield measure, f"{took * 1e3:.0f} ms", f"{took / lab:.2f} × the time on `lab`"
