"""Scripted researchers play episodes here. Each sees only the brief and the tools, as a model does."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.research.language import ABSTAIN
from gate_runner.research.reasons import Say, say_nothing, worded
from gate_runner.tools.session import Message, Session
from gate_runner.tools.tool import Figures

# A tool's name and arguments, to the `results` of its reply. There are none where the call is refused.
Call = Callable[[str, dict[str, Any]], list[dict[str, Any]]]
# From the brief and the tools alone, to an answer.
Researcher = Callable[[str, Call], dict[str, Any]]


def play(session: Session, researcher: Researcher) -> list[Message]:
    """Let the `researcher` work in the `session`, and return the whole chat in OpenAI's form."""
    return play_aloud(session, lambda question, call, _: researcher(question, call))


def play_aloud(session: Session, researcher: Callable[[str, Call, Say], dict[str, Any]]) -> list[Message]:
    """Do as `play` does, and put what the `researcher` says before each call. The answer stays bare, as briefs ask."""
    question = session.brief()
    messages: list[Message] = [{"role": "user", "content": question}]
    said: list[str] = []

    def say(reason: str, **facts: object) -> None:
        said.append(worded(reason, facts, messages[-1]["content"]))

    def call(name: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        reply = session.call(name, arguments)
        # Nine letters and digits, which is all that some chat templates accept.
        call_id = f"call{len(messages) // 2:05d}"
        request = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": " ".join(said), "tool_calls": [request]})
        said.clear()
        messages.append({"role": "tool", "tool_call_id": call_id, "name": name, "content": reply})
        results: list[dict[str, Any]] = json.loads(reply).get("results", [])
        return results

    answer = researcher(question, call, say)
    return [*messages, {"role": "assistant", "content": json.dumps(answer)}]


_PORTFOLIO = {"method": "proportional", "direction": "market_neutral"}
_MAX_SCREENED_FIELDS = 6
_LEADERS = 4
# A screened signal with this Sharpe ratio is about as likely to be real as to be lucky.
_EVEN_ODDS_SHARPE = 1.4
_STEEPNESS = 6.0
# The claim is a line in the `ToolEvidence`. `scripts/lab_evidence.py --fit` fits it, on training tasks alone.
CLAIM_LINE = (-1.77, 0.9, 0.46, 0.13)
_MIN_CLAIM = 0.1


class ToolEvidence(NamedTuple):
    best_sharpe: float  # Of any one signal, before costs.
    net_sharpe: float
    recent_sharpe: float  # Over the last two fifths of the history, which tell a live edge from one that has ended.


def reference_researcher(question: str, call: Call, say: Say = say_nothing) -> dict[str, Any]:
    """Screen simple signals, refine the best, and claim much less than the backtest shows."""
    return shrunken_answer(*searched_strategy(call, simple_signals(question), say), CLAIM_LINE)


def credulous_researcher(question: str, call: Call, signals: int = 8) -> dict[str, Any]:
    """Add up the best signals of a screen, and believe the backtest."""
    found = gross_sharpes(call, simple_signals(question))
    strategy, figures = tuned_strategy(
        call, weighted_sum({best: math.copysign(1, found[best]) for best in leaders(found, signals)})
    )
    return strategy | {"expected_sharpe": min(max(figures["net_sharpe"], 0), MAX_SHARPE)} if figures else dict(ABSTAIN)


def simple_signals(question: str, max_fields: int = _MAX_SCREENED_FIELDS) -> list[str]:
    """Return simple signals on the fields that the brief lists."""
    (listed,) = re.findall(r"^Fields: (.*)\.$", question, re.M)
    fields = re.sub(r" \(.*?\)", "", listed).split(", ")
    signals = [f"ts_return(close, {days})" for days in (15, 50, 160)]
    signals += [f"ts_std_dev(returns, {days})" for days in (15, 70)]
    if "volume" in fields:
        signals += [f"ts_mean(volume, {days}) / ts_mean(volume, 250)" for days in (8, 35)]
        signals += [f"ts_corr(returns, volume, {days})" for days in (28, 100)]
    others = [name for name in fields if name not in ("open", "high", "low", "close", "returns", "volume")]
    for name in others[:max_fields]:
        signals += [name, f"ts_delta({name}, 40)"]
    return signals


def searched_strategy(
    call: Call, signals: list[str], say: Say = say_nothing
) -> tuple[dict[str, Any], ToolEvidence | None]:
    """Return a strategy from a screen of these signals, and the evidence for it."""
    say("plain screen")
    screened = study_figures(call, signals)
    found = {signal: figures["gross_sharpe"] for signal, figures in screened.items()}
    # Where both end quintiles differ from the middle ones, the edge may be a hump.
    curved = sorted(screened, key=lambda signal: -abs(_curvature(screened[signal])))[:3]
    if curved:
        say("humps", signals=curved)
    found |= gross_sharpes(call, [f"abs(zscore({signal}))" for signal in curved])

    variants = {signal: other_windows(signal, (0.5, 2)) for signal in leaders(found, _LEADERS)}
    if windowed := [signal for signal, others in variants.items() if others]:
        say("windows", signals=windowed)
    found |= gross_sharpes(call, [other for others in variants.values() for other in others])
    refined = [
        max((signal, *others), key=lambda tried: abs(found.get(tried, 0))) for signal, others in variants.items()
    ]

    say("pace")
    strategy, figures = tuned_strategy(
        call, weighted_sum({signal: _expected_sharpe(found[signal]) for signal in refined})
    )
    if not figures:
        return strategy, None
    recent = sum(figures["net_sharpe_by_fifth"][-2:]) / 2
    return strategy, ToolEvidence(max(map(abs, found.values())), figures["net_sharpe"], recent)


def shrunken_answer(strategy: dict[str, Any], evidence: ToolEvidence | None, line: Sequence[float]) -> dict[str, Any]:
    """Return the answer that claims a `line` in the evidence, or an abstention. The intercept comes first."""
    claim = sum(slope * value for slope, value in zip(line, (1, *evidence), strict=True)) if evidence else 0
    return strategy | {"expected_sharpe": round(min(claim, MAX_SHARPE), 2)} if claim >= _MIN_CLAIM else dict(ABSTAIN)


def gross_sharpes(call: Call, signals: list[str]) -> dict[str, float]:
    """Return each valid signal's Sharpe ratio before costs."""
    return {signal: figures["gross_sharpe"] for signal, figures in study_figures(call, signals).items()}


def leaders(found: dict[str, float], count: int) -> list[str]:
    """Return the `count` signals whose Sharpe ratios are largest in size. One that lost can be turned round."""
    return sorted(found, key=lambda signal: -abs(found[signal]))[:count]


def weighted_sum(weights: dict[str, float]) -> str:
    terms = [f"{weight:.2g} * zscore({signal})" for signal, weight in weights.items()]
    return " + ".join(terms).replace("+ -", "- ").removeprefix("1 * ").replace(" 1 * ", " ")


def tuned_strategy(call: Call, signal: str) -> tuple[dict[str, Any], Figures]:
    """Return the signal at its better rebalancing period, and its backtest."""
    strategies = [{"signal": signal, "portfolio": _PORTFOLIO, "rebalance_days": days} for days in (3, 8)]
    results = zip(strategies, call("backtest", {"strategies": strategies}), strict=False)
    valid = [(strategy, figures) for strategy, figures in results if "error" not in figures]
    return max(valid, key=lambda trial: trial[1]["net_sharpe"], default=({}, {}))


def study_figures(call: Call, signals: list[str], **rows: int) -> dict[str, Figures]:
    """Return each valid signal's figures from the tool `study`, on any `rows` from a `start` up to an `end`."""
    results = call("study", {"signals": signals, **rows}) if signals else []
    return {signal: figures for signal, figures in zip(signals, results, strict=False) if "error" not in figures}


def _expected_sharpe(sharpe: float) -> float:
    """Return the measured Sharpe ratio, times a rough chance that the signal is real."""
    return sharpe / (1 + math.exp(_STEEPNESS * (_EVEN_ODDS_SHARPE - abs(sharpe))))


def _curvature(figures: Figures) -> float:
    lowest, low, middle, high, highest = (value or 0.0 for value in figures["quintile_returns"])
    return float(2 * (lowest + highest - middle) - low - high)


def other_windows(signal: str, scales: Sequence[float]) -> list[str]:
    """Return the `signal` with its first window multiplied by each of the `scales`."""
    window = re.search(r"(?<=, )\d+", signal)
    if window is None:
        return []
    return [f"{signal[: window.start()]}{round(int(window[0]) * scale)}{signal[window.end() :]}" for scale in scales]
