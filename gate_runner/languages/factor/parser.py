"""The parser turns a signal's text into a tree of *parts*, each a number, a field, or an operator applied to other
parts.

The syntax is a subset of Python's, but Python never sees it: nothing is executed.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gate_runner.errors import quoted
from gate_runner.languages.factor.operators import COMPARISONS, FUNCTIONS, MAX_DAYS, SIGNS, Operator
from gate_runner.languages.factor.portfolios import BASIC_PORTFOLIOS, Portfolios
from gate_runner.markets.panel import YEAR

MAX_CHARACTERS = 2_000
# Python's own limit. With the limit on parts, it bounds the parser's recursion.
_MAX_OPEN_BRACKETS = 200

_DIGITS = r"[0-9](?:_?[0-9])*"
_NUMBER = rf"(?>(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?)"
_NUMBER_ENDS = r"(?!(?u:[\w.]))"
# Its group is a valid token: a name, a sign or a number. Where there is none, it is empty.
_TOKEN = re.compile(
    r"((?!(?:if|True|False)\b)[A-Za-z_]\w*|\*\*|[<>=!]=|[-+*<>(),]|/(?!/)"
    rf"|(?!0[0_]*[1-9][0-9_]*{_NUMBER_ENDS}){_NUMBER}{_NUMBER_ENDS})|[^ \t\r\n]",
    re.ASCII,
)
_BAD_TOKEN = re.compile(rf"(?P<number>{_NUMBER}(?u:\S)?)|if|True|False|//|.", re.DOTALL)
_END = ""
_WORDS = ("and", "or", "not")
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
    """This error says what is wrong with a signal, and where. Characters are counted from 1."""

    def __init__(self, position: int, fault: str) -> None:
        super().__init__(f"at character {position + 1}: {fault}")


def _tokens_of(text: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        raise SignalError(MAX_CHARACTERS, f"a signal has at most {MAX_CHARACTERS:,} characters, not {len(text):,}")
    tokens = _TOKEN.findall(text)
    if not all(tokens) or text.count("(") > _MAX_OPEN_BRACKETS:
        _check_tokens(text)
    return tokens


def _check_tokens(text: str) -> None:
    open_brackets = 0
    for match in _TOKEN.finditer(text):
        open_brackets += (match[0] == "(") - (match[0] == ")")
        if open_brackets > _MAX_OPEN_BRACKETS:
            raise SignalError(match.start(), f"brackets are nested more than {_MAX_OPEN_BRACKETS} deep")
        if not match[1] and (bad := _BAD_TOKEN.match(text, match.start())):
            if bad["number"]:
                raise SignalError(match.start(), f"{quoted(bad[0])} is not a decimal number")
            advice = _INSTEAD.get(bad[0], "" if bad[0].isascii() else "use ASCII")
            raise SignalError(match.start(), f"{quoted(bad[0])} is not allowed" + (advice and f": {advice}"))


def _is_number(token: str) -> bool:
    return token != _END and token[0] in "0123456789."


def _is_name(token: str) -> bool:
    return token.isidentifier() and token not in _WORDS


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
    texts = []
    lookback = 0
    size = 1
    follows_close = operator.axis != "cell"
    for part in inputs:
        texts.append(part.text)
        lookback = max(lookback, part.lookback)
        size += part.size
        follows_close |= part.follows_close
    if operator.name not in SIGNS:
        text = f"{operator.name}({', '.join([*texts, str(days)] if days else texts)})"
    elif len(inputs) == 2:
        text = f"({texts[0]} {operator.name} {texts[1]})"
    else:
        text = f"(-{texts[0]})" if operator.name == "neg" else f"({operator.name} {texts[0]})"
    lookback += operator.reach(days)
    return Part(text, operator, inputs, days, None, lookback, size, follows_close and operator.keeps_nulls)


def in_computing_order(signals: Iterable[Part]) -> list[Part]:
    """Return each distinct part of `signals` but the numbers, after its inputs."""
    ordered: dict[str, Part] = {}

    def visit(part: Part) -> None:
        if part.number is None and part.text not in ordered:
            for source in part.inputs:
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
    """A vocabulary holds the names that a market and a rule set offer."""

    fields: tuple[str, ...]
    groups: tuple[str, ...]
    operators: Mapping[str, Operator] = FUNCTIONS
    portfolios: Portfolios = BASIC_PORTFOLIOS
    periods_per_year: int = YEAR


class ParsedSignal(NamedTuple):
    root: Part
    part_count: int  # As Python's syntax tree counts: a window is a part, and `a and b and c` has one sign.


def parse_signal(text: str, vocabulary: Vocabulary) -> ParsedSignal | str:
    """Return the signal, or an error that names the fault and its place."""
    try:
        return _Parser(text, vocabulary).whole()
    except SignalError as error:
        return str(error)


class _Parser:
    """This parser works by precedence climbing: `_expression(n)` reads as far as signs bind at least as
    tightly as n.
    """

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self._text = text
        self._tokens = [*_tokens_of(text), _END]
        self._next = 0  # The place, among the tokens, of the first that has not been read.
        self._vocabulary = vocabulary
        self._parts = 0

    def whole(self) -> ParsedSignal:
        root = self._expression(_OR)
        if self._tokens[self._next] != _END:
            raise self._unexpected("a sign or the end")
        return ParsedSignal(root, self._parts)

    def _expression(self, least_binding: int) -> Part:
        left = self._operand(least_binding)
        previous = ""
        while (binding := _BINDING.get(sign := self._tokens[self._next], 0)) >= least_binding:
            if binding == _COMPARISON and previous in COMPARISONS:
                raise self._error(self._next, "comparisons cannot be chained: join them with and")
            if binding <= _AND and sign == previous:
                self._next += 1
            else:
                self._take_part()
            # A power groups to the right, and its exponent may be negated.
            right = self._expression(_MINUS if binding == _POWER else binding + 1)
            left = applied(SIGNS[sign], left, right)
            previous = sign
        return left

    def _operand(self, least_binding: int) -> Part:
        place = self._next
        token = self._tokens[place]
        if _is_name(token):
            self._take_part()
            return self._call(place) if self._takes("(") else self._field(place)
        if _is_number(token):
            return number(float(self._take_part()))
        if token == "-":
            self._take_part()
            return applied(SIGNS["neg"], self._expression(_MINUS))
        if token == "not" and least_binding <= _NOT:
            self._take_part()
            return applied(SIGNS["not"], self._expression(_NOT))
        if not self._takes("("):
            raise self._unexpected("a number, a field or a call")
        inner = self._expression(_OR)
        if not self._takes(")"):
            raise self._unexpected("')'")
        return inner

    def _field(self, place: int) -> Part:
        name = self._tokens[place]
        if name in self._vocabulary.fields:
            return field(name)
        if name in self._vocabulary.groups:
            takers = (each.name for each in self._vocabulary.operators.values() if "group" in each.parameters)
            fault = f"is a group: it can only be the second argument of {' or '.join(takers)}"
        elif name in self._vocabulary.operators:
            fault = f"is an operator: write {self._vocabulary.operators[name].usage}"
        else:
            fault = f"is not a field of this market{_nearest(name, self._vocabulary.fields)}"
        raise self._error(place, f"{quoted(name)} {fault}")

    def _call(self, place: int) -> Part:
        name = self._tokens[place]
        operators = self._vocabulary.operators
        if name not in operators:
            raise self._error(place, f"{quoted(name)} is not an operator{_nearest(name, operators)}")
        function = operators[name]
        inputs = []
        days = 0
        for parameter in function.parameters:
            if self._tokens[self._next] == ")":
                raise self._error(self._next, f"too few arguments: write {function.usage}")
            if parameter == "d":
                days = self._window(function)
            elif parameter == "share":
                inputs.append(self._share(function))
            else:
                inputs.append(self._group() if parameter == "group" else self._expression(_OR))
            if self._tokens[self._next] != ")" and not self._takes(","):
                raise self._unexpected("',' or ')'")
        if not self._takes(")"):
            raise self._error(self._next, f"too many arguments, or no ')': write {function.usage}")
        return applied(function, *inputs, days=days)

    def _window(self, function: Operator) -> int:
        place = self._next
        token = self._lone_token()
        is_whole = _is_number(token) and token.replace("_", "").isdigit()
        if not is_whole or not function.min_days <= float(token) <= MAX_DAYS:
            limits = f"from {function.min_days} to {MAX_DAYS}"
            raise self._error(place, f"d in {function.usage} must be a literal integer {limits}")
        return int(float(token))

    def _share(self, function: Operator) -> Part:
        place = self._next
        token = self._lone_token()
        if not _is_number(token) or float(token) > 0.5:
            raise self._error(place, f"share in {function.usage} must be a literal number from 0 to 0.5, such as 0.05")
        return number(float(token))

    def _group(self) -> Part:
        place = self._next
        token = self._lone_token()
        groups = self._vocabulary.groups
        if not token or token not in groups:
            hint = _nearest(token, groups) or "; this market has none"
            raise self._error(place, f"the group must be a text field{hint}")
        return field(token)

    def _lone_token(self) -> str:
        """Read an argument that is one number or name, perhaps in brackets. Return "" if it is anything else."""
        brackets = 0
        while self._takes("("):
            brackets += 1
        token = self._tokens[self._next]
        if not _is_number(token) and not _is_name(token):
            return ""
        self._take_part()
        while brackets and self._takes(")"):
            brackets -= 1
        return token if not brackets and self._tokens[self._next] in (",", ")", _END) else ""

    def _takes(self, sign: str) -> bool:
        is_next = self._tokens[self._next] == sign
        self._next += is_next
        return is_next

    def _take_part(self) -> str:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise self._error(self._next, f"a signal has at most {MAX_PARTS} parts (numbers, fields, signs and calls)")
        self._next += 1
        return self._tokens[self._next - 1]

    def _unexpected(self, expected: str) -> SignalError:
        token = self._tokens[self._next]
        return self._error(self._next, f"expected {expected}, but found {quoted(token) if token else 'the end'}")

    def _error(self, place: int, fault: str) -> SignalError:
        positions = [*(match.start() for match in _TOKEN.finditer(self._text)), len(self._text)]
        return SignalError(positions[place], fault)


def _nearest(name: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(name[:64].lower(), known, n=1, cutoff=0)
    return f"; the nearest is {matches[0]}" if matches else ""
