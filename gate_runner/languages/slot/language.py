"""Rule sets use the slot language through this module. A *slot* is room for one of a strategy's `max_positions`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from random import Random
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Integers
from gate_runner.errors import GateRunnerError
from gate_runner.grading.metrics import reference_window_risk
from gate_runner.grading.track import TrackRecord
from gate_runner.languages.slot import brief
from gate_runner.languages.slot.engine.columns import Strategies, to_columns
from gate_runner.languages.slot.engine.flat_panel import FlatPanel
from gate_runner.languages.slot.engine.plan import SlotPlan, sum_sessions
from gate_runner.languages.slot.grammar import EXAMPLES, Grammar, SlotStrategy, parse, sample_strategy
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.panel import Market

# Strategies × sessions in one frame: enough to hide the plan's fixed cost. With more, malloc may hand a frame's memory
# back to the kernel, and fault it in again for the next.
_STEPS_A_FRAME = 320 * 336


@dataclass(frozen=True)
class SlotLanguage:
    grammar: Grammar
    name: str = "slots"
    parameters: str = "Numeric fields"
    takes_any_panel: bool = False
    reads_files: bool = False

    def json_schema(self) -> dict[str, Any]:
        return self.grammar.json_schema()

    def engine(self, dataset: Dataset, execution: Execution, window_days: int) -> "SlotEngine":
        execution.require_chargeable("slot", ())
        return SlotEngine(self.grammar, dataset, SlotPlan(execution, dataset.horizon // window_days, window_days))


class SlotEngine:
    closes_each_window = True
    gains_from_threads = True
    runs_code = False

    def __init__(self, grammar: Grammar, dataset: Dataset, plan: SlotPlan) -> None:
        self.grammar = grammar
        self.dataset = dataset
        self.plan = plan
        self.batch_size = max(1, _STEPS_A_FRAME // plan.horizon)
        self._flat_panel: FlatPanel | None = None
        self._flat_panel_lock = Lock()

    def __reduce__(self) -> tuple[type["SlotEngine"], tuple[Grammar, Dataset, SlotPlan]]:
        """Another process builds its own flat panel."""
        return SlotEngine, (self.grammar, self.dataset, self.plan)

    def parse(self, answer: object, as_of_index: int | None = None) -> SlotStrategy | str:
        return parse(answer, self.grammar)

    def run_text(self, strategy: SlotStrategy) -> None:
        return None

    def pack(self, strategies: Sequence[SlotStrategy]) -> Strategies:
        return to_columns(strategies)

    def track(self, strategies: Strategies, cutoffs: Sequence[int], members: Integers) -> Iterator[TrackRecord]:
        # Once, since a generated market that has left the dataset's cache is made again.
        places = [self.dataset.locate(cutoff) for cutoff in cutoffs]
        flat_panel, first_rows = self.flat_panel_for(places)
        first_rows = first_rows.repeat(members)
        horizon = self.plan.horizon
        deviations = (market.spot_deviations(horizon, cutoff + horizon - 1)[0] for market, cutoff in places)
        risks = np.array([reference_window_risk(own, self.plan.window_days) for own in deviations]).repeat(members)
        for start in range(0, len(strategies), self.batch_size):
            part = slice(start, start + self.batch_size)
            batch = strategies[part]
            facts = {"parameter_count": batch["parameter_count"], "reference_window_risk": risks[part]}
            yield sum_sessions(self.plan.ledger(flat_panel, batch, first_rows[part]), len(batch), horizon, facts)

    def truth_metrics(self, as_of_index: int) -> dict[str, float]:
        return {}

    def ledger(self, strategies: Sequence[SlotStrategy], as_of_index: int) -> pl.LazyFrame:
        market, cutoff = self.dataset.locate(as_of_index)
        flat_panel, first_rows = self.flat_panel_for([(market, cutoff)])
        ledger = self.plan.ledger(flat_panel, to_columns(strategies), first_rows.repeat(len(strategies)))
        return self.plan.labelled(ledger, flat_panel, market.dates[cutoff:])

    def flat_panel_for(self, places: Sequence[tuple[Market, int]]) -> tuple[FlatPanel, Integers]:
        """Return a flat panel that holds these markets, and each cutoff's row on it. The last one is kept."""
        markets = tuple(dict.fromkeys(market for market, _ in places))
        # Threads that share one market wait for one flat panel. Those with markets of their own need not.
        with nullcontext() if self.dataset.has_independent_tasks else self._flat_panel_lock:
            flat_panel = self._flat_panel
            if flat_panel is None or flat_panel.markets != markets:
                flat_panel = FlatPanel(markets, self.plan.window_days)
                self._flat_panel = flat_panel
        return flat_panel, np.array([flat_panel.row_of(*place) for place in places])

    def signals(self, expressions: Mapping[str, str], as_of_index: int | None) -> pl.LazyFrame:
        raise GateRunnerError('signals belong to the factor language: make the benchmark with rules="factor"')

    def why_idle(self, strategy: SlotStrategy, ledger: pl.DataFrame, as_of_index: int) -> str:
        market, _ = self.dataset.locate(as_of_index)
        universe = strategy["universe_filter"]
        neutral = strategy.get("direction") == "market_neutral"
        if universe.get("rank_by") == "long_eur_carry" and market.rates is None:
            return "it ranks by carry, and this market has no rates, so its universe is empty"
        if neutral and len(market.symbols) < 2:
            return "a market-neutral strategy needs at least two assets"
        if ledger.is_empty():
            return (
                f"none of its {universe['side']} {universe['k']} assets met the {strategy['entry']['type']} rule "
                "in any session: loosen the rule, or widen the universe"
            )
        holds_both = (pl.col("position").max() - pl.col("position").min()).over("date") == 2
        if neutral and not ledger.select(holds_both.any()).item():
            return (
                "its long and short books never held positions together, and a neutral book invests only when both do"
            )
        return "Kelly sizing saw no trailing gain in the direction of its positions, so it gave them no weight"

    def sample(self, random: Random) -> SlotStrategy:
        return sample_strategy(random, self.grammar, with_carry=self.dataset.has_rates)

    def examples(self) -> dict[str, SlotStrategy]:
        return EXAMPLES

    def describe_market(self, as_of_index: int, *, blind: bool) -> str:
        return brief.market_section(self.dataset, as_of_index, blind=blind)

    def describe_backtest(self) -> str:
        plan = self.plan
        return brief.backtest_section(plan.execution, plan.windows, plan.window_days, self.dataset.has_rates)

    def describe_answer(self, as_of_index: int | None = None) -> str:
        return brief.answer_section(self.grammar, self.dataset.has_rates)
