"""This module finds a model's answer: in the shapes that chat platforms hand over, and in its text, as `answer_format`
says.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


def completion_text(completion: object) -> object:
    """Return the answer's text untouched, or None if there is no answer. Anything unknown goes to the parser as it
    came.

    Of a list of messages, the last assistant message counts. Of a list of content parts, the text parts are joined.
    """
    if completion is None or isinstance(completion, str):
        return completion
    completion = as_list(completion)
    items = completion if isinstance(completion, list | tuple) else [completion]
    if all(isinstance(_member(item, "role"), str) for item in items):
        answers = [item for item in items if _member(item, "role") == "assistant"]
        return _content_text(as_list(_member(answers[-1], "content"))) if answers else (items or None)
    return _content_text(completion)


def as_list(values: object) -> object:
    """Return a NumPy, pandas, Polars or Arrow column as a list, and anything else as it came."""
    convert = getattr(values, "tolist", None) or getattr(values, "to_list", None)
    return convert() if convert else values


def strategy_text(strategy: object) -> object:
    """Return a dict that a user wrote, as JSON. A model's completion never comes this way: it must be text already."""
    if isinstance(strategy, Mapping) and "role" not in strategy:
        return json.dumps(dict(strategy), default=lambda value: value.item() if hasattr(value, "item") else repr(value))
    return strategy


def _content_text(content: object) -> object:
    if not isinstance(content, list | tuple) or not all(isinstance(_member(part, "type"), str) for part in content):
        return content
    texts = [_member(part, "text") for part in content if _member(part, "type") in ("text", "output_text")]
    return "".join(texts) if all(isinstance(text, str) for text in texts) else content


def _member(item: object, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


_FENCE = "```"
_LANGUAGE_NAME = re.compile(r"[ \t]*[\w+-]*")


class NoAnswer(NamedTuple):
    reason: str


def _raw(text: str) -> str:
    return text


def _final(text: str) -> str | NoAnswer:
    """Return what follows the last thought and, of that, the last fenced block if there is one."""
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
