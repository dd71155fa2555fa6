import pytest
from stub_server import GROUP, as_parts
from support import DEMO_CUTOFF, benchmark_for

inspect_ai = pytest.importorskip("inspect_ai", reason="the inspect extra is not installed")


def evaluate(tmp_path, contents):
    from inspect_ai.model import ChatCompletionChoice, ChatMessageAssistant, ModelOutput, ModelUsage, get_model

    remaining = iter(contents)

    def output(*_):
        if (content := next(remaining)) is None:
            raise RuntimeError("no answer")
        choice = ChatCompletionChoice(message=ChatMessageAssistant(content=content))
        return ModelOutput(
            model="mock", choices=[choice], usage=ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        )

    (log,) = inspect_ai.eval(
        "gate_runner/gate_runner",
        task_args={"examples": 1, "group_size": len(contents), "rules": "sized"},
        model=get_model("mockllm/model", custom_outputs=output),
        max_connections=1,
        log_dir=str(tmp_path),
        display="none",
    )
    return log


@pytest.mark.parametrize("shape", [str, as_parts])
def test_a_group_is_scored_together_and_a_failed_call_is_a_trial(tmp_path, shape):
    log = evaluate(tmp_path, [*map(shape, GROUP), None])
    score = log.samples[0].scores["gate_runner"]
    group = score.metadata["completions"]
    assert sorted(group, key=str) == sorted([*GROUP, None], key=str)
    expected = benchmark_for(rules="sized").evaluate_group(group, DEMO_CUTOFF)
    assert score.metadata["results"] == [
        result.to_dict() | {"binding_gate": result.binding_gate} for result in expected
    ]
    assert (score.value["failed_calls"], score.value["validity"]) == (1, 3 / 7)
    assert log.results.scores[0].name == "passed"


def test_a_model_that_never_answers_is_an_error(tmp_path):
    assert evaluate(tmp_path, [None, None]).status == "error"
