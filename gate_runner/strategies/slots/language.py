"""The slot language, as a rule set sees it. A *slot* is room for one position; a strategy has `max_positions`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from random import Random
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from gate_runner.arrays import Integers
from gate_runner.errors import GateRunnerError
from gate_runner.grading.tails import reference_window_risk
from gate_runner.grading.track import TrackRecord
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.panel import Market
from gate_runner.strategies.execution import Execution
from gate_runner.strategies.slots import instructions
from gate_runner.strategies.slots.columns import Strategies, to_columns
from gate_runner.strategies.slots.engine.ledger import Plan
from gate_runner.strategies.slots.engine.sessions import sum_sessions
from gate_runner.strategies.slots.engine.tape import Tape
from gate_runner.strategies.slots.examples import EXAMPLES
from gate_runner.strategies.slots.grammar import Grammar, Strategy
from gate_runner.strategies.slots.idleness import why_idle
from gate_runner.strategies.slots.market_brief import market_section
from gate_runner.strategies.slots.parser import parse
from gate_runner.strategies.slots.sampler import sample_strategy

# Strategies × sessions in one frame: enough to hide the plan's fixed cost. With more, malloc may hand a frame's memory
# back to the kernel, and fault it in again for the next.
_STEPS_A_FRAME = 320 * 336


@dataclass(frozen=True)
class SlotLanguage:
    grammar: Grammar
    name: str = "slots"
    parameters: str = "Numeric fields"
    takes_any_panel: bool = False

    def json_schema(self) -> dict[str, Any]:
        return self.grammar.json_schema()

    def engine(self, dataset: Dataset, execution: Execution, window_days: int) -> "SlotEngine":
        return SlotEngine(self.grammar, dataset, Plan(execution, dataset.horizon // window_days, window_days))


class SlotEngine:
    closes_each_window = True

    def __init__(self, grammar: Grammar, dataset: Dataset, plan: Plan) -> None:
        self.grammar = grammar
        self.dataset = dataset
        self.plan = plan
        self.batch_size = max(1, _STEPS_A_FRAME // plan.horizon)
        self._tape: Tape | None = None
        self._tape_lock = Lock()

    def __reduce__(self) -> tuple[type["SlotEngine"], tuple[Grammar, Dataset, Plan]]:
        """Another process builds its own tape."""
        return SlotEngine, (self.grammar, self.dataset, self.plan)

    def parse(self, answer: object) -> Strategy | str:
        return parse(answer, self.grammar)

    def pack(self, strategies: Sequence[Strategy]) -> Strategies:
        return to_columns(strategies)

    def track(self, strategies: Strategies, cutoffs: Sequence[int], members: Integers) -> Iterator[TrackRecord]:
        # Once, since a generated market that has left the dataset's cache is made again.
        places = [self.dataset.locate(cutoff) for cutoff in cutoffs]
        tape, first_rows = self.tape_for(places)
        first_rows = first_rows.repeat(members)
        risks = np.array([self._reference_risk(*place) for place in places]).repeat(members)
        for start in range(0, len(strategies), self.batch_size):
            part = slice(start, start + self.batch_size)
            batch = strategies[part]
            facts = {"parameter_count": batch["parameter_count"], "reference_window_risk": risks[part]}
            yield sum_sessions(self.plan.ledger(tape, batch, first_rows[part]), len(batch), self.plan.horizon, facts)

    def truth_metrics(self, as_of_index: int) -> dict[str, float]:
        return {}

    def ledger(self, strategies: Sequence[Strategy], as_of_index: int) -> pl.LazyFrame:
        market, cutoff = self.dataset.locate(as_of_index)
        tape, first_rows = self.tape_for([(market, cutoff)])
        ledger = self.plan.ledger(tape, to_columns(strategies), first_rows.repeat(len(strategies)))
        return self.plan.labelled(ledger, tape, market.dates[cutoff:])

    def tape_for(self, places: Sequence[tuple[Market, int]]) -> tuple[Tape, Integers]:
        """A tape that holds these markets, and each cutoff's row on it. The last tape is kept."""
        markets = tuple(dict.fromkeys(market for market, _ in places))
        # Threads that share one market wait for one tape. Those with markets of their own need not.
        with nullcontext() if self.dataset.has_independent_tasks else self._tape_lock:
            tape = self._tape
            if tape is None or tape.markets != markets:
                tape = Tape(markets, self.plan.window_days)
                self._tape = tape
        return tape, np.array([tape.row_of(*place) for place in places])

    def signals(self, expressions: Mapping[str, str], as_of_index: int | None) -> pl.LazyFrame:
        raise GateRunnerError('signals belong to the factor language: make the benchmark with rules="factor"')

    def why_idle(self, strategy: Strategy, ledger: pl.DataFrame, as_of_index: int) -> str:
        return why_idle(strategy, ledger, self.dataset.locate(as_of_index)[0])

    def sample(self, random: Random) -> Strategy:
        return sample_strategy(random, self.grammar, with_carry=self.dataset.has_rates)

    def examples(self) -> dict[str, Strategy]:
        return EXAMPLES

    def describe_market(self, as_of_index: int, *, blind: bool) -> str:
        return market_section(self.dataset, as_of_index, blind=blind)

    def describe_backtest(self) -> str:
        plan = self.plan
        return instructions.backtest_section(plan.execution, plan.windows, plan.window_days, self.dataset.has_rates)

    def describe_answer(self) -> str:
        return instructions.answer_section(self.grammar, self.dataset.has_rates)

    def _reference_risk(self, market: Market, cutoff: int) -> float:
        deviations = market.spot_deviations(self.plan.horizon, cutoff + self.plan.horizon - 1)
        return reference_window_risk(deviations[0], self.plan.window_days)
