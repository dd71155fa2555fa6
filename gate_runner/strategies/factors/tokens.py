"""A signal's text as numbers, names and signs."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gate_runner.errors import quoted

MOST_CHARACTERS = 2_000
# Python's own limit. With the limit on parts, it bounds the parser's recursion.
_MOST_OPEN_BRACKETS = 200

_DIGITS = r"[0-9](?:_?[0-9])*"
_TOKEN = re.compile(
    rf"[ \t\r\n]*(?:(?P<number>(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?)"
    r"|(?P<sign>\*\*|[<>=!]=|[-+*<>(),]|/(?!/)|(?:and|or|not)\b)|(?P<name>[A-Za-z_]\w*)|(?P<end>\Z)|(?P<other>//|.))",
    re.ASCII | re.DOTALL,
)
_INSTEAD = {
    "&": "write and",
    "|": "write or",
    "^": "write ** for a power",
    "?": "write if_else(c, x, y)",
    ":": "write if_else(c, x, y)",
    "if": "write if_else(c, x, y)",
    "!": "write not",
    "~": "write not",
    "=": "write == to compare, and give arguments by position",
    "//": "write /",
    "[": "write ts_delay(x, d) for an earlier value",
    "True": "write 1",
    "False": "write 0",
}


class SignalError(Exception):
    """What is wrong with a signal, and where. Characters are counted from 1."""

    def __init__(self, position: int, fault: str) -> None:
        super().__init__(f"at character {position + 1}: {fault}")


class Token(NamedTuple):
    kind: Literal["number", "name", "sign", "end"]
    text: str
    position: int

    @property
    def described(self) -> str:
        return "the end" if self.kind == "end" else quoted(self.text)


def tokens_of(text: str) -> Iterator[Token]:
    """The last is always the end."""
    if len(text) > MOST_CHARACTERS:
        raise SignalError(MOST_CHARACTERS, f"a signal has at most {MOST_CHARACTERS:,} characters, not {len(text):,}")
    open_brackets = 0
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        found = match[kind]
        position = match.start(kind)
        open_brackets += (found == "(") - (found == ")")
        if open_brackets > _MOST_OPEN_BRACKETS:
            raise SignalError(position, f"brackets are nested more than {_MOST_OPEN_BRACKETS} deep")
        if found in _INSTEAD:
            raise SignalError(position, f"{quoted(found)} is not allowed: {_INSTEAD[found]}")
        if kind == "other":
            raise SignalError(position, f"{quoted(found)} is not allowed" + ("" if found.isascii() else ": use ASCII"))
        if kind == "number":
            following = text[match.end() : match.end() + 1]
            if following.isalnum() or following in ("_", ".") or re.fullmatch(r"0[0_]*[1-9][0-9_]*", found):
                raise SignalError(position, f"{quoted(found + following.strip())} is not a decimal number")
        yield Token(kind, found, position)  # type: ignore[arg-type]
        if kind == "end":
            return
