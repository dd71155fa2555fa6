"""One episode of `desk`, through each platform. The work folder must last from one call to the next."""

import asyncio
import json
import os
from functools import cache
from importlib.util import find_spec

import pytest
import research_script as script
from adapters.test_trl_tools import as_text
from adapters.test_trl_tools import play as play
from adapters.test_verifiers import outcomes, vf_eval
from adapters.test_wild import needs
from desk_support import TASK, answer, holding_two
from stub_server import chat_server
from support import COMMAND, ROOT, benchmark_for, cli, needs_sandbox

from gate_runner.languages.program.sandbox import Sandbox, SandboxError

pytestmark = needs_sandbox
TURNS = [[script.call("python", code=code)] for code in ("open('a', 'w').write('kept')", "print(open('a').read())")]
TRAINING_TASK = 1_000_000


@cache
def answer_and_reward(task=TASK):
    text = "It is weak. " + answer(holding_two(task=task), rebalance_days=100)
    (result,) = benchmark_for(dataset="desk").evaluate_group([text], task)
    assert result.reward not in (0, 0.1)
    return text, result.reward


def printed(replies):
    return [json.loads(reply)["printed"] for reply in replies]


@needs("mcp")
def test_mcp_goes_on_after_a_restart(tmp_path):
    import mcp

    played, results = tmp_path / "played.jsonl", tmp_path / "results.parquet"
    options = ["mcp", "--suite", "desk-v1", "--model", "agent", "--output", str(played), "--examples", "1"]
    server = mcp.StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *options], env=dict(os.environ))
    text, reward = answer_and_reward()

    async def sit(turn, *more):
        with (tmp_path / "stderr").open("w") as errors:
            async with mcp.Client(mcp.stdio_client(server, errors)) as client:
                asked = [("next_task", {}), ("python", json.loads(turn[0].arguments)), *more]
                return [(await client.call_tool(*call)).content[0].text for call in asked]

    brief, first = asyncio.run(sit(TURNS[0]))
    _, second, _ = asyncio.run(sit(TURNS[1], ("submit", {"answer": text})))
    assert "Call the tool submit" in brief and "last message" not in brief
    assert printed([first, second]) == ["", "kept\n"] and json.loads(second)["calls_left"] == 22
    cli("score", "--dataset", "desk", "--input", played, "--output", results)
    assert f"reward {reward:.4f}" in cli("explain", "--results", results).output


@pytest.mark.skipif(not find_spec("verifiers") or bool(find_spec("verifiers.legacy")), reason="it needs verifiers")
def test_verifiers_with_the_eval_config(tmp_path):
    text, reward = answer_and_reward()
    with chat_server(script.playing(TURNS, text)) as (url, requests):
        (episode,) = vf_eval(tmp_path, url, f"@ {ROOT / 'configs/eval/desk.toml'} -n 1 --env.n 1")
    assert printed(script.tool_replies(requests[-1]["messages"])) == ["", "kept\n"]
    assert outcomes(episode) == [(reward, 0, 2)]


@needs("inspect_ai")
def test_inspect(tmp_path, monkeypatch):
    import inspect_ai

    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "inspect"))
    monkeypatch.setenv("STUB_API_KEY", "none")
    text, reward = answer_and_reward()
    with chat_server(script.playing(TURNS, text)) as (url, requests):
        (log,) = inspect_ai.eval(
            "gate_runner/gate_runner",
            task_args={"examples": 1, "group_size": 1, "dataset": "desk"},
            model="openai-api/stub/model",
            model_base_url=url,
            log_dir=str(tmp_path),
            display="none",
        )
    assert log.status == "success", log.error.message
    assert printed(script.tool_replies(requests[-1]["messages"])) == ["", "kept\n"]
    assert log.samples[0].scores["gate_runner"].metadata["results"][0]["reward"] == reward


@needs("trl")
def test_trl_plays_and_never_scores_a_failure_of_the_sandbox(play, monkeypatch):
    text, reward = answer_and_reward(TRAINING_TASK)
    messages = [*map(as_text, TURNS), text]
    seen, _ = play(messages, benchmark=benchmark_for(dataset="desk"))
    assert [printed(script.tool_replies(chat)) for chat in seen["chats"]] == [["", "kept\n"]] * 2
    assert seen["rewards"] == [reward] * 2

    def fail(*arguments):
        raise SandboxError("the disk is full")

    monkeypatch.setattr(Sandbox, "start", fail)
    with pytest.raises(SandboxError, match="the disk is full"):
        play(messages, benchmark=benchmark_for(dataset="desk"))
