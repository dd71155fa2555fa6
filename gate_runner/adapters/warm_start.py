"""A dataset's reference policy plays training tasks, which gives chats for supervised training before RL."""

import json
from collections.abc import Iterator
from typing import Any

from gate_runner.errors import GateRunnerError
from gate_runner.scoring.environment import Environment, reference_transcript
from gate_runner.tools.session import Message


def warm_start_rows(environment: Environment, examples: int) -> Iterator[dict[str, Any]]:
    """Yield rows in the conversational format of TRL's `SFTTrainer`. No eval task is ever among them."""
    tools = environment.tools
    for task in environment.tasks("train", examples):
        messages = reference_transcript(environment, task.as_of_index)
        if messages is None:
            raise GateRunnerError(
                f"{environment.dataset.name} has no reference policy under the rules {environment.rules.name}: "
                "use a dataset that has one, such as planted under strict, or lab under research"
            )
        chat = list(map(message_for_templates, messages))
        yield {"messages": chat, **({"tools": tools} if tools else {}), "task_id": task.task_id, "info": task.info}


def message_for_templates(message: Message) -> Message:
    """Return the `message` with each call's arguments as an object, as chat templates take them.

    Given OpenAI's text, some fail and others quote it.
    """
    if "tool_calls" not in message:
        return message
    calls = [
        call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}
