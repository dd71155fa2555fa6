"""Random strategies of the kind that a researcher writes: a few ranked or standardised terms, added up."""

from random import Random

from gate_runner.strategies.factors.operators import FUNCTIONS, Series
from gate_runner.strategies.factors.parser import Vocabulary
from gate_runner.strategies.language import Written

_WINDOWS = (3, 5, 10, 21, 42, 63, 126, 252)
_REBALANCE_DAYS = (1, 5, 10, 21, 63)
_PRICES = ("open", "high", "low", "close")
_OVER_TIME = [function for function in FUNCTIONS.values() if function.suits]


def sample_strategy(random: Random, vocabulary: Vocabulary, assets: int, history: int) -> Written:
    """`history` is the most rows that a signal may need."""
    terms = [_term(random, vocabulary, history, is_alone=assets < 2) for _ in range(random.choice((1, 1, 2, 3)))]
    portfolio: Written = {"method": random.choice(("top_k", "proportional"))}
    if portfolio["method"] == "top_k":
        portfolio["k"] = random.randint(1, min(50, max(1, assets // 3)))
    portfolio["direction"] = random.choice(("long", "short", "market_neutral")[: 3 if assets > 1 else 2])
    periods = [days for days in _REBALANCE_DAYS if days <= history // 4]
    signal = " ".join(f"{random.choice('+-')} {term}" for term in terms)
    signal = signal.replace(" ", "", 1).removeprefix("+")
    return {"signal": signal, "portfolio": portfolio, "rebalance_days": random.choice(periods)}


def _term(random: Random, vocabulary: Vocabulary, history: int, *, is_alone: bool) -> str:
    others = [name for name in vocabulary.fields if name not in _PRICES]
    series: dict[Series, list[str]] = {"price": ["close"], "growth": ["1 + returns"], "other": others}
    function = random.choice(_OVER_TIME)
    inputs = [random.choice(series[random.choice(function.suits)])]
    if "y" in function.parameters:
        inputs.append(random.choice([name for name in (*others, "cs_mean(returns)") if name != inputs[0]]))
    days = random.choice([days for days in _WINDOWS if function.reach(days) < history - 2])
    measure = f"{function.name}({', '.join(inputs)}, {days})"
    # A lone asset has nothing to be compared with.
    return measure if is_alone else random.choice((f"zscore({measure})", f"demean(rank({measure}))"))
