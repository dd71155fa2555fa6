"""Finding the model's answer in the shapes in which chat platforms hand it over."""

import json
from collections.abc import Mapping
from typing import Any


def completion_text(completion: object) -> object:
    """The answer's text, untouched; None where there is no answer; anything unknown as it came, for the parser.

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
    """A NumPy, pandas, Polars or Arrow column as a list; anything else as it came."""
    convert = getattr(values, "tolist", None) or getattr(values, "to_list", None)
    return convert() if convert else values


def strategy_text(strategy: object) -> object:
    """A dict that a user wrote, as JSON. A model's completion never comes this way: it must be text already."""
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
