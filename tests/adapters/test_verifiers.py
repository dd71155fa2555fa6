import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from reasoning_group import FAILING_200S, REASONING_GROUP, TOO_LONG, expected_results, failures_then_the_group
from stub_server import GROUP, chat_reply, chat_server
from support import ROOT, benchmark_for, read_jsonl

pytestmark = pytest.mark.skipif(
    not find_spec("verifiers") or bool(find_spec("verifiers.legacy")), reason="the verifiers extra is not installed"
)


def vf_eval(folder, url, options):
    """The episodes that the real command writes, one rollout at a time."""
    fixed = (
        "gate-runner -m stub -r 1 -c 1 --env.max-concurrent-agents 1 "
        f"--client.base-url {url} --client.api-key-var STUB_KEY --no-push --no-rich -o out"
    )
    command = [shutil.which("vf-eval", path=Path(sys.executable).parent), *fixed.split(), *options.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    (path,) = folder.glob("out/**/traces.jsonl")
    return read_jsonl(path)


def assert_scored(episode, results):
    assert episode["ok"]
    for trace, result in zip(episode["traces"], results, strict=True):
        assert trace["rewards"] == {"gate_runner": {"score": result.reward, "weight": 1.0}}
        assert trace["metrics"] == result.score.metrics()
        assert trace["info"]["gate_runner"] == {"error": result.error, "binding_gate": result.binding_gate}


def test_each_episode_is_one_group_and_a_refused_rollout_fails_its_own(tmp_path):
    def answer(number, _):
        return TOO_LONG if number == len(GROUP) + 1 else chat_reply(GROUP[number % len(GROUP)] or None)

    with chat_server(answer) as (url, requests):
        whole, failed = vf_eval(
            tmp_path, url, f"-n 2 --env.n {len(GROUP)} --env.taskset.seed 3 --env.taskset.windows 6"
        )
    benchmark = benchmark_for(seed=3, windows=6)
    tasks = benchmark.build_tasks(0, 2)[1]
    assert [request["messages"][-1]["content"] for request in requests] == [
        task.question for task in tasks for _ in GROUP
    ]
    assert_scored(whole, benchmark.evaluate_group(GROUP, tasks[0].as_of_index))
    assert not failed["ok"] and "maximum context length" in failed["errors"][-1]["message"]
    assert not any(trace["ok"] or trace["rewards"] for trace in failed["traces"])


def test_final_scores_as_the_core_does_and_failures_are_retried(tmp_path):
    with chat_server(failures_then_the_group()) as (url, requests):
        settings = "--env.taskset.rules strict --env.taskset.answer-format final"
        (episode,) = vf_eval(tmp_path, url, f"-n 1 --env.n {len(REASONING_GROUP)} --sampling.seed 7 {settings}")
    assert_scored(episode, expected_results())
    assert len(requests) == len(REASONING_GROUP) + len(FAILING_200S)
    assert len({request["seed"] for request in requests}) == len(REASONING_GROUP)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("[er][vl]*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_configs_load_with_the_platforms_parser(path):
    from verifiers.v1.configs.cli.eval import EvalConfig
    from verifiers.v1.utils.loaders import load_environment, resolve_env_config

    settings = tomllib.loads(path.read_text())
    if path.parent.name == "eval":
        config = EvalConfig.model_validate(settings)
        assert not config.push
        env = config.env
    else:
        env = resolve_env_config(settings["orchestrator"]["train"]["source"][0]["env"])
        assert env.taskset.split == "train"
    assert type(load_environment(env)).__name__ == "GateRunnerEnv" and env.n == 8


def test_setting_one_agent_field_keeps_the_local_runtime():
    from verifiers.v1.utils.loaders import resolve_env_config

    agent = resolve_env_config({"taskset": {"id": "gate-runner"}, "agent": {"max_output_tokens": 9}}).agent
    assert (agent.runtime.type, agent.max_turns) == ("subprocess", 1)


def test_the_taskset_takes_every_argument_of_the_benchmark_with_its_default():
    import inspect

    from gate_runner import GateRunnerBenchmark
    from gate_runner.adapters.verifiers import GateRunnerTasksetConfig

    for name, parameter in inspect.signature(GateRunnerBenchmark).parameters.items():
        assert GateRunnerTasksetConfig.model_fields[name].default == parameter.default
