"""A research answer: a factor strategy with a claim, or an abstention."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from gate_runner.grading.claims import MOST_SHARPE
from gate_runner.strategies.factors.parser import Vocabulary
from gate_runner.strategies.factors.parts import number
from gate_runner.strategies.factors.portfolios import Direct
from gate_runner.strategies.factors.strategy import MOST_REBALANCE_DAYS, FactorStrategy, Strategy, read_strategy
from gate_runner.strategies.strict_json import json_schema_of

ABSTAIN = {"abstain": True}


class ClaimedStrategy(FactorStrategy):
    expected_sharpe: float = Field(ge=0, le=MOST_SHARPE)


@dataclass(frozen=True)
class Answer(Strategy):
    claim: float
    abstains: bool = False


_ABSTENTION = Answer(number(0.0), 0, Direct(method="direct", direction="both"), MOST_REBALANCE_DAYS, 0.0, True)


def read_answer(written: dict[str, Any], vocabulary: Vocabulary) -> Answer | str:
    if "abstain" in written:
        is_exact = len(written) == 1 and written["abstain"] is True
        return _ABSTENTION if is_exact else 'to abstain, answer exactly {"abstain": true}'
    strategy = read_strategy(written, vocabulary, ClaimedStrategy)
    return strategy if isinstance(strategy, str) else Answer(**vars(strategy), claim=float(written["expected_sharpe"]))


def answer_schema() -> dict[str, Any]:
    claimed = json_schema_of(ClaimedStrategy)
    shared = {name: claimed.pop(name) for name in ("$schema", "$defs")}
    abstention = {
        "type": "object",
        "properties": {"abstain": {"type": "boolean", "const": True}},
        "required": ["abstain"],
        "additionalProperties": False,
    }
    return {**shared, "type": "object", "anyOf": [claimed, abstention]}
