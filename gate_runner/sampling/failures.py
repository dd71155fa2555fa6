"""Which replies with status 200 are a server's failure, never to be scored, and asking again."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import anyio

from gate_runner.errors import GateRunnerError, printable

FAILING_FINISH_REASONS = ("error", "abort", "aborted", "insufficient_system_resource")
REASONING_FIELDS = ("reasoning_content", "reasoning")


def failure_in(body: object) -> str | None:
    """Why the decoded body of a chat completion holds no answer from the model; None if it holds one."""
    if not body:
        return "the server's reply is empty"
    if not isinstance(body, Mapping):
        return "the server's reply is not a chat completion"
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], Mapping) else {}
    if error := body.get("error") or choice.get("error"):
        return f"the server sent an error: {error_message(error)}"
    message = choice.get("message")
    if not isinstance(message, Mapping):
        return "the server's reply is not a chat completion"
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not all(map(_is_tool_call, calls)):
        return "the server's reply has tool calls that are not in OpenAI's form"
    if choice.get("finish_reason") == "tool_calls" and not calls and not message.get("content"):
        return "the server announced tool calls, and sent none"
    said = (message.get(name) for name in ("content", *REASONING_FIELDS, "tool_calls", "refusal"))
    content = next(filter(None, said), message.get("content"))
    usage: Any = body.get("usage")
    tokens = usage.get("completion_tokens") if isinstance(usage, Mapping) else None
    return failure_of(content, choice.get("finish_reason"), tokens)


def _is_tool_call(call: object) -> bool:
    return isinstance(call, Mapping) and isinstance(call.get("function"), Mapping)


def failure_of(content: object, finish_reason: object, completion_tokens: object) -> str | None:
    """The same judgement from a reply's parts, for a platform that does not pass the body on."""
    if finish_reason in FAILING_FINISH_REASONS:
        return f"the server failed in mid-reply, with the finish reason {finish_reason}"
    if content is None and completion_tokens == 0:
        return "the server sent no content and no tokens"
    if not content and not finish_reason and not completion_tokens:
        return "the server sent no content and no finish reason"
    return None


def error_message(error: object) -> str:
    """The words of an `error` member, which servers give as text or as an object."""
    return str(error.get("message") or error) if isinstance(error, Mapping) else str(error)


DEFAULT_RETRIES = 5
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30

Reply = TypeVar("Reply")


async def retried(call: Callable[[], Awaitable[Reply]], passing: type[Exception], retries: int) -> tuple[Reply, int]:
    """The call's reply, and how many `passing` failures came before it."""
    failures = 0
    while True:
        try:
            return await call(), failures
        except passing as failure:
            if failures >= retries:
                raise GateRunnerError(printable(f"after {retries} retries, {failure}")) from None
        await anyio.sleep(min(FIRST_WAIT_SECONDS * 2**failures, _LONGEST_WAIT_SECONDS))
        failures += 1
