"""Chats in which a dataset's reference policy plays training tasks, for supervised training before RL."""

from collections.abc import Iterator
from typing import Any

from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError
from gate_runner.reference import reference_transcript


def warm_start_rows(arena: Arena, examples: int) -> Iterator[dict[str, Any]]:
    """Rows in the conversational format of TRL's `SFTTrainer`. No eval task is ever among them."""
    tools = arena.tools
    for task in arena.tasks("train", examples):
        messages = reference_transcript(arena, task.as_of_index)
        if messages is None:
            raise GateRunnerError(
                f"{arena.dataset.name} has no reference policy under the rules {arena.rules.name}: "
                "use a dataset that has one, such as planted under strict"
            )
        yield {"messages": messages, **({"tools": tools} if tools else {}), "task_id": task.task_id, "info": task.info}
