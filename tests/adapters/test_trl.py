import gc
import json
import os
import socket
import subprocess
import sys
import weakref
from importlib.util import find_spec

import pytest
from reasoning_group import FINAL, REASONING_GROUP, expected_results
from stub_server import GROUP, SHAPES
from support import BREAKOUT, MOMENTUM, SMALL, benchmark_for, long_panel, on_panel, random_closes

from gate_runner import GateRunnerError
from gate_runner.benchmark import environment_of

pytestmark = pytest.mark.skipif(not find_spec("trl"), reason="the trl extra is not installed")

RANK = """
import json, sys
from accelerate import PartialState
from gate_runner import GateRunnerBenchmark
from gate_runner.adapters.trl import GateRunnerReward

rank, batch = PartialState(cpu=True).process_index, json.loads(sys.argv[1])
own = {name: column[9 * rank : 9 * rank + 9] for name, column in batch.items()}
print(json.dumps(GateRunnerReward(GateRunnerBenchmark(), num_generations=6)(**own)))
"""


def batch_and_results(group):
    from gate_runner.adapters.trl import grpo_dataset

    rows = [row for row in grpo_dataset(benchmark_for(), "train", 3) for _ in group]
    batch = {name: [row[name] for row in rows] for name in ("task_id", "info")} | {"completions": group * 3}
    cutoffs = environment_of(benchmark_for()).dataset.cutoffs("train")[:3]
    return batch, [result for cutoff in cutoffs for result in benchmark_for().evaluate_group(GROUP, cutoff)]


@pytest.mark.parametrize("shape", SHAPES)
def test_rewards_metrics_and_errors(shape):
    from gate_runner.adapters.trl import GateRunnerReward

    (batch, expected), logged = batch_and_results(SHAPES[shape]), {}
    reward = GateRunnerReward(benchmark_for(), num_generations=len(GROUP))
    rewards = reward(
        prompts=[], completion_ids=[], log_metric=logged.__setitem__, log_extra=logged.__setitem__, **batch
    )
    assert rewards == [result.reward for result in expected] and logged["error"] == [
        result.error for result in expected
    ]
    for name in expected[0].score.metrics():
        assert logged[f"gate_runner/{name}"] == sum(getattr(result.score, name) for result in expected) / len(expected)


@pytest.mark.parametrize(
    ("size", "rules", "cause"),
    [(3, "standard", "in a row"), (9, "standard", "in a row"), (6, "strict", "made with rules")],
)
def test_a_wrong_group_size_or_benchmark_is_refused(size, rules, cause):
    from gate_runner.adapters.trl import GateRunnerReward

    with pytest.raises(GateRunnerError, match=cause):
        GateRunnerReward(benchmark_for(rules=rules), num_generations=size)(**batch_and_results(GROUP)[0])


def batch_of(rows, group=(MOMENTUM, BREAKOUT)):
    columns = {name: [row[name] for row in rows for _ in group] for name in ("task_id", "info")}
    return columns | {"completions": list(group) * len(rows)}


@pytest.mark.parametrize("is_parsed", [False, True])
def test_final_scores_as_the_core_does(is_parsed):
    from tiny_tokenizer import tiny_tokenizer
    from trl.chat_template_utils import parse_response, qwen3_template

    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    batch = batch_of(grpo_dataset(benchmark_for(**FINAL), "train", 1), REASONING_GROUP)
    tokenizer = None
    if is_parsed:
        tokenizer = tiny_tokenizer()
        tokenizer.response_template = qwen3_template
        prefix = tokenizer.encode("<|im_start|>assistant\n")
        batch["completion_ids"] = [tokenizer.encode(reply + tokenizer.eos_token) for reply in REASONING_GROUP]
        batch["completions"] = [[parse_response(tokenizer, ids, prefix=prefix)] for ids in batch["completion_ids"]]
        assert batch["completions"][1][0]["content"] == BREAKOUT
    reward = GateRunnerReward(benchmark_for(**FINAL), num_generations=len(REASONING_GROUP), tokenizer=tokenizer)
    assert reward(**batch) == [result.reward for result in expected_results(split="train")]


def test_rows_of_several_datasets_are_each_scored_by_their_own_info(monkeypatch):
    from datasets import concatenate_datasets

    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    monkeypatch.setenv("PRIVATE", "0123456789abcdef")
    private = [
        benchmark_for(dataset="planted", secret_var="PRIVATE", **FINAL),
        on_panel(long_panel(random_closes(1, rows=700)), **FINAL),
    ]
    public = [
        benchmark_for(**FINAL),
        benchmark_for(seed=3, blind=True, **SMALL, **FINAL),
        *(benchmark_for(dataset="planted", difficulty=level, **FINAL) for level in (0, 0.5, 1)),
    ]
    parts = [grpo_dataset(benchmark, "train", 1) for benchmark in (*public, *private)]
    # A task that names no answer format takes the reward's.
    parts[0] = grpo_dataset(benchmark_for(rules="strict"), "train", 1)
    rows = concatenate_datasets(parts)
    assert set(rows["task_id"]) == {"train-000000"}
    group = [f"</think>{MOMENTUM}", BREAKOUT]
    expected = [
        result.reward
        for benchmark, row in zip((*public, *private), rows, strict=True)
        for result in benchmark.evaluate_group(group, row["info"]["as_of_index"])
    ]
    assert GateRunnerReward(public[2], num_generations=2, other_benchmarks=private)(**batch_of(rows, group)) == expected
    for row in rows.to_list()[-2:]:
        with pytest.raises(GateRunnerError, match="other_benchmarks"):
            GateRunnerReward(public[2], num_generations=2)(**batch_of([row]))


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"rules": "sized"}, "rules"), (FINAL, "answer_format"), ({"rules": {"base": "strict", "cost_bps": 1}}, "rule_o")],
)
def test_what_a_reward_means_cannot_be_mixed(settings, name):
    from gate_runner import GateRunnerBenchmark
    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    other = GateRunnerBenchmark(dataset="planted", **settings)
    with pytest.raises(GateRunnerError, match=f"made with {name}"):
        GateRunnerReward(benchmark_for(rules="strict"), num_generations=2)(**batch_of(grpo_dataset(other, "train", 1)))
    with pytest.raises(GateRunnerError, match=f"differ in {name}"):
        GateRunnerReward(benchmark_for(rules="strict"), num_generations=2, other_benchmarks=[other])


def test_other_data_under_a_known_name_is_refused():
    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    (row,) = grpo_dataset(benchmark_for(dataset="planted", rules="standard"), "train", 1)
    row["info"]["benchmark"]["difficulty"] = 0.1
    with pytest.raises(GateRunnerError, match="made with data_hash"):
        GateRunnerReward(benchmark_for(), num_generations=2)(**batch_of([row]))


def test_a_long_curriculum_keeps_few_environments():
    from gate_runner.scoring.rebuilding import MAX_REBUILT_ENVIRONMENTS, Mixture

    mixture = Mixture([environment_of(benchmark_for())])
    seeds = range(MAX_REBUILT_ENVIRONMENTS + 4)
    infos = [{"benchmark": benchmark_for(dataset="planted", rules="standard", seed=seed).identity} for seed in seeds]
    alive = weakref.WeakSet(map(mixture.environment_for, infos))
    gc.collect()
    assert len(alive) == MAX_REBUILT_ENVIRONMENTS and mixture.environment_for(infos[-1]) in alive


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_a_group_split_across_two_processes_is_gathered():
    batch, expected = batch_and_results(GROUP)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [sys.executable, "-c", RANK, json.dumps(batch)]
    ranks = [
        subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        rewards = [reward for rank in ranks for reward in json.loads(rank.communicate(timeout=240)[0].splitlines()[-1])]
    finally:
        for rank in ranks:
            rank.kill()
    assert rewards == [result.reward for result in expected]
