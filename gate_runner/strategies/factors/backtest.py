"""Factor strategies over a span of one market's sessions: signals, then targets, then the accounting."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from more_itertools import divide

from gate_runner.arrays import Floats
from gate_runner.grading.track import TrackRecord
from gate_runner.markets.fields import Fields
from gate_runner.plans import collect_deep_plan, frozen
from gate_runner.strategies.factors.accounting import Holdings, Sessions, Totals, hold, totals_of
from gate_runner.strategies.factors.parts import Part
from gate_runner.strategies.factors.signals import MOST_PARTS_A_PLAN, signal_frame
from gate_runner.strategies.factors.strategy import Strategy
from gate_runner.workers import in_parallel

# A session's decision sees the close this many rows before it, and fills at the next.
DECISION_LAG = 2
# A batch's strategies share parts. Even if all its parts were in memory at once, they would fit in this many cells.
_CELLS_A_BATCH = 48_000_000
_MOST_STRATEGIES_A_BATCH = 32
# So that a large group's memory does not grow with the machine's cores.
_MOST_BATCHES_AT_ONCE = 8
# A large panel's signals are computed a *span* of sessions at a time, so that memory is reused and cores are shared.
_CELLS_A_SPAN = 2_000_000
# Each span reads its lookback anew, so it is at least this many times as long.
_LEAST_LOOKBACKS_A_SPAN = 3

# Further facts about one strategy's run, for its track record.
Observer = Callable[[Holdings], dict[str, float]]


@dataclass(frozen=True)
class Backtest:
    fields: Fields
    start: int  # The first session's row: at least `DECISION_LAG`.
    stop: int  # The row after the last session.
    fee_bps: float

    @cached_property
    def sessions(self) -> Sessions:
        return Sessions.of(self.fields, self.start, self.stop, self.fee_bps)

    def track(self, strategies: Sequence[Strategy], observe: Observer | None = None) -> TrackRecord:
        """Its facts are `parameter_count`, `gross_returns` by session, and what `observe` gives."""
        batches = [strategies[batch] for batch in self.batches([strategy.signal for strategy in strategies])]
        queues = divide(min(len(batches), _MOST_BATCHES_AT_ONCE), batches)
        finished = in_parallel(lambda queue: [run for batch in queue for run in self._run(observe, batch)], queues)
        runs = [run for queue in finished for run in queue]
        totals = Totals(*(np.array(values) for values in zip(*(totals for totals, _ in runs), strict=True)))
        facts = {name: np.array([observed[name] for _, observed in runs]) for name in runs[0][1]}
        facts["parameter_count"] = np.array([strategy.part_count for strategy in strategies], dtype=np.float64)
        facts["gross_returns"] = totals.gross_returns
        return TrackRecord(
            totals.returns,
            totals.exposure,
            totals.concentration,
            totals.largest_weight,
            totals.turnover.sum(axis=1),
            totals.carry.sum(axis=1),
            facts,
        )

    def batches(self, signals: Sequence[Part]) -> Iterator[slice]:
        first = 0
        parts = 0
        lookback = 0
        for position, signal in enumerate(signals):
            parts += signal.size
            lookback = max(lookback, signal.lookback)
            cells = parts * (self.stop - max(0, self.start - lookback)) * self.fields.assets
            is_too_large = cells > _CELLS_A_BATCH or parts > MOST_PARTS_A_PLAN
            if position > first and (is_too_large or position - first == _MOST_STRATEGIES_A_BATCH):
                yield slice(first, position)
                first = position
                parts = signal.size
                lookback = signal.lookback
        yield slice(first, len(signals))

    def decisions(self, signals: Sequence[Part]) -> pl.LazyFrame:
        """`date`, `symbol` and a column for each signal, on the rows from which the sessions are decided."""
        named = {f"signal {number}": signal for number, signal in enumerate(signals)}
        return signal_frame(self.fields, named, self.start - DECISION_LAG, self.stop - DECISION_LAG)

    def grids(self, decisions: pl.DataFrame) -> list[Floats]:
        """Each signal of a collected frame of decisions, by [session, asset]."""
        columns = decisions.drop("date", "symbol").iter_columns()
        return [frozen(column).reshape(-1, self.fields.assets) for column in columns]

    def holdings(self, strategy: Strategy, signal: Floats) -> Holdings:
        targets = strategy.portfolio.targets(signal[:: strategy.rebalance_days])
        return hold(targets, strategy.rebalance_days, self.sessions)[1]

    def _run(self, observe: Observer | None, strategies: Sequence[Strategy]) -> list[tuple[Totals, dict[str, float]]]:
        by_span = in_parallel(partial(self._targets_in, strategies), self._spans(strategies))
        runs: list[tuple[Totals, dict[str, float]]] = []
        for strategy, pieces in zip(strategies, zip(*by_span, strict=True), strict=True):
            targets = np.concatenate(pieces)
            if observe is None:
                runs.append((totals_of(targets, strategy.rebalance_days, self.sessions), {}))
            else:
                totals, holdings = hold(targets, strategy.rebalance_days, self.sessions)
                runs.append((totals, observe(holdings)))
        return runs

    def _spans(self, strategies: Sequence[Strategy]) -> list["Backtest"]:
        lookback = max(strategy.signal.lookback for strategy in strategies)
        length = max(1, _CELLS_A_SPAN // self.fields.assets, _LEAST_LOOKBACKS_A_SPAN * lookback)
        starts = range(self.start, self.stop, length)
        return [replace(self, start=start, stop=min(start + length, self.stop)) for start in starts]

    def _targets_in(self, strategies: Sequence[Strategy], span: "Backtest") -> list[Floats]:
        """Each strategy's weights, for those of its rebalances that fall in the span."""
        decisions = collect_deep_plan(span.decisions([strategy.signal for strategy in strategies]))
        targets = []
        for strategy, signal in zip(strategies, span.grids(decisions), strict=True):
            first_rebalance = (self.start - span.start) % strategy.rebalance_days
            targets.append(strategy.portfolio.targets(signal[first_rebalance :: strategy.rebalance_days]))
        return targets
