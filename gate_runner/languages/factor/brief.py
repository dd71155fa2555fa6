"""A factor brief describes the market as it stood before the cutoff, and how a strategy is written and backtested."""

import csv
import inspect
import io
import json
from collections.abc import Iterator

import numpy as np

from gate_runner._runtime.kernels import median
from gate_runner.languages.base import Written
from gate_runner.languages.factor.operators import FUNCTIONS, MAX_DAYS
from gate_runner.languages.factor.parser import MAX_CHARACTERS, MAX_PARTS, Vocabulary, applied, field
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.languages.factor.strategy import MAX_REBALANCE_DAYS
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import YEAR

_MAX_LISTED_ASSETS = 60
_MAX_LISTED_FIELDS = 6
_UNLISTED_FIELDS = ("open", "high", "low", "close", "returns")


def overview(dataset: Dataset, fields: Fields, cutoff: int, *, blind: bool) -> list[str]:
    """Return the brief's opening lines on the market. Only assets that have a close now are counted: one that lists
    later is not yet known.
    """
    listed = np.isfinite(fields.grid("close")[cutoff - 1])
    spreads = fields.market.spread_bps[cutoff - 1, listed]
    return [
        "## Market",
        *([] if blind else [f"Data: {dataset.source}, up to {fields.market.dates[cutoff - 1]}."]),
        f"{listed.sum()} assets, {cutoff} rows of history, about {dataset.calendar} sessions a year. "
        f"Median spread: {median(spreads):.1f} bp.",
    ]


def asset_table(
    dataset: Dataset, fields: Fields, vocabulary: Vocabulary, as_of_index: int, *, blind: bool
) -> list[str]:
    cutoff = dataset.locate(as_of_index)[1]
    year = min(dataset.calendar, YEAR, cutoff - 1)
    month = max(6, year // 12)
    others = [name for name in vocabulary.fields if name not in _UNLISTED_FIELDS][:_MAX_LISTED_FIELDS]
    shown = [
        applied(FUNCTIONS["ts_return"], field("close"), days=year),
        applied(FUNCTIONS["ts_return"], field("close"), days=month),
        applied(FUNCTIONS["ts_std_dev"], field("returns"), days=month),
        *map(field, others),
    ]
    values = np.concatenate(signal_grids(fields, shown, cutoff - 1, cutoff)).T

    listed = np.flatnonzero(np.isfinite(fields.grid("close")[cutoff - 1]))
    lines = ["Some signals' latest values:"]
    if len(listed) > _MAX_LISTED_ASSETS:
        by_return = listed[values[listed, 0].argsort(kind="stable")]
        listed = np.sort(by_return[np.linspace(0, len(listed) - 1, _MAX_LISTED_ASSETS).astype(int)])
        lines = [f"Some signals' latest values, for {len(listed)} assets spread over the first one's range:"]
    names = [fields.market.symbols[asset] for asset in listed]
    if blind:
        listed = np.random.default_rng([dataset.seed, as_of_index]).permutation(listed)
        names = [f"A{number:02d}" for number in range(1, len(listed) + 1)]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["symbol", *(part.text for part in shown)])
    for name, row in zip(names, values[listed], strict=True):
        writer.writerow([name, *(f"{value:.3g}" if np.isfinite(value) else "null" for value in row)])
    return [*lines, text.getvalue()]


_FIELD_MEANINGS = {"returns": "one session's total return", "carry": "what a long position earns, in percent a year"}


def backtest_section(execution: Execution, windows: int, window_days: int) -> str:
    lines = [
        "## Backtest",
        f"- The strategy runs once over the next {windows * window_days} sessions, which are hidden. It starts "
        f"flat, and pays to close at the end. Some metrics divide the run into {windows} windows of {window_days}.",
        "- It rebalances in the first session, and then every rebalance_days. In between, weights drift with prices.",
        "- A decision uses one close, and its trades fill at the next. An asset with no close there cannot trade, "
        "and a delisted one is sold at its last close.",
        f"- Every purchase and every sale costs {execution.cost_bps:g} bp plus the asset's spread.",
        *(f"- {cost.meaning}" for cost in execution.other_costs),
    ]
    return "\n".join(lines)


def language_section(vocabulary: Vocabulary, *, is_detailed: bool = False) -> str:
    """Return the brief's section on the language. The briefs of released suites cannot change, so only one that
    `is_detailed` gives a window's least length.
    """
    span = "from 1 to" if is_detailed else "up to"
    fields = (f"{name} ({_FIELD_MEANINGS[name]})" if name in _FIELD_MEANINGS else name for name in vocabulary.fields)
    at_least_two = ", ".join(function.name for function in vocabulary.operators.values() if function.min_days > 1)
    lines = [
        "## Signals",
        "A signal gives a number or null for each session and asset. It is an expression in Python's syntax, with "
        f"positional arguments, of at most {MAX_CHARACTERS} characters and {MAX_PARTS} parts (numbers, fields, signs "
        "and calls). Null in gives null out, and so does division by 0. True is 1 and false is 0.",
        f"Fields: {', '.join(fields)}.",
        f"Groups: {', '.join(vocabulary.groups)}." if vocabulary.groups else "This market has no groups.",
        "Signs: + - * / ** < <= > >= == != and or not, with brackets. Comparisons cannot be chained.",
        f"By cell: {_functions(vocabulary, 'cell')}.",
        f"Over each asset's last d rows, where d is a literal integer {span} {MAX_DAYS} (at least 2 for "
        f"{at_least_two}), and null if the history is too short: {_functions(vocabulary, 'time')}.",
        f"Across assets, in each session: {_functions(vocabulary, 'assets')}.",
        "",
        "## Strategies",
        'A strategy is a JSON object with "signal" (text), "portfolio" and, optionally, "rebalance_days" (an integer, '
        f'1 to {MAX_REBALANCE_DAYS}; by default 1). A null signal gets no weight. "portfolio" is one of:',
        *portfolio_lines(vocabulary),
        "v is the signal's positive part (long), its negative part (short), the signal less its mean (market_neutral), "
        "or the signal itself (both).",
    ]
    return "\n".join(lines)


def answer_section(example: Written) -> str:
    return (
        "## Answer\nReply with one strategy and nothing else: no prose and no code fence. Any other or repeated key is "
        f"invalid. This shows the form, and is no advice:\n{json.dumps(example)}"
    )


def _functions(vocabulary: Vocabulary, axis: str) -> str:
    functions = vocabulary.operators.values()
    return "; ".join(f"{function.usage} {function.meaning}" for function in functions if function.axis == axis)


def portfolio_lines(vocabulary: Vocabulary) -> Iterator[str]:
    """Yield a line on each portfolio of the `vocabulary`."""
    for portfolio in vocabulary.portfolios.weightings:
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
    for step in vocabulary.portfolios.steps:
        meaning = " ".join((inspect.getdoc(step) or "").split())
        yield f"- It may also have {' and '.join(map(json.dumps, step.model_fields))}. {meaning}"
    if vocabulary.portfolios.has_calendars:
        yield (
            'In place of "rebalance_days", "rebalance" may be "weekly", "monthly" or "quarterly", which trades at the '
            "first close of each."
        )
