"""One rollout with tools: the model calls them, turn after turn, until it answers."""

import asyncio
from collections.abc import Sequence

from gate_runner.adapters.openai import ChatModel
from gate_runner.records.groups import Record
from gate_runner.records.replies import Reply
from gate_runner.research.episode import Episode, most_turns
from gate_runner.sampling.failures import CUT_OFF_FINISH_REASONS
from gate_runner.sampling.requests import Sampling
from gate_runner.sampling.rollout import read_reply
from gate_runner.sampling.steps import Steps
from gate_runner.sampling.tool_calls import Message, kept_message, sendable, tool_message


async def play_episode(
    model: ChatModel, sampling: Sampling, task: Record, rollout: int, episode: Episode, steps: Steps
) -> Reply:
    """Raises `RequestError` where the server fails. A call runs only once its turn has arrived whole."""
    sent = sampling.opening_messages(task)
    fields = sampling.request_fields(task, rollout) | {"tools": episode.tools}
    transcript: list[Message] = []
    turns: list[Reply] = []
    for turn in range(most_turns(episode)):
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
