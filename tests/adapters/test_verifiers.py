import tomllib
from importlib.util import find_spec

import pytest
import research_script as script
from forked_scripts import run_script
from reasoning_group import FAILING_200S, REASONING_GROUP, TOO_LONG, expected_results, failures_then_the_group
from stub_server import GROUP, chat_reply, chat_server, counted, detailed_reply
from support import ROOT, benchmark_for, read_jsonl

from gate_runner.sampling.requests import Sampling

pytestmark = pytest.mark.skipif(
    not find_spec("verifiers") or bool(find_spec("verifiers.legacy")), reason="the verifiers extra is not installed"
)


def vf_eval(folder, url, options):
    """The episodes that the real command writes, one rollout at a time."""
    fixed = (
        "gate-runner -m stub -r 1 -c 1 --env.max-concurrent-agents 1 "
        f"--client.base-url {url} --client.api-key-var STUB_KEY --no-push --no-rich -o out"
    )
    status, printed = run_script("vf-eval", [*fixed.split(), *options.split()], folder)
    assert status == 0, printed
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
    server = failures_then_the_group()
    misplaced = counted(detailed_reply(None, reasoning_content=REASONING_GROUP[0]))
    with chat_server(lambda number, request: server(number - 1, request) if number else misplaced) as (url, requests):
        settings = "--env.taskset.rules strict --env.taskset.answer-format final"
        (episode,) = vf_eval(tmp_path, url, f"-n 1 --env.n {len(REASONING_GROUP)} --sampling.seed 7 {settings}")
    assert_scored(episode, expected_results())
    assert len(requests) == len(REASONING_GROUP) + len(FAILING_200S) + 1
    assert len({request["seed"] for request in requests}) == len(REASONING_GROUP) + 1


RESEARCH = "--env.taskset.dataset lab --env.taskset.rules research"


def test_research_episodes_play_as_the_core_does_whatever_fails_or_never_answers(tmp_path):
    benchmark = benchmark_for(**script.SETTINGS)
    tasks = benchmark.build_tasks(0, 5)[1]
    failures = [FAILING_200S["an error body"], FAILING_200S["aborted"]]
    well_formed = script.playing([script.GOOD, script.PARALLEL], reasoning_content="Let me see.")
    servers = [
        script.failing_once_a_turn(failures, script.playing()),
        well_formed,
        script.failing_once_a_turn([None, TOO_LONG], well_formed),
        script.never_answering(),
        script.never_answering("length"),
    ]
    # The seeds are those that `sample` would send, and tell the tasks apart where their briefs are the same.
    sampling = Sampling("stub", 2, {"seed": 7}, json_schema=False)
    by_seed = {
        sampling.request_fields(task.to_dict(), number)["seed"]: server
        for task, server in zip(tasks, servers, strict=True)
        for number in range(sampling.n)
    }
    with chat_server(lambda number, request: by_seed[request["seed"]](number, request)) as (url, requests):
        scripted, plain, refused, endless, cut_off = vf_eval(
            tmp_path, url, f"-n 5 --env.n 2 --sampling.seed 7 {RESEARCH}"
        )
    episode = benchmark.episode(tasks[0].as_of_index)
    assert all(request["tools"] == episode.tools for request in requests)

    expected = script.expected(benchmark, tasks[0].as_of_index)
    last_requests = {request["seed"]: request for request in requests if by_seed[request["seed"]] is servers[0]}
    assert [script.tool_replies(request["messages"]) for request in last_requests.values()] == [expected.replies] * 2
    assert outcomes(scripted) == [(expected.reward, expected.trials_used, expected.calls_used)] * 2

    # A chat in one branch is one sample for a trainer.
    assert [[node["parent"] for node in trace["nodes"][1:]] for trace in plain["traces"]] == [list(range(6))] * 2
    assert not refused["ok"] and not any(trace["rewards"] for trace in refused["traces"])
    assert outcomes(endless) == [(0, episode.calls_left, episode.calls_left)] * 2
    assert outcomes(cut_off) == [(0, 0, 0)] * 2


def test_a_spoilt_reply_is_asked_for_again_with_another_seed_and_never_scored(tmp_path):
    benchmark = benchmark_for(**script.SETTINGS)
    task = benchmark.build_tasks(0, 1)[1][0]
    good = script.playing([script.GOOD, script.PARALLEL])
    once = script.misparsing(good)
    always = script.misparsing(good, always=True)

    def answer(number, request):
        if number < 4 + 7:
            return (once if number < 4 else always)(number, request)
        return counted(detailed_reply(script.ANSWER, prompt_tokens=512))

    with chat_server(answer) as (url, requests):
        mended, lasting, cut = vf_eval(tmp_path, url, f"-n 3 --env.n 1 --sampling.seed 7 {RESEARCH}")
    expected = script.expected(benchmark, task.as_of_index, [script.GOOD, script.PARALLEL])
    assert outcomes(mended) == [(expected.reward, expected.trials_used, expected.calls_used)]
    assert len(requests) == 4 + 7 + 1
    for episode, cause in ((lasting, "call of study unparsed"), (cut, "cut the prompt")):
        assert not episode["ok"] and not episode["traces"][0]["rewards"] and cause in episode["errors"][-1]["message"]


def test_a_limit_that_ends_the_retries_does_not_score_the_spoilt_reply(tmp_path):
    with chat_server(script.misparsing(script.playing(), always=True)) as (url, _):
        (episode,) = vf_eval(tmp_path, url, f"-n 1 --env.n 1 --env.agent.max-turns 2 {RESEARCH}")
    assert not episode["ok"] and "unparsed" in episode["errors"][-1]["message"]


def test_in_training_a_call_in_the_text_is_an_invalid_answer_and_no_way_out(tmp_path):
    with chat_server(script.misparsing(script.playing(), always=True)) as (url, requests):
        (episode,) = vf_eval(tmp_path, url, f"-n 1 --env.n 1 --env.taskset.split train {RESEARCH}")
    assert (outcomes(episode), len(requests)) == ([(0, 3, 1)], 2)


def outcomes(episode):
    assert episode["ok"]
    return [
        (trace["rewards"]["gate_runner"]["score"], trace["metrics"]["trials_used"], trace["metrics"]["calls_used"])
        for trace in episode["traces"]
    ]


def test_a_rollout_that_outgrows_its_limit_of_tokens_is_unanswered_and_no_failure(tmp_path):
    with chat_server(script.playing()) as (url, requests):
        (episode,) = vf_eval(tmp_path, url, f"-n 1 --env.n 1 --env.agent.max-total-tokens 100 {RESEARCH}")
    assert (outcomes(episode), len(requests)) == ([(0, 3, 1)], 1)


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
