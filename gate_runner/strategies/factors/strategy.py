"""A factor strategy, and how it is read from JSON."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from gate_runner.strategies.factors.parser import Vocabulary, parse_signal
from gate_runner.strategies.factors.parts import Part
from gate_runner.strategies.factors.portfolios import Portfolio
from gate_runner.strategies.factors.tokens import MOST_CHARACTERS
from gate_runner.strategies.strict_json import StrictModel, model_fault, shortened

MOST_REBALANCE_DAYS = 10_000


class FactorStrategy(StrictModel):
    signal: str = Field(min_length=1, max_length=MOST_CHARACTERS)
    portfolio: Portfolio = Field(discriminator="method")
    rebalance_days: int = Field(default=1, ge=1, le=MOST_REBALANCE_DAYS)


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
    if fault := model_fault(written, model, unions=("portfolio",)):
        return fault
    checked = model.model_validate(written)
    signal = parse_signal(checked.signal, vocabulary)
    if isinstance(signal, str):
        return shortened(f"signal, {signal}")
    return Strategy(signal.root, signal.part_count, checked.portfolio, checked.rebalance_days)
