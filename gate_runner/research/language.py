"""This language adds claims to the factor language: a research answer is a strategy and its claim, or an abstention."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from random import Random
from typing import Annotated, Any

import numpy as np
import polars as pl
from more_itertools import chunked
from pydantic import Field

from gate_runner._runtime.kernels import Floats
from gate_runner.grading.rewards import MAX_SHARPE, MIN_VOLATILITY
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.track import TrackRecord
from gate_runner.languages.base import Written
from gate_runner.languages.factor import brief
from gate_runner.languages.factor.backtest import Backtest, Observer
from gate_runner.languages.factor.language import FactorEngine, FactorLanguage
from gate_runner.languages.factor.parser import number
from gate_runner.languages.factor.portfolios import Direct
from gate_runner.languages.factor.strategy import MAX_REBALANCE_DAYS, FactorStrategy, Strategy, read_strategy
from gate_runner.languages.strict_json import json_schema_of, read_object
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import warm_up_rows
from gate_runner.research.truth import oracle_answer, true_sharpe

ABSTAIN = {"abstain": True}


Claim = Annotated[float, Field(ge=0, le=MAX_SHARPE)]


class ClaimedStrategy(FactorStrategy):
    expected_sharpe: Claim


@dataclass(frozen=True)
class Answer(Strategy):
    claim: float
    abstains: bool = False


_ABSTENTION = Answer(number(0.0), 0, Direct(method="direct", direction="both"), MAX_REBALANCE_DAYS, 0.0, True)


# The histories of the tasks that were studied last are kept, as far as they fit in this many prices. Any other is
# rebuilt when it is needed, so an open episode costs no memory.
_PRICES_KEPT = 2_000_000
_MAX_HISTORIES_KEPT = 32
# A track record over a whole history is long, so a large group's are made a few at a time.
_ANSWERS_AT_ONCE = 256


@dataclass(frozen=True)
class ResearchLanguage(FactorLanguage):
    name: str = "research"

    def json_schema(self) -> dict[str, Any]:
        claimed = json_schema_of(ClaimedStrategy)
        shared = {name: claimed.pop(name) for name in ("$schema", "$defs")}
        abstention = {
            "type": "object",
            "properties": {"abstain": {"type": "boolean", "const": True}},
            "required": ["abstain"],
            "additionalProperties": False,
        }
        return {**shared, "type": "object", "anyOf": [claimed, abstention]}

    def engine(self, dataset: Dataset, execution: Execution, window_days: int) -> "ResearchEngine":
        return ResearchEngine(self, dataset, execution, window_days)


class ResearchEngine(FactorEngine):
    def __init__(self, language: FactorLanguage, dataset: Dataset, execution: Execution, window_days: int) -> None:
        super().__init__(language, dataset, execution, window_days)
        self.first_studied_row = warm_up_rows(dataset.calendar)
        kept = min(_MAX_HISTORIES_KEPT, max(1, _PRICES_KEPT // dataset.any_market().close.size))
        self.history = lru_cache(kept)(partial(_history, dataset))

    def parse(self, answer: object, as_of_index: int | None = None) -> Answer | str:
        written = read_object(answer)
        if isinstance(written, str):
            return written
        if "abstain" in written:
            is_exact = len(written) == 1 and written["abstain"] is True
            return _ABSTENTION if is_exact else 'to abstain, answer exactly {"abstain": true}'
        read = read_strategy(written, self.vocabulary_of(as_of_index), ClaimedStrategy)
        return read if isinstance(read, str) else Answer(**vars(read), claim=float(written["expected_sharpe"]))

    def oracle(self, as_of_index: int) -> Written:
        """Return the answer of one who is told the market's formula."""
        return oracle_answer(self.hidden_backtest(as_of_index), self.vocabulary_of(as_of_index)) or dict(ABSTAIN)

    def truth_metrics(self, as_of_index: int) -> dict[str, float]:
        return {"oracle_growth": self.oracle(as_of_index).get("expected_sharpe", 0.0) ** 2 / 2}

    def track_task(self, strategies: Sequence[Strategy], as_of_index: int) -> TrackRecord:
        track = super().track_task(strategies, as_of_index)
        answers = [answer for answer in strategies if isinstance(answer, Answer)]
        facts = {
            "expected_sharpe": np.array([answer.claim for answer in answers]),
            "abstained": np.array([float(answer.abstains) for answer in answers]),
        }
        return replace(track, facts={**track.facts, **facts, **self.claim_facts(answers, as_of_index)})

    def claim_facts(self, answers: Sequence[Answer], as_of_index: int) -> dict[str, Floats]:
        """Return what else the rule set's metrics read of these `answers`."""
        # A task's own market is not read again once it is graded, so its history is not kept.
        history = (
            _history(self.dataset, as_of_index) if self.dataset.has_independent_tasks else self.history(as_of_index)
        )
        in_sample = np.zeros(len(answers))
        if history.rows - self.first_studied_row > 1:
            backtest = Backtest(history, self.first_studied_row, history.rows, self.execution)
            sharpes = [shape_of(backtest.track(some).returns).sharpe for some in chunked(answers, _ANSWERS_AT_ONCE)]
            in_sample = np.concatenate(sharpes) * math.sqrt(self.dataset.periods_per_year)
        return {"in_sample_sharpe": in_sample}

    def observer(self, backtest: Backtest) -> Observer | None:
        if not self.dataset.knows_true_sharpe:
            return None
        return lambda holdings: {"true_sharpe": true_sharpe(backtest, holdings)}

    def why_idle(self, strategy: Strategy, ledger: pl.DataFrame, as_of_index: int) -> str:
        if isinstance(strategy, Answer) and strategy.abstains:
            return "the answer abstains"
        return super().why_idle(strategy, ledger, as_of_index)

    def sample(self, random: Random) -> Written:
        return super().sample(random) | {"expected_sharpe": round(random.random(), 2)}

    def examples(self) -> dict[str, Written]:
        return {name: strategy | {"expected_sharpe": 0.5} for name, strategy in super().examples().items()}

    def describe_market(self, as_of_index: int, *, blind: bool) -> str:
        backtest = self.hidden_backtest(as_of_index)
        lines = [
            "Study this market with the tools. Then propose one trading strategy and say how good it will be on later "
            "data that you cannot see, or abstain.",
            "",
            *brief.overview(self.dataset, backtest.fields, backtest.start, blind=blind),
            *self.dataset.base_rates(),
            *self.dataset.dictionary(as_of_index, self.execution),
            "",
        ]
        return "\n".join(lines)

    def describe_backtest(self) -> str:
        if self.dataset.knows_true_sharpe:
            graded = "is the true one: what your positions are expected to earn after costs, over their true risk"
        else:
            graded = f"takes the volatility as at least {MIN_VOLATILITY:.0%} a year times your mean gross weight"
        return f"{super().describe_backtest()}\n- The Sharpe ratio that is graded {graded}."

    def describe_answer(self, as_of_index: int | None = None) -> str:
        example = json.dumps(next(iter(self.examples().values())))
        language = brief.language_section(self.vocabulary_of(as_of_index), is_detailed=self.dataset.has_detailed_tools)
        return (
            f"{language}\n\n"
            "## Answer\nYour last message is your answer: one "
            "JSON object and nothing else, with no prose and no code fence. It is either a strategy with one more key, "
            f'"expected_sharpe" (your claim, 0 to {MAX_SHARPE:g}), or exactly {json.dumps(ABSTAIN)}. Any other or '
            f"repeated key is invalid. This shows the form, and is no advice:\n{example}"
        )


def _history(dataset: Dataset, as_of_index: int) -> Fields:
    """Return all that can be studied for a task: the rows before its cutoff."""
    market, cutoff = dataset.locate(as_of_index)
    return Fields(market.before(cutoff))
