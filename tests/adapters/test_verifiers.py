import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from stub_server import GROUP, chat_reply, chat_server
from support import ROOT, benchmark_for, read_jsonl

pytestmark = pytest.mark.skipif(
    not find_spec("verifiers") or bool(find_spec("verifiers.legacy")), reason="the verifiers extra is not installed"
)


def test_the_real_vf_eval_scores_each_episode_as_one_group(tmp_path):
    def answer(number, _):
        text = GROUP[number % len(GROUP)]
        if number == len(GROUP) + 1:
            return 400, {"error": {"message": "refused"}}
        return chat_reply(text or None)

    with chat_server(answer) as (url, requests):
        options = (
            f"gate-runner -m stub -n 2 -r 1 -c 1 --env.n {len(GROUP)} --env.max-concurrent-agents 1 "
            "--env.taskset.seed 3 --env.taskset.windows 6 "
            f"--client.base-url {url} --client.api-key-var STUB_KEY --no-push --no-rich -o out"
        )
        command = shutil.which("vf-eval", path=Path(sys.executable).parent)
        done = subprocess.run([command, *options.split()], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    benchmark, (path,) = benchmark_for(seed=3, windows=6), tmp_path.glob("out/**/traces.jsonl")
    groups = [GROUP, [GROUP[0], None, *GROUP[2:]]]
    for task, episode, group in zip(benchmark.build_tasks(0, 2)[1], read_jsonl(path), groups, strict=True):
        assert task.question in [request["messages"][-1]["content"] for request in requests]
        for trace, result in zip(episode["traces"], benchmark.evaluate_group(group, task.as_of_index), strict=True):
            assert trace["rewards"] == {"gate_runner": {"score": result.reward, "weight": 1.0}}
            assert trace["metrics"] == result.score.metrics()
            assert trace["info"]["gate_runner"] == {"error": result.error, "binding_gate": result.binding_gate}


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
