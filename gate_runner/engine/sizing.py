"""Weights, as Polars expressions over the rows of the position scan."""

import math

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.engine.lookbacks import Moments
from gate_runner.engine.signals import bounds, in_stages
from gate_runner.engine.sums import by_runs, run_total
from gate_runner.engine.tape import Tape, lookup
from gate_runner.market.panel import YEAR
from gate_runner.strategy.columns import CODES, Strategies
from gate_runner.strategy.primitives import FractionalKelly, InverseVolatility

_LEAST_DEVIATION = 0.05 / math.sqrt(YEAR)
_KELLY_SHRINKAGE = 0.5
_LOOKBACK_BOUNDS = sorted(bounds(InverseVolatility, "lookback_days") + bounds(FractionalKelly, "lookback_days"))

_STEP, _SIGN, _WEIGHT, _CAP = pl.col("step"), pl.col("sign"), pl.col("weight"), pl.col("max_weight")
_EQUAL_WEIGHT = (_SIGN / pl.col("peers")).alias("weight")


def with_weights(positions: pl.LazyFrame, tape: Tape, strategies: Strategies, horizon: int) -> pl.LazyFrame:
    """Add `weight`. A stage is left out where no strategy needs it, which changes nobody's result."""
    method, neutral = strategies["sizing_method"], strategies["direction"] == CODES["market_neutral"]
    if (method == CODES["equal_weight"]).all() and not neutral.any():
        return positions.with_columns(_EQUAL_WEIGHT)

    def own(values: Floats | Integers) -> pl.Expr:
        return lookup(values)(pl.col("strategy"))

    positions = positions.with_columns(_EQUAL_WEIGHT, strategy=_STEP // horizon)
    if (method != CODES["equal_weight"]).any():
        positions = positions.with_columns(
            method=own(method.astype(np.uint8)),
            lookback_days=own(strategies["sizing_lookback_days"].clip(min=_LOOKBACK_BOUNDS[0]).astype(np.uint32)),
            max_weight=own(strategies["sizing_max_weight"].copy()),
            fraction=own(strategies["sizing_fraction"].copy()),
        )
        positions = in_stages(positions, tape.derived(_risk_stages))
    if neutral.any():
        positions = in_stages(positions.with_columns(neutral=own(neutral)), _NEUTRAL_STAGES)
    return positions


def _risk_stages(tape: Tape) -> list[list[pl.Expr]]:
    moments = Moments(tape.spot + tape.carry, _LOOKBACK_BOUNDS[0], _LOOKBACK_BOUNDS[-1])
    method, book, sigma, kelly = pl.col("method"), pl.col("book"), pl.col("sigma"), pl.col("kelly")
    edge = (_SIGN * _KELLY_SHRINKAGE * (pl.col("anchor") + pl.col("mean_offset"))).clip(lower_bound=0.0)
    weight = (
        pl.when(method == CODES["inverse_volatility"])
        .then(_SIGN * by_runs(_fill_capped_shares, book, 1 / sigma, _CAP))
        .when(method == CODES["fractional_kelly"])
        .then(_SIGN * kelly / run_total(kelly, book).clip(lower_bound=1.0))
        .otherwise(_WEIGHT)
    )
    return [
        *moments.stages(pl.col("cell"), pl.col("lookback_days")),
        [
            pl.col("deviation").clip(lower_bound=_LEAST_DEVIATION).alias("sigma"),
            (_STEP * 3 + (_SIGN + 1).cast(pl.UInt32)).alias("book"),
        ],
        [pl.min_horizontal(_CAP, pl.col("fraction") * edge / (sigma * sigma)).alias("kelly")],
        [weight.alias("weight")],
    ]


@compiled
def _fill_capped_shares(books: Integers, claims: Floats, caps: Floats, shares: Floats) -> None:
    """Share 1 in proportion to the claims; fix those above the cap at it, share out the rest, and repeat."""
    start = 0
    for stop in range(1, len(books) + 1):
        if stop < len(books) and books[stop] == books[start]:
            continue
        cap, scale, fixed = caps[start], 0.0, -1
        while cap > 0:
            over, free_claims = 0, 0.0
            for row in range(start, stop):
                if claims[row] * scale > cap:
                    over += 1
                else:
                    free_claims += claims[row]
            if over <= fixed or over == stop - start:
                break
            fixed, scale = over, (1 - over * cap) / free_claims
        for row in range(start, stop):
            shares[row] = min(cap, claims[row] * scale)
        start = stop


def _neutral_stages() -> list[list[pl.Expr]]:
    longs, shorts = pl.col("longs"), pl.col("shorts")
    each_side = pl.min_horizontal(longs, shorts) / 2
    scaled = (_WEIGHT * each_side / pl.when(_SIGN > 0).then(longs).otherwise(shorts)).fill_nan(0.0)
    return [
        [
            run_total(_WEIGHT.clip(lower_bound=0.0), _STEP).alias("longs"),
            run_total((-_WEIGHT).clip(lower_bound=0.0), _STEP).alias("shorts"),
        ],
        [pl.when(pl.col("neutral")).then(scaled).otherwise(_WEIGHT).alias("weight")],
    ]


_NEUTRAL_STAGES = _neutral_stages()
