"""Each adapter scores factor strategies as the core does. A platform that is not installed is skipped."""

import json
from importlib.util import find_spec

import pyarrow.parquet as pq
import pytest
from languages.factor.making import written
from stub_server import chat_reply, chat_server
from support import benchmark_for, cli

import gate_runner
from gate_runner.adapters.verl import compute_score

GROUP = [written("ts_return(close, 60)", "top_k", "long", 21, k=3), written("clos"), written("-returns")]
HAS_VERIFIERS = bool(find_spec("verifiers"))
IS_LEGACY = HAS_VERIFIERS and bool(find_spec("verifiers.legacy"))


def expected(split="eval"):
    benchmark = benchmark_for(rules="factor")
    return benchmark.evaluate_group(GROUP, benchmark.tasks(split, 1)["as_of_index"][0].as_py())


def rewards(split="eval"):
    return [result.reward for result in expected(split)]


@pytest.fixture
def url():
    with chat_server(lambda number, _: chat_reply(GROUP[number % len(GROUP)])) as (address, _):
        yield address


@pytest.mark.parametrize("options", [(), ("--json-schema",)])
def test_sample(tmp_path, url, options):
    pytest.importorskip("openai", reason="the openai extra is not installed")
    tasks = tmp_path / "tasks.jsonl"
    groups = tmp_path / "groups.jsonl"
    cli("tasks", "--rules", "factor", "--examples", 1, "--output", tasks)
    server = "--model", "stub", "--base-url", url, "--concurrency", 1, "--n", len(GROUP)
    cli("sample", "--input", tasks, "--output", groups, *server, *options)
    results = json.loads(cli("score", "--rules", "factor", "--input", groups).stdout)["results"]
    assert [result["reward"] for result in results] == rewards()


def test_verl(tmp_path):
    path = tmp_path / "tasks.parquet"
    cli("export", "verl", "--rules", "factor", "--output", path, "--examples", 1, "--group-size", len(GROUP))
    (row,) = pq.read_table(path).to_pylist()
    truth = row["reward_model"]["ground_truth"]
    scores = [compute_score(row["data_source"], text, truth, row["extra_info"])["score"] for text in GROUP]
    assert scores == rewards("train")


@pytest.mark.skipif(not find_spec("trl"), reason="the trl extra is not installed")
def test_trl():
    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    benchmark = benchmark_for(rules="factor")
    (row,) = grpo_dataset(benchmark, "train", 1)
    batch = {name: [row[name]] * len(GROUP) for name in ("task_id", "info")}
    logged = {}
    reward = GateRunnerReward(benchmark, num_generations=len(GROUP))
    assert reward(completions=GROUP, log_metric=logged.__setitem__, **batch) == rewards("train")
    assert "gate_runner/market_beta" in logged


@pytest.mark.skipif(not HAS_VERIFIERS or IS_LEGACY, reason="the verifiers extra is not installed")
def test_verifiers(tmp_path, url):
    from adapters.test_verifiers import assert_scored, vf_eval

    (episode,) = vf_eval(tmp_path, url, f"-n 1 --env.n {len(GROUP)} --env.taskset.rules factor")
    assert_scored(episode, expected())


@pytest.mark.skipif(not IS_LEGACY, reason="the verifiers-legacy extra is not installed")
def test_verifiers_legacy(url):
    import verifiers as vf

    environment = gate_runner.load_environment(train_examples=1, eval_examples=1, rules="factor")
    client = vf.ClientConfig(api_base_url=url, api_key_var="STUB_KEY", max_retries=0)
    outputs = environment.evaluate_sync(client, "stub", rollouts_per_example=len(GROUP))["outputs"]
    by_text = {output["completion"][-1]["content"]: output for output in outputs}
    assert [by_text[text]["reward"] for text in GROUP] == rewards()
    assert by_text[GROUP[0]]["metrics"]["market_beta"] == expected()[0].score.market_beta


def test_inspect(tmp_path, monkeypatch, url):
    inspect_ai = pytest.importorskip("inspect_ai", reason="the inspect extra is not installed")
    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "inspect"))
    monkeypatch.setenv("STUB_API_KEY", "none")
    (log,) = inspect_ai.eval(
        "gate_runner/gate_runner",
        task_args={"examples": 1, "group_size": len(GROUP), "rules": "factor"},
        model="openai-api/stub/model",
        model_base_url=url,
        max_connections=1,
        log_dir=str(tmp_path),
        display="none",
    )
    assert log.samples[0].scores["gate_runner"].value["reward"] == pytest.approx(sum(rewards()) / len(GROUP))
