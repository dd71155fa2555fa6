"""Entry signals, as Polars expressions over candidates: one row for each book, session and rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from gate_runner.engine.lookbacks import Highs, Moments
from gate_runner.engine.tape import Tape, lookup
from gate_runner.strategy.grammar import Number, fields_of
from gate_runner.strategy.primitives import ChannelBreakout, MeanReversionZscore, MomentumThreshold, Primitive

_CELL, _SIGN, _LOOKBACK = pl.col("cell"), pl.col("sign"), pl.col("lookback_days")


@dataclass(frozen=True)
class Signal:
    """How a primitive's candidates are narrowed to those whose signal holds."""

    constants: list[pl.Expr]  # Worked out once for each book and rank, and then repeated for every session.
    narrow: Callable[[pl.LazyFrame], pl.LazyFrame]


def bounds(primitive: type[Primitive], field: str) -> tuple[int, int]:
    number = cast(Number, fields_of(primitive)[field])
    return int(number.least), int(number.most)


def in_stages(frame: pl.LazyFrame, stages: list[list[pl.Expr]]) -> pl.LazyFrame:
    for stage in stages:
        frame = frame.with_columns(stage)
    return frame


def momentum(tape: Tape) -> Signal:
    close = lookup(tape.close)
    holds = _SIGN * (close(_CELL) / close(_CELL - _LOOKBACK) - 1) >= pl.col("threshold")
    return Signal([_SIGN, _LOOKBACK, pl.col("threshold")], lambda candidates: candidates.filter(holds))


def mean_reversion(tape: Tape) -> Signal:
    stages = Moments(tape.close, *bounds(MeanReversionZscore, "lookback_days")).stages(_CELL, _LOOKBACK)
    above_mean = lookup(tape.close)(_CELL) - pl.col("anchor") - pl.col("mean_offset")
    holds = _SIGN * above_mean / pl.col("deviation").clip(lower_bound=1e-12) <= -pl.col("entry_z")
    return Signal(
        [_SIGN, _LOOKBACK, pl.col("entry_z")],
        lambda candidates: in_stages(candidates, stages).select("book", "session", "cell", holds=holds).filter("holds"),
    )


def breakout(tape: Tape) -> Signal:
    # A short book's breakout is a long one on negated closes, which follow the closes in this table.
    signed = np.concatenate([tape.close, -tape.close])
    close, highs = lookup(signed), Highs(signed, *bounds(ChannelBreakout, "lookback_days"))
    confirming = pl.col("confirmation_days") - 1
    to_first = (_SIGN < 0).cast(pl.UInt32) * len(tape.close) - confirming
    near, far = highs.offsets(_LOOKBACK)
    first, factor = _CELL + pl.col("to_first"), pl.col("factor")
    breaks_out = close(first) >= highs.highest(_CELL + pl.col("near"), _CELL + pl.col("far")) * factor

    # Once a close has broken out it is the channel's high, so each later one need only clear the one before it.
    def confirms(day: int) -> pl.Expr:
        later = first + pl.col("confirming").clip(upper_bound=day)
        return (pl.col("confirming") < day) | (close(later) >= close(later - 1) * factor)

    confirmed = pl.all_horizontal(confirms(day) for day in range(1, bounds(ChannelBreakout, "confirmation_days")[1]))
    constants = [
        confirming.alias("confirming"),
        to_first.alias("to_first"),
        (to_first + near).alias("near"),
        (to_first + far).alias("far"),
        (1 + _SIGN * pl.col("buffer_pct")).alias("factor"),
    ]
    return Signal(constants, lambda candidates: candidates.filter(breaks_out).filter(confirmed))


SIGNALS: dict[type[Primitive], Callable[[Tape], Signal]] = {
    MomentumThreshold: momentum,
    MeanReversionZscore: mean_reversion,
    ChannelBreakout: breakout,
}
