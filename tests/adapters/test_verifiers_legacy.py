"""Needs verifiers 0.3.1, and so an environment of its own: see .ci/run."""

import asyncio
from importlib.util import find_spec

import pytest
from reasoning_group import FAILING_200S, FINAL, REASONING_GROUP, TOO_LONG, expected_results, failures_then_the_group
from stub_server import GROUP, SHAPES, chat_server, counted, detailed_reply
from support import DEMO_CUTOFF, benchmark_for

import gate_runner

pytestmark = pytest.mark.skipif(
    not (find_spec("verifiers") and find_spec("verifiers.legacy")), reason="the verifiers-legacy extra is not installed"
)


def assert_parity(states, group):
    for state, result in zip(states, benchmark_for().evaluate_group(group, DEMO_CUTOFF), strict=True):
        metrics = result.score.metrics()
        assert state["reward"] == metrics.pop("reward")
        assert {name: state["metrics"][name] for name in metrics} == metrics
        assert state["gate_runner"]["error"] == result.error


@pytest.fixture
def evaluate(monkeypatch):
    import verifiers as vf

    monkeypatch.setattr("gate_runner.sampling.failures.FIRST_WAIT_SECONDS", 0)

    def run(url, group_size, settings=FINAL, **options):
        environment = gate_runner.load_environment(train_examples=2, eval_examples=1, **settings)
        client = vf.ClientConfig(api_base_url=url, api_key_var="STUB_KEY", max_retries=0)
        return environment.evaluate_sync(
            client, "stub", rollouts_per_example=group_size, state_columns=["gate_runner"], **options
        )["outputs"]

    return run


def test_final_scores_as_the_core_does_and_failures_are_retried(evaluate):
    with chat_server(failures_then_the_group()) as (url, requests):
        outputs = evaluate(url, len(REASONING_GROUP), sampling_args={"seed": 7})
    expected = expected_results([output["completion"][-1]["content"] for output in outputs])
    assert [(output["reward"], output["gate_runner"]["error"]) for output in outputs] == [
        (result.reward, result.error) for result in expected
    ]
    assert len({request["seed"] for request in requests}) == len(REASONING_GROUP)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (TOO_LONG, "lower max_tokens"),
        (FAILING_200S["an error body"], "the provider is down"),
        ((500, {"error": {"message": "crashed"}}), "crashed"),
        (counted(detailed_reply(None, reasoning_content=GROUP[0])), "only in the reasoning field"),
        (counted(detailed_reply(GROUP[0], prompt_tokens=1_024)), "cut the prompt"),
    ],
)
def test_a_lasting_failure_is_an_error(evaluate, reply, cause):
    with chat_server(lambda *_: reply) as (url, _), pytest.raises(gate_runner.GateRunnerError, match=cause):
        evaluate(url, 2)


def test_an_evaluation_against_a_stub(evaluate):
    with chat_server() as (url, _):
        outputs = evaluate(url, len(GROUP), {})
    group = [output["completion"] for output in outputs]
    assert sorted(message[-1].get("content") or "" for message in group) == sorted(GROUP)
    assert_parity(outputs, group)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rubric_takes_every_shape(shape):
    environment = gate_runner.load_environment(seed=17, train_examples=0, eval_examples=1, windows=8, window_days=42)
    row = environment.get_eval_dataset()[0]
    states = [{**row, "completion": completion, "trajectory": [], "timing": {}} for completion in SHAPES[shape]]
    asyncio.run(environment.rubric.score_group(states))
    assert_parity(states, GROUP)


def test_rules_with_tools_are_refused():
    with pytest.raises(gate_runner.GateRunnerError, match="give the model tools"):
        gate_runner.load_environment(dataset="lab", rules="research")
