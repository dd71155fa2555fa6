"""Needs verifiers 0.3.1, and so an environment of its own: see .ci/run."""

import asyncio
from importlib.util import find_spec

import pytest
from stub_server import GROUP, SHAPES, chat_server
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


def test_an_evaluation_against_a_stub():
    import verifiers as vf

    environment = gate_runner.load_environment(train_examples=2, eval_examples=1)
    with chat_server() as (url, _):
        client = vf.ClientConfig(api_base_url=url, api_key_var="STUB_KEY", max_retries=0)
        outputs = environment.evaluate_sync(
            client, "stub", rollouts_per_example=len(GROUP), state_columns=["gate_runner"]
        )["outputs"]
    group = [output["completion"] for output in outputs]
    assert sorted(message[-1]["content"] if message else "" for message in group) == sorted(GROUP)
    assert_parity(outputs, group)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rubric_takes_every_shape(shape):
    environment = gate_runner.load_environment(seed=17, train_examples=0, eval_examples=1, windows=8, window_days=42)
    row = environment.get_eval_dataset()[0]
    states = [{**row, "completion": completion, "trajectory": [], "timing": {}} for completion in SHAPES[shape]]
    asyncio.run(environment.rubric.score_group(states))
    assert_parity(states, GROUP)
