"""One episode of `wild`, through every way in. Its fields, its brief and its `study` differ from `lab`'s."""

import asyncio
import json
import os
from importlib.util import find_spec

import pytest
import research_script as script
from adapters.test_trl_tools import as_text
from adapters.test_trl_tools import play as play
from adapters.test_verifiers import outcomes, vf_eval
from stub_server import chat_server
from support import COMMAND, ROOT, benchmark_for, cli, read_jsonl
from wild_markets import strategy_of

from gate_runner.adapters.warm_start import message_for_templates
from gate_runner.research import researchers
from gate_runner.research.brief_facts import read_brief
from gate_runner.research.careful_researcher import careful_researcher

SETTINGS = {"dataset": "wild", "rules": "research", "answer_format": "last"}
FIRST_TRAINING_TASK, FIRST_TASK = 1_000_000, 2_000_000


def needs(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"{module} is not installed")


class Script:
    """Calls and an answer that use the task's own fields, and what the core makes of them."""

    def __init__(self, task):
        benchmark = benchmark_for(**SETTINGS)
        self.episode = benchmark.episode(task)
        field = read_brief(self.episode.question).fields[0]
        strategy = strategy_of(f"group_demean({field}, sector)")
        study = script.call("study", signals=[field, f"ts_delay({field}, 20)", f"{field} > 0", "x1"])
        self.turns = [[study], [script.call("backtest", strategies=[strategy], end=1_000)]]
        self.answer = json.dumps(strategy | {"expected_sharpe": 0.8})
        self.expected = script.expected(benchmark, task, self.turns, self.answer)
        assert all(key in self.expected.replies[0] for key in ("quintile_errors", "correlations", "note"))
        assert self.expected.reward not in (0, 0.1)

    def server(self):
        return chat_server(script.playing(self.turns, self.answer))

    def assert_asked_in(self, request):
        assert request["messages"][0]["content"] == self.episode.question
        assert script.tool_replies(request["messages"]) == self.expected.replies
        descriptions = [
            [tool["function"]["description"] for tool in tools] for tools in (request["tools"], self.episode.tools)
        ]
        assert descriptions[0] == descriptions[1]


@pytest.fixture(scope="module")
def first():
    return Script(FIRST_TASK)


def test_run(tmp_path, first):
    with first.server() as (url, requests):
        cli("run", "--suite", "wild-v2", "--model", "stub", "--base-url", url, "--output", tmp_path, "--examples", 1)
    first.assert_asked_in(requests[-1])
    (group,) = read_jsonl(tmp_path / "results.jsonl")
    assert (group["suite"], group["results"][0]["reward"]) == ("wild-v2", first.expected.reward)
    # The first two markets have no trap or twin, and the third has two.
    assert "By trap" not in (tmp_path / "report.html").read_text()
    with chat_server(script.playing([], '{"abstain": true}')) as (url, _):
        cli("run", "--suite", "wild-v2", "--model", "stub", "--base-url", url, "--output", tmp_path, "--examples", 3)
    assert "By trap" in (tmp_path / "report.html").read_text()


@needs("mcp")
def test_mcp_asks_for_submit_and_not_for_a_last_message(tmp_path, first):
    import mcp

    played, results = tmp_path / "played.jsonl", tmp_path / "results.jsonl"
    options = ["mcp", "--suite", "wild-v2", "--model", "agent", "--output", str(played), "--examples", "1"]
    server = mcp.StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *options], env=dict(os.environ))
    calls = [(name, json.loads(arguments)) for turn in first.turns for name, arguments in turn]

    async def sit():
        with (tmp_path / "stderr").open("w") as errors:
            async with mcp.Client(mcp.stdio_client(server, errors)) as client:
                asked = [("next_task", {}), *calls, ("submit", {"answer": first.answer})]
                return [(await client.call_tool(*call)).content[0].text for call in asked]

    brief, *replies, _ = asyncio.run(sit())
    assert "Call the tool submit" in brief and "last message" not in brief
    assert brief.partition("## Answer")[0] == first.episode.question.partition("## Answer")[0]
    assert replies == first.expected.replies
    cli("score", "--dataset", "wild", "--answer-format", "last", "--input", played, "--output", results)
    assert read_jsonl(results)[0]["results"][0]["reward"] == first.expected.reward


@pytest.mark.skipif(not find_spec("verifiers") or bool(find_spec("verifiers.legacy")), reason="it needs verifiers")
def test_verifiers_with_the_eval_config(tmp_path, first):
    with first.server() as (url, requests):
        (episode,) = vf_eval(tmp_path, url, f"@ {ROOT / 'configs/eval/wild.toml'} -n 1 --env.n 1")
    first.assert_asked_in(requests[-1])
    assert outcomes(episode) == [(first.expected.reward, first.expected.trials_used, first.expected.calls_used)]


@needs("inspect_ai")
def test_inspect(tmp_path, monkeypatch, first):
    import inspect_ai

    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "inspect"))
    monkeypatch.setenv("STUB_API_KEY", "none")
    with first.server() as (url, requests):
        (log,) = inspect_ai.eval(
            "gate_runner/gate_runner",
            task_args={"examples": 1, "group_size": 1, **SETTINGS},
            model="openai-api/stub/model",
            model_base_url=url,
            log_dir=str(tmp_path),
            display="none",
        )
    assert log.status == "success", log.error.message
    first.assert_asked_in(requests[-1])
    assert log.samples[0].scores["gate_runner"].metadata["results"][0]["reward"] == first.expected.reward


@needs("trl")
def test_trl(play):
    training = Script(FIRST_TRAINING_TASK)
    seen, task = play([*map(as_text, training.turns), training.answer], benchmark=benchmark_for(**SETTINGS))
    assert task == FIRST_TRAINING_TASK and "## Data dictionary" in seen["prompt"]
    assert all(tool["function"]["description"] in seen["prompt"] for tool in training.episode.tools)
    assert list(map(script.tool_replies, seen["chats"])) == [training.expected.replies] * 2
    assert seen["rewards"] == [training.expected.reward] * 2


def test_the_warm_start_is_the_careful_researchers_play(tmp_path):
    cli("export", "warm-start", "--dataset", "wild", "--examples", 2, "--output", tmp_path / "chats.jsonl")
    rows = read_jsonl(tmp_path / "chats.jsonl")
    assert [row["info"]["as_of_index"] for row in rows] == [FIRST_TRAINING_TASK, FIRST_TRAINING_TASK + 1]
    for row in rows:
        episode = benchmark_for(dataset="wild").episode(row["info"]["as_of_index"])
        assert row["messages"] == list(map(message_for_templates, researchers.play_aloud(episode, careful_researcher)))
        assert row["tools"] == episode.tools
