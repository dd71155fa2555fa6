"""The whole plan: entry signals, the position scan, weights, and then returns and costs.

Its result is a *ledger*, with a row for each asset that a strategy holds or sells in a session. A row is keyed by its
*step* (strategy × horizon + session) and its *cell* (the asset on the decision's row, as a position on the tape).
"""

from dataclasses import dataclass

import polars as pl

from gate_runner.arrays import Floats, Integers
from gate_runner.markets.panel import Dates
from gate_runner.strategies.execution import Execution
from gate_runner.strategies.slots.columns import Strategies
from gate_runner.strategies.slots.engine.candidates import candidates_of
from gate_runner.strategies.slots.engine.expressions import Stages, at_least, in_stages, lookup
from gate_runner.strategies.slots.engine.refusals import require_runnable
from gate_runner.strategies.slots.engine.scan import PositionScan
from gate_runner.strategies.slots.engine.sizing import sizing_plan
from gate_runner.strategies.slots.engine.sums import run_total
from gate_runner.strategies.slots.engine.tape import Tape


@dataclass(frozen=True, eq=False)
class Plan:
    execution: Execution
    windows: int
    window_days: int

    @property
    def horizon(self) -> int:
        return self.windows * self.window_days

    def ledger(self, tape: Tape, strategies: Strategies, cutoffs: Integers) -> pl.LazyFrame:
        """The scan's rows, with `weight`, `turnover`, `spot_return`, `carry_return`, `cost` and `net_return`.

        `cutoffs` has each strategy's first hidden row, as `Tape.row_of` counts them.
        """
        first_decisions = cutoffs - 1 - self.execution.fill_lag
        require_runnable(tape, strategies, first_decisions)
        candidates = candidates_of(tape, strategies, first_decisions, self.horizon)
        constants, sizing = sizing_plan(tape, strategies)
        scan = PositionScan(tape, strategies, candidates.lanes, constants, self.execution, self.window_days)
        positions = candidates.signals.map_batches(
            scan, schema=scan.schema, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
        )
        return in_stages(positions, sizing + tape.derived(self._accounting))

    def labelled(self, ledger: pl.LazyFrame, tape: Tape, hidden_dates: Dates) -> pl.LazyFrame:
        """One task's ledger, with dates and symbols in place of steps and cells."""
        session = pl.col("step") % self.horizon
        cell = pl.col("cell") + 1 + self.execution.fill_lag
        return ledger.select(
            (pl.col("step") // self.horizon).cast(pl.Int32).alias("strategy"),
            (session // self.window_days).cast(pl.Int32).alias("window"),
            pl.lit(pl.Series(hidden_dates)).gather(session).alias("date"),
            tape.symbol_at(cell).alias("symbol"),
            pl.col("sign").cast(pl.Int8).alias("position"),
            lookup(tape.close)(cell - 1).alias("fill_price"),
            lookup(tape.close)(cell).alias("close"),
            *("weight", "turnover", "spot_return", "carry_return", "cost", "net_return"),
        )

    def _accounting(self, tape: Tape) -> Stages:
        """`after` is a weight at the session's close, and `unwound` what is sold because a window ends there."""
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
        cost_rate = (self.execution.cost_bps + tape.spread_bps) / 10_000
        drift = [[((weight + gross) / at_least(1 + run_total(gross, step), 0.01)).alias("after")]]
        after = pl.col("after") if self.execution.charges_drift else weight
        before = pl.when("carried").then(after.gather(pl.col("previous"))).otherwise(0.0)
        return [
            [
                (weight * on_session_row(tape.spot)).alias("spot_return"),
                (weight * on_session_row(tape.carry)).alias("carry_return"),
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
