"""A signal's text to its parts. The syntax is a subset of Python's, but Python never sees it: nothing is executed."""

import difflib
from collections.abc import Collection
from typing import NamedTuple

from gate_runner.errors import quoted
from gate_runner.strategies.factors.operators import COMPARISONS, FUNCTIONS, MOST_DAYS, SIGNS, Operator
from gate_runner.strategies.factors.parts import Part, applied, field, number
from gate_runner.strategies.factors.tokens import SignalError, Token, tokens_of

MOST_PARTS = 128

# Python's precedence: a sign with a higher number binds more tightly.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _MINUS, _POWER = range(1, 9)
_BINDING = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "**": _POWER}
_BINDING |= dict.fromkeys(COMPARISONS, _COMPARISON)


class Vocabulary(NamedTuple):
    """The names that a market offers."""

    fields: tuple[str, ...]
    groups: tuple[str, ...]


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
        elif token.text in FUNCTIONS:
            fault = f"is an operator: write {FUNCTIONS[token.text].usage}"
        else:
            fault = f"is not a field of this market{_nearest(token.text, self._vocabulary.fields)}"
        raise SignalError(token.position, f"{quoted(token.text)} {fault}")

    def _call(self, name: Token) -> Part:
        if name.text not in FUNCTIONS:
            raise SignalError(name.position, f"{quoted(name.text)} is not an operator{_nearest(name.text, FUNCTIONS)}")
        function = FUNCTIONS[name.text]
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
        if token is None or not is_whole or not function.least_days <= float(token.text) <= MOST_DAYS:
            limits = f"from {function.least_days} to {MOST_DAYS}"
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
        if self._parts > MOST_PARTS:
            raise SignalError(
                token.position, f"a signal has at most {MOST_PARTS} parts (numbers, fields, signs and calls)"
            )


def _nearest(name: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(name[:64].lower(), known, n=1, cutoff=0)
    return f"; the nearest is {matches[0]}" if matches else ""
