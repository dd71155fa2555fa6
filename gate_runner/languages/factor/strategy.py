"""A factor strategy is read from JSON here, and random ones are made for baselines."""

import math
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_
from random import Random
from typing import Any, Literal

from pydantic import Field, ValidationError, create_model

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.languages.base import Written
from gate_runner.languages.factor.operators import InputKind
from gate_runner.languages.factor.parser import MAX_CHARACTERS, Part, Vocabulary, parse_signal
from gate_runner.languages.factor.portfolios import (
    BASIC_PORTFOLIOS,
    Direct,
    Portfolios,
    PortfolioStep,
    Proportional,
    Rebalances,
    TopK,
    Weighting,
)
from gate_runner.languages.factor.risks import Risks
from gate_runner.languages.factor.sizing import Sizing
from gate_runner.languages.strict_json import StrictModel, model_fault, shortened

MAX_REBALANCE_DAYS = 10_000

Calendar = Literal["weekly", "monthly", "quarterly"]


class FactorStrategy(StrictModel):
    signal: str = Field(min_length=1, max_length=MAX_CHARACTERS)
    portfolio: TopK | Proportional | Direct = Field(discriminator="method")
    rebalance_days: int = Field(default=1, ge=1, le=MAX_REBALANCE_DAYS)


@cache
def with_weightings(model: type[FactorStrategy], portfolios: Portfolios) -> type[FactorStrategy]:
    """Return the `model` of a strategy, with the weightings and calendars of these `portfolios` as its choices."""
    keys: dict[str, Any] = {}
    if portfolios.weightings != BASIC_PORTFOLIOS.weightings:
        keys["portfolio"] = (reduce(or_, portfolios.weightings), Field(discriminator="method"))
    if portfolios.has_calendars:
        keys["rebalance"] = (Calendar, None)
    return create_model(model.__name__, __base__=model, **keys) if keys else model


@dataclass(frozen=True)
class Strategy:
    """A strategy here has passed validation. Its `portfolio` is its weighting, which its `steps` then change."""

    signal: Part
    part_count: int
    portfolio: Weighting
    rebalance_days: int
    steps: tuple[PortfolioStep, ...] = field(default=(), kw_only=True)
    calendar: Calendar | None = field(default=None, kw_only=True)  # With one, `rebalance_days` is 1 and does not apply.

    @property
    def key_parts(self) -> tuple[str, ...]:
        """Return texts that tell it from any other strategy. Spaces, the order of keys and defaults change none."""
        steps = (step.model_dump_json(exclude_defaults=True) for step in self.steps)
        return self.signal.text, self.portfolio.model_dump_json(), self.calendar or str(self.rebalance_days), *steps

    @property
    def formulas(self) -> tuple[Part, ...]:
        """Return all that it reads: its signal, and the formulas and groups to which it is neutral."""
        return self.signal, *(formula for step in self.steps for formula in step.formulas)

    @property
    def lookback(self) -> int:
        """Return how many earlier rows its signal and its steps need."""
        return max([self.signal.lookback, *(step.lookback for step in self.steps)])

    @property
    def sizing(self) -> Sizing | None:
        """Return the step that hedges, caps and scales it, if it has one."""
        return next((step for step in self.steps if isinstance(step, Sizing)), None)

    @property
    def max_turnover(self) -> float:
        """Return the most weight that one rebalance may trade, which is infinite if there is no limit."""
        return min(step.turnover_limit for step in self.steps) if self.steps else math.inf

    def targets(self, risks: Risks, rows: Integers, signal: Floats) -> Floats:
        """Return its target weights, given its `signal` at the closes of these `rows`. Both are by [row, asset]."""
        if not self.steps:
            return self.portfolio.targets(signal)
        targets = self.portfolio.uncapped(signal) if self.sizing else self.portfolio.targets(signal)
        for step in self.steps:
            targets = step.adjust(targets, Rebalances(risks, rows, signal, self.portfolio))
        return targets


def read_strategy(
    written: dict[str, Any], vocabulary: Vocabulary, model: type[FactorStrategy] = FactorStrategy
) -> Strategy | str:
    """Return the strategy that is `written`, or a short error that names why it is invalid."""
    model = with_weightings(model, vocabulary.portfolios)
    steps: tuple[PortfolioStep, ...] = ()
    if vocabulary.portfolios.steps and "portfolio" in written:
        parted = vocabulary.portfolios.read_steps(written["portfolio"], vocabulary)
        if isinstance(parted, str):
            return shortened(parted)
        written, steps = written | {"portfolio": parted[0]}, parted[1]
    try:
        checked: FactorStrategy = model.__pydantic_validator__.validate_python(written)
    except ValidationError:
        return model_fault(written, model, unions=("portfolio",))
    if "rebalance" in written and "rebalance_days" in written:
        return "give rebalance or rebalance_days, but not both"
    signal = parse_signal(checked.signal, vocabulary)
    if isinstance(signal, str):
        return shortened(f"signal, {signal}")
    return Strategy(
        signal.root,
        signal.part_count,
        checked.portfolio,
        checked.rebalance_days,
        steps=steps,
        calendar=written.get("rebalance"),
    )


_WINDOWS = (3, 5, 10, 21, 42, 63, 126, 252)
_REBALANCE_DAYS = (1, 5, 10, 21, 63)
_PRICES = ("open", "high", "low", "close")


def sample_strategy(random: Random, vocabulary: Vocabulary, assets: int, history: int) -> Written:
    """Return a random valid strategy whose signal needs at most `history` rows."""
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
    series: dict[InputKind, list[str]] = {"price": ["close"], "growth": ["1 + returns"], "other": others}
    function = random.choice([function for function in vocabulary.operators.values() if function.suits])
    inputs = [random.choice(series[random.choice(function.suits)])]
    if "y" in function.parameters:
        inputs.append(random.choice([name for name in (*others, "cs_mean(returns)") if name != inputs[0]]))
    days = random.choice([days for days in _WINDOWS if function.reach(days) < history - 2])
    measure = f"{function.name}({', '.join(inputs)}, {days})"
    # A lone asset has nothing to be compared with.
    return measure if is_alone else random.choice((f"zscore({measure})", f"demean(rank({measure}))"))
