"""This module presents the factor language to a rule set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from typing import Any

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.metrics import reference_window_risk
from gate_runner.grading.track import TrackRecord
from gate_runner.languages.base import Written
from gate_runner.languages.factor import brief
from gate_runner.languages.factor.accounting import CHARGED_BASES
from gate_runner.languages.factor.backtest import Backtest, Observer, ledger_of, why_idle
from gate_runner.languages.factor.operators import Operator
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.portfolios import BASIC_PORTFOLIOS, Portfolios
from gate_runner.languages.factor.signals import KEYS, signal_frame
from gate_runner.languages.factor.strategy import (
    FactorStrategy,
    Strategy,
    read_strategy,
    sample_strategy,
    with_weightings,
)
from gate_runner.languages.strict_json import json_schema_of, read_object
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import warm_up_rows

# Where each task has its own market, the fields of this many are kept.
_RECENT_MARKETS = 4
# On fewer hidden prices than this, the kernels are so short that threads lose more in passing the GIL than they gain.
_MIN_THREADED_PRICES = 16_000


@dataclass(frozen=True)
class FactorLanguage:
    operators: tuple[Operator, ...]
    portfolios: Portfolios = BASIC_PORTFOLIOS
    name: str = "factors"
    parameters: str = "A signal's parts"
    takes_any_panel: bool = True
    reads_files: bool = False

    def json_schema(self) -> dict[str, Any]:
        return json_schema_of(with_weightings(FactorStrategy, self.portfolios))

    def engine(self, dataset: Dataset, execution: Execution, window_days: int) -> "FactorEngine":
        return FactorEngine(self, dataset, execution, window_days)


class FactorEngine:
    batch_size = 64
    closes_each_window = False
    runs_code = False

    def __init__(self, language: FactorLanguage, dataset: Dataset, execution: Execution, window_days: int) -> None:
        execution.require_chargeable("factor", CHARGED_BASES)
        self.language = language
        self.dataset = dataset
        self.execution = execution
        self.window_days = window_days
        self._fields_of = lru_cache(_RECENT_MARKETS)(Fields)
        fields = self._fields_of(dataset.any_market())
        groups = fields.market.groups
        self.vocabulary = Vocabulary(
            dataset.task_fields(None) or tuple(name for name in fields.names if name not in groups),
            tuple(sorted(groups)),
            {operator.name: operator for operator in language.operators},
            language.portfolios,
        )
        if language.portfolios.steps:
            self.vocabulary = self.vocabulary._replace(periods_per_year=dataset.periods_per_year)
        self._assets = fields.assets
        is_large = dataset.horizon * fields.assets >= _MIN_THREADED_PRICES
        self.gains_from_threads = is_large or dataset.has_independent_tasks

    def __reduce__(self) -> tuple[type["FactorEngine"], tuple[object, ...]]:
        """Pickle the engine without its fields, since another process makes its own."""
        return type(self), (self.language, self.dataset, self.execution, self.window_days)

    def vocabulary_of(self, as_of_index: int | None) -> Vocabulary:
        """Return the vocabulary of one task. The engine's own `vocabulary` has only the fields that every task's market
        has.
        """
        fields = self.dataset.task_fields(as_of_index)
        return self.vocabulary._replace(fields=fields) if fields else self.vocabulary

    def parse(self, answer: object, as_of_index: int | None = None) -> Strategy | str:
        written = read_object(answer)
        return written if isinstance(written, str) else read_strategy(written, self.vocabulary_of(as_of_index))

    def run_text(self, strategy: Any) -> str | None:
        return None

    def pack(self, strategies: Sequence[Strategy]) -> list[Strategy]:
        return list(strategies)

    def hidden_backtest(self, as_of_index: int, strategies: Sequence[Strategy] = ()) -> Backtest:
        """Return the backtest over a task's hidden sessions, with any fields that the `strategies` bring."""
        market, cutoff = self.dataset.locate(as_of_index)
        return Backtest(self._fields_of(market), cutoff, cutoff + self.dataset.horizon, self.execution)

    def track(self, strategies: list[Strategy], cutoffs: Sequence[int], members: Integers) -> Iterator[TrackRecord]:
        for as_of_index, stop, count in zip(cutoffs, members.cumsum(), members, strict=True):
            if count:
                yield self.track_task(strategies[stop - count : stop], as_of_index)

    def track_task(self, strategies: Sequence[Strategy], as_of_index: int) -> TrackRecord:
        backtest = self.hidden_backtest(as_of_index, strategies)
        track = backtest.track(strategies, self.observer(backtest))
        returns = backtest.fields.grid("returns")[backtest.start : backtest.stop]
        market_returns, deviations = _market_moves(returns, backtest.sessions.spot)
        risk = reference_window_risk(deviations, self.window_days)
        facts = {
            "reference_window_risk": np.full(len(strategies), risk),
            "market_returns": market_returns[None].repeat(len(strategies), axis=0),
        }
        return replace(track, facts={**track.facts, **facts})

    def observer(self, backtest: Backtest) -> Observer | None:
        """Return the function that finds further facts about one strategy's run in the hidden `backtest`, if there are
        any.
        """
        return None

    def truth_metrics(self, as_of_index: int) -> dict[str, float]:
        return {}

    def ledger(self, strategies: Sequence[Strategy], as_of_index: int) -> pl.LazyFrame:
        return ledger_of(self.hidden_backtest(as_of_index, strategies), strategies, self.window_days)

    def signals(self, expressions: Mapping[str, str], as_of_index: int | None) -> pl.LazyFrame:
        """Return signals' values for a user, with real nulls and with no row for an asset that has no close."""
        if not isinstance(expressions, Mapping):
            raise GateRunnerError(
                'signals takes a dict of names and expressions, such as {"trend": "ts_return(close, 60)"}'
            )
        market, stop = self.dataset.history(as_of_index)
        parts = {}
        for name, text in expressions.items():
            if not isinstance(name, str) or name in KEYS or not isinstance(text, str):
                raise GateRunnerError(
                    f"{quoted(name)} must be a name other than date and symbol, with text as its value"
                )
            signal = parse_signal(text, self.vocabulary_of(as_of_index))
            if isinstance(signal, str):
                raise GateRunnerError(f"signal {quoted(name)}, {signal}")
            parts[name] = signal.root
        return signal_frame(self._fields_of(market), parts, 0, stop, for_user=True)

    def why_idle(self, strategy: Strategy, ledger: pl.DataFrame, as_of_index: int) -> str:
        return why_idle(self.hidden_backtest(as_of_index), strategy)

    def sample(self, random: Random) -> Written:
        return sample_strategy(random, self.vocabulary, self._assets, warm_up_rows(self.dataset.calendar))

    def examples(self) -> dict[str, Written]:
        year = self.dataset.calendar
        month = round(year / 12)
        return {
            "12-1 momentum": {
                "signal": f"ts_delay(ts_return(close, {year - month}), {month})",
                "portfolio": {"method": "top_k", "k": 5, "direction": "long"},
                "rebalance_days": month,
            },
            "short-term reversal": {
                "signal": "-ts_return(close, 5)",
                "portfolio": {"method": "proportional", "direction": "market_neutral"},
                "rebalance_days": 5,
            },
        }

    def describe_market(self, as_of_index: int, *, blind: bool) -> str:
        backtest = self.hidden_backtest(as_of_index)
        lines = [
            "Design one trading strategy for this market. It is scored on later data that you cannot see.",
            "",
            *brief.overview(self.dataset, backtest.fields, backtest.start, blind=blind),
            *brief.asset_table(
                self.dataset, backtest.fields, self.vocabulary_of(as_of_index), as_of_index, blind=blind
            ),
            *self.dataset.dictionary(as_of_index, self.execution),
            *self.dataset.evidence(as_of_index),
        ]
        return "\n".join(lines)

    def describe_backtest(self) -> str:
        return brief.backtest_section(self.execution, self.dataset.horizon // self.window_days, self.window_days)

    def describe_answer(self, as_of_index: int | None = None) -> str:
        example = next(iter(self.examples().values()))
        return f"{brief.language_section(self.vocabulary_of(as_of_index))}\n\n{brief.answer_section(example)}"


def _market_moves(returns: Floats, spot: Floats) -> tuple[Floats, Floats]:
    """Return each session's mean of the `returns`, and each asset's sample deviation of `spot` (or NaN), both over the
    cells where `returns` are known.
    """
    means = np.empty(len(returns))
    counts, totals, squares = np.zeros((3, returns.shape[1]))
    _sum_moves(frozen_grid(returns), frozen_grid(spot), means, counts, totals, squares)
    with np.errstate(invalid="ignore"):
        return means, np.sqrt(squares / (counts - 1))


@compiled
def _sum_moves(returns: Floats, spot: Floats, means: Floats, counts: Floats, totals: Floats, squares: Floats) -> None:
    sessions, assets = returns.shape
    for session in range(sessions):
        total = known = 0.0
        for asset in range(assets):
            if np.isfinite(returns[session, asset]):
                total += returns[session, asset]
                known += 1
                totals[asset] += spot[session, asset]
                counts[asset] += 1
        means[session] = total / max(1.0, known)
    for asset in range(assets):
        totals[asset] /= counts[asset]  # From here on, they are means.
    for session in range(sessions):
        for asset in range(assets):
            gap = spot[session, asset] - totals[asset]
            squares[asset] += gap * gap if np.isfinite(returns[session, asset]) else 0.0
