"""What the datasets do under settings that no suite uses."""

import json

import polars as pl
import pytest

from gate_runner import GateRunnerBenchmark, GateRunnerError, analysis

FIRST_TASK = 2_000_000
STRATEGY = {"signal": "returns", "portfolio": {"method": "top_k", "k": 2, "direction": "long"}, "rebalance_days": 5}


def test_a_flat_spread_replaces_a_generated_markets_own():
    def costs(spread_bps):
        free = {"base": "factor", "cost_bps": 0}
        benchmark = GateRunnerBenchmark(dataset="planted", rules=free, spread_bps=spread_bps)
        return benchmark.backtest([STRATEGY], FIRST_TASK).collect()["cost"].sum()

    assert costs(0) == 0 < costs(20) == pytest.approx(2 * costs(10), rel=0.01)


def test_a_secret_and_a_seed_give_the_markets_that_they_gave_when_released(monkeypatch):
    monkeypatch.setenv("BOARD", "5f1c9e0a7b3d42e8a6c4")
    hashes = [
        GateRunnerBenchmark(dataset="planted", rules="strict", secret_var="BOARD", seed=seed).identity["data_hash"]
        for seed in (17, 18)
    ]
    assert hashes == ["c18ff7262b6c34a5", "d3f63f147f6a59ca"]


def test_a_secret_needs_sixteen_characters(monkeypatch):
    monkeypatch.setenv("BOARD", "5f1c9e0a7b3d42e8")
    GateRunnerBenchmark(secret_var="BOARD")
    monkeypatch.setenv("BOARD", "5f1c9e0a7b3d42e\n")
    with pytest.raises(GateRunnerError, match="at least 16"):
        GateRunnerBenchmark(secret_var="BOARD")


def test_a_dataset_needs_its_warm_up_and_every_hidden_row():
    def scored(window_days):
        return GateRunnerBenchmark(dataset="synthetic", windows=8, window_days=window_days).evaluate_group(["{}"], 260)

    assert len(scored(391)) == 1
    with pytest.raises(GateRunnerError, match=r"3,395 dates.* 3,396"):
        scored(392)


def test_the_reference_baseline_in_the_factor_language_answers_as_released(tmp_path):
    benchmark = GateRunnerBenchmark(dataset="planted", rules="factor")
    analysis.baselines(benchmark, strategies=8, train_examples=1, eval_examples=12, output=tmp_path / "sweep.parquet")
    answers = pl.read_parquet(tmp_path / "sweep.parquet").filter(pl.col("strategy") < 0)["completion"].to_list()
    chosen = {(answer["signal"], answer["rebalance_days"]) for answer in map(json.loads, answers) if "signal" in answer}
    assert chosen == {
        ("carry", 5),
        ("-carry", 5),
        ("ts_return(close, 10)", 3),
        ("-ts_return(close, 10)", 3),
        ("-ts_return(close, 20)", 5),
        ("ts_return(close, 60)", 10),
        ("-ts_return(close, 60)", 10),
        ("-ts_return(close, 250)", 10),
    }
