"""A parsed signal: a tree of *parts*, each a number, a field, or an operator applied to other parts."""

from collections.abc import Iterable
from typing import NamedTuple

from gate_runner.strategies.factors.operators import SIGNS, Operator


class Part(NamedTuple):
    text: str  # In one spelling, so that equal parts are computed once. It names the part's column.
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
        follows_close=operator.keeps_nulls and (operator.reads_grids or any(part.follows_close for part in inputs)),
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
