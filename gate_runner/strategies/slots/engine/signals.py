"""Entry signals, as Polars expressions over candidates: one row for each lane and session."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from gate_runner.arrays import Floats
from gate_runner.strategies.slots.columns import Strategies
from gate_runner.strategies.slots.engine.expressions import Columns, Stages, in_stages, lookup
from gate_runner.strategies.slots.engine.lookbacks import Highs, Moments, steady_rises
from gate_runner.strategies.slots.engine.tape import Tape
from gate_runner.strategies.slots.grammar import bounds
from gate_runner.strategies.slots.primitives import ChannelBreakout, MeanReversionZscore, MomentumThreshold, Primitive

_CELL = pl.col("cell")
_SIGN = pl.col("sign")
_LIMIT = pl.col("limit")


@dataclass(frozen=True)
class Signal:
    # From each lane's owner and sign, the columns that the signal reads besides `cell`.
    constants: Callable[[Strategies, Floats], Columns]
    # From candidates, the one column `holds`.
    test: Callable[[pl.LazyFrame], pl.LazyFrame]


def momentum(tape: Tape) -> Signal:
    close = lookup(tape.close)
    holds = _SIGN * (close(_CELL) / close(_CELL - pl.col("lookback")) - 1) >= _LIMIT

    def constants(strategies: Strategies, sign: Floats) -> Columns:
        lookback = strategies["entry_lookback_days"].astype(np.uint32)
        return {"sign": sign, "lookback": lookback, "limit": strategies["entry_threshold"]}

    return Signal(constants, _testing(holds))


def mean_reversion(tape: Tape) -> Signal:
    moments = Moments(tape.close, *bounds(MeanReversionZscore, "lookback_days"))
    holds = _SIGN * moments.above_mean / moments.deviation(1e-12) <= _LIMIT

    def constants(strategies: Strategies, sign: Floats) -> Columns:
        window = moments.constants(strategies["entry_lookback_days"])
        return {"sign": sign, "limit": -strategies["entry_entry_z"], **window}

    return Signal(constants, _testing(holds, moments.stages))


def breakout(tape: Tape) -> Signal:
    """A close that has broken out is the channel's high, so each later one need only clear the one before it.

    That test is one gather. The first of the closes must also clear the channel.
    """
    # A short book's breakout is a long one on negated closes, which follow the closes in these tables.
    signed = np.concatenate([tape.close, -tape.close])
    size = len(tape.close)
    highs = Highs(signed, *bounds(ChannelBreakout, "lookback_days"))
    rises = lookup(steady_rises(signed, bounds(ChannelBreakout, "confirmation_days")[1]).ravel())
    keeps_rising = rises(_CELL + pl.col("rises")) >= _LIMIT
    high = highs.highest(_CELL + pl.col("near"), _CELL + pl.col("far"))
    clears_channel = lookup(signed)(_CELL + pl.col("first")) >= high.abs() * _LIMIT

    def constants(strategies: Strategies, sign: Floats) -> Columns:
        later_closes = strategies["entry_confirmation_days"].astype(np.int64) - 1
        half = (sign < 0) * size
        first = half - later_closes
        near, far = highs.spans(strategies["entry_lookback_days"].astype(np.int64))
        offsets = {"rises": later_closes * 2 * size + half, "first": first, "near": first + near, "far": first + far}
        # Unsigned wrap-around makes the negative offsets add up correctly.
        unsigned = {name: values.astype(np.uint32) for name, values in offsets.items()}
        return {"limit": sign * (1 + sign * strategies["entry_buffer_pct"]), **unsigned}

    return Signal(constants, _testing(keeps_rising & clears_channel))


def _testing(holds: pl.Expr, stages: Stages | None = None) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
    return lambda candidates: in_stages(candidates, stages or []).select(holds=holds)


SIGNALS: dict[type[Primitive], Callable[[Tape], Signal]] = {
    MomentumThreshold: momentum,
    MeanReversionZscore: mean_reversion,
    ChannelBreakout: breakout,
}
