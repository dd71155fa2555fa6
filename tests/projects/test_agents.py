import asyncio
import json
import os
import re

import pytest
from api_servers import api_server
from project_checks import stock_panel, strategy
from research_script import call, playing
from stub_server import chat_reply, chat_server
from support import COMMAND, cli, refusal

from gate_runner import Project
from gate_runner.projects.agents import AgentTools


def asked(agent, name, **arguments):
    return json.loads(agent.call(name, json.dumps(arguments)))


def test_a_budget_outlasts_a_restart_and_spares_repeats_and_mistakes(project):
    def agent():
        return AgentTools(Project.open(project.folder, author="agent", budget=3))

    reply = asked(agent(), "study", signals=["returns", "returns +", 5, "1", "(returns)"])
    assert ["error" in result for result in reply["results"]] == [False, True, True, True, False]
    assert reply["results"][0] == reply["results"][4] and reply["trials_left"] == 2
    three = [strategy(signal) for signal in ("close", "volume", "returns")]
    assert asked(agent(), "backtest", strategies=three) == {"error": "that is 3 new trials, and 2 of 3 are left"}
    reply = asked(agent(), "backtest", strategies=[three[0], {}, json.dumps(three[1])])
    assert [result.get("trial") for result in reply["results"]] == [2, None, 3] and reply["trials_left"] == 0
    assert asked(agent(), "backtest", strategies=three[:1])["results"] == reply["results"][:1]
    assert reply["results"][0]["sharpe"] == round(project.trials()["sharpe"][1].as_py(), 2)
    assert [trial["trial"] for trial in asked(agent(), "trials", order="latest", limit=2)["trials"]] == [3, 2]


def test_an_agents_text_is_never_a_path_and_it_cannot_confirm(project, tmp_path, unchanged):
    path = tmp_path / "s.json"
    path.write_text(json.dumps(strategy("close")))
    stock_panel().select("date", "symbol", value="close").write_csv(tmp_path / "v.csv")
    agent = AgentTools(project)
    replies = [
        asked(agent, "study", signals=[str(tmp_path / "v.csv")])["results"][0],
        asked(agent, "backtest", strategies=[str(path)])["results"][0],
        asked(agent, "backtest", strategies=str(path)),
        asked(agent, "propose", strategy=str(path), expected_sharpe=1),
        asked(agent, "propose", strategy=strategy("close"), expected_sharpe=5),
        asked(agent, "study", signals=["close"], lag=0),
        asked(agent, "study", signals=["close"] * 65),
        asked(agent, "study", signals=["close"], note=[1]),
        asked(agent, "trials", limit=10**6),
        asked(agent, "confirm", strategy=strategy("close"), claim=1),
        json.loads(agent.call("study", '{"signals": ["close"')),
    ]
    assert all("error" in reply for reply in replies)
    status = project.status()
    assert (status.trials, len(status.proposals), len(status.looks)) == (0, 0, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_blind_hides_dates_symbols_and_others_words(tmp_path):
    project = Project.create(tmp_path / "p", stock_panel(), against="S01", cash="USD")
    project.study({"S02 in 2012": stock_panel().select("date", "symbol", value="volume")}, note="S03 fell in 2013")
    project.backtest({"S04": strategy("close")}, note="Mining")
    for blind in (False, True):
        agent = AgentTools(Project.open(project.folder, author="agent"), blind)
        shown = agent.brief() + agent.call("study", {"signals": ["returns"]}) + agent.call("trials", {})
        assert bool(re.search(r"\b201\d\b|S0\d|Mining|USD", shown)) != blind


def test_an_agent_proposes_over_mcp_and_its_owner_confirms(project, tmp_path):
    mcp = pytest.importorskip("mcp", reason="the mcp extra is not installed")
    arguments = [*COMMAND[1:], "mcp", "--project", str(project.folder), "--trials", "2", "--model", "bot"]
    server = mcp.StdioServerParameters(command=COMMAND[0], args=arguments, env=dict(os.environ))
    (project.folder / "sealed.parquet").rename(tmp_path / "away.parquet")

    async def work():
        with (tmp_path / "stderr").open("w") as errors:
            async with mcp.Client(mcp.stdio_client(server, errors)) as client:
                tools = (await client.list_tools()).tools
                assert [tool.name for tool in tools] == ["brief", "study", "backtest", "trials", "propose"]
                assert [tool.name for tool in tools if tool.annotations.read_only_hint] == ["brief", "trials"]
                assert "call propose" in (await client.call_tool("brief")).content[0].text
                assert not (await client.call_tool("backtest", {"strategies": [strategy("close")]})).is_error
                assert (await client.call_tool("study", {"signals": ["close", "volume"]})).is_error
                await client.call_tool(
                    "propose", {"strategy": strategy("close"), "expected_sharpe": 0.3, "note": "size"}
                )

    asyncio.run(work())
    assert project.status().proposals.select(["author", "note"]).to_pylist() == [{"author": "bot", "note": "size"}]
    assert project.confirm(proposal=1, sealed_path=tmp_path / "away.parquet").claim == 0.3
    assert "do not apply" in refusal("mcp", "--project", project.folder, "--suite", "lab-v1")


def test_a_model_works_through_a_server(project):
    turns = [
        [call("study", signals=["returns", "volume"])],
        [call("backtest", strategies=[strategy("close"), strategy("volume")]), call("trials")],
        [call("propose", strategy=strategy("volume"), expected_sharpe=0.2)],
    ]
    options = ("project", "run", project.folder, "--model", "m", "--trials", 3, "--base-url")
    with chat_server(playing(turns, "Done.\x1b")) as (url, requests):
        shown = cli(*options, url).output
    assert "> Done.\\x1b" in shown and "m has made 2 of its 3 trials" in shown and "Proposals" in shown
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["study", "backtest", "trials", "propose"]
    assert "1 of 3 are left" in requests[2]["messages"][-2]["content"]
    unparsed = '<tool_call>{"name": "study", "arguments": {"signals": ["close"]}}</tool_call>'
    with chat_server(lambda *_: chat_reply(unparsed)) as (url, _):
        assert "pars" in refusal(*options, url, "--retries", 0)
    assert project.status().trials == 2


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_a_model_works_in_a_project_through_its_makers_api(project, api):
    with api_server(api, playing([[call("study", signals=["close"])]], "Done.")) as (url, _):
        options = ("--model", "m", "--trials", 3, "--base-url", url, "--api", api)
        shown = cli("project", "run", project.folder, *options).output
    assert "m has made 1 of its 3 trials" in shown and "5,400 prompt tokens, of which 2,000 were cached" in shown
