"""The whole plan, from candidates to a ledger of returns and costs by strategy, session and asset."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from gate_runner.arrays import Integers
from gate_runner.engine.candidates import signalled_entries
from gate_runner.engine.scan import POSITION_SCHEMA, scan_positions
from gate_runner.engine.signals import in_stages
from gate_runner.engine.sizing import with_weights
from gate_runner.engine.sums import run_total
from gate_runner.engine.tape import Tape, lookup
from gate_runner.market.panel import Dates
from gate_runner.rules import Rules
from gate_runner.strategy.columns import Strategies


@dataclass(frozen=True, eq=False)
class Engine:
    rules: Rules
    windows: int
    window_days: int

    @property
    def horizon(self) -> int:
        return self.windows * self.window_days

    def ledger(self, tape: Tape, strategies: Strategies, cutoffs: Integers) -> pl.LazyFrame:
        """The scan's rows, with `weight`, `turnover`, `spot_return`, `carry_return`, `cost` and `net_return`.

        `cutoffs` has each strategy's first hidden row, as `Tape.row_of` counts them.
        """
        entries = signalled_entries(tape, strategies, cutoffs - 1 - self.rules.fill_lag, self.horizon)
        scan = partial(
            scan_positions,
            tape=tape,
            strategies=strategies,
            rules=self.rules,
            window_days=self.window_days,
            horizon=self.horizon,
        )
        positions = entries.map_batches(
            scan, schema=POSITION_SCHEMA, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
        )
        return in_stages(with_weights(positions, tape, strategies, self.horizon), tape.derived(self._accounting))

    def labelled(self, ledger: pl.LazyFrame, tape: Tape, hidden_dates: Dates) -> pl.LazyFrame:
        """One task's ledger, with dates and symbols in place of steps and cells."""
        session, cell = pl.col("step") % self.horizon, pl.col("session_cell")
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

    def _accounting(self, tape: Tape) -> list[list[pl.Expr]]:
        step, weight, after = pl.col("step"), pl.col("weight"), pl.col("after")
        traded, unwound, session_cell = pl.col("traded"), pl.col("unwound"), pl.col("session_cell")
        gross = pl.col("spot_return") + pl.col("carry_return")
        cost_rate = lookup((self.rules.terms.cost_bps + tape.spread_bps) / 10_000)
        drifted = (weight + gross) / (1 + run_total(gross, step)).clip(lower_bound=0.01)
        ends_window = step % self.window_days == self.window_days - 1
        return [
            [(pl.col("cell") + (1 + self.rules.fill_lag)).alias("session_cell")],
            [
                (weight * lookup(tape.spot)(session_cell)).alias("spot_return"),
                (weight * lookup(tape.carry)(session_cell)).alias("carry_return"),
            ],
            [(drifted if self.rules.charges_drift else weight).alias("after")],
            [
                (weight - after.gather(pl.col("previous")) * pl.col("carried")).abs().alias("traded"),
                (after.abs() * ends_window).alias("unwound"),
            ],
            [
                (traded + unwound).alias("turnover"),
                (traded * cost_rate(session_cell - 1) + unwound * cost_rate(session_cell)).alias("cost"),
            ],
            [(gross - pl.col("cost")).alias("net_return")],
        ]
