import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import BREAKOUT, DEMO_CUTOFF, MOMENTUM, benchmark_for, run_python

import gate_runner_core
from gate_runner import GateRunnerBenchmark, GateRunnerError

GROUPS = {"task_id": ["b", "a"], "as_of_index": [DEMO_CUTOFF, 900], "completions": [[MOMENTUM, BREAKOUT], [None]]}


def test_records_have_the_originals_shape():
    assert gate_runner_core.GateRunnerBenchmark is GateRunnerBenchmark
    _, (task,) = benchmark_for().build_tasks(train_examples=0, eval_examples=1)
    assert task.to_dict() == {"task_id": "eval-000000", "question": task.question, "answer": "", "info": task.info}
    (result,) = benchmark_for().evaluate_group(completions=[MOMENTUM], as_of_index=np.int64(task.as_of_index))
    assert result.to_dict() == {"reward": result.reward, "metrics": result.score.metrics(), "error": ""}
    assert {type(value) for value in result.score.metrics().values()} == {float}
    assert result.score.metrics()["reward"] == result.reward


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame, pl.LazyFrame, lambda data: pl.DataFrame(data).to_pandas()])
def test_score_keeps_order_and_other_columns(convert):
    table = benchmark_for().score(convert(GROUPS | {"model": ["m", "n"], "reward": [7, 8]}))
    assert table.select(
        ["task_id", "model", "input_reward", "completion_index", "completion", "passed"]
    ).to_pydict() == {
        "task_id": ["b", "b", "a"],
        "model": ["m", "m", "n"],
        "input_reward": [7, 7, 8],
        "completion_index": [0, 1, 0],
        "completion": [MOMENTUM, BREAKOUT, None],
        "passed": [True, False, False],
    }
    assert (table["trial_count"].type, table["dsr"].type) == (pa.int32(), pa.float64())
    assert table["benchmark"].to_pylist() == [benchmark_for().identity] * 3


@pytest.mark.parametrize("convert", [np.array, pl.Series, pa.array, tuple])
def test_a_group_may_be_any_column(convert):
    assert benchmark_for().evaluate_group(convert([MOMENTUM, "x"]), 900) == benchmark_for().evaluate_group(
        [MOMENTUM, "x"], 900
    )


def test_a_brief_passes_through_without_a_copy_for_each_completion():
    tasks = benchmark_for().tasks(examples=2)
    scored = benchmark_for().score(tasks.append_column("completions", pa.array([[MOMENTUM] * 50] * 2)))
    assert scored["question"].to_pylist()[49:51] == tasks["question"].to_pylist()
    assert scored["question"].nbytes < 2 * tasks["question"].nbytes


def test_a_long_task_table_keeps_each_brief_with_its_task(tmp_path):
    train, _ = benchmark_for().build_tasks(train_examples=260, eval_examples=0)
    tasks = benchmark_for().tasks("train", 260)
    assert tasks.to_pylist() == [vars(task) for task in train]
    assert benchmark_for().tasks("train", 0).equals(tasks.slice(0, 0))
    scored = benchmark_for().score(tasks.append_column("completions", pa.array([[MOMENTUM, "x"]] * 260)))
    pq.write_table(scored, tmp_path / "results.parquet")
    for frame in (pl.DataFrame(scored), pl.read_parquet(tmp_path / "results.parquet")):
        assert frame["question"].to_list()[1::2] == [task.question for task in train]


def test_score_takes_string_views_and_an_empty_table():
    table = pa.table(pl.DataFrame(GROUPS))
    scored = benchmark_for().score(table)
    assert scored["task_id"].to_pylist() == ["b", "b", "a"]
    assert benchmark_for().score(table.slice(0, 0)).equals(scored.slice(0, 0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda b: b.evaluate_group(MOMENTUM, 900), "must be a list"),
        (lambda b: b.evaluate_group([], 900), "empty"),
        (lambda b: b.evaluate_group([""] * 4097, 900), "at most 4,096"),
        (lambda b: b.evaluate_group([""], 259), "in 260..3059"),
        (lambda b: b.evaluate_group([""], 3060), "in 260..3059"),
        (lambda b: b.evaluate_group([""], 900.0), "integer"),
        (lambda b: b.evaluate_group([""], 10**5000), "huge"),
        (lambda b: b.tasks("test"), "train, eval"),
        (lambda b: b.tasks("eval", 167), "has 166"),
        (lambda b: b.score([GROUPS]), "Arrow table"),
        (lambda b: b.score(pa.table(GROUPS | {"task_id": ["a", "a"]})), "row 2: task_id 'a' is also on row 1"),
        (lambda b: b.score(pa.table(GROUPS | {"completions": ["{}", "{}"]})), "row 1: completions must be a list"),
        (lambda b: b.backtest([json.loads(MOMENTUM), "{}"], 900), "strategy 1 is invalid: missing key entry"),
        (lambda b: GateRunnerBenchmark(windows=5), "even"),
        (lambda b: GateRunnerBenchmark(window_days=19), "window_days"),
        (lambda b: GateRunnerBenchmark(window_days=400).tasks(), "lower windows"),
        (lambda b: GateRunnerBenchmark(seed=True), "seed"),
        (lambda b: GateRunnerBenchmark(dataset="fx"), "ecb_fx_carry"),
        (lambda b: GateRunnerBenchmark(rules="new"), "strict"),
        (lambda b: GateRunnerBenchmark(difficulty=0.1), "desk, lab, planted, wild and wild_v1 alone"),
        (lambda b: GateRunnerBenchmark(dataset="planted", difficulty=float("nan")), "from 0 to 1"),
        (lambda b: GateRunnerBenchmark(dataset="ecb_fx", data_path="x.csv"), "not both"),
        (lambda b: GateRunnerBenchmark(rates_path="x.csv"), "data_path too"),
    ],
)
def test_bad_arguments_raise_a_value_error(call, cause):
    with pytest.raises(GateRunnerError, match=cause) as raised:
        call(benchmark_for())
    assert isinstance(raised.value, ValueError)


def test_help_imports_no_engine_and_the_core_no_platform():
    code = """
import sys
from gate_runner.cli import app
app(["--help"], standalone_mode=False)
print(*sys.modules)
from gate_runner import *
import gate_runner.analysis
GateRunnerBenchmark().evaluate_group([sys.argv[1]], 900)
print(*sys.modules)
"""
    *_, after_help, after_scoring = (set(line.split()) for line in run_python(code, MOMENTUM).splitlines())
    assert not after_help & {"polars", "numba", "scipy", "numpy", "pyarrow"}
    assert "polars" in after_scoring
    assert not after_scoring & {"verifiers", "trl", "inspect_ai", "openai", "distributed", "matplotlib", "scipy.stats"}
