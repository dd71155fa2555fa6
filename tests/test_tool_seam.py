"""A tool is one declaration, which episodes and projects play alike, and which reaches nothing released."""

import asyncio
import json
import pickle
from dataclasses import replace

import pytest
from project_checks import stock_panel
from stub_server import chat_reply

from gate_runner import GateRunnerBenchmark, Project
from gate_runner.analysis.replay import replay
from gate_runner.benchmark import environment_of
from gate_runner.languages.factor.portfolios import Portfolios, PortfolioStep, TopK
from gate_runner.projects.agents import PROJECT_TOOLS, AgentTools
from gate_runner.projects.model_run import run_model
from gate_runner.sampling.requests import Sampling
from gate_runner.scoring.rules import RULE_SETS
from gate_runner.tools.tool import Tool

TASK = 2_000_000
RESEARCH = RULE_SETS["research"]
SHAPE = Tool(
    "shape",
    "Count a field's rows.",
    lambda session, field: {"rows": len(session.fields.grid(field))},
    lambda portfolios: {"field": {"type": "string", "description": "Its name."}},
    required=("field",),
)


def episode_under(monkeypatch, **changes):
    monkeypatch.setitem(RULE_SETS, "toy", replace(RESEARCH, name="toy", **changes))
    return GateRunnerBenchmark(dataset="lab", rules="toy").episode(TASK)


def asked(session, name, **arguments):
    return json.loads(session.call(name, json.dumps(arguments)))


@pytest.fixture
def project(tmp_path):
    return Project.open(Project.create(tmp_path / "p", stock_panel()).folder, author="agent", budget=3)


def test_a_tool_that_takes_no_list_plays_in_an_episode(monkeypatch):
    dear = replace(SHAPE, name="dear", charge=lambda session, field: 40)
    episode = episode_under(monkeypatch, tools=(*RESEARCH.tools, SHAPE, dear))
    assert "- shape(field): Count a field's rows." in episode.question
    reply = asked(episode, "shape", field="close")
    assert f"{reply.pop('rows')} rows of history" in episode.question
    assert reply == {"trials_left": 64, "calls_left": 11}
    assert asked(episode, "shape")["error"] == "shape needs the argument field"
    assert asked(episode, "shape", field="close", end=5)["error"] == "unknown argument 'end': shape takes field"
    assert asked(episode, "dear", field="close")["trials_left"] == 24
    assert asked(episode, "dear", field="close")["error"] == "that is 40 trials, and 24 are left: ask for fewer"
    assert (episode.trials_used, episode.calls_used) == (40, 5)

    chat = [
        {"role": "assistant", "tool_calls": [{"function": {"name": "shape", "arguments": '{"field": "close"}'}}]},
        {"role": "tool", "content": ""},
    ]
    toy = environment_of(GateRunnerBenchmark(dataset="lab", rules="toy"))
    assert replay(toy, TASK, chat, {}).trials["tool"].to_pylist() == ["shape"]

    released = GateRunnerBenchmark(dataset="lab").episode(TASK)
    assert "shape" not in released.question and released.tools == episode.tools[:2]


def test_the_same_tool_plays_in_a_project_and_sees_only_its_open_rows(project):
    dear = replace(SHAPE, name="dear", charge=lambda session, field: 4)
    agent = AgentTools(project, tools=(*PROJECT_TOOLS, SHAPE, dear))
    assert asked(agent, "dear", field="close") == {"error": "that is 4 trials, and 3 are left: ask for fewer"}
    assert "must be one of" in asked(AgentTools(project), "shape", field="close")["error"]

    class Model:
        async def complete(self, model, messages, fields, is_answer):
            assert [tool["function"]["name"] for tool in fields["tools"]][-2:] == ["shape", "dear"]
            _, body = chat_reply(messages[-1]["content"])
            if len(messages) == 1:
                function = {"name": "shape", "arguments": '{"field": "close"}'}
                body["choices"][0]["message"] = {"role": "assistant", "tool_calls": [{"function": function}]}
            return body

        async def close(self):
            pass

    reply = asyncio.run(run_model(Model(), Sampling("toy", 1, {}, json_schema=False), agent))
    assert json.loads(reply.completion) == {"rows": len(project.market.dates), "trials_left": 3}
    assert (reply.trials_used, reply.calls_used) == (0, 1)


def test_a_strategys_schema_follows_the_rule_sets_portfolios(monkeypatch):
    class Cap(PortfolioStep):
        cap: float | None = None

    episode = episode_under(monkeypatch, language=replace(RESEARCH.language, portfolios=Portfolios((TopK,), (Cap,))))
    strategy = episode.tools[1]["function"]["parameters"]["properties"]["strategies"]["items"]
    portfolio = strategy["properties"]["portfolio"]["properties"]
    assert portfolio["method"]["enum"] == ["top_k"] and portfolio["cap"] == {"type": "number"}


def test_released_tools_can_be_sent_to_another_process():
    tools = (*RESEARCH.tools, *RESEARCH.detailed_tools)
    portfolios = RESEARCH.language.portfolios
    copies = pickle.loads(pickle.dumps(tools))
    assert [tool.schema(portfolios) for tool in copies] == [tool.schema(portfolios) for tool in tools]
