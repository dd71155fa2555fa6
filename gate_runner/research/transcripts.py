"""A scripted researcher's episode, as the chat that a model would have had."""

import json
from collections.abc import Callable
from typing import Any

from gate_runner.research.episode import Episode

Message = dict[str, Any]
# A tool's name and arguments, to the `results` of its reply. There are none where the call is refused.
Call = Callable[[str, dict[str, Any]], list[dict[str, Any]]]
# From the brief and the tools alone, to an answer.
Researcher = Callable[[str, Call], dict[str, Any]]


def play(episode: Episode, researcher: Researcher) -> list[Message]:
    """The chat in OpenAI's form, from the brief to the answer."""
    messages: list[Message] = [{"role": "user", "content": episode.question}]

    def call(name: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        reply = episode.call(name, arguments)
        # Nine letters and digits, which is all that some chat templates accept.
        call_id = f"call{len(messages) // 2:05d}"
        request = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [request]})
        messages.append({"role": "tool", "tool_call_id": call_id, "name": name, "content": reply})
        results: list[dict[str, Any]] = json.loads(reply).get("results", [])
        return results

    answer = researcher(episode.question, call)
    return [*messages, {"role": "assistant", "content": json.dumps(answer)}]
