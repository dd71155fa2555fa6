"""The parts of a brief that say how a factor strategy is written and backtested."""

import inspect
import json
from collections.abc import Iterator
from typing import get_args

from gate_runner.strategies.factors.operators import FUNCTIONS, MOST_DAYS
from gate_runner.strategies.factors.parser import MOST_PARTS, Vocabulary
from gate_runner.strategies.factors.portfolios import Portfolio
from gate_runner.strategies.factors.strategy import MOST_REBALANCE_DAYS
from gate_runner.strategies.factors.tokens import MOST_CHARACTERS
from gate_runner.strategies.language import Written

_FIELD_MEANINGS = {"returns": "one session's total return", "carry": "what a long position earns, in percent a year"}


def backtest_section(fee_bps: float, windows: int, window_days: int) -> str:
    lines = [
        "## Backtest",
        f"- The strategy runs once over the next {windows * window_days} sessions, which are hidden. It starts "
        f"flat, and pays to close at the end. Some metrics divide the run into {windows} windows of {window_days}.",
        "- It rebalances in the first session, and then every rebalance_days. In between, weights drift with prices.",
        "- A decision uses one close, and its trades fill at the next. An asset with no close there cannot trade, "
        "and a delisted one is sold at its last close.",
        f"- Every purchase and every sale costs {fee_bps:g} bp plus the asset's spread.",
    ]
    return "\n".join(lines)


def language_section(vocabulary: Vocabulary) -> str:
    fields = (f"{name} ({_FIELD_MEANINGS[name]})" if name in _FIELD_MEANINGS else name for name in vocabulary.fields)
    at_least_two = ", ".join(function.name for function in FUNCTIONS.values() if function.least_days > 1)
    lines = [
        "## Signals",
        "A signal gives a number or null for each session and asset. It is an expression in Python's syntax, with "
        f"positional arguments, of at most {MOST_CHARACTERS} characters and {MOST_PARTS} parts (numbers, fields, signs "
        "and calls). Null in gives null out, and so does division by 0. True is 1 and false is 0.",
        f"Fields: {', '.join(fields)}.",
        f"Groups: {', '.join(vocabulary.groups)}." if vocabulary.groups else "This market has no groups.",
        "Signs: + - * / ** < <= > >= == != and or not, with brackets. Comparisons cannot be chained.",
        f"By cell: {_functions('cell')}.",
        f"Over each asset's last d rows, where d is a literal integer up to {MOST_DAYS} (at least 2 for "
        f"{at_least_two}), and null if the history is too short: {_functions('time')}.",
        f"Across assets, in each session: {_functions('assets')}.",
        "",
        "## Strategies",
        'A strategy is a JSON object with "signal" (text), "portfolio" and, optionally, "rebalance_days" (an integer, '
        f'1 to {MOST_REBALANCE_DAYS}; by default 1). A null signal gets no weight. "portfolio" is one of:',
        *_portfolios(),
        "v is the signal's positive part (long), its negative part (short), the signal less its mean (market_neutral), "
        "or the signal itself (both).",
    ]
    return "\n".join(lines)


def answer_section(example: Written) -> str:
    return (
        "## Answer\nReply with one strategy and nothing else: no prose and no code fence. Any other or repeated key is "
        f"invalid. This shows the form, and is no advice:\n{json.dumps(example)}"
    )


def _functions(axis: str) -> str:
    return "; ".join(f"{function.usage} {function.meaning}" for function in FUNCTIONS.values() if function.axis == axis)


def _portfolios() -> Iterator[str]:
    for portfolio in get_args(Portfolio):
        members = []
        for name, schema in portfolio.model_json_schema()["properties"].items():
            if "const" in schema:
                allowed = json.dumps(schema["const"])
            elif "enum" in schema:
                allowed = f"<{' or '.join(map(json.dumps, schema['enum']))}>"
            else:
                allowed = f"<integer {schema['minimum']} to {schema['maximum']}>"
            members.append(f'"{name}": {allowed}')
        yield f"- {{{', '.join(members)}}} {inspect.getdoc(portfolio)}"
