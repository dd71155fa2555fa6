"""One rollout: a task's messages go to the model, and its reply comes back."""

from collections.abc import Mapping, Sequence
from typing import Any

from gate_runner.adapters.openai import ChatModel, Message, text_of
from gate_runner.records.groups import Record
from gate_runner.records.replies import Reply
from gate_runner.sampling.failures import CUT_OFF_FINISH_REASONS, REASONING_FIELDS
from gate_runner.sampling.prompt_length import is_prompt_cut
from gate_runner.sampling.requests import Sampling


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
