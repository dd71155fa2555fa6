"""A signal's text to a tree of *parts*, each a number, a field, or an operator applied to other parts.

The syntax is a subset of Python's, but Python never sees it: nothing is executed.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from gate_runner.errors import quoted
from gate_runner.languages.factor.operators import COMPARISONS, FUNCTIONS, MAX_DAYS, SIGNS, Operator

MAX_CHARACTERS = 2_000
# Python's own limit. With the limit on parts, it bounds the parser's recursion.
_MAX_OPEN_BRACKETS = 200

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
    if len(text) > MAX_CHARACTERS:
        raise SignalError(MAX_CHARACTERS, f"a signal has at most {MAX_CHARACTERS:,} characters, not {len(text):,}")
    open_brackets = 0
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        found = match[kind]
        position = match.start(kind)
        open_brackets += (found == "(") - (found == ")")
        if open_brackets > _MAX_OPEN_BRACKETS:
            raise SignalError(position, f"brackets are nested more than {_MAX_OPEN_BRACKETS} deep")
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


class Part(NamedTuple):
    text: str  # In one spelling, so that equal parts are computed once.
    operator: Operator | None = None
    inputs: tuple["Part", ...] = ()
    days: int = 0
    number: float | None = None
    lookback: int = 0  # How many earlier rows it needs, through all its inputs.
    size: int = 1
    follows_close: bool = True  # It is sure to be null wherever `close` is.

    def __hash__(self) -> int:
        return hash(self.text)


def field(name: str) -> Part:
    return Part(name)


def number(value: float) -> Part:
    # Python spells an overflow `inf`, which may be a field's name.
    return Part(repr(value).removesuffix(".0").replace("inf", "1e999"), number=value, follows_close=False)


def applied(operator: Operator, *inputs: Part, days: int = 0) -> Part:
    texts = [part.text for part in inputs]
    if operator.name not in SIGNS:
        text = f"{operator.name}({', '.join([*texts, str(days)] if days else texts)})"
    elif len(inputs) == 2:
        text = f"({texts[0]} {operator.name} {texts[1]})"
    else:
        text = f"(-{texts[0]})" if operator.name == "neg" else f"({operator.name} {texts[0]})"
    return Part(
        text,
        operator,
        inputs,
        days,
        lookback=operator.reach(days) + max(part.lookback for part in inputs),
        size=1 + sum(part.size for part in inputs),
        follows_close=operator.keeps_nulls and (operator.axis != "cell" or any(part.follows_close for part in inputs)),
    )


def in_computing_order(signals: Iterable[Part]) -> list[Part]:
    """Each distinct part but the numbers, after its inputs. The larger input comes first, so few wait in memory."""
    ordered: dict[str, Part] = {}

    def visit(part: Part) -> None:
        if part.number is None and part.text not in ordered:
            for source in sorted(part.inputs, key=lambda source: -source.size):
                visit(source)
            ordered[part.text] = part

    for signal in signals:
        visit(signal)
    return list(ordered.values())


MAX_PARTS = 128

# Python's precedence: a sign with a higher number binds more tightly.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _MINUS, _POWER = range(1, 9)
_BINDING = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "**": _POWER}
_BINDING |= dict.fromkeys(COMPARISONS, _COMPARISON)


class Vocabulary(NamedTuple):
    """The names that a market and a rule set offer."""

    fields: tuple[str, ...]
    groups: tuple[str, ...]
    operators: Mapping[str, Operator] = FUNCTIONS


class Signal(NamedTuple):
    root: Part
    part_count: int  # As Python's syntax tree counts: a window is a part, and `a and b and c` has one sign.


def parse_signal(text: str, vocabulary: Vocabulary) -> Signal | str:
    """The signal, or an error that names the fault and its place."""
    try:
        return _Parser(text, vocabulary).whole()
    except SignalError as error:
        return str(error)


class _Parser:
    """Precedence climbing: `_expression(n)` reads as far as signs bind at least as tightly as n."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self._tokens = list(tokens_of(text))[::-1]
        self._vocabulary = vocabulary
        self._parts = 0

    def whole(self) -> Signal:
        root = self._expression(_OR)
        if self._next.kind != "end":
            raise self._unexpected("a sign or the end")
        return Signal(root, self._parts)

    @property
    def _next(self) -> Token:
        return self._tokens[-1]

    def _expression(self, least_binding: int) -> Part:
        left = self._operand(least_binding)
        previous = ""
        while (binding := _BINDING.get(self._next.text, 0)) >= least_binding:
            sign = self._tokens.pop()
            if binding == _COMPARISON and previous in COMPARISONS:
                raise SignalError(sign.position, "comparisons cannot be chained: join them with and")
            if not (binding <= _AND and sign.text == previous):
                self._count_part(sign)
            # A power groups to the right, and its exponent may be negated.
            right = self._expression(_MINUS if binding == _POWER else binding + 1)
            left = applied(SIGNS[sign.text], left, right)
            previous = sign.text
        return left

    def _operand(self, least_binding: int) -> Part:
        token = self._next
        if self._takes("("):
            inner = self._expression(_OR)
            self._require(")")
            return inner
        is_prefix = token.text == "-" or (token.text == "not" and least_binding <= _NOT)
        if token.kind not in ("number", "name") and not is_prefix:
            raise self._unexpected("a number, a field or a call")
        self._count_part(self._tokens.pop())
        if token.text == "-":
            return applied(SIGNS["neg"], self._expression(_MINUS))
        if token.text == "not":
            return applied(SIGNS["not"], self._expression(_NOT))
        if token.kind == "number":
            return number(float(token.text))
        return self._call(token) if self._takes("(") else self._field(token)

    def _field(self, token: Token) -> Part:
        if token.text in self._vocabulary.fields:
            return field(token.text)
        if token.text in self._vocabulary.groups:
            fault = "is a group: it can only be the second argument of group_demean or group_rank"
        elif token.text in self._vocabulary.operators:
            fault = f"is an operator: write {self._vocabulary.operators[token.text].usage}"
        else:
            fault = f"is not a field of this market{_nearest(token.text, self._vocabulary.fields)}"
        raise SignalError(token.position, f"{quoted(token.text)} {fault}")

    def _call(self, name: Token) -> Part:
        operators = self._vocabulary.operators
        if name.text not in operators:
            raise SignalError(name.position, f"{quoted(name.text)} is not an operator{_nearest(name.text, operators)}")
        function = operators[name.text]
        inputs = []
        days = 0
        for parameter in function.parameters:
            if self._next.text == ")":
                raise SignalError(self._next.position, f"too few arguments: write {function.usage}")
            if parameter == "d":
                days = self._window(function)
            else:
                inputs.append(self._group() if parameter == "group" else self._expression(_OR))
            if self._next.text != ")":
                self._require(",", "',' or ')'")
        if not self._takes(")"):
            raise SignalError(self._next.position, f"too many arguments, or no ')': write {function.usage}")
        return applied(function, *inputs, days=days)

    def _window(self, function: Operator) -> int:
        position = self._next.position
        token = self._lone_token()
        is_whole = token is not None and token.kind == "number" and token.text.replace("_", "").isdigit()
        if token is None or not is_whole or not function.min_days <= float(token.text) <= MAX_DAYS:
            limits = f"from {function.min_days} to {MAX_DAYS}"
            raise SignalError(position, f"d in {function.usage} must be a literal integer {limits}")
        return int(float(token.text))

    def _group(self) -> Part:
        position = self._next.position
        token = self._lone_token()
        groups = self._vocabulary.groups
        if token is None or token.text not in groups:
            hint = _nearest(token.text if token else "", groups) or "; this market has none"
            raise SignalError(position, f"the group must be a text field{hint}")
        return field(token.text)

    def _lone_token(self) -> Token | None:
        """An argument that is one number or name, perhaps in brackets."""
        brackets = 0
        while self._takes("("):
            brackets += 1
        if self._next.kind not in ("number", "name"):
            return None
        token = self._tokens.pop()
        self._count_part(token)
        is_closed = all(self._takes(")") for _ in range(brackets))
        return token if is_closed and self._next.text in (",", ")", "") else None

    def _takes(self, sign: str) -> bool:
        return self._next.text == sign and bool(self._tokens.pop())

    def _require(self, sign: str, expected: str = "") -> None:
        if not self._takes(sign):
            raise self._unexpected(expected or repr(sign))

    def _unexpected(self, expected: str) -> SignalError:
        return SignalError(self._next.position, f"expected {expected}, but found {self._next.described}")

    def _count_part(self, token: Token) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise SignalError(
                token.position, f"a signal has at most {MAX_PARTS} parts (numbers, fields, signs and calls)"
            )


def _nearest(name: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(name[:64].lower(), known, n=1, cutoff=0)
    return f"; the nearest is {matches[0]}" if matches else ""
