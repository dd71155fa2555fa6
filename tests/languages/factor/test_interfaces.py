"""`factor` works wherever a rule set does, and gives the same results there."""

import json
import pickle

import jsonschema
import polars as pl
import pyarrow.parquet as pq
import pytest
from languages.factor.making import CUTOFF, RELEASED_FUNCTIONS, ragged, sampled, written
from support import benchmark_for, cli, read_jsonl, write_jsonl

from gate_runner.languages.factor.operators import FUNCTIONS

FACTOR = ("--rules", "factor")
MOMENTUM = written("ts_return(close, 60)", "top_k", "long", rebalance_days=21, k=3)
GROUP = [MOMENTUM, written("clos"), written("-returns", direction="market_neutral"), written("0")]


@pytest.fixture
def groups(tmp_path):
    cli("tasks", *FACTOR, "--examples", 3, "--output", tmp_path / "tasks.jsonl")
    return write_jsonl(
        tmp_path / "groups.jsonl", [task | {"completions": GROUP} for task in read_jsonl(tmp_path / "tasks.jsonl")]
    )


def test_the_brief_lists_every_field_and_operator_and_the_schema_takes_what_is_sampled():
    benchmark = benchmark_for(rules="factor", dataset="planted")
    brief = json.loads(cli("tasks", *FACTOR, "--dataset", "planted", "--examples", 1).stdout)["question"]
    assert all((function.usage in brief) == (name in RELEASED_FUNCTIONS) for name, function in FUNCTIONS.items())
    assert "Fields: close, returns (one session's total return), carry" in brief
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema", *FACTOR).stdout))
    assert all(validator.is_valid(json.loads(text)) for text in [brief.splitlines()[-1], *sampled(benchmark, 20)])
    for invalid in (written("1", "top_k", "both", k=1), written("1", k=1), written("1", rebalance_days=0)):
        assert not validator.is_valid(json.loads(invalid))
        assert ragged().evaluate_group([invalid], CUTOFF)[0].error


@pytest.mark.parametrize("dataset", ["synthetic", "planted", "ecb_fx_recent_spot"])
def test_demo(dataset):
    output = cli("demo", *FACTOR, "--dataset", dataset).stdout
    assert "12-1 momentum" in output and output.count("reward=") == 2


def test_score_explain_baselines_and_report(groups, tmp_path):
    results = tmp_path / "results.parquet"
    cli("score", *FACTOR, "--input", groups, "--output", results)
    rows = pq.read_table(results).to_pylist()
    expected = benchmark_for(rules="factor").evaluate_group(GROUP, rows[0]["as_of_index"])
    for row, result in zip(rows[: len(GROUP)], expected, strict=True):
        assert {name: row[name] for name in result.score.metrics()} == result.score.metrics()
    assert rows[0]["market_beta"] != 0 and rows[0]["benchmark"]["periods_per_year"] == 252

    explained = cli("explain", "--results", results, "--row", 1).stdout.lower()
    assert "rebalances" in explained and "holdings" in explained
    assert "never traded" in cli("explain", "--results", results, "--row", 4).stdout

    sweep = tmp_path / "sweep.parquet"
    sizes = "--strategies", 16, "--train-examples", 2, "--eval-examples", 3, "--group-size", len(GROUP)
    assert "best fixed" in cli("baselines", *FACTOR, *sizes, "--output", sweep).stdout
    assert pl.read_parquet(sweep)["reward"].min() > 0
    cli("report", results, "--baselines", sweep, "--output", tmp_path / "report.html")
    assert "best fixed" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_on_dask(groups, tmp_path):
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    cli("score", *FACTOR, "--input", groups, "--output", tmp_path / "local.parquet")
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        address = cluster.scheduler.address
        cli("score", *FACTOR, "--input", groups, "--output", tmp_path / "parts", "--scheduler", address)
    assert pq.read_table(sorted((tmp_path / "parts").iterdir())).equals(pq.read_table(tmp_path / "local.parquet"))


def test_benchmarks_and_results_can_be_pickled():
    results = ragged().evaluate_group(GROUP, CUTOFF)
    assert pickle.loads(pickle.dumps(ragged())).evaluate_group(GROUP, CUTOFF) == results
    assert pickle.loads(pickle.dumps(results)) == results
