"""The part of a brief that is the same for every task: how it is scored, and the grammar."""

import inspect
import json

from gate_runner.grading.gates import gates_of
from gate_runner.rules import Rules
from gate_runner.strategies.slots.grammar import Choice, Number, fields_of, grammar_of

_GATE_MEANINGS = {
    "active_windows": "windows in which you hold a position",
    "mean_active_gross_exposure": "mean gross weight while you hold something",
    "dsr": "deflated Sharpe ratio: the probability that your Sharpe beats the best that luck gives all attempts",
    "pbo": "probability of backtest overfitting, across all attempts",
    "window_tail_score": "mean log return of your worst windows, over a typical asset's window volatility",
    "expected_shortfall_ratio": "mean loss on your worst 5% of days, over a typical asset's daily volatility",
}
_ACTIVITY_MEANINGS = {"sessions": "share of sessions in which you hold a position", "exposure": "mean gross weight"}


def instructions(rules: Rules, windows: int, window_days: int, has_rates: bool) -> str:
    sections = _backtest(rules, windows, window_days, has_rates), _gates(rules), _grammar(rules, has_rates)
    return "\n\n".join("\n".join(lines) for lines in sections)


def _backtest(rules: Rules, windows: int, window_days: int, has_rates: bool) -> list[str]:
    return [
        "## Backtest",
        f"- The strategy runs on {windows} hidden, consecutive windows of {window_days} sessions, which start right "
        "after the data above. Each starts flat, and all positions are closed, at a cost, when it ends.",
        f"- Every purchase and every sale costs {rules.terms.cost_bps:g} bp plus the asset's spread."
        + (" Trading back to the target weights after prices move is charged too." if rules.charges_drift else ""),
        "- Decisions use a close, and trades fill at " + ("the next close." if rules.fill_lag else "that close."),
        "- Only the exit rule closes a position early; leaving the universe does not. An asset that exits "
        + ("may be entered again at once." if rules.allows_reentry else "cannot be entered in that same session."),
        *(["- A long position earns the carry shown, or pays it where it is negative."] if has_rates else []),
    ]


def _gates(rules: Rules) -> list[str]:
    meanings = _GATE_MEANINGS | {"active_fraction": _ACTIVITY_MEANINGS[rules.activity]}
    if rules.reward == "linear":
        reward = "The reward rises with dsr, and falls with pbo and with the number of numeric fields."
    else:
        reward = (
            "A pass earns 0.60 to 0.90, by its narrowest margin. A failure earns 0.10 to 0.45, by its worst miss. "
            "Numeric fields beyond five cost up to 0.01."
        )
    least = f", and at least {rules.least_trials} are assumed" if rules.least_trials > 1 else ""
    return [
        "## Gates",
        "To pass, all of these must hold, net of costs:",
        *(
            f"- {gate.metric} {gate.comparison} {gate.threshold:g} ({meanings[gate.metric]})"
            for gate in gates_of(rules)
        ),
        f"{reward} An invalid answer earns 0. Every attempt at this task counts as a trial{least}.",
    ]


def _grammar(rules: Rules, has_rates: bool) -> list[str]:
    grammar = grammar_of(rules)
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
    return lines


def _allowed(field: Number | Choice) -> str:
    if isinstance(field, Number):
        return f"<{'integer' if field.whole else 'number'} {field.least:g} to {field.most:g}>"
    options = [json.dumps(option) + (" (default)" if option == field.default else "") for option in field.options]
    return options[0] if len(options) == 1 else f"<{' or '.join(options)}>"
