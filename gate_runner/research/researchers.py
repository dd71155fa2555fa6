"""Scripted researchers. Each sees only the brief and the tools, as a model does."""

import re
from typing import Any

from gate_runner.grading.claims import MOST_SHARPE
from gate_runner.research.answers import ABSTAIN
from gate_runner.research.transcripts import Call

Figures = dict[str, Any]

_PORTFOLIO = {"method": "proportional", "direction": "market_neutral"}
_MARKET_TREND = "sign(cs_mean(ts_return(close, 120)))"
_MOST_SCREENED_FIELDS = 6
# The claim is a line in the net Sharpe ratios of the whole history and of its last two fifths. `scripts/lab_evidence.py
# --fit` fits it, on training tasks alone.
_CLAIM_INTERCEPT = -1.0
_CLAIM_SLOPES = (0.8, 0.4)
_LEAST_CLAIM = 0.1


def reference_researcher(question: str, call: Call) -> dict[str, Any]:
    """Screen simple signals, refine the best, and claim much less than the backtest shows."""
    strategy, figures = searched(question, call)
    if not figures:
        return dict(ABSTAIN)
    claim = _CLAIM_INTERCEPT + sum(
        slope * sharpe for slope, sharpe in zip(_CLAIM_SLOPES, evidence(figures), strict=True)
    )
    return strategy | {"expected_sharpe": round(min(claim, MOST_SHARPE), 2)} if claim >= _LEAST_CLAIM else dict(ABSTAIN)


def credulous_researcher(question: str, call: Call) -> dict[str, Any]:
    """Add up the eight best signals of a screen, and believe the backtest."""
    return believed(*tuned(call, " + ".join(best_first(studied(call, screen(question)))[:8])))


def searched(question: str, call: Call) -> tuple[dict[str, Any], Figures]:
    """The reference researcher's strategy, and its backtest."""
    simple = screen(question)
    found = studied(call, simple)
    if len(found) < 3:
        return {}, {}
    # Quintiles whose ends differ from their middle hint at a hump. A sign that follows the market shows in no screen.
    curved = sorted(found, key=lambda signal: -abs(_curvature(found[signal])))[:2]
    switching = [f"zscore({signal}) * {_MARKET_TREND}" for signal in simple[:9:2]]
    found |= studied(call, [*(f"abs(zscore({signal}))" for signal in curved), *switching])

    first, second, third = best_first(found)[:3]
    refinements = [f"{first} + {second}", f"{first} + {second} + {third}", *_other_windows(first)]
    gates = [f"{first} * (rank({signal}) > 0.5)" for signal in simple]
    found |= studied(call, [*refinements, *gates])
    return tuned(call, best_first(found)[0])


def screen(question: str) -> list[str]:
    """Simple signals on the fields that the brief lists."""
    (listed,) = re.findall(r"^Fields: (.*)\.$", question, re.M)
    fields = re.sub(r" \(.*?\)", "", listed).split(", ")
    signals = [f"ts_return(close, {days})" for days in (15, 50, 160)]
    signals += [f"ts_std_dev(returns, {days})" for days in (15, 70)]
    if "volume" in fields:
        signals += [f"ts_mean(volume, {days}) / ts_mean(volume, 250)" for days in (8, 35)]
        signals += [f"ts_corr(returns, volume, {days})" for days in (28, 100)]
    others = [name for name in fields if name not in ("open", "high", "low", "close", "returns", "volume")]
    for name in others[:_MOST_SCREENED_FIELDS]:
        signals += [name, f"ts_delta({name}, 40)"]
    return signals


def studied(call: Call, signals: list[str]) -> dict[str, Figures]:
    results = call("study", {"signals": signals})
    return {signal: figures for signal, figures in zip(signals, results, strict=False) if "error" not in figures}


def best_first(found: dict[str, Figures]) -> list[str]:
    """Each signal standardised, and turned so that it gained."""
    ordered = sorted(found, key=lambda signal: -abs(found[signal]["gross_sharpe"]))
    return [f"{'-' if found[signal]['gross_sharpe'] < 0 else ''}zscore({signal})" for signal in ordered]


def tuned(call: Call, signal: str) -> tuple[dict[str, Any], Figures]:
    """The signal at its better rebalancing period, and its backtest."""
    strategies = [{"signal": signal, "portfolio": _PORTFOLIO, "rebalance_days": days} for days in (2, 8)]
    results = zip(strategies, call("backtest", {"strategies": strategies}), strict=False)
    valid = [(strategy, figures) for strategy, figures in results if "error" not in figures]
    return max(valid, key=lambda trial: trial[1]["net_sharpe"], default=({}, {}))


def believed(strategy: dict[str, Any], figures: Figures) -> dict[str, Any]:
    """The answer that claims the backtest's own Sharpe ratio."""
    return strategy | {"expected_sharpe": min(max(figures["net_sharpe"], 0), MOST_SHARPE)} if figures else dict(ABSTAIN)


def evidence(figures: Figures) -> tuple[float, float]:
    """The recent fifths tell a live edge from one that has ended."""
    return figures["net_sharpe"], sum(figures["net_sharpe_by_fifth"][-2:]) / 2


def _curvature(figures: Figures) -> float:
    lowest, low, middle, high, highest = (value or 0.0 for value in figures["quintile_returns"])
    return float(2 * (lowest + highest - middle) - low - high)


def _other_windows(signal: str) -> list[str]:
    """The signal with its first window halved, and doubled."""
    window = re.search(r"(?<=, )\d+", signal)
    if window is None:
        return []
    return [f"{signal[: window.start()]}{round(int(window[0]) * scale)}{signal[window.end() :]}" for scale in (0.5, 2)]
