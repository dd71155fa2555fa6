"""A factor strategy: its portfolios, how it is read from JSON, and random ones for baselines.

A portfolio's docstring is what the model reads.
"""

from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.languages.base import Written
from gate_runner.languages.factor.operators import Series
from gate_runner.languages.factor.parser import MAX_CHARACTERS, Part, Vocabulary, parse_signal
from gate_runner.languages.factor.rank_kernels import ranking
from gate_runner.languages.factor.section_kernels import centred
from gate_runner.languages.strict_json import StrictModel, model_fault, shortened


class TopK(StrictModel):
    """long holds the k highest at 1/k each; short sells the k lowest; market_neutral does both at half size."""

    method: Literal["top_k"]
    k: int = Field(ge=1, le=2_500)
    direction: Literal["long", "short", "market_neutral"]

    def targets(self, signal: Floats) -> Floats:
        long_share = {"long": 1.0, "short": 0.0, "market_neutral": 0.5}[self.direction]
        return _top_weights(*ranking(frozen_grid(signal)), self.k, long_share)


class Proportional(StrictModel):
    """Weights follow v, scaled to a gross weight of 1."""

    method: Literal["proportional"]
    direction: Literal["long", "short", "market_neutral", "both"]

    def targets(self, signal: Floats) -> Floats:
        return _scaled_weights(signal, self.direction, min_gross=0.0)


class Direct(StrictModel):
    """Weights are v itself, scaled down where the gross weight would pass 1. The rest is cash."""

    method: Literal["direct"]
    direction: Literal["long", "short", "market_neutral", "both"]

    def targets(self, signal: Floats) -> Floats:
        return _scaled_weights(signal, self.direction, min_gross=1.0)


Portfolio = TopK | Proportional | Direct


@compiled
def _top_weights(order: Integers, doubled: Integers, counts: Integers, k: int, long_share: float) -> Floats:
    """From a signal's ranking. Assets tied at the edge share the places that are left."""
    weights = np.zeros(order.shape)
    for row in range(len(order)):
        known = counts[row]
        places = min(k, known // 2 if long_share == 0.5 else known)
        for sign, share in ((1, long_share), (-1, 1 - long_share)):
            if places == 0 or share == 0:
                continue
            best = known - 1 if sign > 0 else 0
            edge = doubled[row, order[row, best - sign * (places - 1)]]
            full = sign * share / places
            inside = 0
            while doubled[row, order[row, best - sign * inside]] != edge:
                weights[row, order[row, best - sign * inside]] += full
                inside += 1
            # The edge's doubled place is the sum of its first and last.
            first_tied = best - sign * inside
            tied = abs(edge - 2 * first_tied) + 1
            for step in range(tied):
                weights[row, order[row, first_tied - sign * step]] += full * ((places - inside) / tied)
    return weights


def _scaled_weights(signal: Floats, direction: str, *, min_gross: float) -> Floats:
    values = frozen_grid(signal)
    if direction == "market_neutral":
        values = frozen_grid(centred(values, as_zscore=False))
    return _scaled(values, 0.0 if direction == "long" else -np.inf, 0.0 if direction == "short" else np.inf, min_gross)


@compiled
def _scaled(values: Floats, lowest: float, highest: float, min_gross: float) -> Floats:
    weights = np.empty(values.shape)
    for row in range(len(values)):
        for asset in range(values.shape[1]):
            value = values[row, asset]
            weights[row, asset] = min(max(value, lowest), highest) if abs(value) < np.inf else 0.0
        gross = 0.0
        for asset in range(values.shape[1]):
            gross += abs(weights[row, asset])
        divisor = max(gross, min_gross) if gross > 0 else 1.0
        for asset in range(values.shape[1]):
            weights[row, asset] /= divisor
    return weights


MAX_REBALANCE_DAYS = 10_000


class FactorStrategy(StrictModel):
    signal: str = Field(min_length=1, max_length=MAX_CHARACTERS)
    portfolio: Portfolio = Field(discriminator="method")
    rebalance_days: int = Field(default=1, ge=1, le=MAX_REBALANCE_DAYS)


@dataclass(frozen=True)
class Strategy:
    signal: Part
    part_count: int
    portfolio: Portfolio
    rebalance_days: int


def read_strategy(
    written: dict[str, Any], vocabulary: Vocabulary, model: type[FactorStrategy] = FactorStrategy
) -> Strategy | str:
    """The strategy, or a short error that names why it is invalid."""
    try:
        checked: FactorStrategy = model.__pydantic_validator__.validate_python(written)
    except ValidationError:
        return model_fault(written, model, unions=("portfolio",))
    signal = parse_signal(checked.signal, vocabulary)
    if isinstance(signal, str):
        return shortened(f"signal, {signal}")
    return Strategy(signal.root, signal.part_count, checked.portfolio, checked.rebalance_days)


_WINDOWS = (3, 5, 10, 21, 42, 63, 126, 252)
_REBALANCE_DAYS = (1, 5, 10, 21, 63)
_PRICES = ("open", "high", "low", "close")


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
    function = random.choice([function for function in vocabulary.operators.values() if function.suits])
    inputs = [random.choice(series[random.choice(function.suits)])]
    if "y" in function.parameters:
        inputs.append(random.choice([name for name in (*others, "cs_mean(returns)") if name != inputs[0]]))
    days = random.choice([days for days in _WINDOWS if function.reach(days) < history - 2])
    measure = f"{function.name}({', '.join(inputs)}, {days})"
    # A lone asset has nothing to be compared with.
    return measure if is_alone else random.choice((f"zscore({measure})", f"demean(rank({measure}))"))
