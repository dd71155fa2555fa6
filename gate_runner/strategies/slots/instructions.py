"""The parts of a brief that say how a slot strategy is written and backtested."""

import inspect
import json

from gate_runner.strategies.execution import Execution
from gate_runner.strategies.slots.grammar import Choice, Grammar, Number, fields_of


def backtest_section(execution: Execution, windows: int, window_days: int, has_rates: bool) -> str:
    lines = [
        "## Backtest",
        f"- The strategy runs on {windows} hidden, consecutive windows of {window_days} sessions, which start right "
        "after the data above. Each starts flat, and all positions are closed, at a cost, when it ends.",
        f"- Every purchase and every sale costs {execution.cost_bps:g} bp plus the asset's spread."
        + (" Trading back to the target weights after prices move is charged too." if execution.charges_drift else ""),
        "- Decisions use a close, and trades fill at " + ("the next close." if execution.fill_lag else "that close."),
        "- Only the exit rule closes a position early; leaving the universe does not. An asset that exits "
        + ("may be entered again at once." if execution.allows_reentry else "cannot be entered in that same session."),
        *(["- A long position earns the carry shown, or pays it where it is negative."] if has_rates else []),
    ]
    return "\n".join(lines)


def answer_section(grammar: Grammar, has_rates: bool) -> str:
    lines = [
        "## Answer",
        f"Reply with one JSON object and nothing else: no prose and no code fence. Its keys are "
        f"{', '.join(map(json.dumps, grammar.parts))}. Every field without a default is required, ranges include "
        "both ends, and any other or repeated key is invalid. Returns and percentages are fractions: 0.05 is 5%.",
    ]
    for part, primitives in grammar.parts.items():
        lines.append(f'"{part}" is{" one of" if len(primitives) > 1 else ""}:')
        for primitive in primitives:
            fields = ", ".join(f'"{name}": {_allowed(field)}' for name, field in fields_of(primitive).items())
            lines.append(f"- {{{fields}}} {inspect.getdoc(primitive)}")
    if not has_rates:
        lines.append('This market has no rates, so "long_eur_carry" selects no asset.')
    if grammar.directions:
        lines.append(
            'An optional top-level "direction" is "long" (default), "short" or "market_neutral". A short book mirrors '
            "the entry and exit rules: it sells on a fall of threshold, a close above the mean, or a break of the low. "
            '"market_neutral" buys from the chosen side and shorts from the other, with up to max_positions and at '
            "most half the capital each, and holds nothing unless both books do."
        )
    return "\n".join(lines)


def _allowed(field: Number | Choice) -> str:
    if isinstance(field, Number):
        return f"<{'integer' if field.whole else 'number'} {field.least:g} to {field.most:g}>"
    options = [json.dumps(option) + (" (default)" if option == field.default else "") for option in field.options]
    return options[0] if len(options) == 1 else f"<{' or '.join(options)}>"
