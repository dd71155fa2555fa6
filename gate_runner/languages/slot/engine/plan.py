"""This module assembles the plan: entry signals, the position scan, weights, and then returns and costs by session.

What a grammar declares but this engine cannot run is an error, and is never scored as something else.

Its result is a *ledger*, with a row for each asset that a strategy holds or sells in a session. A row is keyed by its
*step* (strategy × horizon + session) and its *cell* (the asset on the decision's row, as a position in the flat panel).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner._runtime.plans import collect_as_written, frozen
from gate_runner.errors import GateRunnerError
from gate_runner.grading.track import WORST_SESSION, TrackRecord
from gate_runner.languages.slot.engine.columns import CODES, MAX_HISTORY, OPTIONS, Strategies, history_of
from gate_runner.languages.slot.engine.entries import SIGNALS, candidates_of
from gate_runner.languages.slot.engine.expressions import Stages, at_least, in_stages, lookup, run_total
from gate_runner.languages.slot.engine.flat_panel import BY_CARRY, BY_STRENGTH, FlatPanel
from gate_runner.languages.slot.engine.scan import EXITS, PositionScan
from gate_runner.languages.slot.engine.sizing import SIZINGS, sizing_plan
from gate_runner.languages.slot.grammar import selector_value
from gate_runner.markets.costs import Execution
from gate_runner.markets.panel import Dates

# For each column of choices, those that the engine has code for.
_IMPLEMENTED = {
    "direction": {"long", "short", "market_neutral"},
    "entry_type": set(map(selector_value, SIGNALS)),
    "exit_type": set(map(selector_value, EXITS)),
    "universe_filter_rank_by": {BY_STRENGTH, BY_CARRY},
    "universe_filter_side": {"top", "bottom"},
    "sizing_method": set(map(selector_value, SIZINGS)),
}
_MISSING = [(column, option) for column, option in OPTIONS if option not in _IMPLEMENTED.get(column, ())]


def require_runnable(flat_panel: FlatPanel, strategies: Strategies, first_decisions: Integers) -> None:
    """Refuse only those strategies that the engine cannot run, so that a new primitive stops no released rule set."""
    for column, option in _MISSING:
        if (strategies[column] == CODES[option]).any():
            raise GateRunnerError(f"the slot engine does not implement {option}, a choice of {column}")
    if flat_panel.min_history < MAX_HISTORY:
        shortfalls = history_of(strategies) - flat_panel.history[first_decisions]
        if (shortfalls > 0).any():
            raise GateRunnerError(
                f"a strategy looks back to {shortfalls.max():.0f} rows before its market starts: use a later cutoff"
            )


@dataclass(frozen=True, eq=False)
class SlotPlan:
    execution: Execution
    windows: int
    window_days: int

    @property
    def horizon(self) -> int:
        return self.windows * self.window_days

    def ledger(self, flat_panel: FlatPanel, strategies: Strategies, cutoffs: Integers) -> pl.LazyFrame:
        """Return the scan's rows, with `weight`, `turnover`, `spot_return`, `carry_return`, `cost` and `net_return`.

        `cutoffs` has each strategy's first hidden row, as `FlatPanel.row_of` counts them.
        """
        first_decisions = cutoffs - 1 - self.execution.fill_lag
        require_runnable(flat_panel, strategies, first_decisions)
        lanes, signals = candidates_of(flat_panel, strategies, first_decisions, self.horizon)
        constants, sizing = sizing_plan(flat_panel, strategies)
        scan = PositionScan(flat_panel, strategies, lanes, constants, self.execution, self.window_days)
        positions = signals.map_batches(
            scan, schema=scan.schema, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
        )
        return in_stages(positions, sizing + flat_panel.derived(self._accounting))

    def labelled(self, ledger: pl.LazyFrame, flat_panel: FlatPanel, hidden_dates: Dates) -> pl.LazyFrame:
        """Return one task's ledger, with dates and symbols in place of steps and cells."""
        session = pl.col("step") % self.horizon
        cell = pl.col("cell") + 1 + self.execution.fill_lag
        return ledger.select(
            (pl.col("step") // self.horizon).cast(pl.Int32).alias("strategy"),
            (session // self.window_days).cast(pl.Int32).alias("window"),
            pl.lit(pl.Series(hidden_dates)).gather(session).alias("date"),
            flat_panel.symbol_at(cell).alias("symbol"),
            pl.col("sign").cast(pl.Int8).alias("position"),
            lookup(flat_panel.close)(cell - 1).alias("fill_price"),
            lookup(flat_panel.close)(cell).alias("close"),
            *("weight", "turnover", "spot_return", "carry_return", "cost", "net_return"),
        )

    def _accounting(self, flat_panel: FlatPanel) -> Stages:
        """Return the stages for returns and costs. `after` is a closing weight, and `unwound` is sold at a window's
        end.
        """
        step = pl.col("step")
        cell = pl.col("cell")
        weight = pl.col("weight")
        traded = pl.col("traded")
        unwound = pl.col("unwound")

        def on_fill_row(table: Floats) -> pl.Expr:
            return lookup(table[self.execution.fill_lag :])(cell)

        def on_session_row(table: Floats) -> pl.Expr:
            return on_fill_row(table[1:])

        gross = pl.col("spot_return") + pl.col("carry_return")
        cost_rate = (self.execution.cost_bps + flat_panel.spread_bps) / 10_000
        drift = [[((weight + gross) / at_least(1 + run_total(gross, step), 0.01)).alias("after")]]
        after = pl.col("after") if self.execution.charges_drift else weight
        before = pl.when("carried").then(after.gather(pl.col("previous"))).otherwise(0.0)
        return [
            [
                (weight * on_session_row(flat_panel.spot)).alias("spot_return"),
                (weight * on_session_row(flat_panel.carry)).alias("carry_return"),
            ],
            *(drift if self.execution.charges_drift else []),
            [
                (weight - before).abs().alias("traded"),
                pl.when("ends_window").then(after.abs()).otherwise(0.0).alias("unwound"),
            ],
            [
                (traded + unwound).alias("turnover"),
                (traded * on_fill_row(cost_rate) + unwound * on_session_row(cost_rate)).alias("cost"),
            ],
            [(gross - pl.col("cost")).alias("net_return")],
        ]


class _HoldingRows(NamedTuple):
    step: Integers
    weight: Floats
    net_return: Floats
    turnover: Floats
    carry_return: Floats


class _SlotTotals(NamedTuple):
    """The first five totals are by step, and the last two by strategy."""

    returns: Floats
    exposure: Floats
    net_exposure: Floats
    concentration: Floats
    largest_weight: Floats
    turnover: Floats
    carry: Floats


_LEDGER_COLUMNS = [pl.col(name) for name in _HoldingRows._fields]


def sum_sessions(ledger: pl.LazyFrame, strategies: int, horizon: int, facts: Mapping[str, Floats]) -> TrackRecord:
    (rows,) = collect_as_written([ledger.select(_LEDGER_COLUMNS)])
    totals = _SlotTotals(*np.zeros((5, strategies * horizon)), *np.zeros((2, strategies)))
    _accumulate(_HoldingRows(*map(frozen, rows)), horizon, totals)
    np.maximum(totals.returns, WORST_SESSION, out=totals.returns)
    returns, exposure, net_exposure, concentration, largest = (row.reshape(strategies, horizon) for row in totals[:5])
    return TrackRecord(returns, exposure, net_exposure, concentration, largest, totals.turnover, totals.carry, facts)


@compiled
def _accumulate(ledger: _HoldingRows, horizon: int, totals: _SlotTotals) -> None:
    strategy = 0
    for row in range(len(ledger.step)):
        step = ledger.step[row]
        size = abs(ledger.weight[row])
        while step >= (strategy + 1) * horizon:
            strategy += 1
        totals.returns[step] += ledger.net_return[row]
        totals.exposure[step] += size
        totals.net_exposure[step] += ledger.weight[row]
        totals.concentration[step] += size * size
        totals.largest_weight[step] = max(totals.largest_weight[step], size)
        totals.turnover[strategy] += ledger.turnover[row]
        totals.carry[strategy] += ledger.carry_return[row]
