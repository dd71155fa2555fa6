"""Each rollout through an Inspect model has its own seed and cache entry, and never takes a failure for an answer.

Inspect's providers cut the first think block out of a reply, wherever it stands, repair a call's arguments, and turn
some failures into outputs. Only a provider's `generate` still has what the server sent, so it is wrapped. The wrapper
acts on these rollouts alone, and below Inspect's cache, so that no failure is cached.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from json import JSONDecodeError
from typing import Any, NamedTuple
from weakref import WeakSet

import anyio.to_thread
from inspect_ai.model import ChatMessage, ChatMessageTool, GenerateConfig, Model, ModelAPI, ModelOutput
from inspect_ai.tool import ToolInfo

from gate_runner.adapters.common import answer_in
from gate_runner.errors import GateRunnerError, printable
from gate_runner.languages.answers import completion_text
from gate_runner.sampling.failures import (
    DEFAULT_RETRIES,
    ParserError,
    RefusalError,
    RequestError,
    failure_in,
    failure_of,
    retrying,
)
from gate_runner.sampling.reading import serving_fault
from gate_runner.sampling.seeds import with_own_seed
from gate_runner.sampling.unparsed_calls import AnswerTest
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS
from gate_runner.tools.session import Session, max_turns

_SENT_TEXT = "gate_runner_sent_text"
_SENT_ARGUMENTS = "gate_runner_sent_arguments"
_wrapped: "WeakSet[ModelAPI]" = WeakSet()


@dataclass
class _Asking:
    """All the requests of one rollout share this state."""

    seed_name: str
    tools: list[dict[str, Any]]
    is_answer: AnswerTest | None


_current_rollout: ContextVar[_Asking | None] = ContextVar("gate_runner_rollout", default=None)


class Rollout(NamedTuple):
    output: ModelOutput  # Of the last turn.
    failed_calls: int
    messages: list[ChatMessage]
    has_answer: bool

    def text(self, *, as_sent: bool) -> object:
        """Return the answer: with `as_sent` as the server wrote it, and otherwise as Inspect's provider left it."""
        if not self.has_answer:
            return ""
        sent = (self.output.metadata or {}).get(_SENT_TEXT) if as_sent else None
        return completion_text(self.output.message) if sent is None else sent


async def roll_out(
    model: Model, opening: list[ChatMessage], name: str, episode: Session | None, is_answer: AnswerTest
) -> Rollout:
    """Play one rollout. Call it in a task of its own.

    Args:
        model: Inspect's model.
        opening: The messages up to the brief.
        name: What tells this rollout from every other of the run.
        episode: The tools, under rules that have them.
        is_answer: Whether a JSON text is a valid answer. A reply that holds one is never taken for a call.

    Returns:
        The chat and its last output. A server's lasting failure raises `GateRunnerError`.
    """
    _wrap(model.api)
    asking = _Asking(name, episode.tools if episode else [], is_answer)
    _current_rollout.set(asking)
    # A message's metadata is part of the cache's key, and is not sent.
    last = opening[-1].model_copy(update={"metadata": {**(opening[-1].metadata or {}), "rollout": name}})
    messages = [*opening[:-1], last]
    tools = [ToolInfo(**tool["function"]) for tool in asking.tools]
    retries = DEFAULT_RETRIES if model.config.max_retries is None else model.config.max_retries
    failed_calls = 0
    for _ in range(max_turns(episode) if episode else 1):
        try:
            async for attempt in retrying(retries):
                with attempt:
                    output = await model.generate(list(messages), tools)
        except RequestError as error:
            raise GateRunnerError(printable(error.with_remedy)) from None
        failed_calls += attempt.retry_state.attempt_number - 1
        messages.append(output.message)
        if episode is None or not output.message.tool_calls or output.stop_reason in CUT_OFF_FINISH_REASONS:
            break
        messages += await _tool_messages(episode, output)
    return Rollout(output, failed_calls, messages, episode is None or answer_in(output.message) is not None)


async def _tool_messages(episode: Session, output: ModelOutput) -> list[ChatMessageTool]:
    """Return the replies to the calls in `output`.

    Inspect's own executor would answer a malformed call itself, at no cost to the budget, and repair some.
    """
    calls = output.message.tool_calls
    arguments = (output.metadata or {}).get(_SENT_ARGUMENTS) or [call.arguments for call in calls]
    # They run off the event loop, and in order, as each reply states what is left of the budget.
    names = [call.function for call in calls]
    replies = [await anyio.to_thread.run_sync(episode.call, *call) for call in zip(names, arguments, strict=True)]
    return [
        ChatMessageTool(content=reply, tool_call_id=call.id, function=call.function)
        for call, reply in zip(calls, replies, strict=True)
    ]


def _wrap(api: ModelAPI) -> None:
    if api in _wrapped:
        return
    _wrapped.add(api)
    generate = api.generate
    on_response = getattr(api, "on_response", None)

    async def checked_generate(input: list[ChatMessage], tools: Any, tool_choice: Any, config: GenerateConfig) -> Any:
        if (asking := _current_rollout.get()) is None:
            return await generate(input, tools, tool_choice, config)
        seeded = with_own_seed({"seed": config.seed, "extra_body": config.extra_body}, asking.seed_name)
        try:
            returned = await generate(input, tools, tool_choice, config.model_copy(update=seeded))
        except (JSONDecodeError, TypeError) as error:  # How providers trip over an empty body, or one with no choices.
            raise RequestError(f"the server's reply is not a chat completion ({error})") from error
        output, call = returned if isinstance(returned, tuple) else (returned, None)
        if isinstance(output, ModelOutput):
            _check(output, call.response if call else None)
            sent = [{"role": message.role, "content": message.text} for message in input]
            fields = {"tools": asking.tools, "max_tokens": config.max_tokens}
            if fault := serving_fault(_as_body(output), sent, fields, asking.is_answer):
                if isinstance(fault, ParserError):
                    asking.seed_name += ":again"
                raise fault
        return returned

    def checked_on_response(body: dict[str, Any]) -> None:
        """Providers for OpenAI-compatible servers show a body here first, while an error's message is still in it."""
        if on_response:
            on_response(body)
        if _current_rollout.get() is not None and (failure := failure_in(body)):
            raise RequestError(failure)

    api.generate = checked_generate
    if on_response:
        api.on_response = checked_on_response


def _check(output: ModelOutput, body: Any) -> None:
    """Raise unless the output is the model's answer, and keep its text and calls as the server sent them."""
    if output.error or not output.choices:
        raise RequestError(f"the server sent no answer: {output.error or 'its reply has no choices'}")
    tokens = output.usage.output_tokens if output.usage else None
    # A refused request comes back as an output whose text is the server's message.
    if output.stop_reason == "model_length" and not tokens:
        raise RefusalError(
            "the brief and the answer do not fit the model's context: lower --max-tokens, or serve a longer context. "
            f"The server said: {printable(output.completion)}"
        )
    if output.stop_reason == "content_filter" and output.usage is None:
        raise RefusalError(f"the server refused the request: {printable(output.completion)}")
    if not isinstance(body, Mapping) or "choices" not in body:
        finish_reason = None if output.stop_reason == "unknown" else output.stop_reason
        if failure := failure_of(output.message.content or output.message.tool_calls or None, finish_reason, tokens):
            raise RequestError(failure)
    elif failure := failure_in(body):
        raise RequestError(failure)
    else:
        message = body["choices"][0]["message"]
        output.metadata = dict(output.metadata or {})
        if isinstance(message.get("content"), str):
            output.metadata[_SENT_TEXT] = message["content"]
        if calls := message.get("tool_calls"):
            output.metadata[_SENT_ARGUMENTS] = [call["function"].get("arguments") for call in calls]


def _as_body(output: ModelOutput) -> dict[str, Any]:
    """Return what `serving_fault` reads, from any provider. One that parses calls out of the text has the last word."""
    parts = [] if isinstance(output.message.content, str) else output.message.content
    message = {
        "content": (output.metadata or {}).get(_SENT_TEXT, output.message.text),
        "reasoning": "".join(part.reasoning for part in parts if part.type == "reasoning"),
        "tool_calls": output.message.tool_calls,
    }
    body: dict[str, Any] = {"choices": [{"message": message, "finish_reason": output.stop_reason}]}
    if usage := output.usage:
        read = usage.input_tokens + (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
        written = usage.output_tokens + (usage.reasoning_tokens or 0)
        body["usage"] = {"prompt_tokens": read, "completion_tokens": written}
    return body
