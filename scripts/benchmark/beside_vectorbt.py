"""The closest job that vectorbt can express: momentum entries among the top k, a stop loss, and forced closes.

It has no slots and no daily rebalancing between signals, so it buys a fixed 1/k of its starting cash and holds.
It is given spot prices alone, computes only a Sharpe ratio, and runs on one thread.
"""

import json
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
from workloads import DATASET, Rows, seconds

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.threads import in_parallel
from gate_runner.benchmark import environment_of
from gate_runner.languages.slot.engine.columns import Strategies, to_columns

STRATEGIES = 2_000
CUTOFF = 2_902
HORIZON = 336
WINDOW_DAYS = 42
ROUNDS = 5
STRATEGIES_A_CALL = (250, 1_000, 2_000)


def _strategy(lookback: int, threshold: float, stop: float, k: int) -> str:
    return json.dumps(
        {
            "entry": {"type": "momentum_threshold", "lookback_days": lookback, "threshold": threshold},
            "exit": {"type": "stop_loss_pct", "stop_pct": stop},
            "universe_filter": {"side": "top", "k": k},
            "sizing": {"method": "equal_weight", "max_positions": k},
        }
    )


def _with_vectorbt(close: Floats, parameters: list[Any], batch: int) -> Floats:
    import vectorbt

    rows = np.arange(CUTOFF - 1, CUTOFF + HORIZON - 1)
    assets = close.shape[1]
    ranks = (-close[rows] / close[rows - 252]).argsort(axis=1).argsort(axis=1)
    closes_out = (np.arange(HORIZON) % WINDOW_DAYS == WINDOW_DAYS - 1)[:, None]
    sharpes = []
    for start in range(0, STRATEGIES, batch):
        lookback, threshold, stop, k = (values[start : start + batch] for values in parameters)
        momentum = close[rows, None] / close[rows[:, None] - lookback] - 1
        entries = ((momentum >= threshold[:, None]) & (ranks[:, None] < k[:, None])).reshape(HORIZON, -1)
        portfolio = vectorbt.Portfolio.from_signals(
            np.tile(close[rows], len(k)),
            entries & ~closes_out,
            closes_out,
            sl_stop=stop.repeat(assets)[None],
            size=100 / k.repeat(assets)[None],
            size_type="value",
            fees=0.0015,
            group_by=np.arange(len(k)).repeat(assets),
            cash_sharing=True,
            freq="D",
        )
        sharpes.append(portfolio.sharpe_ratio(year_freq="252D").to_numpy())
    return np.concatenate(sharpes)


def _with_our_engine(benchmark: GateRunnerBenchmark, strategies: Strategies) -> None:
    """From parameters to each strategy's own metrics, as for vectorbt: no parsing, and no group statistics."""
    environment = environment_of(benchmark)
    frames = np.array_split(strategies, -(-STRATEGIES // environment.engine.batch_size))
    in_parallel(
        lambda frame: environment.grader.measure(environment.engine.track(frame, [CUTOFF], np.array([len(frame)]))),
        frames,
    )


def backtests() -> Rows:
    benchmark = GateRunnerBenchmark(dataset=DATASET, rules="standard")
    random = np.random.default_rng(0)
    close = environment_of(benchmark).dataset.locate(CUTOFF)[0].close
    rounds = []
    for _ in range(1 + ROUNDS):
        lookback = random.integers(20, 253, STRATEGIES)
        k = random.integers(1, 6, STRATEGIES)
        parameters = [lookback, random.uniform(-0.1, 0.3, STRATEGIES), random.uniform(0.02, 0.25, STRATEGIES), k]
        texts = list(map(_strategy, *(values.tolist() for values in parameters)))
        groups = pa.table(
            {"as_of_index": [CUTOFF] * (STRATEGIES // 8), "completions": np.reshape(texts, (-1, 8)).tolist()}
        )
        ours = (
            seconds(_with_our_engine, benchmark, to_columns(list(map(json.loads, texts)))),
            seconds(benchmark.score, groups),
        )
        rounds.append([*ours, *(seconds(_with_vectorbt, close, parameters, size) for size in STRATEGIES_A_CALL)])
    # The first round compiles both. vectorbt gets its best batch size.
    engine, from_text, *theirs = map(median, zip(*rounds[1:], strict=True))
    sharpes = np.array(
        [benchmark.score(groups)["raw_sharpe"].to_numpy(), _with_vectorbt(close, parameters, STRATEGIES)]
    )
    agreement = np.corrcoef(sharpes[:, np.isfinite(sharpes).all(axis=0)])[0, 1]
    yield (
        f"{STRATEGIES:,} slot strategies with stops, from parameters to metrics",
        f"{engine * 1e3:.0f} ms",
        f"{min(theirs) / engine:.0f} × as fast as vectorbt ({min(theirs):.1f} s). "
        f"The Sharpe ratios correlate at {agreement:.2f}",
    )
    yield "The same, from text to rewards", f"{from_text * 1e3:.0f} ms", f"{min(theirs) / from_text:.0f} × as fast"
