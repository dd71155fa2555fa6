import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager

import pytest
from research_script import ANSWER, GOOD, MALFORMED, SETTINGS, TURNS, UNKNOWN_TOOL, call, expected, tool_replies
from support import COMMAND, benchmark_for, cli, read_jsonl, refusal, write_jsonl

from gate_runner.analysis import report
from gate_runner.errors import GateRunnerError
from gate_runner.sampling.agent_run import open_agent_run
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.suites import SUITES, Suite

mcp = pytest.importorskip("mcp", reason="the mcp extra is not installed")

FIRST_TASK = 2_000_000
SCORE = ("score", "--dataset", "lab", "--rules", "research", "--answer-format", "final")
# The protocol cannot carry arguments that are not JSON, and itself refuses an unknown tool.
SENDABLE_TURNS = [[call("study", signal="x3")] if turn in (MALFORMED, UNKNOWN_TOOL) else turn for turn in TURNS]
RECORDING_ITS_ID = "import os, sys; open(sys.argv[1], 'w').write(str(os.getpid())); os.execv(sys.argv[2], sys.argv[2:])"


def options(output, model="agent", examples=1):
    return ["mcp", "--suite", "lab-v1", "--model", model, "--output", str(output), "--examples", str(examples)]


@asynccontextmanager
async def connected(folder, mode):
    arguments = ["-c", RECORDING_ITS_ID, str(folder / "pid"), *COMMAND, *options(folder / "out.jsonl")]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with (folder / "stderr").open("a") as errors:
        async with mcp.Client(mcp.stdio_client(server, errors), mode=mode) as client:
            yield client


@pytest.fixture(scope="module")
def environment():
    return Environment(SUITES["lab-v1"].settings)


@pytest.mark.skipif(os.name != "posix", reason="it kills the server with a signal")
def test_an_agent_plays_the_script_as_an_episode_does_though_the_server_is_killed(tmp_path):
    benchmark = benchmark_for(**SETTINGS)
    script = expected(benchmark, FIRST_TASK, SENDABLE_TURNS)
    seen = []
    replies = []

    async def ask(client, name, arguments=None):
        result = await client.call_tool(name, arguments)
        seen.append(result.model_dump_json())
        return result

    async def play(client, turns, **handle):
        for turn in turns:
            results = await asyncio.gather(*(ask(client, name, json.loads(text) | handle) for name, text in turn))
            replies.extend(result.content[0].text for result in results)

    async def assert_unknown(client):
        with pytest.raises(mcp.MCPError, match="unknown tool 'peek'") as refused:
            await client.call_tool("peek")
        assert refused.value.code == -32602

    def kill():
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    async def sit():
        async with connected(tmp_path, "legacy") as client:
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == ["next_task", "study", "backtest", "submit"]
            hints = [tool.annotations for tool in tools]
            assert {(hint.read_only_hint, hint.destructive_hint, hint.open_world_hint) for hint in hints} == {
                (False,) * 3
            }
            assert [hint.idempotent_hint for hint in hints] == [True, False, False, False]
            assert all(tool.input_schema["properties"].pop("task") for tool in tools[1:])
            assert tools[1].input_schema == benchmark.episode(FIRST_TASK).tools[0]["function"]["parameters"]
            assert (await ask(client, "study", {"signals": ["x1"]})).is_error
            brief, opened = (part.text for part in (await ask(client, "next_task")).content)
            handle = json.loads(opened)["task"]
            await assert_unknown(client)
            assert "Call the tool submit" in brief and "last message" not in brief
            assert brief.split("## Answer")[0] == benchmark.episode(FIRST_TASK).question.split("## Answer")[0]
            await play(client, SENDABLE_TURNS[:3])
            assert "another run" in refusal(*options(tmp_path / "out.jsonl"))
            kill()
        async with connected(tmp_path, "auto") as client:
            standing = json.loads((await ask(client, "next_task")).content[1].text)
            assert [earlier["reply"] for earlier in standing["earlier_calls"]] == replies
            assert standing["task"] == handle
            await assert_unknown(client)
            assert (await ask(client, "study", {"signals": ["x1"], "task": "another"})).is_error
            await play(client, SENDABLE_TURNS[3:], task=handle)
            assert (await ask(client, "submit", json.loads(ANSWER))).is_error
            receipt = await ask(client, "submit", {"answer": json.loads(ANSWER)})
            assert json.loads(receipt.content[0].text) == {"recorded": True, "tasks_left": 0}
            assert (await ask(client, "submit", {"answer": "{}"})).is_error
            assert json.loads((await ask(client, "next_task")).content[0].text) == {"tasks_left": 0}
            kill()

    asyncio.run(sit())
    assert replies == script.replies
    shown = "".join(seen) + (tmp_path / "stderr").read_text()
    assert not re.search(f"seed|as_of|eval-0|{FIRST_TASK}|{benchmark.identity['data_hash']}|graded_sharpe", shown)
    cli(*SCORE, "--input", tmp_path / "out.jsonl", "--output", tmp_path / "results.jsonl")
    (group,) = read_jsonl(tmp_path / "results.jsonl")
    assert (group["results"][0]["reward"], *group["trials_used"], *group["calls_used"]) == (script.reward, *script[1:3])
    assert tool_replies(group["transcripts"][0]) == script.replies[: script.calls_used]
    assert not any("edited" in warning for warning in report(tmp_path / "results.jsonl").warnings)


def test_a_restart_gives_no_other_task_and_no_new_budget(tmp_path, environment):
    replies = []
    for _ in range(4):
        with open_agent_run(environment, "lab-v1", 400, "agent", tmp_path / "out.jsonl") as agent_run:
            agent_run.next_task()
            replies.append(json.loads(agent_run.call(*GOOD[0])))
    assert [reply["trials_left"] for reply in replies] == [61, 58, 55, 52]
    assert all(reply["results"] == replies[0]["results"] for reply in replies)


def test_an_answer_that_is_sent_twice_does_not_close_the_next_task(tmp_path, environment):
    with open_agent_run(environment, "lab-v1", 2, "agent", tmp_path / "out.jsonl") as agent_run:
        handle = json.loads(agent_run.next_task()[1])["task"]
        agent_run.submit(ANSWER, handle)
        assert json.loads(agent_run.next_task()[1])["task"] != handle
        with pytest.raises(GateRunnerError, match="answered or unknown"):
            agent_run.submit(ANSWER, handle)
        assert agent_run.tasks_left == 1


def test_steps_that_were_kept_without_a_handle_resume(tmp_path, environment):
    with open_agent_run(environment, "lab-v1", 400, "agent", tmp_path / "out.jsonl") as agent_run:
        agent_run.next_task()
        agent_run.call("study", "{}")
    steps = read_jsonl(tmp_path / "out.jsonl.steps")
    write_jsonl(
        tmp_path / "out.jsonl.steps", [{name: step[name] for name in step.keys() - {"handle"}} for step in steps]
    )
    with open_agent_run(environment, "lab-v1", 400, "agent", tmp_path / "out.jsonl") as agent_run:
        handle = json.loads(agent_run.next_task()[1])["task"]
        assert json.loads(agent_run.call("study", "{}", handle))["calls_left"] == 10


def test_the_order_of_tasks_does_not_tell_which_market_is_open(tmp_path, environment):
    for number in range(6):
        with open_agent_run(environment, "lab-v1", 400, "agent", tmp_path / f"{number}.jsonl") as agent_run:
            agent_run.next_task()
    assert len({read_jsonl(path)[0]["info"]["as_of_index"] for path in tmp_path.glob("*.steps")}) > 1


def test_a_whole_sitting_is_a_whole_run_and_an_invalid_answer_is_final(tmp_path, environment, monkeypatch):
    monkeypatch.setitem(SUITES, "lab-v1", Suite(SUITES["lab-v1"].settings, 3, 1, 16_384))
    output = tmp_path / "out.jsonl"
    for examples, answer in ((1, "no JSON"), (3, '{"abstain": true}'), (3, '{"abstain": true}')):
        with open_agent_run(environment, "lab-v1", examples, "agent", output) as agent_run:
            agent_run.next_task()
            with pytest.raises(GateRunnerError, match="longer than"):
                agent_run.submit(" " * 1_000_001)
            assert json.loads(agent_run.submit(answer))["recorded"]
    assert [group["task_id"] for group in read_jsonl(output)] == [f"eval-00000{number}" for number in range(3)]
    assert not list(tmp_path.glob("*.steps"))
    cli(*SCORE, "--input", output, "--output", tmp_path / "results.jsonl")
    (row,) = report(tmp_path / "results.jsonl").models.to_pylist()
    assert (row["partial"], row["reward"]) == (False, pytest.approx(0.2 / 3)) and "interface mcp" in row["sampling"]

    before = output.read_bytes()
    monkeypatch.setenv("SECRET", "a secret of enough length")
    assert "another model" in refusal(*options(output, "other", 3))
    assert "another has_secret" in refusal(*options(output, examples=3), "--secret-var", "SECRET")
    assert "raise --examples" in refusal(*options(output))
    assert "holds scores" in refusal(*options(tmp_path / "results.jsonl", examples=3))
    assert ".jsonl" in refusal(*options(tmp_path / "out.parquet"))
    assert "no tools" in refusal(*options(output), "--suite", "planted-v1")
    assert output.read_bytes() == before
