"""Taking the answer out of a completion's text, as the setting `answer_format` says. It takes linear time."""

import re
from collections.abc import Callable
from typing import NamedTuple

_FENCE = "```"
_LANGUAGE_NAME = re.compile(r"[ \t]*[\w+-]*")


class NoAnswer(NamedTuple):
    reason: str


def _raw(text: str) -> str:
    return text


def _final(text: str) -> str | NoAnswer:
    """What follows the last thought and, of that, the last fenced block if there is one."""
    _, closing_tag, answer = text.rpartition("</think>")
    if "<think>" in answer:
        return NoAnswer("no answer: the <think> block is never closed")
    if closing_tag and not answer.strip():
        return NoAnswer("no answer after </think>")
    before_closing_fence = answer.rpartition(_FENCE)[0].rstrip("`")
    _, opening_fence, block = before_closing_fence.rpartition(_FENCE)
    if not opening_fence:
        return answer
    # The rest of a fence's line names the block's language, unless the answer itself starts there.
    first_line, _, other_lines = block.partition("\n")
    return _LANGUAGE_NAME.sub("", block, count=1) if "{" in first_line else other_lines


ANSWER_FORMATS: dict[str, Callable[[str], str | NoAnswer]] = {"raw": _raw, "final": _final}
