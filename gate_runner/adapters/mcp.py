"""A suite's tasks, served to any agent over the Model Context Protocol, on the standard streams."""

from gate_runner.errors import GateRunnerError, require_extra

require_extra("mcp", "mcp")

import asyncio
import json
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from gate_runner import __version__
from gate_runner.sampling.agent_run import AgentRun

_INSTRUCTIONS = (
    "You are taking a benchmark of quantitative research. Call next_task, study that market with the other tools, and "
    "call submit. Repeat until no task is left. Each task is a separate market, with a budget of its own."
)
_NEXT_TASK = types.Tool(
    name="next_task",
    description="Get a task's brief. Until you submit, it gives the same task, with your earlier calls. It is free.",
    input_schema={"type": "object", "properties": {}},
)
_SUBMIT = types.Tool(
    name="submit",
    description="Answer the open task, which closes it. The answer is final, valid or not, and no score is shown.",
    input_schema={
        "type": "object",
        "properties": {"answer": {"type": "string", "description": "The JSON object that the brief asks for."}},
        "required": ["answer"],
    },
)


def serve(agent_run: AgentRun) -> None:
    """Until the client closes the input."""

    async def run(server: Server[Any]) -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    # One thread, so that calls run one at a time, in the order in which they came, even if the client cancels some.
    with ThreadPoolExecutor(1) as worker:
        asyncio.run(run(_server(agent_run, worker)))


def _server(agent_run: AgentRun, worker: Executor) -> Server[Any]:
    research_tools = [
        types.Tool(name=function["name"], description=function["description"], input_schema=function["parameters"])
        for function in (tool["function"] for tool in agent_run.tools)
    ]

    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_NEXT_TASK, *research_tools, _SUBMIT])

    async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            texts = await asyncio.wrap_future(worker.submit(_replies, agent_run, request.name, request.arguments or {}))
        except GateRunnerError as error:
            texts = [json.dumps({"error": str(error)})]
        is_error = "error" in json.loads(texts[-1])
        return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)

    return Server(
        "gate-runner", version=__version__, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


def _replies(agent_run: AgentRun, name: str, arguments: Mapping[str, Any]) -> list[str]:
    """The last is always a JSON object."""
    if name == _NEXT_TASK.name:
        return agent_run.next_task()
    if name != _SUBMIT.name:
        return [agent_run.call(name, json.dumps(arguments))]
    answer = arguments.get("answer")
    # Some clients decode an argument that looks like JSON.
    if not isinstance(answer, str | dict):
        raise GateRunnerError("submit takes one argument, answer: the JSON object as text")
    return [agent_run.submit(answer if isinstance(answer, str) else json.dumps(answer))]
