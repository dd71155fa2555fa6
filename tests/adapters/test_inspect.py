import pytest
import research_script as script
from reasoning_group import FAILING_200S, FINAL, REASONING_GROUP, TOO_LONG, expected_results, failures_then_the_group
from stub_server import GROUP, as_parts, chat_reply, chat_server, counted, detailed_reply
from support import DEMO_CUTOFF, MOMENTUM, benchmark_for

inspect_ai = pytest.importorskip("inspect_ai", reason="the inspect extra is not installed")


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "inspect"))
    monkeypatch.setenv("STUB_API_KEY", "none")
    monkeypatch.setattr("gate_runner.sampling.failures.FIRST_WAIT_SECONDS", 0)

    def run(url, group_size, settings=FINAL, model="openai-api/stub/model", **options):
        (log,) = inspect_ai.eval(
            "gate_runner/gate_runner",
            task_args={"examples": 1, "group_size": group_size, **settings},
            model=model,
            model_base_url=url,
            max_connections=1,
            log_dir=str(tmp_path),
            display="none",
            **options,
        )
        return log

    return run


def mock_model(contents):
    from inspect_ai.model import ChatCompletionChoice, ChatMessageAssistant, ModelOutput, ModelUsage, get_model

    remaining = iter(contents)

    def output(*_):
        if (content := next(remaining)) is None:
            raise RuntimeError("no answer")
        choice = ChatCompletionChoice(message=ChatMessageAssistant(content=content))
        usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return ModelOutput(model="mock", choices=[choice], usage=usage)

    return get_model("mockllm/model", custom_outputs=output)


def score_in(log, sample=0):
    assert log.status == "success", log.error.message
    return log.samples[sample].scores["gate_runner"]


def as_records(results):
    return [result.to_dict() | {"binding_gate": result.binding_gate} for result in results]


@pytest.mark.parametrize("shape", [str, as_parts])
def test_a_group_is_scored_together(evaluate, shape):
    log = evaluate(None, len(GROUP), {"rules": "sized"}, mock_model(map(shape, GROUP)))
    score = score_in(log)
    group = score.metadata["completions"]
    assert sorted(group) == sorted(GROUP)
    assert score.metadata["results"] == as_records(benchmark_for(rules="sized").evaluate_group(group, DEMO_CUTOFF))
    assert (score.value["failed_calls"], score.value["validity"]) == (0, 3 / 6)
    assert log.results.scores[0].name == "passed"


def test_one_failed_call_makes_the_sample_an_error(evaluate):
    log = evaluate(None, 2, model=mock_model([MOMENTUM, None]))
    assert log.status == "error" and not log.samples[0].scores


def test_final_scores_the_text_as_sent_and_the_cache_keeps_each_answer_and_no_failure(evaluate):
    with chat_server(failures_then_the_group()) as (url, requests):
        first, again = (score_in(evaluate(url, len(REASONING_GROUP), cache=True)) for _ in range(2))
    assert len(requests) == len(REASONING_GROUP) + len(FAILING_200S)
    assert first.metadata["results"] == as_records(expected_results(first.metadata["completions"]))
    assert first.value["failed_calls"] == len(FAILING_200S)
    assert again.metadata == first.metadata
    assert {tuple(request["messages"][0]) for request in requests} == {("role", "content")}


def test_raw_scores_what_the_provider_leaves_and_a_cut_off_reply_is_counted(evaluate):
    replies = [chat_reply(f"<think>a</think>{MOMENTUM}"), chat_reply(None, "length")]
    with chat_server(lambda number, _: replies[number]) as (url, _):
        score = score_in(evaluate(url, 2, {}))
    assert sorted(score.metadata["completions"]) == ["", MOMENTUM]
    assert score.value["cut_off"] == 1


@pytest.mark.parametrize(
    ("reply", "cause", "calls"),
    [
        (TOO_LONG, "lower --max-tokens", 1),
        ((400, {"error": {"message": "flagged", "code": "invalid_prompt"}}), "refused the request: flagged", 1),
        (FAILING_200S["an error body"], "the provider is down", 3),
        (FAILING_200S["aborted"], "finish reason abort", 3),
        (counted(detailed_reply(None, reasoning_content=MOMENTUM)), "only in the reasoning field", 3),
        (counted(detailed_reply(MOMENTUM, prompt_tokens=1_024)), "cut the prompt", 1),
    ],
)
def test_a_lasting_failure_is_an_error_that_names_its_cause(evaluate, reply, cause, calls):
    with chat_server(lambda *_: reply) as (url, requests):
        log = evaluate(url, 1, max_retries=2)
    assert (log.status, len(requests)) == ("error", calls)
    assert cause in log.error.message and not log.samples[0].scores


@pytest.mark.parametrize("options", [{"seed": 7}, {"extra_body": {"seed": 7}}])
def test_each_rollout_has_its_own_repeatable_seed(evaluate, options):
    with chat_server(lambda *_: chat_reply(MOMENTUM)) as (url, requests):
        for _ in range(2):
            score_in(evaluate(url, 3, epochs=2, **options))
    seeds = [request["seed"] for request in requests]
    assert len(set(seeds[:6])) == 6 and set(seeds[6:]) == set(seeds[:6])


@pytest.mark.parametrize("answer_format", ["raw", "final"])
def test_research_episodes_play_as_the_core_does_and_a_failure_on_any_turn_is_retried(evaluate, answer_format):
    settings = script.SETTINGS | {"answer_format": answer_format}
    with chat_server(script.failing_once_a_turn(FAILING_200S.values(), script.playing())) as (url, requests):
        log = evaluate(url, 2, settings)
    score = score_in(log)
    benchmark = benchmark_for(**settings)
    cutoff = log.samples[0].metadata["as_of_index"]
    expected = script.expected(benchmark, cutoff)
    assert [result["reward"] for result in score.metadata["results"]] == [expected.reward] * 2
    assert (score.value["trials_used"], score.value["calls_used"]) == (expected.trials_used, expected.calls_used)
    assert score.value["failed_calls"] == len(FAILING_200S)
    for chat in (*score.metadata["episodes"], requests[-1]):
        assert script.tool_replies(chat["messages"]) == expected.replies
    for sent, tool in zip(requests[0]["tools"], benchmark.episode(cutoff).tools, strict=True):
        assert {name: sent["function"][name] for name in tool["function"]} == tool["function"]


@pytest.mark.parametrize(("finish_reason", "turns", "calls_used"), [("tool_calls", 14, 12), ("length", 1, 0)])
def test_words_that_come_with_a_call_are_no_answer(evaluate, finish_reason, turns, calls_used):
    with chat_server(script.never_answering(finish_reason)) as (url, requests):
        score = score_in(evaluate(url, 1, script.SETTINGS))
    assert (score.value["validity"], score.value["calls_used"], len(requests)) == (0, calls_used, turns)


def test_a_refusal_in_mid_episode_makes_the_sample_an_error(evaluate):
    with chat_server(script.failing_once_a_turn([None, TOO_LONG], script.playing())) as (url, _):
        log = evaluate(url, 1, script.SETTINGS)
    assert log.status == "error" and "lower --max-tokens" in log.error.message and not log.samples[0].scores


def test_a_call_left_in_the_text_is_asked_for_again_with_another_seed_and_never_scored(evaluate):
    with chat_server(script.misparsing(script.playing())) as (url, _):
        log = evaluate(url, 1, script.SETTINGS, seed=7)
    expected = script.expected(benchmark_for(**script.SETTINGS), log.samples[0].metadata["as_of_index"])
    assert (score_in(log).value["reward"], score_in(log).value["failed_calls"]) == (expected.reward, 1)
    with chat_server(script.misparsing(script.playing(), always=True)) as (url, requests):
        log = evaluate(url, 1, script.SETTINGS, max_retries=2)
    assert (log.status, len(requests)) == ("error", 4)
    assert "tool-call parser" in log.error.message and not log.samples[0].scores
