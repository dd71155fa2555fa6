"""The named policies that a sweep plays on eval tasks, beside its sampled strategies."""

import json

from gate_runner.arena import Arena
from gate_runner.reference import reference_transcript
from gate_runner.research.answers import ABSTAIN
from gate_runner.research.researchers import credulous_researcher
from gate_runner.research.transcripts import play

# Each one's number in a sweep's `strategy` column.
POLICY_NUMBERS = {"reference": -1, "credulous": -2, "abstain": -3, "oracle": -4}


def policy_answers(arena: Arena, as_of_index: int) -> dict[str, str]:
    """The answer of each policy that this dataset and these rules have."""
    answers = {}
    if transcript := reference_transcript(arena, as_of_index):
        answers["reference"] = transcript[-1]["content"]
    if arena.desk is not None:
        answers["credulous"] = play(arena.episode(as_of_index), credulous_researcher)[-1]["content"]
        answers["abstain"] = json.dumps(ABSTAIN)
        if arena.dataset.knows_true_sharpe:
            answers["oracle"] = json.dumps(arena.desk.engine.oracle(as_of_index))
    return answers
