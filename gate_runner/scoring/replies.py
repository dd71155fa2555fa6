"""A sampled group records its replies in lists beside `completions`, with an item for each rollout."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

# The reply reached its limit of tokens. That is the model's answer, though an unfinished one.
CUT_OFF_FINISH_REASONS = ("length", "max_tokens", "model_length")


class Reply(NamedTuple):
    """A reply holds one rollout's answer, and what the server said about it. What it did not say is None."""

    completion: str
    finish_reason: str | None = None
    reasoning: str | None = None  # Only what came in a field of its own.
    served_model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None  # With those of the reasoning.
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None  # The part of the prompt that was read from the server's cache.
    cache_write_tokens: int | None = None  # The part that was written to it.
    reasoning_only: bool = False  # The model finished, but all that it wrote is in the reasoning field.
    prompt_cut: bool = False  # The server read only a part of the prompt. Only stored results have such a reply.
    # Only an episode has the rest. Its counts of tokens are sums over its turns.
    transcript: list[dict[str, Any]] | None = None  # The messages after the brief.
    trials_used: int | None = None
    calls_used: int | None = None
    unanswered: bool | None = None  # The model was still calling tools when its turns ran out.


_PLURALS = {name: f"{name}s" for name in ("completion", "finish_reason", "reasoning", "served_model", "transcript")}
# A group's field, for each member of a reply.
REPLY_FIELDS = {name: _PLURALS.get(name, name) for name in Reply._fields}


def reply_lists(replies: Sequence[Reply]) -> dict[str, list[Any]]:
    """Return the fields that a group with these `replies` records, each with an item for each rollout."""
    names = Reply._fields[: Reply._fields.index("transcript")] if replies[0].transcript is None else Reply._fields
    return {REPLY_FIELDS[name]: [getattr(reply, name) for reply in replies] for name in names}


def by_rollout(value: object) -> list[Any]:
    """Return the list in `value`, one of those fields, which Parquet keeps as JSON text, or an empty one if it holds no
    list.
    """
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, list) else []


def count_cut_off(finish_reasons: Iterable[object]) -> int:
    """Return how many of these `finish_reasons` say that a reply reached its limit of tokens."""
    return sum(reason in CUT_OFF_FINISH_REASONS for reason in finish_reasons)


def reply_warnings(
    replies: int, *, cut_off: int, reasoning_only: int, prompt_cut: int, unanswered: int, calls_used: float | None
) -> Iterator[str]:
    """Yield why a score may say more about the way a model was served than about the model.

    Args:
        replies: How many replies there are.
        cut_off, reasoning_only, prompt_cut, unanswered: How many of them have each fault.
        calls_used: The episodes' calls of tools, in all or on average; None where there are no episodes.

    Yields:
        A sentence or two for each fault that occurred.
    """
    if cut_off:
        yield (
            f"{cut_off:,} of {replies:,} replies were cut off at the token limit, and an unfinished answer earns 0. "
            "Raise --max-tokens: reasoning counts against it."
        )
    if reasoning_only:
        yield (
            f"{reasoning_only:,} of {replies:,} replies came only in the reasoning field, so their answers are empty "
            "and earn 0. Check the server's reasoning parser, or raise --max-tokens if the thought is unfinished."
        )
    if prompt_cut:
        yield (
            f"For {prompt_cut:,} of {replies:,} replies, the token count shows that the server cut the prompt. "
            "Raise its context size (Ollama's num_ctx) to hold the brief and --max-tokens."
        )
    if unanswered:
        yield (
            f"In {unanswered:,} of {replies:,} episodes the model was still calling tools when its turns ran out. "
            "Each counts as an invalid answer, and earns 0."
        )
    if calls_used == 0:
        yield "No episode called a tool. If the calls came as plain text, turn on the server's tool-call parser."
