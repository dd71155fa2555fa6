"""The three APIs give the same episodes, failures and scores. Every request goes to a server on loopback."""

import json
import shutil
from importlib.util import find_spec

import pytest
from api_servers import APIS, CACHED, WRITTEN, api_server, responses_message
from research_script import (
    ANSWER,
    GOOD,
    LEFT_IN_TEXT,
    MALFORMED,
    PARALLEL,
    SETTINGS,
    UNKNOWN_TOOL,
    expected,
    failing_once_a_turn,
    playing,
    tool_replies,
)
from stub_server import chat_server, detailed_reply
from support import MOMENTUM, ROOT, benchmark_for, cli, read_jsonl, refusal

from gate_runner.sampling.apis.openai import ChatApi
from gate_runner.sampling.endpoints import Endpoint, default_api, resolve_endpoint
from gate_runner.sampling.run import began_on_chat

TURNS = [GOOD, PARALLEL, UNKNOWN_TOOL]
needs_anthropic = pytest.mark.skipif(not find_spec("anthropic"), reason="needs anthropic")
each_api = pytest.mark.parametrize("api", [*APIS[:2], pytest.param("anthropic", marks=needs_anthropic)])


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """The arguments of `sample` for one episode, or with `dataset="planted"` for one reply."""
    monkeypatch.setattr("gate_runner.sampling.failures.FIRST_WAIT_SECONDS", 0)

    def arguments(url, api, *more, dataset="lab"):
        tasks = tmp_path / f"{dataset}.jsonl"
        if not tasks.exists():
            cli("tasks", "--dataset", dataset, "--examples", 1, "--output", tasks)
        files = ("--input", tasks, "--output", tmp_path / "out.jsonl")
        return ["sample", *files, "--model", "m", "--base-url", url, "--api", api, "-n", 1, *more]

    return arguments


@each_api
def test_an_interrupted_episode_resumes_with_its_reasoning_and_scores_as_in_python(tmp_path, sample, api):
    script = failing_once_a_turn([None, (503, {})], playing(TURNS, reasoning="Hmm."))
    with api_server(api, script) as (url, requests):
        command = sample(url, api, "--system-prompt", "Be careful.", "--retries", 0)
        assert "got no answer" in refusal(*command)
        cli(*command)
    assert len(requests) == 5 and requests[3] == requests[2]
    (group,) = read_jsonl(tmp_path / "out.jsonl")
    wanted = expected(benchmark_for(**SETTINGS), group["info"]["as_of_index"], TURNS)
    (transcript,) = group["transcripts"]
    assert tool_replies(transcript) == wanted.replies and "sealed" not in json.dumps(transcript)
    assert [message["reasoning"] for message in transcript if message["role"] == "assistant"] == ["Hmm."] * 4
    counts = [group[f"{name}_tokens"] for name in ("prompt", "completion", "cached", "cache_write")]
    assert counts == [[4 * 2_700], [4 * 90], [4 * CACHED], [4 * WRITTEN]]
    scored = json.loads(cli("score", "--dataset", "lab", "--input", tmp_path / "out.jsonl").stdout)
    assert scored["results"][0]["reward"] == wanted.reward

    last = json.dumps(requests[-1])
    assert last.count("Hmm.") == 3 and "Be careful." in last
    assert all(json.dumps(reply) in last for reply in wanted.replies)
    assert api == "chat" or all(f"sealed {number}" in last for number in (0, 1, 3))


def test_responses_stores_nothing_shares_a_cache_and_sends_each_item_back_in_order(sample):
    with api_server("responses", playing([PARALLEL, MALFORMED], reasoning="Hmm.")) as (url, requests):
        cli(*sample(url, "responses", "--max-tokens", 500, "--extra-body", '{"reasoning": {"effort": "high"}}'))
    last = requests[-1]
    assert {request["store"] for request in requests} == {False}
    assert len({request["prompt_cache_key"] for request in requests}) == 1
    assert (last["include"], last["max_output_tokens"]) == (["reasoning.encrypted_content"], 500)
    assert last["reasoning"] == {"effort": "high"} and {tool["strict"] for tool in last["tools"]} == {False}
    call, reply = "function_call", "function_call_output"
    kinds = [None, "reasoning", call, call, reply, reply, "reasoning", call, reply]
    assert [item.get("type") for item in last["input"]] == kinds and "status" not in last["input"][1]
    assert json.loads(last["input"][-2]["arguments"]) == {"malformed_arguments": MALFORMED[0].arguments}


def test_of_several_messages_in_a_response_the_final_one_is_the_answer(tmp_path, sample):
    def with_remark(body):
        return body | {"output": [responses_message("Let me see.", "commentary"), *body["output"]]}

    with api_server("responses", lambda *_: detailed_reply(ANSWER), with_remark) as (url, _):
        cli(*sample(url, "responses"))
    assert read_jsonl(tmp_path / "out.jsonl")[0]["completions"] == [ANSWER]


def test_a_model_that_cannot_encrypt_its_reasoning_is_asked_without_it(sample):
    refused = (400, {"error": {"message": "Encrypted content is not supported with this model."}})
    with api_server("responses", lambda number, _: detailed_reply(ANSWER) if number else refused) as (url, requests):
        cli(*sample(url, "responses", "--retries", 0))
    assert ["include" in request for request in requests] == [True, False]


@needs_anthropic
def test_anthropic_gets_its_own_key_a_limit_and_marks_for_its_cache(sample, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic")

    def with_blank_text(body):
        hidden = {"type": "redacted_thinking", "data": "sealed"}
        return body | {"content": [hidden, {"type": "text", "text": ""}, *body["content"]]}

    with api_server("anthropic", playing(TURNS), with_blank_text) as (url, requests):
        cli(*sample(url.removesuffix("/v1"), "anthropic"))
    last = requests[-1]
    assert (last["authorization"].removeprefix("Bearer "), last["max_tokens"]) == ("for-anthropic", 16_384)
    blocks = [[block["type"] for block in message["content"]] for message in last["messages"]]
    assert blocks[3:5] == [["redacted_thinking", "tool_use", "tool_use"], ["tool_result", "tool_result"]]
    marked = ["cache_control" in message["content"][-1] for message in last["messages"]]
    assert marked == [True, *[False] * 5, True]


@each_api
def test_failures_are_retried_and_a_cut_off_reply_is_the_models_own(tmp_path, sample, api):
    script = [
        *((429, {}), (529, {}), None, (200, b"<html>"), (200, []), (200, {"output": 1, "content": 1})),
        (200, {"error": {"message": "overloaded"}}),
        (200, {"status": "cancelled", "output": [], "stop_reason": "pause_turn", "content": []}),
        detailed_reply(ANSWER, "content_filter"),
        detailed_reply(None, completion_tokens=0),
        detailed_reply(LEFT_IN_TEXT),
        detailed_reply(None, reasoning=ANSWER),
        detailed_reply(ANSWER[:9], "length", completion_tokens=100),
    ]
    with api_server(api, lambda number, _: script[number]) as (url, requests):
        cli(*sample(url, api, "--retries", len(script) - 1, "--max-tokens", 100))
    (group,) = read_jsonl(tmp_path / "out.jsonl")
    assert (group["completions"], group["finish_reasons"]) == ([ANSWER[:9]], ["length"])
    assert ("seed" in requests[-1]) == (api == "chat")


@each_api
def test_a_lasting_failure_is_not_retried_and_names_its_remedy(tmp_path, sample, api, monkeypatch):
    variable = "ANTHROPIC_API_KEY" if api == "anthropic" else "OPENAI_API_KEY"
    monkeypatch.setenv(variable, "sk-secret")
    failures = {
        f"(status 401: bad [key]): set the right key, in {variable}": (401, {"error": {"message": "bad sk-secret"}}),
        "add credit": (400, {"error": {"message": "Your credit balance is too low"}}),
        "ended the reply after 90 tokens": detailed_reply("{", "length"),
        "cut the prompt": detailed_reply(MOMENTUM, prompt_tokens=300),
        "ignored the schema": detailed_reply("Sure!"),
    }
    monkeypatch.setattr("api_servers.CACHED", 0)
    for words, failure in failures.items():
        with api_server(api, lambda *_, failure=failure: failure) as (url, requests):
            assert words in refusal(*sample(url, api, "--max-tokens", 999, "--json-schema", dataset="planted"))
        assert len(requests) == 1 and "json_schema" in json.dumps(requests[0])
    assert not list(tmp_path.glob("out*"))


def test_a_refusal_names_the_option(sample):
    message = "Function tools are not supported for m in /v1/chat/completions. Please use /v1/responses instead."
    with chat_server(lambda *_: (400, {"error": {"message": message}})) as (url, requests):
        assert refusal(*sample(url, "chat")).endswith("give --api responses")
        assert "that it offers --api responses" in refusal(*sample(url, "responses"))
        assert "--api must be one of" in refusal(*sample(url, "gemini"))
        assert "max_output_tokens" in refusal(*sample(url, "responses", "--extra-body", '{"max_output_tokens": 9}'))
        assert "text must be" in refusal(*sample(url, "responses", "--extra-body", '{"text": 9}'))
    assert len(requests) == 1


def test_a_run_does_not_change_its_api_midway(sample):
    with api_server("responses", lambda *_: detailed_reply(ANSWER)) as (url, _):
        cli(*sample(url, "responses"))
        assert '"api": "responses"' in refusal(*sample(url, "chat"))


@pytest.mark.parametrize("tokens", [0, 90])
@pytest.mark.parametrize(
    "choice",
    [
        {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL", "message": {"role": "assistant"}},
        {"finish_reason": "malformed_function_call"},
        {"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL", "message": {"content": ""}},
        {"finish_reason": "MALFORMED_FUNCTION_CALL", "message": {"content": LEFT_IN_TEXT}},
    ],
)
def test_geminis_malformed_call_is_the_models_own(tmp_path, sample, choice, tokens):
    usage = {"prompt_tokens": 2_700, "completion_tokens": tokens, "total_tokens": 3_000}
    with chat_server(lambda *_: (200, {"choices": [choice], "usage": usage})) as (url, requests):
        cli(*sample(url, "chat"))
    (group,) = read_jsonl(tmp_path / "out.jsonl")
    assert len(requests) == 1 and "MALFORMED" in group["finish_reasons"][0].upper()
    assert group["completions"] == [choice.get("message", {}).get("content", "")]
    # Gemini counts its thoughts only in the total.
    assert group["completion_tokens"] == [300]


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://api.openai.com/v1", "responses"),
        ("https://EU.api.openai.com:443/v1/", "responses"),
        ("https://api.anthropic.com", "anthropic"),
        ("https://api.anthropic.com./v1/", "anthropic"),
        ("https://api.openai.com.example.com/v1", "chat"),
        ("https://notapi.openai.com/v1", "chat"),
        ("https://api.anthropic.com@example.com/api.openai.com", "chat"),
        ("http://127.0.0.1:8000/v1", "chat"),
    ],
)
def test_the_default_follows_from_the_address_without_any_request(url, api):
    assert default_api(url) == resolve_endpoint(None, url, None).api == api
    assert resolve_endpoint(None, url, None, "chat").api == "chat"
    assert resolve_endpoint(None, url, None, began_on_chat=True).api == "chat"
    request = ChatApi(Endpoint(url, None)).request([], {})
    assert request.get("store") is (False if api == "responses" else None)


def test_a_run_that_the_last_release_left_unfinished_resumes(tmp_path):
    """Of its two episodes, the first is in the journal, and the second has made one call."""
    folder = shutil.copytree(ROOT / "tests/formats/v3/interrupted", tmp_path / "run")
    assert began_on_chat(folder / "out.jsonl") and not began_on_chat(folder / "other.jsonl")
    with chat_server(lambda *_: detailed_reply(ANSWER)) as (url, requests):
        files = ("--input", folder / "tasks.jsonl", "--output", folder / "out.jsonl")
        cli("sample", *files, "--model", "m", "-n", 1, "--base-url", url)
    assert [[message["role"] for message in sent["messages"]] for sent in requests] == [["user", "assistant", "tool"]]
    cli("score", "--dataset", "lab", "--input", folder / "out.jsonl", "--output", folder / "results.parquet")
    assert "8,100" in cli("report", folder / "results.parquet").stdout
