import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest
from stub_server import GROUP, SHAPES
from support import benchmark_for

from gate_runner import GateRunnerError
from gate_runner.benchmark import arena_of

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
    cutoffs = arena_of(benchmark_for()).dataset.cutoffs("train")[:3]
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
