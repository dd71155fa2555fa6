"""In one rollout, a task's messages go to the model, which answers at once or after turns of tool calls."""

import asyncio
from collections.abc import Sequence

from gate_runner.sampling.apis.base import NATIVE_TURN
from gate_runner.sampling.client import ChatModel
from gate_runner.sampling.journal import EpisodeTurns
from gate_runner.sampling.reading import read_reply, serving_fault
from gate_runner.sampling.requests import Sampling
from gate_runner.sampling.tool_calls import kept_message, sendable_message, tool_messages
from gate_runner.sampling.unparsed_calls import AnswerTest
from gate_runner.scoring.records import Record
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS, Reply
from gate_runner.tools.session import Message, Session, max_turns


async def play_rollout(model: ChatModel, sampling: Sampling, task: Record, rollout: int) -> Reply:
    """Ask a question that has no tools.

    Args:
        model: The server.
        sampling: The model's name and the request's fields.
        task: The record with the question.
        rollout: The place in the task's group, from 0.

    Returns:
        The model's reply. Where the server fails, `RequestError` is raised.
    """
    messages = sampling.opening_messages(task)
    return read_reply(await model.complete(sampling.model, messages, sampling.request_fields(task, rollout)))


async def play_episode(
    model: ChatModel,
    sampling: Sampling,
    task: Record,
    rollout: int,
    session: Session,
    steps: EpisodeTurns | None = None,
    is_answer: AnswerTest | None = None,
) -> Reply:
    """Let the model call tools until it answers. A call runs only once its turn has arrived whole.

    Args:
        model, sampling, task, rollout: As for `play_rollout`.
        session: The tools and their budget.
        steps: The turns of an earlier attempt, which are played first, and where new ones are kept, if anywhere.
        is_answer: Whether a JSON text is a valid answer. A reply that holds one is never taken for a call.

    Returns:
        The answer, with the transcript. Where the server fails, `RequestError` is raised.
    """
    sent = sampling.opening_messages(task)
    fields = sampling.request_fields(task, rollout) | {"tools": session.tools}
    transcript: list[Message] = []
    turns: list[Reply] = []
    if steps:
        session.keep_in(steps.folder)
    earlier = iter(steps.earlier if steps else ())
    for turn in range(max_turns(session)):
        # A journal may hold a turn that the server spoilt.
        body = next((kept for kept in earlier if not serving_fault(kept, sent, fields, is_answer)), None)
        if body is None:
            body = await model.complete(sampling.model, sent, fields, is_answer)
            if steps:
                await asyncio.to_thread(steps.add, body)
        turns.append(read_reply(body))
        message = kept_message(body["choices"][0]["message"], turn)
        transcript.append({name: value for name, value in message.items() if name != NATIVE_TURN})
        if "tool_calls" not in message or turns[-1].finish_reason in CUT_OFF_FINISH_REASONS:
            break
        replies = await asyncio.to_thread(tool_messages, session, message)
        transcript += replies
        sent = [*sent, sendable_message(message), *replies]
    return _whole_reply(turns, transcript, session)


def _whole_reply(turns: Sequence[Reply], transcript: list[Message], session: Session) -> Reply:
    last = turns[-1]
    unanswered = transcript[-1]["role"] == "tool"
    # Words that come with a call are no answer.
    has_answer = not unanswered and "tool_calls" not in transcript[-1]
    return last._replace(
        completion=last.completion if has_answer else "",
        prompt_tokens=_total([turn.prompt_tokens for turn in turns]),
        completion_tokens=_total([turn.completion_tokens for turn in turns]),
        reasoning_tokens=_total([turn.reasoning_tokens for turn in turns]),
        cached_tokens=_part([turn.cached_tokens for turn in turns]),
        cache_write_tokens=_part([turn.cache_write_tokens for turn in turns]),
        reasoning_only=last.reasoning_only and has_answer,
        transcript=transcript,
        trials_used=session.trials_used,
        calls_used=session.calls_used,
        unanswered=unanswered,
    )


def _part(counts: Sequence[int | None]) -> int | None:
    """Return the sum of the `counts`, or None if there is none. Servers often leave out a cache's count of 0."""
    return _total([count for count in counts if count is not None] or [None])


def _total(counts: Sequence[int | None]) -> int | None:
    """Return the sum of the `counts`, or None unless every turn was counted."""
    return None if None in counts else sum(filter(None, counts))
