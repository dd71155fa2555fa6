"""Loopback servers for each API, which play a script that is written for Chat Completions.

Each request must pass the SDK's type of a request, and each reply with a message its type of a reply.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise

from pydantic import TypeAdapter
from stub_server import chat_server

APIS = ("chat", "responses", "anthropic")
# Of each prompt.
CACHED, WRITTEN = 1_000, 200


def chat_body(body, number):
    usage = body["usage"]
    details = {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN}
    total = usage["prompt_tokens"] + usage["completion_tokens"]
    return body | {"usage": usage | {"total_tokens": total, "prompt_tokens_details": details}}


def responses_body(body, number):
    (choice,) = body["choices"]
    message, end = choice["message"], choice["finish_reason"]
    output = []
    if thought := message.get("reasoning"):
        summary = [{"type": "summary_text", "text": thought}]
        sealed = {"encrypted_content": f"sealed {number}", "status": None}
        output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary, **sealed})
    if message["content"] is not None:
        output.append(responses_message(message["content"]))
    for call in message.get("tool_calls", ()):
        output.append({"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"], **call["function"]})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(end)
    read, written = body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]
    return {
        **{"id": f"resp_{number}", "object": "response", "created_at": 0, "model": body["model"], "output": output},
        **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None},
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "usage": {
            **{"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def responses_message(text, phase=None):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "completed",
        "content": content,
        "phase": phase,
    }


def anthropic_body(body, number):
    (choice,) = body["choices"]
    message = choice["message"]
    content = []
    if thought := message.get("reasoning"):
        content.append({"type": "thinking", "thinking": thought, "signature": f"sealed {number}"})
    if message["content"] is not None:
        content.append({"type": "text", "text": message["content"], "citations": None})
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    ends = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
    return {
        **{"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"], "content": content},
        "stop_reason": ends[choice["finish_reason"]],
        "usage": {
            "input_tokens": body["usage"]["prompt_tokens"] - CACHED - WRITTEN,
            "output_tokens": body["usage"]["completion_tokens"],
            "cache_read_input_tokens": CACHED,
            "cache_creation_input_tokens": WRITTEN,
        },
    }


@cache
def forms(api):
    """The path, the writer of a reply, and the SDK's types of a request and of a reply."""
    if api == "anthropic":
        from anthropic.types import Message
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

        return "/v1/messages", anthropic_body, TypeAdapter(MessageCreateParamsNonStreaming), Message
    if api == "responses":
        from openai.types.responses import Response
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

        return "/v1/responses", responses_body, TypeAdapter(ResponseCreateParamsNonStreaming), Response
    from openai.types.chat import ChatCompletion
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    return "/v1/chat/completions", chat_body, TypeAdapter(CompletionCreateParamsNonStreaming), ChatCompletion


def walk(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict | list | Iterator):
        for member in value.values() if isinstance(value, dict) else value:
            walk(member)


def turns_played(request):
    if "messages" in request:
        return sum(message["role"] == "assistant" for message in request["messages"])
    kinds = [item.get("type") for item in request["input"]]
    return sum(kind == "function_call_output" != before for before, kind in pairwise(kinds))


@contextmanager
def api_server(api, answer, edit=lambda body: body):
    """`answer` is as for `chat_server`, but sees only how many turns were played. `edit` may change each reply."""
    path, write, request_type, reply_type = forms(api)
    sent = []

    def translated(number, request):
        reply = answer(number, {"messages": [{"role": "assistant"}] * turns_played(request)})
        if reply and isinstance(reply[1], dict) and reply[1].get("choices"):
            sent.append(edit(write(reply[1], number)))
            return reply[0], sent[-1]
        return reply

    with chat_server(translated, path) as (url, requests):
        yield url, requests
    for request in requests:
        checked = request_type.validate_python(request)
        assert request.keys() - checked.keys() == {"authorization"}
        walk(checked)
    for body in sent:
        reply_type.model_validate(body)
