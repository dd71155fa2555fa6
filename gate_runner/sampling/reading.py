"""This module reads a chat completion, and finds where the server has spoilt a reply that arrived whole.

A trainer makes no such check. There the policy writes the text, and would learn to shed a bad reward by a fault.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gate_runner.languages.answers import ANSWER_FORMATS, completion_text
from gate_runner.languages.strict_json import read_object
from gate_runner.sampling.failures import (
    REASONING_FIELDS,
    ParserError,
    RefusalError,
    RequestError,
    malformed_call_reason,
)
from gate_runner.sampling.unparsed_calls import AnswerTest, unparsed_call
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS, Reply

if TYPE_CHECKING:
    from gate_runner.scoring.environment import Environment

# Most tokenizers split text into such pieces, and make at least one token of each: words, up to three digits, runs of
# signs, and runs of white space.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}| ?[^\s\w]+\n*|\s+")
# No context is this small, so a lower count is a placeholder, or leaves out what the server had cached.
_MIN_CONTEXT = 128
# How far from a context's size a cut prompt can end, for the tokens that a server keeps or adds.
_CONTEXT_SLACK = 8
# Where some servers count the cached part of a prompt, apart from the rest.
_CACHED_TOKENS = (
    ("usage", "prompt_tokens_details", "cached_tokens"),
    ("usage", "cache_read_input_tokens"),
    ("timings", "cache_n"),
)
_FIX_THE_PARSER = "serve the model with the tool-call parser and the reasoning parser that fit its chat template"


def text_of(message: Mapping[str, Any]) -> Any:
    """Return the content of `message`, with its parts joined. It is text for any reply that `ChatModel` returned."""
    return completion_text({"role": "assistant", "content": message.get("content")}) or ""


def read_reply(body: Mapping[str, Any]) -> Reply:
    """Return the answer in `body`, a chat completion that is no failure, and what the server said about it."""
    choice = body["choices"][0]
    completion = text_of(choice["message"])
    finish_reason = _member(choice, str, "finish_reason")
    reasoning = next(filter(None, (_member(choice, str, "message", name) for name in REASONING_FIELDS)), None)
    read = _member(body, int, "usage", "prompt_tokens")
    written = _member(body, int, "usage", "completion_tokens")
    if read and written is not None:
        # Some servers, such as Gemini's, count the reasoning only in the total.
        written = max(written, (_member(body, int, "usage", "total_tokens") or 0) - read)
    return Reply(
        completion=completion,
        finish_reason=finish_reason,
        reasoning=reasoning,
        served_model=_member(body, str, "model"),
        prompt_tokens=read,
        completion_tokens=written,
        reasoning_tokens=_member(body, int, "usage", "completion_tokens_details", "reasoning_tokens"),
        cached_tokens=_member(body, int, "usage", "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=_member(body, int, "usage", "prompt_tokens_details", "cache_write_tokens"),
        reasoning_only=bool(reasoning) and not completion.strip() and finish_reason not in CUT_OFF_FINISH_REASONS,
        prompt_cut=False,
    )


def answer_test(environment: "Environment") -> AnswerTest:
    """Return a function that says whether a JSON text is a valid answer in `environment`."""
    return lambda text: not isinstance(environment.engine.parse(text), str)


def serving_fault(
    body: Mapping[str, Any],
    messages: Sequence[Mapping[str, Any]],
    fields: Mapping[str, Any],
    is_answer: AnswerTest | None = None,
) -> RequestError | None:
    """Return how the server has spoilt a reply, so that a score would not be the model's.

    Args:
        body: A chat completion in which `failure_in` finds nothing.
        messages: The messages that were sent.
        fields: The rest of the request. Its tools, limit of tokens and response format are read.
        is_answer: Whether a JSON text is a valid answer. A reply that holds one is never taken for a call.

    Returns:
        The error to raise, with its remedy; None if the reply is the model's own, good or bad.
    """
    reply = read_reply(body)
    # A chat template may leave out the model's earlier thoughts, so only the others' words must have been counted.
    prompt = "\n".join(text_of(message) for message in messages if message["role"] != "assistant")
    cached = max(_member(body, int, *path) or 0 for path in _CACHED_TOKENS)
    if is_prompt_cut(prompt, reply.prompt_tokens) and is_prompt_cut(prompt, (reply.prompt_tokens or 0) + cached):
        return RefusalError(
            f"the server cut the prompt: it counted only {reply.prompt_tokens:,} tokens",
            remedy="raise its context size (Ollama's num_ctx), or turn off a prompt cache that it does not count",
        )
    if reply.finish_reason in CUT_OFF_FINISH_REASONS:
        return _early_end(body, reply, fields.get("max_completion_tokens") or fields.get("max_tokens"))
    if body["choices"][0]["message"].get("tool_calls") or malformed_call_reason(body["choices"][0]):
        return None
    return _parser_fault(reply, fields.get("tools") or (), is_answer) or _ignored_schema(reply, fields)


def min_tokens(text: str) -> int:
    """Return about the fewest tokens that a tokenizer makes of `text`."""
    return len(_PIECE.findall(text))


def is_prompt_cut(prompt: str, counted_tokens: int | None) -> bool:
    """Return whether the server's count, `counted_tokens`, shows that it read only a part of `prompt`.

    It does if it is far too low for any tokenizer or, while still low, is the size of a usual context.
    """
    if counted_tokens is None or counted_tokens < _MIN_CONTEXT:
        return False
    nearest_context = 2 ** round(math.log2(counted_tokens))
    fills_context = abs(counted_tokens - nearest_context) <= _CONTEXT_SLACK
    return counted_tokens < min_tokens(prompt) * (1.05 if fills_context else 0.7)


def _early_end(body: Mapping[str, Any], reply: Reply, limit: object) -> RequestError | None:
    """A reply that is cut off well short of the limit has met the end of the context, or a cap of the server's."""
    read = reply.prompt_tokens or 0
    if not isinstance(limit, int) or reply.completion_tokens is None or read < _MIN_CONTEXT:
        return None
    # Some servers leave the reasoning out of `completion_tokens`.
    total = _member(body, int, "usage", "total_tokens")
    written = max(total - read if total else reply.completion_tokens + (reply.reasoning_tokens or 0), 0)
    if max(written, reply.completion_tokens) >= 0.9 * limit:
        return None
    return RefusalError(
        f"the server ended the reply after {written:,} tokens, of the {limit:,} that were allowed",
        remedy="serve the model with a longer context, or lower --max-tokens",
    )


def _parser_fault(
    reply: Reply, tools: Sequence[Mapping[str, Any]], is_answer: AnswerTest | None
) -> RequestError | None:
    earlier, _, last = reply.completion.rpartition("</think>")
    said, _, open_thought = last.partition("<think>")
    thought = open_thought or earlier or reply.reasoning or ""
    is_silent = not said.strip()
    if tool := unparsed_call(thought if is_silent else said, tools, is_answer, is_thought=is_silent):
        place = "reasoning" if is_silent else "text"
        return ParserError(f"the server left a call of {tool} unparsed in the reply's {place}", remedy=_FIX_THE_PARSER)
    # With no sign of an answer or of a malformed call, the parser has swallowed what the model wrote.
    if reply.finish_reason == "tool_calls" and not re.search("[{<]", said):
        return ParserError("the server announced tool calls, and sent none", remedy=_FIX_THE_PARSER)
    # Reasoning that holds no answer would earn 0 in either field, so its score is right.
    if reply.reasoning_only and isinstance(read_object(ANSWER_FORMATS["final"](reply.reasoning or "")), dict):
        return ParserError(
            "the answer came only in the reasoning field",
            remedy="serve the model with the reasoning parser that fits its chat template, or with none",
        )
    return None


def _ignored_schema(reply: Reply, fields: Mapping[str, Any]) -> RequestError | None:
    answer = reply.completion.rpartition("</think>")[2]
    if _member(fields, str, "response_format", "type") != "json_schema" or not answer.strip():
        return None
    try:
        json.loads(answer)
    except (ValueError, RecursionError):
        return RefusalError("the server ignored the schema: its reply is not JSON", remedy="leave out --json-schema")
    return None


def _member(value: Any, kind: type, *path: str) -> Any:
    """Return what is at this path, if it is there and of this kind. Servers leave out what they please."""
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value if type(value) is kind else None
