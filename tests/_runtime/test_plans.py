"""Polars may change `QueryOptFlags` in any release. Scoring must go on, with the same bits."""

import polars as pl
import pytest
from support import DEMO_CUTOFF, MOMENTUM, benchmark_for, random_group, run_python

from gate_runner._runtime import plans

COLLECT_ALL = pl.collect_all


def remove_the_class(monkeypatch):
    monkeypatch.delattr(pl, "QueryOptFlags")


def remove_the_method(monkeypatch):
    monkeypatch.setattr(pl, "QueryOptFlags", object)


def change_what_it_returns(monkeypatch):
    monkeypatch.setattr(pl.QueryOptFlags, "none", lambda: "something else")


def remove_the_argument(monkeypatch):
    monkeypatch.setattr(pl, "collect_all", lambda frames, *, engine: COLLECT_ALL(frames, engine=engine))


@pytest.fixture
def forget_the_trial():
    yield plans._without_optimiser.cache_clear
    plans._without_optimiser.cache_clear()


@pytest.mark.parametrize("change", [remove_the_class, remove_the_method, change_what_it_returns, remove_the_argument])
def test_scores_are_the_same_after_a_change_to_polars(change, monkeypatch, forget_the_trial):
    benchmark = benchmark_for(dataset="planted", rules="strict")
    group = random_group(1, "strict", 60, with_carry=True)
    before = [result.to_dict() for result in benchmark.evaluate_group(group, 2_000_000)]
    change(monkeypatch)
    forget_the_trial()
    assert [result.to_dict() for result in benchmark.evaluate_group(group, 2_000_000)] == before
    assert plans._without_optimiser() == {}


def test_no_module_needs_the_class_to_be_imported():
    code = """
import sys
import polars
del polars.QueryOptFlags
from gate_runner import GateRunnerBenchmark, analysis
print(GateRunnerBenchmark().evaluate_group([sys.argv[1]], int(sys.argv[2]))[0].reward)
"""
    (expected,) = benchmark_for().evaluate_group([MOMENTUM], DEMO_CUTOFF)
    assert float(run_python(code, MOMENTUM, DEMO_CUTOFF)) == expected.reward


def test_this_polars_runs_a_plan_as_written():
    """If this fails, scores are still right but small batches are slower: find Polars' new way in `plans.py`."""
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
