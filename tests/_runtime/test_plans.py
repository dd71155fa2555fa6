import polars as pl
import pytest
from support import benchmark_for, run_python

from gate_runner._runtime import plans


def test_this_polars_runs_a_plan_as_written():
    """Polars marks the switch unstable. If this fails, find Polars' new way in `plans.py`."""
    seen = []
    noted = pl.col("x").map_batches(lambda column: seen.append(len(column)) or column, return_dtype=pl.Int64)
    plans.collect_as_written([pl.LazyFrame({"x": [1, 2, 3]}).with_columns(unused=noted).select("x")])
    assert seen == [3]


def test_signals_show_their_steps():
    signals = benchmark_for(rules="factor").signals({"trend": "rank(ts_return(close, 5))"}, 300)
    lines = [line.strip() for line in signals.explain().splitlines()]
    assert lines.index("ts_return(close, 5)") < lines.index("rank(ts_return(close, 5))")


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_signals_can_be_joined_on_one_thread(engine):
    """In another process, since the fault is a hang: each side collects a plan while Polars waits for it."""
    code = """
import sys
from gate_runner import GateRunnerBenchmark
benchmark = GateRunnerBenchmark(rules="factor")
first, second = (benchmark.signals({name: f"rank({name})"}, 300) for name in ("close", "returns"))
print(first.join(second, on=["date", "symbol"]).collect(engine=sys.argv[1]).height == first.collect().height)
"""
    assert run_python(code, engine, POLARS_MAX_THREADS="1").strip() == "True"
