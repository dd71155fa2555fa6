"""A model's tool calls are put into the form that a transcript keeps, and into one that servers accept back."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jiter

from gate_runner.tools.session import Message, Session

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def kept_message(message: Mapping[str, Any], turn: int) -> Message:
    """Return the assistant's `message` on this `turn`, with an id of its own for each call, and its arguments as text.

    Members that are not known here stay. Servers keep reasoning, or its signature, under several names, and refuse a
    later turn without it.
    """
    kept = {name: value for name, value in message.items() if value} | {
        "role": "assistant",
        "content": message.get("content"),
    }
    calls = message.get("tool_calls") or []
    ids = {call.get("id") for call in calls if isinstance(call.get("id"), str)} - {""}
    if len(ids) < len(calls):
        # Nine letters and digits, which is all that some chat templates accept.
        calls = [call | {"id": f"c{turn:04d}{place:04d}"} for place, call in enumerate(calls)]
    return kept | ({"tool_calls": [_kept_call(call) for call in calls]} if calls else {})


def _kept_call(call: Message) -> Message:
    arguments = call["function"].get("arguments")
    function = {
        "name": str(call["function"].get("name") or ""),
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
    }
    return call | {"type": "function", "function": function}


def tool_message(call: Message, reply: str) -> Message:
    """Return the message that answers `call` with the tool's `reply`."""
    return {"role": "tool", "tool_call_id": call["id"], "content": reply}


def tool_messages(session: Session, message: Message) -> list[Message]:
    """Run the calls of a kept `message` in the order written, so that chance never decides which runs out of budget."""
    calls = message["tool_calls"]
    return [tool_message(call, session.call(call["function"]["name"], call["function"]["arguments"])) for call in calls]


def sendable_message(message: Message) -> Message:
    """Return a kept `message`, with each malformed call in a well-formed wrapper.

    Servers parse the calls in a chat's history, and refuse the whole request for one that is malformed.
    """
    mended = message | {"tool_calls": [_sendable_call(call) for call in message["tool_calls"]]}
    # A lone surrogate cannot be sent as UTF-8.
    sent: Message = json.loads(json.dumps(mended, ensure_ascii=False).encode(errors="replace"))
    return sent


def _sendable_call(call: Message) -> Message:
    name = call["function"]["name"]
    arguments = call["function"]["arguments"]
    function = {
        "name": name if _TOOL_NAME.fullmatch(name) else "malformed_name",
        "arguments": arguments if _is_object(arguments) else json.dumps({"malformed_arguments": arguments}),
    }
    return call | {"function": function}


def _is_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(jiter.from_json(text.encode(), allow_inf_nan=False), dict)
    return False
