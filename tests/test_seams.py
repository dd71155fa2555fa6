"""A dataset, a metric or a primitive is added by declaring it, and reaches nothing that was released."""

import ast
import inspect
import pickle
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
import pytest
from dataset_contract import assert_keeps_the_contract
from support import METRICS, MOMENTUM, ROOT, benchmark_for, cli, group_record, strategy, write_jsonl

from gate_runner import GateRunnerBenchmark
from gate_runner.analysis import read_results, report
from gate_runner.datasets.catalog import CATALOG, DatasetSpec
from gate_runner.datasets.generated import MarketGenerator, nominal_dates
from gate_runner.grading.metrics import Metric
from gate_runner.languages.slot.primitives import PARTS, Primitive
from gate_runner.markets.panel import Market
from gate_runner.scoring.rules import RULE_SETS
from gate_runner.settings import DECLARATIONS

PACKAGE = ROOT / "gate_runner"


def toy_market(recipe, horizon):
    close = np.exp(recipe.stream(0).normal(0, 0.01, (300 + horizon, 3)).cumsum(axis=0))
    return Market(nominal_dates(len(close)), ("A", "B", "C"), close, np.ones(close.shape), first_cutoff=300)


def toy_truth(recipe):
    return {"edge": "odd" if recipe.as_of_index % 2 else "even"}


def best_session(track, measures, periods_per_year):
    return track.returns.max(axis=1)


def test_a_toy_dataset(monkeypatch):
    monkeypatch.setitem(
        CATALOG, "toy", DatasetSpec("a toy", "", family=MarketGenerator(300, False, toy_market, toy_truth))
    )
    assert_keeps_the_contract("toy")
    benchmark = GateRunnerBenchmark(dataset="toy")
    summary = report(benchmark.score(benchmark.tasks(examples=40).append_column("completions", [[[MOMENTUM]] * 40])))
    assert summary.models["effective_tasks"].to_pylist() == pytest.approx([40])
    assert summary.edges.select(["edge", "tasks"]).to_pydict() == {"edge": ["even", "odd"], "tasks": [20, 20]}


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_a_toy_metric(monkeypatch, tmp_path, extension):
    strict = RULE_SETS["strict"]
    grading = replace(strict.grading, metrics=(*strict.grading.metrics, Metric("best_session", formula=best_session)))
    monkeypatch.setitem(RULE_SETS, "toy", replace(strict, name="toy", grading=grading))
    benchmark = GateRunnerBenchmark(rules="toy")
    (result,) = benchmark.evaluate_group([MOMENTUM], 900)
    by_session = benchmark.backtest([MOMENTUM], 900).collect().group_by("date").agg(pl.col("net_return").sum())
    assert result.score.best_session == pytest.approx(by_session["net_return"].max())
    assert pickle.loads(pickle.dumps(result)) == result

    groups = write_jsonl(tmp_path / "in.jsonl", [group_record(as_of_index=900, completions=[MOMENTUM, "x"])])
    cli("score", "--rules", "toy", "--input", groups, "--output", output := tmp_path / f"out.{extension}")
    released = ROOT / f"tests/formats/v1/results.{extension}"
    assert read_results(output)["best_session"].to_pylist() == [result.score.best_session, 0]
    assert "best_session" not in read_results(released).column_names
    assert len(read_results([released, output])) == len(read_results(released)) + 2
    assert tuple(benchmark_for(rules="strict").evaluate_group([MOMENTUM], 900)[0].score.metrics()) == METRICS


def test_a_new_primitive_reaches_no_released_rule_set(monkeypatch):
    class TakeProfit(Primitive):
        type: Literal["take_profit"]

    monkeypatch.setitem(PARTS, "exit", (*PARTS["exit"], TakeProfit))
    for name in ("legacy", "standard", "sized", "strict"):
        assert TakeProfit not in replace(RULE_SETS[name].language.grammar).parts["exit"]
        (result,) = GateRunnerBenchmark(rules=name).evaluate_group([strategy(exit={"type": "take_profit"})], 900)
        assert "exit.type should be one of" in result.error


def test_the_constructor_the_options_and_the_docs_follow_the_settings():
    assert list(inspect.signature(GateRunnerBenchmark).parameters) == list(DECLARATIONS)
    options = cli("demo", "--help").stdout
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name in DECLARATIONS:
        assert f"--{name.replace('_', '-')}" in options and f"`{name}`" in manual


def test_no_module_reaches_into_anothers_private_members():
    reached = [
        f"{path.name}: {ast.unparse(node)}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in ("_asdict", "_fields", "_field_defaults", "_replace")  # A named tuple's public members.
        and ast.unparse(node.value) != "self"
    ]
    # Numba has no public way to choose a cache's class. `test_kernel_cache.py` fails if this one stops working.
    assert sorted(reached) == ["benchmark.py: benchmark._suited_to", "kernels.py: kernel._cache"]
