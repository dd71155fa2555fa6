"""How a dataset's reference policy plays a task, for baselines and for teaching a model the format."""

from typing import Any

from gate_runner.arena import Arena


def reference_transcript(arena: Arena, as_of_index: int) -> list[dict[str, Any]] | None:
    """The chat, from the brief to the answer; None where the dataset has no reference policy under these rules."""
    policy = arena.dataset.reference_policy(arena.rules.language.name)
    if policy is None:
        return None
    question = arena.brief.text(as_of_index)
    return [{"role": "user", "content": question}, {"role": "assistant", "content": policy(question)}]
