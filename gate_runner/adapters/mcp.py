"""This module serves a suite or a project to any agent, over the Model Context Protocol on the standard streams."""

from gate_runner.errors import GateRunnerError, quoted, require_extra

require_extra("mcp", "mcp")

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from gate_runner import __version__
from gate_runner.desk.brief import IN_THE_LAST_MESSAGE
from gate_runner.sampling.agent_run import AgentRun
from gate_runner.tools.session import Session

# From a tool's name and arguments to the texts of its reply.
Replies = Callable[[str, Mapping[str, Any]], list[str]]

_INSTRUCTIONS = (
    "You are taking a benchmark of quantitative research. Call next_task, study that market with the other tools, and "
    "call submit. Give each of these the handle from next_task, as task. Repeat until no task is left. Each task is a "
    "separate market, with a budget of its own."
)
_PROJECT_INSTRUCTIONS = (
    "This is a research project on a user's market data. Call brief first. Every signal and strategy that you try is "
    "recorded and counted. End by calling propose, unless you find no edge."
)
# The brief is written for a chat, where the last message is the answer.
_IN_A_MESSAGE = "Your last message is your answer: one JSON object and nothing else, with no prose and no code fence."
_BY_SUBMIT = "Call the tool submit with your answer, which is one JSON object. A message is not an answer."
# The handle is optional, as only one task is open at a time.
_HANDLE = {"task": {"type": "string", "description": "The open task's handle, from next_task."}}
# A tool with no annotations counts as one that destroys data and reaches the outside world. These only add to a record.
_RECORDS = types.ToolAnnotations(
    read_only_hint=False, destructive_hint=False, idempotent_hint=False, open_world_hint=False
)
_READS = types.ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False)
_READING_TOOLS = ("brief", "trials")
_NEXT_TASK = types.Tool(
    name="next_task",
    description=(
        "Get a task's brief and handle. Until you submit, it gives the same task, with your earlier calls. It is free."
    ),
    input_schema={"type": "object", "properties": {}},
    annotations=_RECORDS.model_copy(update={"idempotent_hint": True}),
)
_SUBMIT = types.Tool(
    name="submit",
    description="Answer the open task, which closes it. The answer is final, valid or not, and no score is shown.",
    input_schema={
        "type": "object",
        "properties": {
            "answer": {"type": "string", "description": "The JSON object that the brief asks for."},
            **_HANDLE,
        },
        "required": ["answer"],
    },
    annotations=_RECORDS,
)


def serve(agent_run: AgentRun) -> None:
    """Serve a suite's `agent_run`, until the client closes the input."""
    _serve(_INSTRUCTIONS, [_NEXT_TASK, *_as_tools(agent_run.tools, _HANDLE), _SUBMIT], partial(_replies, agent_run))


def serve_project(agent: Session) -> None:
    """Serve an `agent`'s tools for a project, until the client closes the input."""

    def replies(name: str, arguments: Mapping[str, Any]) -> list[str]:
        return [agent.brief() if name == "brief" else agent.call(name, arguments)]

    _serve(_PROJECT_INSTRUCTIONS, _as_tools(agent.tools, {}), replies)


def _as_tools(schemas: Iterable[Mapping[str, Any]], more_arguments: Mapping[str, Any]) -> list[types.Tool]:
    return [
        types.Tool(
            name=tool["name"],
            description=tool["description"],
            input_schema=tool["parameters"] | {"properties": {**tool["parameters"]["properties"], **more_arguments}},
            annotations=_READS if tool["name"] in _READING_TOOLS else _RECORDS,
        )
        for tool in (schema["function"] for schema in schemas)
    ]


def _serve(instructions: str, tools: list[types.Tool], replies: Replies) -> None:
    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        if request.name not in (names := [tool.name for tool in tools]):
            raise MCPError(types.INVALID_PARAMS, f"unknown tool {quoted(request.name)}: use one of {', '.join(names)}")
        try:
            texts = await asyncio.wrap_future(worker.submit(replies, request.name, request.arguments or {}))
        except GateRunnerError as error:
            texts = [json.dumps({"error": str(error)})]
        is_error = texts[-1].startswith("{") and "error" in json.loads(texts[-1])
        return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)

    async def run() -> None:
        handlers: dict[str, Any] = {"on_list_tools": list_tools, "on_call_tool": call_tool}
        server: Server[Any] = Server("gate-runner", version=__version__, instructions=instructions, **handlers)
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    # One thread, so that calls run one at a time, in the order in which they came, even if the client cancels some.
    with ThreadPoolExecutor(1) as worker:
        asyncio.run(run())


def _replies(agent_run: AgentRun, name: str, arguments: Mapping[str, Any]) -> list[str]:
    """Return the texts that answer one call. The last is always a JSON object."""
    if name == _NEXT_TASK.name:
        *briefs, standing = agent_run.next_task()
        return [
            *(
                brief.replace(_IN_A_MESSAGE, _BY_SUBMIT).replace(IN_THE_LAST_MESSAGE, "Call the tool submit with")
                for brief in briefs
            ),
            standing,
        ]
    arguments = dict(arguments)
    handle = arguments.pop("task", None)
    if name != _SUBMIT.name:
        return [agent_run.call(name, json.dumps(arguments), handle)]
    answer = arguments.get("answer")
    # Some clients decode an argument that looks like JSON.
    if not isinstance(answer, str | dict):
        raise GateRunnerError("submit needs the argument answer: the JSON object as text")
    return [agent_run.submit(answer if isinstance(answer, str) else json.dumps(answer), handle)]
