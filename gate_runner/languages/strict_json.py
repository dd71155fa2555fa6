"""This module reads an answer's text as a JSON object that fits a model. Nothing is repaired or extracted, and nothing
raises.
"""

from collections.abc import Container
from typing import Any

import jiter
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from gate_runner.errors import printable, quoted

MAX_BYTES = 64 * 1024
_LONGEST_ERROR = 200
_JSON_SPACE = " \t\n\r"

# How jiter's messages begin, and what they mean to someone who wrote a strategy.
_JSON_FAULTS = {
    "recursion limit exceeded": "JSON nested too deeply",
    "Detected duplicate key": "repeated key",
    "number out of range": "number with too many digits",
    "trailing characters": "text after the JSON object",
    "EOF while parsing": "JSON cut off while parsing",
    "unexpected end of hex escape": "lone surrogate or unfinished escape",
    "lone leading surrogate in hex escape": "lone surrogate",
}


class StrictModel(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def json_schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}


def read_object(completion: object) -> dict[str, Any] | str:
    """Return the JSON object, or a short error that names why there is none."""
    if completion is None or (isinstance(completion, str) and not completion):
        return "the completion is empty or null"
    if isinstance(completion, list | tuple):
        return "the completion is a list with no assistant message or text"
    if not isinstance(completion, str):
        return f"the completion must be text, not {type(completion).__name__}"
    try:
        encoded = completion[: MAX_BYTES + 1].encode()
    except UnicodeEncodeError:
        return "lone surrogate: the completion is not valid Unicode"
    if len(encoded) > MAX_BYTES:
        return "the completion is longer than 64 KiB"
    try:
        strategy = jiter.from_json(encoded, allow_inf_nan=True, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        return shortened(_json_fault(completion.lstrip(_JSON_SPACE), str(error)))
    if not isinstance(strategy, dict):
        kind = "null" if strategy is None else "an array" if isinstance(strategy, list) else "a single value"
        return f"the completion must be a JSON object, not {kind}"
    return strategy


def model_fault(value: object, model: type[BaseModel], unions: Container[str] = ()) -> str:
    """Return the first way in which a value does not fit; empty if it does.

    `unions` are the keys that offer a choice.
    """
    try:
        model.__pydantic_validator__.validate_python(value)
    except ValidationError as error:
        return shortened(_in_words(error.errors(include_url=False)[0], unions))
    return ""


def _json_fault(text: str, message: str) -> str:
    if not text:
        return "the completion is only white space"
    if text.startswith("<think"):
        return "text before the JSON object: a <think> block"
    if text.startswith("```"):
        return "text before the JSON object: a code fence"
    if not text.startswith("{") and "{" in text and not message.startswith("recursion"):
        return "text before the JSON object"
    if not text.startswith(("{", "[")) and not message.startswith("number"):
        return "no JSON object in the completion"
    for start, meaning in _JSON_FAULTS.items():
        if message.startswith(start):
            return meaning + message.removeprefix(start)
    return f"broken JSON: {message}"


def _in_words(fault: ErrorDetails, unions: Container[str]) -> str:
    path = [str(step) for step in fault["loc"]]
    if len(path) > 2 and path[0] in unions:
        del path[1]  # The selector's value, which pydantic puts in the path.
    place = ".".join(path)
    context = fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key {quoted(place)}"
        case "missing":
            return f"missing key {place}"
        case "union_tag_not_found":
            return f"missing key {place}.{context['discriminator'].strip(chr(39))}"
        case "union_tag_invalid":
            return f"{place}.{context['discriminator'].strip(chr(39))} should be one of {context['expected_tags']}"
        case _ if fault["input"] is None:
            return f"{place} should not be null"
        case "model_type" | "model_attributes_type":
            return f"{place} should be a JSON object"
    return f"{place} {fault['msg'].removeprefix('Input ')}"


def shortened(message: str) -> str:
    return printable(message[:_LONGEST_ERROR])[:_LONGEST_ERROR]
