"""Published alphas as signals, beside two packages that ship them. All three work in float64, from data in memory."""

import inspect
from collections.abc import Callable

import numpy as np
from published_alphas import ALPHAS
from workloads import Rows, isolated, long_panel, median_seconds, random_closes

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.kernels import Floats

DATES = 2_520
SYMBOLS = 504
THREADS = 2


def random_bars() -> dict[str, Floats]:
    random = np.random.default_rng(1)
    close = random_closes(DATES, SYMBOLS)
    opening = close * np.exp(random.normal(0, 0.01, close.shape))
    return {
        "open": opening,
        "high": np.maximum(opening, close) * (1 + random.uniform(0.001, 0.02, close.shape)),
        "low": np.minimum(opening, close) * (1 - random.uniform(0.001, 0.02, close.shape)),
        "close": close,
        "volume": random.lognormal(12, 0.5, close.shape).round(),
    }


def with_gate_runner(bars: dict[str, Floats]) -> Callable[[], object]:
    benchmark = GateRunnerBenchmark(data_path=long_panel(**bars), rules="factor")
    return lambda: benchmark.signals({str(number): text for number, text in ALPHAS.items()}).collect()


def with_kunquant(bars: dict[str, Floats]) -> Callable[[], object]:
    """Its C++ is compiled here, for this processor, outside the time that is measured."""
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Op import Builder, Input, Output
    from KunQuant.predefined import Alpha101
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    with (builder := Builder()):
        inputs = {name: Input(name) for name in bars}
        market = Alpha101.AllData(**inputs, vwap=inputs["close"])  # None of these alphas reads vwap.
        for number in ALPHAS:
            Output(getattr(Alpha101, f"alpha{number:03d}")(market), f"alpha{number}")
    settings = KunCompilerConfig(
        dtype="double", input_layout="TS", output_layout="TS", options={"no_fast_stat": "no_warn"}
    )
    library = cfake.compileit([("alphas", Function(builder.ops), settings)], "alphas", cfake.CppCompilerConfig())
    threads = KunRunner.createMultiThreadExecutor(THREADS)
    return lambda: KunRunner.runGraph(threads, library.getModule("alphas"), bars, 0, DATES)


def with_alpha101v(bars: dict[str, Floats]) -> Callable[[], object]:
    import pandas as pd
    from alpha101v import factors

    frames = {name: pd.DataFrame(grid, pd.bdate_range("1990-01-01", periods=DATES)) for name, grid in bars.items()}
    frames["returns"] = frames["close"].pct_change()
    alphas = [getattr(factors, f"alpha{number}") for number in ALPHAS]
    return lambda: [alpha(*(frames[name.lower()] for name in inspect.signature(alpha).parameters)) for alpha in alphas]


def _compute_twice() -> None:
    compute = with_gate_runner(random_bars())
    compute()
    compute()


def published_alphas() -> Rows:
    bars = random_bars()
    ours, kunquant = median_seconds(5, with_gate_runner(bars), with_kunquant(bars))
    (pandas,) = median_seconds(1, with_alpha101v(bars))
    _, peak = isolated(_compute_twice)
    yield (
        f"{len(ALPHAS)} published alphas on {DATES:,} dates × {SYMBOLS} symbols",
        f"{ours:.2f} s; {peak:,.0f} MB",
        f"{kunquant / ours:.1f} × as fast as KunQuant ({kunquant:.1f} s), "
        f"and {pandas / ours:.0f} × as fast as alpha101v ({pandas:.1f} s)",
    )
