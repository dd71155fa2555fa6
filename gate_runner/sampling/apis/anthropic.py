"""Anthropic's SDK speaks its Messages API."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from gate_runner.errors import require_extra
from gate_runner.sampling.apis.base import NATIVE_TURN, Api, Body, chat_completion, without_nulls
from gate_runner.sampling.endpoints import Endpoint
from gate_runner.scoring.suites import Suite
from gate_runner.tools.session import Message

require_extra("anthropic", "anthropic")

import anthropic  # noqa: E402

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class AnthropicApi(Api):
    """This speaks Messages. Each request holds the whole chat, with its signed thoughts."""

    status_error = anthropic.APIStatusError
    error = anthropic.APIError
    own_fields = ("system", "tools", "max_completion_tokens")
    default_max_tokens = Suite.max_tokens

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        # The SDK adds /v1 itself. Given a key, it looks for no other credential.
        url = endpoint.base_url.rstrip("/").removesuffix("/v1")
        key = endpoint.api_key or "none"
        self.client = anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0, timeout=None)

    def request(self, messages: Sequence[Message], fields: Mapping[str, Any]) -> Body:
        request = dict(fields)
        if messages[0]["role"] == "system":
            request["system"], messages = messages[0]["content"], messages[1:]
        # The replies to one turn's calls go together, in a message from the user.
        by_role = groupby(messages, lambda message: "assistant" if message["role"] == "assistant" else "user")
        turns: list[Body] = [
            {"role": role, "content": [block for message in own for block in _blocks(message)]} for role, own in by_role
        ]
        # Nothing is cached unasked. The brief serves the task's other rollouts, and the whole chat its next turn.
        for turn in (turns[0], turns[-1]):
            turn["content"][-1]["cache_control"] = {"type": "ephemeral"}
        request["messages"] = turns
        if "tools" in request:
            request["tools"] = [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in (offered["function"] for offered in request["tools"])
            ]
        if schema := request.pop("response_format", None):
            form = {"type": "json_schema", "schema": anthropic.transform_schema(schema["json_schema"]["schema"])}
            request["output_config"] = {**request.get("output_config", {}), "format": form}
        return request

    async def post(self, model: str, request: Body) -> tuple[bytes, Mapping[str, str]]:
        create = self.client.messages.with_raw_response.create
        response = await create(model=model, max_tokens=request["max_tokens"], messages=(), extra_body=request)
        return await response.http_response.aread(), response.headers

    def completion(self, reply: Any) -> Any:
        if not reply or reply.get("error"):
            return reply
        blocks = [without_nulls(block) for block in reply["content"]]
        if (end := reply["stop_reason"]) not in _FINISH_REASONS:
            return {"error": f"the message ended with the stop reason {end}"}
        return chat_completion(
            reply,
            # The server refuses blank text, though it may write some.
            [block for block in blocks if block["type"] != "text" or block["text"].strip()],
            texts=[block["text"] for block in blocks if block["type"] == "text"],
            thoughts=[block["thinking"] for block in blocks if block["type"] == "thinking"],
            calls=[
                block | {"arguments": json.dumps(block["input"])} for block in blocks if block["type"] == "tool_use"
            ],
            end=_FINISH_REASONS[end],
            usage=_usage(reply.get("usage") or {}),
        )


def _blocks(message: Message) -> Iterator[Body]:
    """Yield the blocks of one `message`. A turn's calls are taken from it, as it has mended malformed ones."""
    if message["role"] == "tool":
        yield {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
    elif message["role"] != "assistant":
        yield {"type": "text", "text": message["content"]}
    else:
        calls = (
            {"id": call["id"], "name": call["function"]["name"], "input": json.loads(call["function"]["arguments"])}
            for call in message["tool_calls"]
        )
        yield from (block | next(calls) if block["type"] == "tool_use" else block for block in message[NATIVE_TURN])


def _usage(counts: Body) -> Body:
    """Anthropic's `input_tokens` leaves out what was read from the cache and what was written to it."""
    fresh = counts.get("input_tokens")
    read, written = counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")
    thought = (counts.get("output_tokens_details") or {}).get("thinking_tokens")
    return {
        "prompt_tokens": None if fresh is None else fresh + (read or 0) + (written or 0),
        "completion_tokens": counts.get("output_tokens"),
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "completion_tokens_details": {"reasoning_tokens": thought},
    }
