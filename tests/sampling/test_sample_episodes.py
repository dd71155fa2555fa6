import json
import threading

import pytest
from research_script import (
    ANSWER,
    GOOD,
    LEFT_IN_TEXT,
    SETTINGS,
    TURNS,
    expected,
    misparsing,
    playing,
    tool_calls,
    tool_replies,
)
from stub_server import chat_reply, chat_server, detailed_reply
from support import cli, long_panel, random_closes, read_jsonl, refusal, write_jsonl

from gate_runner import GateRunnerBenchmark
from gate_runner.analysis import read_results
from gate_runner.research.episode import Episode

LAB = ("--dataset", "lab", "--rules", "research")
FIRST_TASK = 2_000_000


@pytest.fixture(scope="module")
def script():
    return expected(GateRunnerBenchmark(**SETTINGS), FIRST_TASK)


@pytest.fixture
def arguments(tmp_path):
    cli("tasks", *LAB, "--examples", 1, "--output", tmp_path / "tasks.jsonl")
    return lambda url, *more, output="out.jsonl": [
        *("sample", "--input", tmp_path / "tasks.jsonl", "--output", tmp_path / output, "--model", "stub"),
        *("--base-url", url, "--n", 1, *more),
    ]


def strict(answer):
    """Like vLLM and OpenAI, it refuses a history with a malformed or unanswered call."""

    def reply(number, request):
        calls = [call for message in request["messages"] for call in message.get("tool_calls", ())]
        assert all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls)
        assert all(call["function"]["name"].isidentifier() for call in calls)
        answered = [message["tool_call_id"] for message in request["messages"] if message["role"] == "tool"]
        assert answered == [call["id"] for call in calls] and len(set(answered)) == len(answered)
        return answer(number, request)

    return reply


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_sample_plays_the_script_as_an_episode_does(tmp_path, arguments, script, extension):
    with chat_server(strict(playing())) as (url, requests):
        for _ in range(2):
            cli(*arguments(url, "--n", 2, output=f"out.{extension}"))
    turns = len(TURNS) + 1
    assert len(requests) == 2 * turns and tool_replies(requests[-1]["messages"]) == script.replies
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["study", "backtest"]
    cli("score", *LAB, "--input", tmp_path / f"out.{extension}", "--output", tmp_path / f"results.{extension}")
    for row in read_results(tmp_path / f"results.{extension}").to_pylist():
        assert (row["reward"], row["trials_used"], row["calls_used"]) == (script.reward, *script[1:3])
        assert (row["prompt_tokens"], row["completion_tokens"]) == (2_700 * turns, 90 * turns)
    assert not [*tmp_path.glob("*.steps"), *tmp_path.glob("*.journal")]


def test_run_plays_a_suite_of_episodes(tmp_path, script):
    with chat_server(playing()) as (url, _):
        cli("run", "--suite", "lab-v1", "--model", "stub", "--base-url", url, "--output", tmp_path, "--examples", 1)
    (group,) = read_jsonl(tmp_path / "results.jsonl")
    (transcript,) = group["transcripts"]
    assert tool_replies(transcript) == script.replies and group["results"][0]["reward"] == script.reward
    written = [call for message in transcript for call in message.get("tool_calls", ())]
    assert written == [call for number, turn in enumerate(TURNS) for call in tool_calls(turn, number)]


def test_a_failure_on_every_turn_is_retried_and_costs_no_budget(tmp_path, arguments, script):
    broken = detailed_reply(None, "abort", tool_calls=tool_calls(GOOD, 0))
    misshapen = detailed_reply(None, "tool_calls", tool_calls=["study"])
    failures = [(500, {}), broken, (200, {"error": "busy"}), misshapen, chat_reply(None, "tool_calls"), (429, {})]

    def answer(number, request):
        return playing()(number, request) if number % 2 else failures[number // 2 % len(failures)]

    with chat_server(answer) as (url, _):
        cli(*arguments(url))
    (group,) = read_jsonl(tmp_path / "out.jsonl")
    assert tool_replies(group["transcripts"][0]) == script.replies
    assert group["completion_tokens"] == [90 * (len(TURNS) + 1)]


def test_an_interrupted_episode_goes_on_from_its_last_turn(tmp_path, arguments, script):
    def answer(number, request):
        return (503, {}) if number == 3 else playing()(number, request)

    with chat_server(answer) as (url, requests):
        assert "again" in refusal(*arguments(url, "--retries", 0))
        cli(*arguments(url))
    assert requests[4] == requests[3] and len(requests) == len(TURNS) + 2
    (group,) = read_jsonl(tmp_path / "out.jsonl")
    assert (tool_replies(group["transcripts"][0]), group["trials_used"]) == (script.replies, [script.trials_used])


def test_episodes_on_one_market_are_not_resumed_on_another(tmp_path, arguments):
    with chat_server(playing([GOOD])) as (url, _):
        cli(*arguments(url))
        cli("tasks", *LAB, "--seed", 5, "--examples", 1, "--output", tmp_path / "tasks.jsonl")
        assert "from a run with another" in refusal(*arguments(url))


def test_a_model_that_never_answers_is_an_invalid_trial_and_is_named(tmp_path, arguments):
    endless = detailed_reply(ANSWER, "tool_calls", tool_calls=tool_calls(GOOD, 0), reasoning="Once more.")
    with chat_server(lambda *_: endless) as (url, requests):
        said = cli(*arguments(url)).stderr
    assert len(requests) == 14 and "In 1 of 1 episodes" in said and "reasoning field" not in said
    cli("score", *LAB, "--input", tmp_path / "out.jsonl", "--output", tmp_path / "results.jsonl")
    assert read_jsonl(tmp_path / "results.jsonl")[0]["results"][0]["reward"] == 0
    assert "In 1 of 1 episodes" in cli("report", tmp_path / "results.jsonl").stderr


def test_a_turn_that_is_cut_off_ends_the_episode_and_is_counted(arguments):
    with chat_server(lambda *_: detailed_reply(None, "length", tool_calls=tool_calls(GOOD, 0))) as (url, requests):
        assert "1 of 1 replies were cut off" in cli(*arguments(url)).stderr
    assert len(requests) == 1


def test_reasoning_goes_back_as_it_came_and_odd_calls_are_made_sendable(tmp_path, arguments):
    thoughts = {"reasoning_content": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "abc"}]}
    signature = {"google": {"thought_signature": "xyz"}}
    calls = [
        {"function": {"name": "study", "arguments": {"signals": ["x1"]}}, "extra_content": signature},
        {"id": "", "function": {"name": "study<|channel|>", "arguments": "[1]"}},
        {"function": {"name": "study", "arguments": '{"signals": ["\ud800"]}'}},
        {"function": {}},
    ]
    replies = [detailed_reply("\ud800", "stop", tool_calls=calls, refusal=None, **thoughts), chat_reply(ANSWER)]
    with chat_server(strict(lambda number, _: replies[number])) as (url, requests):
        cli(*arguments(url, "--retries", 0))
    returned = requests[1]["messages"][1]
    assert thoughts.items() <= returned.items() and "refusal" not in returned
    assert returned["tool_calls"][0]["extra_content"] == signature
    assert "gross_sharpe" in tool_replies(requests[1]["messages"])[0]
    assert read_jsonl(tmp_path / "out.jsonl")[0]["calls_used"] == [4]


def test_a_tool_call_does_not_hold_up_other_episodes(arguments, monkeypatch):
    answered = threading.Event()
    waits = []
    call = Episode.call
    first = threading.Lock()

    def slow_at_first(episode, *asked):
        if first.acquire(blocking=False):
            waits.append(answered.wait(20))
        return call(episode, *asked)

    def answer(number, request):
        if tool_replies(request["messages"]):
            answered.set()
        return playing([GOOD])(number, request)

    monkeypatch.setattr(Episode, "call", slow_at_first)
    with chat_server(answer) as (url, _):
        cli(*arguments(url, "--n", 2))
    assert waits == [True]


def test_servers_that_cannot_call_tools_are_explained(arguments):
    no_parser = (400, {"error": {"message": '"auto" tool choice requires --enable-auto-tool-choice'}})
    with chat_server(lambda number, _: chat_reply("<tool_call>") if number else no_parser) as (url, _):
        assert "leave out --json-schema" in refusal(*arguments(url, "--json-schema"))
        assert "tool-call parser" in refusal(*arguments(url))
        assert "No episode called a tool" in cli(*arguments(url)).stderr


def test_a_secret_or_a_panel_is_checked_before_any_request(tmp_path, arguments, monkeypatch):
    monkeypatch.setenv("RIGHT", "a secret of enough length")
    monkeypatch.setenv("WRONG", "another secret, as long")
    for seed in (1, 2):
        long_panel(random_closes(seed, rows=1_200)).write_parquet(tmp_path / f"{seed}.parquet")
    cases = [
        (LAB, "--secret-var", "RIGHT", "WRONG"),
        (("--rules", "research"), "--data-path", tmp_path / "1.parquet", tmp_path / "2.parquet"),
    ]
    for number, (settings, option, right, wrong) in enumerate(cases):
        cli("tasks", *settings, option, right, "--examples", 1, "--output", tmp_path / "tasks.jsonl")
        with chat_server(playing([GOOD])) as (url, requests):
            assert option in refusal(*arguments(url))
            assert "data_hash" in cli(*arguments(url, option, wrong), status=2).stderr
            assert not requests
            cli(*arguments(url, option, right, output=f"{number}.jsonl"))
        assert "gross_sharpe" in tool_replies(requests[1]["messages"])[0]


@pytest.mark.parametrize("options", [(), ("--extra-body", '{"seed": 7}')])
def test_a_call_left_in_the_text_is_asked_for_again_with_another_seed(tmp_path, arguments, script, options):
    with chat_server(misparsing(playing())) as (url, requests):
        cli(*arguments(url, *options))
    (group,) = read_jsonl(tmp_path / "out.jsonl")
    assert len(requests) == len(TURNS) + 2 and requests[1]["messages"] == requests[2]["messages"]
    assert (group["completions"], tool_replies(group["transcripts"][0])) == ([ANSWER], script.replies)


def test_a_seed_that_was_not_asked_for_is_dropped_if_the_server_refuses_it(arguments):
    replies = [chat_reply(LEFT_IN_TEXT), (400, {"error": {"message": "Unknown name: seed"}}), chat_reply(ANSWER)]
    with chat_server(lambda number, _: replies[number]) as (url, requests):
        cli(*arguments(url))
    assert ["seed" in request for request in requests] == [False, True, False]


def test_calls_that_stay_unparsed_leave_the_episode_unfinished_until_the_server_is_mended(tmp_path, script):
    command = ("run", "--suite", "lab-v1", "--model", "stub", "--output", tmp_path, "--examples", 1, "--retries", 1)
    with chat_server(misparsing(playing(), always=True)) as (url, requests):
        said = refusal(*command, "--base-url", url)
    assert "call of study unparsed" in said and "tool-call parser" in said and len(requests) == 3
    assert not list(tmp_path.glob("*.jsonl"))
    # The last release would have kept that turn.
    (step,) = read_jsonl(steps := tmp_path / "completions.jsonl.steps")
    write_jsonl(steps, [step, step | {"step": chat_reply(LEFT_IN_TEXT)[1]}])
    with chat_server(playing()) as (url, requests):
        cli(*command, "--base-url", url)
    assert len(requests) == len(TURNS)
    assert read_jsonl(tmp_path / "results.jsonl")[0]["results"][0]["reward"] == script.reward
