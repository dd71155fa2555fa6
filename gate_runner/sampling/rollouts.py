"""One rollout: a task's messages go to the model, which answers at once or after turns of tool calls."""

import asyncio
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gate_runner.research.episode import Episode, max_turns
from gate_runner.sampling.client import ChatModel, text_of
from gate_runner.sampling.failures import REASONING_FIELDS
from gate_runner.sampling.journal import Steps
from gate_runner.sampling.requests import Sampling
from gate_runner.sampling.tool_calls import Message, kept_message, sendable, tool_message
from gate_runner.scoring.records import Record
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS, Reply

# Most tokenizers split text into such pieces, and make at least one token of each: words, up to three digits, runs of
# signs, and runs of white space.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}| ?[^\s\w]+\n*|\s+")
# No context is this small, so a lower count is a placeholder, or leaves out what the server had cached.
_MIN_CONTEXT = 128
# How far from a context's size a cut prompt can end, for the tokens that a server keeps or adds.
_CONTEXT_SLACK = 8


def min_tokens(text: str) -> int:
    return len(_PIECE.findall(text))


def is_prompt_cut(prompt: str, counted_tokens: int | None) -> bool:
    """Whether the count is far too low for any tokenizer or, while still low, is the size of a usual context."""
    if counted_tokens is None or counted_tokens < _MIN_CONTEXT:
        return False
    nearest_context = 2 ** round(math.log2(counted_tokens))
    fills_context = abs(counted_tokens - nearest_context) <= _CONTEXT_SLACK
    return counted_tokens < min_tokens(prompt) * (1.1 if fills_context else 0.7)


async def play_rollout(model: ChatModel, sampling: Sampling, task: Record, rollout: int) -> Reply:
    """Raises `RequestError` where the server fails."""
    messages = sampling.opening_messages(task)
    body = await model.complete(sampling.model, messages, sampling.request_fields(task, rollout))
    return read_reply(body, messages)


def read_reply(body: Mapping[str, Any], sent: Sequence[Message]) -> Reply:
    choice = body["choices"][0]
    completion = text_of(choice["message"])
    finish_reason = _member(choice, str, "finish_reason")
    reasoning = next(filter(None, (_member(choice, str, "message", name) for name in REASONING_FIELDS)), None)
    prompt_tokens = _member(body, int, "usage", "prompt_tokens")
    # A chat template may leave out the model's earlier thoughts, so only the others' words must have been counted.
    prompt = "\n".join(text_of(message) for message in sent if message["role"] != "assistant")
    return Reply(
        completion=completion,
        finish_reason=finish_reason,
        reasoning=reasoning,
        served_model=_member(body, str, "model"),
        prompt_tokens=prompt_tokens,
        completion_tokens=_member(body, int, "usage", "completion_tokens"),
        reasoning_tokens=_member(body, int, "usage", "completion_tokens_details", "reasoning_tokens"),
        reasoning_only=bool(reasoning) and not completion.strip() and finish_reason not in CUT_OFF_FINISH_REASONS,
        prompt_cut=is_prompt_cut(prompt, prompt_tokens),
    )


def _member(value: Any, kind: type, *path: str) -> Any:
    """What is at this path, if it is there and of this kind. Servers leave out what they please."""
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value if type(value) is kind else None


async def play_episode(
    model: ChatModel, sampling: Sampling, task: Record, rollout: int, episode: Episode, steps: Steps
) -> Reply:
    """Raises `RequestError` where the server fails. A call runs only once its turn has arrived whole."""
    sent = sampling.opening_messages(task)
    fields = sampling.request_fields(task, rollout) | {"tools": episode.tools}
    transcript: list[Message] = []
    turns: list[Reply] = []
    for turn in range(max_turns(episode)):
        if turn < len(steps.earlier):
            body = steps.earlier[turn]
        else:
            body = await model.complete(sampling.model, sent, fields)
            await asyncio.to_thread(steps.add, body)
        turns.append(read_reply(body, sent))
        message = kept_message(body["choices"][0]["message"], turn)
        transcript.append(message)
        if "tool_calls" not in message or turns[-1].finish_reason in CUT_OFF_FINISH_REASONS:
            break
        replies = await asyncio.to_thread(_replies, episode, message["tool_calls"])
        transcript += replies
        sent = [*sent, sendable(message), *replies]
    return _whole_reply(turns, transcript, episode)


def _replies(episode: Episode, calls: Sequence[Message]) -> list[Message]:
    """In the order written, so that it is never chance which of a turn's calls runs out of budget."""
    return [tool_message(call, episode.call(call["function"]["name"], call["function"]["arguments"])) for call in calls]


def _whole_reply(turns: Sequence[Reply], transcript: list[Message], episode: Episode) -> Reply:
    last = turns[-1]
    unanswered = transcript[-1]["role"] == "tool"
    # Words that come with a call are no answer.
    has_answer = not unanswered and "tool_calls" not in transcript[-1]
    return last._replace(
        completion=last.completion if has_answer else "",
        prompt_tokens=_total([turn.prompt_tokens for turn in turns]),
        completion_tokens=_total([turn.completion_tokens for turn in turns]),
        reasoning_tokens=_total([turn.reasoning_tokens for turn in turns]),
        reasoning_only=last.reasoning_only and has_answer,
        prompt_cut=any(turn.prompt_cut for turn in turns),
        transcript=transcript,
        trials_used=episode.trials_used,
        calls_used=episode.calls_used,
        unanswered=unanswered,
    )


def _total(counts: Sequence[int | None]) -> int | None:
    """Unknown unless every turn was counted."""
    return None if None in counts else sum(filter(None, counts))
