"""What every adapter does with a research episode."""

from collections.abc import Iterable, Mapping
from typing import Any

import anyio.to_thread

from gate_runner.research.episode import Episode


async def tool_replies(episode: Episode, calls: Iterable[tuple[str, Mapping[str, Any] | str]]) -> list[str]:
    """One message's calls, off the event loop. They run in order, as each reply states what is left of the budget."""
    return [await anyio.to_thread.run_sync(episode.call, name, arguments) for name, arguments in calls]


def answer_in(last_message: Any) -> Any:
    """Words that come with a call are no answer. The message is a mapping, or a platform's object."""
    if isinstance(last_message, Mapping):
        return None if last_message.get("tool_calls") or last_message["role"] != "assistant" else last_message
    return None if last_message.tool_calls else last_message


def budget_used(episode: Episode) -> dict[str, int]:
    return {"trials_used": episode.trials_used, "calls_used": episode.calls_used}
