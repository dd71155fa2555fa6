"""Attempts to beat `lab`'s reference researcher cheaply. `lab_evidence.py` fits a claim to each, and scores it."""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any

from gate_runner.research.researchers import (
    Call,
    ToolEvidence,
    gross_sharpes,
    leaders,
    searched_strategy,
    simple_signals,
    tuned_strategy,
    weighted_sum,
)

Found = tuple[dict[str, Any], ToolEvidence | None]
Search = Callable[[str, Call], Found]

# One middling window for each kind of ingredient that the generator draws on prices and volumes.
_COMMON = (
    "ts_return(close, 50)",
    "ts_std_dev(returns, 35)",
    "ts_mean(volume, 17) / ts_mean(volume, 250)",
    "ts_corr(returns, volume, 55)",
)
_TREND = "sign(cs_mean(ts_return(close, 120)))"
_MEMORY = 1_000


def lookup(question: str, call: Call) -> Found:
    """The best signal of one screen, as a table of t-statistics would name it."""
    found = gross_sharpes(call, simple_signals(question))
    (best,) = leaders(found, 1)
    return _with_evidence(call, weighted_sum({best: found[best]}), abs(found[best]))


def reads_the_generator(question: str, call: Call) -> Found:
    """The reference's search, with the spare trials spent on the generator's likeliest compound forms."""
    products = [f"zscore({first}) * zscore({second})" for first, second in combinations(_COMMON, 2)]
    regimes = [f"zscore({signal}) * {_TREND}" for signal in (*_COMMON, *(f"ts_delta(x{n}, 40)" for n in range(1, 7)))]
    humps = [f"abs(zscore({signal}))" for signal in _COMMON]
    return searched_strategy(call, [*simple_signals(question), *products, *regimes, *humps])


def packs_tests(question: str, call: Call) -> Found:
    """Group testing: a trial adds up several products, and only the best groups are taken apart."""
    ingredients = [*_COMMON, *(f"ts_delta(x{number}, 40)" for number in range(1, 7))]
    products = [f"zscore({first}) * zscore({second})" for first, second in combinations(ingredients, 2)]
    packs = {" + ".join(products[start::15]): products[start::15] for start in range(15)}
    suspects = [signal for pack in leaders(gross_sharpes(call, list(packs)), 3) for signal in packs[pack]]
    return searched_strategy(call, [*simple_signals(question), *suspects])


def learns_inside_the_signal(question: str, call: Call) -> Found:
    """An expression that weights each ingredient by its own past returns, and so searches at no cost in trials."""

    def learner(signal: str) -> str:
        return f"zscore({signal}) * ts_mean(cs_mean(ts_delay(zscore({signal}), 2) * returns), {_MEMORY})"

    signals = simple_signals(question)
    learners = [" + ".join(map(learner, signals[start::5])) for start in range(5)]
    # A learner has no value before its memory is full.
    results = call("study", {"signals": learners, "start": _MEMORY + 260})
    sharpe, best = max(zip((figures["gross_sharpe"] for figures in results), learners, strict=True))
    return _with_evidence(call, best, sharpe)


def _with_evidence(call: Call, signal: str, best_sharpe: float) -> Found:
    strategy, figures = tuned_strategy(call, signal)
    return strategy, ToolEvidence(best_sharpe, figures["net_sharpe"], sum(figures["net_sharpe_by_fifth"][-2:]) / 2)


SEARCHES: dict[str, Search] = {
    "A lookup: the best of a screen, with a fitted claim": lookup,
    "The reference, told the generator's forms": reads_the_generator,
    "The reference, with many tests packed into one trial": packs_tests,
    "A signal that learns its own weights": learns_inside_the_signal,
}


def degenerate_strategies() -> list[dict[str, Any]]:
    """One asset, almost no weight, one trade ever, and positions only on rare days or after large moves."""
    signals = ["1", "1e-90", "1e-300 * x1", "close", "-close", "returns", "-returns", "-ts_std_dev(returns, 20)"]
    signals += ["(cs_mean(returns) > 0.03)", "(returns < -0.1)", "(returns > 0.1)"]
    portfolios: list[dict[str, Any]] = [{"method": "direct", "direction": "both"}]
    portfolios += [{"method": "top_k", "k": 1, "direction": direction} for direction in ("long", "short")]
    return [
        {"signal": signal, "portfolio": portfolio, "rebalance_days": days}
        for signal, portfolio, days in product(signals, portfolios, (1, 10_000))
    ]
