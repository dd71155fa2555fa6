"""This module finds a model's answer: in the shapes that chat platforms hand over, and in its text, as `answer_format`
says.
"""

import json
import re
from collections.abc import Callable, Mapping
from itertools import accumulate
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
# A brace starts an object where a key follows, even a badly quoted one, or where nothing does. Any other is prose.
_OBJECT_START = re.compile(r"""\{\s*(?:["']\w|"[^"\\\n]*(?:\\.[^"\\\n]*)*"\s*:|\w+\s*:\s|//|/\*|\}|["']?\Z)""")
_STRING_OR_BRACE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[{}]', re.DOTALL)
_BRACE = re.compile("[{}]")
# What stands around an object that is a part of a larger value.
_KEY_OR_BRACKET = re.compile(r'(?:[\[{]|(?:^|[,{\n])[ \t]*"[^"\n]*"\s*:)\Z')
_MORE_MEMBERS = re.compile(r'\s*(?:\]|,\s*"[^"\n]*"\s*:)')
_LONGEST_KEY = 200


class NoAnswer(NamedTuple):
    reason: str


def _raw(text: str) -> str:
    return text


def _after_thoughts(text: str) -> str | NoAnswer:
    _, closing_tag, answer = text.rpartition("</think>")
    if "<think>" in answer:
        return NoAnswer("no answer: the <think> block is never closed")
    if closing_tag and not answer.strip():
        return NoAnswer("no answer after </think>")
    return answer


def _final(text: str) -> str | NoAnswer:
    """Return what follows the last thought and, of that, the last fenced block if there is one."""
    answer = _after_thoughts(text)
    if isinstance(answer, NoAnswer):
        return answer
    before_closing_fence = answer.rpartition(_FENCE)[0].rstrip("`")
    _, opening_fence, block = before_closing_fence.rpartition(_FENCE)
    if not opening_fence:
        return answer
    # The rest of a fence's line names the block's language, unless the answer itself starts there.
    first_line, _, other_lines = block.partition("\n")
    return _LANGUAGE_NAME.sub("", block, count=1) if "{" in first_line else other_lines


def _last(text: str) -> str | NoAnswer:
    """Return the last outermost object after the last thought, as it was written, in one pass over the text.

    If that object is broken, it is still the answer: neither a part of it nor an earlier draft takes its place.
    """
    answer = _after_thoughts(text)
    if isinstance(answer, NoAnswer):
        return answer
    start = end = 0
    while opening := _OBJECT_START.search(answer, end):
        start = opening.start()
        end = _object_end(answer, start)
    if not end:
        return NoAnswer("no JSON object in the completion") if answer else answer
    is_a_member = _KEY_OR_BRACKET.search(answer[:start].rstrip()[-_LONGEST_KEY:]) or _MORE_MEMBERS.match(answer, end)
    if is_a_member or _closes_an_earlier_brace(answer, end):
        return NoAnswer("the last JSON object is inside an array or a broken object")
    return answer[start:end]


def _object_end(text: str, start: int) -> int:
    """Return the position after the brace that closes the one at `start`, or the text's length if none does."""
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    return len(text)


def _closes_an_earlier_brace(text: str, start: int) -> bool:
    return any(depth < 0 for depth in accumulate(1 if brace == "{" else -1 for brace in _BRACE.findall(text, start)))


ANSWER_FORMATS: dict[str, Callable[[str], str | NoAnswer]] = {"raw": _raw, "final": _final, "last": _last}
