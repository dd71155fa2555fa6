"""How a dataset's reference policy plays a task, for baselines and for teaching a model the format."""

from gate_runner.arena import Arena
from gate_runner.research.researchers import reference_researcher
from gate_runner.research.transcripts import Message, play


def reference_transcript(arena: Arena, as_of_index: int) -> list[Message] | None:
    """The chat, from the brief to the answer; None where the dataset has no reference policy under these rules."""
    if arena.tools:
        return play(arena.episode(as_of_index), reference_researcher)
    policy = arena.dataset.reference_policy(arena.rules.language.name)
    if policy is None:
        return None
    question = arena.brief.text(as_of_index)
    return [{"role": "user", "content": question}, {"role": "assistant", "content": policy(question)}]
