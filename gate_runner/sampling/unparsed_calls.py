"""This module recognises a tool call that a server's parser left in a reply's text.

Nothing here runs or repairs a call.

The forms are those of the chat templates that vLLM and SGLang parse, with their special tokens or without, as a server
may strip those.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

AnswerTest = Callable[[str], bool]

# A text with more objects and tool names than this is no call. It bounds the time that a hostile one takes.
_MAX_CANDIDATES = 1_000
_MAX_DEPTH = 20
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "tool_call_id", "type", "index"}

_TAG = r"<[^<>\n]{1,60}>"
_MARKUP = rf"(?:<\|(?:open|close)\|>tools|{_TAG}|\[TOOL_CALLS\]|```\w{{0,12}}|[\[\],;])"
_CALL = "\0"
_WRAPPED_CALLS = re.compile(rf"(?:{_MARKUP}\s{{0,20}}){{0,8}}{_CALL}(?:\s*+(?:{_MARKUP}|{_CALL}))*+")
# What stands before a tool's name in a call, and so tells it from the same word in a sentence.
_OPENING = r'<function=|<[^<>\n]{0,30} name="|<\|open\|>call tool="|\bcall:|(?:\w{0,30} ?to=)?functions\.'
# Between a name and its arguments in JSON: Mistral, DeepSeek, Kimi K2, gpt-oss and Llama 3.1.
_BEFORE_JSON = re.compile(rf'(?:"?>|:\d+|\s|{_TAG}|\[ARGS\]|\[CALL_ID\]\w+|```|json|code|commentary){{0,20}}+(?=\{{)')
_TAGGED_ARGUMENTS = re.compile(
    # Qwen3-Coder, DeepSeek V3.2, MiniMax and Step.
    r'"?>(?:\s*<[^<>/]{0,20}param[^<>]*>.*?</[^<>]{0,20}param\w*>)*+\s*</[^<>]{0,20}(?:function|invoke)>'
    # GLM and Hunyuan.
    r"|(?:<tool_sep>)?(?:\s*<arg_key>[^<>]*</arg_key>\s*<arg_value>.*?</arg_value>)*+\s*</tool_call>"
    # Kimi K3.
    r'|"[^<>]*<\|sep\|>(?:\s*<\|open\|>argument .*?<\|close\|>argument<\|sep\|>)*+\s*<\|close\|>call',
    re.DOTALL,
)
_BRACKET_OR_STRING = re.compile(r"""[][(){}]|<\|"\|>.*?<\|"\|>|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_BEFORE_PYTHON = re.compile(r"(?:^|[\n\[>]|\),)\s*\Z")


class _TextPiece(NamedTuple):
    start: int
    end: int
    tool: str | None  # None for a JSON object that is no call.


class _MalformedCallError(Exception):
    pass


def unparsed_call(
    text: str, tools: Sequence[Mapping[str, Any]], is_answer: AnswerTest | None = None, *, is_thought: bool = False
) -> str | None:
    """Return the tool that a text calls, in a form that a server should have parsed.

    Args:
        text: What the model wrote after its thought or, with `is_thought`, the thought itself.
        tools: The tools that were offered, in OpenAI's function form.
        is_answer: Whether the text of a JSON object is a valid answer.
        is_thought: A thought may draft calls, so only one that ends it counts.

    Returns:
        The tool's name. It is None where the text is the model's own doing: it holds an answer, only quotes a call,
        has a malformed one, or calls a tool that was not offered.
    """
    parameters = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
    text = text.replace(_CALL, " ")
    try:
        pieces = list(_pieces(text, parameters, skips_malformed=is_thought))
    except _MalformedCallError:
        return None
    calls = [piece for piece in pieces if piece.tool]
    objects = (text[piece.start : piece.end] for piece in pieces if not piece.tool)
    if not calls or (is_answer and not is_thought and any(map(is_answer, objects))):
        return None
    starts = [0, *(call.end for call in calls)]
    ends = [*(call.start for call in calls), len(text)]
    outline = _CALL.join(text[start:end] for start, end in zip(starts, ends, strict=True))
    before, _, after = _WRAPPED_CALLS.sub(_CALL, outline).rpartition(_CALL)
    is_in_a_sentence = before.rpartition("\n")[2].strip() and after.partition("\n")[0].strip()
    # A brace is the start of an answer, or a sign that the call was part of something that is malformed.
    goes_on = after.strip() if is_thought else re.search("[{}]", after)
    return None if is_in_a_sentence or goes_on else calls[-1].tool


def _pieces(text: str, parameters: Mapping[str, Any], *, skips_malformed: bool) -> Iterator[_TextPiece]:
    """Yield the calls and the other JSON objects, from left to right. What lies inside one is not looked at again."""
    names = "|".join(map(re.escape, parameters))
    candidates = re.compile(
        rf'\{{(?=\s*"(?:name"\s*:\s*"(?P<json_name>{names})")?)|(?P<opening>{_OPENING})?(?P<name>{names})(?![\w-])'
    )
    position = 0
    for _ in range(_MAX_CANDIDATES):
        if not parameters or not (found := candidates.search(text, position)):
            return
        piece = _named_call(text, found, parameters) if found["name"] else _json_piece(text, found.start(), parameters)
        if piece:
            yield piece
        elif not skips_malformed and (found["json_name"] or (found["opening"] or "").startswith("<")):
            raise _MalformedCallError
        position = piece.end if piece else found.end()
    raise _MalformedCallError


def _json_piece(text: str, start: int, parameters: Mapping[str, Any]) -> _TextPiece | None:
    value, end = _json_at(text, start)
    return None if value is None else _TextPiece(start, end, _tool_in(value, parameters))


def _json_at(text: str, start: int) -> tuple[Any, int]:
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(text, start)
    return None, start


def _tool_in(value: Any, parameters: Mapping[str, Any]) -> str | None:
    """Return the tool that a JSON object calls, in the form of Hermes, Llama, Cohere, Apertus or OpenAI."""
    match value:
        case {"tool_calls": [*_, dict(inner)]} | {"function": dict(inner)}:
            value = inner.get("function", inner)
    if not isinstance(value, dict):
        return None
    if len(value) == 1 and (only := next(iter(value))) in parameters:
        return str(only) if _fits(value[only], parameters[only]) else None
    name = next((value[key] for key in _NAME_KEYS if key in value), None)
    arguments = next((value[key] for key in _ARGUMENT_KEYS if key in value), None)
    if isinstance(arguments, str):
        arguments = _json_at(arguments, 0)[0]
    is_call = isinstance(name, str) and name in parameters and isinstance(arguments, dict)
    return name if is_call and value.keys() <= _CALL_KEYS else None


def _fits(arguments: object, schema: Mapping[str, Any]) -> bool:
    """Return whether the keys of `arguments` fit a tool's `schema`. They must, where no markup shows a call."""
    return isinstance(arguments, dict) and (
        set(schema.get("required", ())) <= arguments.keys() <= schema.get("properties", {}).keys()
    )


def _named_call(text: str, found: re.Match[str], parameters: Mapping[str, Any]) -> _TextPiece | None:
    name = found["name"]
    start, after_name = found.span()
    if tagged := _TAGGED_ARGUMENTS.match(text, after_name):
        return _TextPiece(start, tagged.end(), name)
    if between := _BEFORE_JSON.match(text, after_name):
        arguments, end = _json_at(text, between.end())
        is_marked = found["opening"] or re.search(r"\[ARGS\]|<[|｜]", between[0])
        if (is_marked and arguments is not None) or _fits(arguments, parameters[name]):
            return _TextPiece(start, end, name)
    if found["opening"] == "call:" and text.startswith("{", after_name):  # Gemma, whose keys have no quotes.
        end = _closed_at(text, after_name)
        return _TextPiece(start, end, name) if end else None
    if text.startswith("(", after_name) and _BEFORE_PYTHON.search(text[max(0, start - 80) : start]):
        end = _closed_at(text, after_name)
        return _TextPiece(start, end, name) if _is_python_call(text[start:end]) else None
    return None


def _closed_at(text: str, start: int) -> int:
    """Return where the bracket at `start` has been closed, or 0 if it never is."""
    expected = []
    for mark in _BRACKET_OR_STRING.finditer(text, start):
        if mark[0] in "([{":
            expected.append(")]}"["([{".index(mark[0])])
        elif mark[0] in ")]}" and mark[0] != expected.pop():
            break
        if not expected:
            return mark.end()
        if len(expected) > _MAX_DEPTH:
            break
    return 0


def _is_python_call(source: str) -> bool:
    """Return whether `source` is a call with only keywords and plain values, as Llama 4, OLMo and LFM2 write one."""
    try:
        call = ast.parse(source, mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            return False
        for keyword in call.keywords:
            ast.literal_eval(re.sub(r"\b(true|false|null)\b", "None", ast.unparse(keyword.value)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return False
    return True
