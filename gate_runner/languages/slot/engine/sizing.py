"""This module writes weights as Polars expressions over the rows of the position scan."""

import math

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner.languages.slot.engine.columns import CODES, Strategies, bounds_in
from gate_runner.languages.slot.engine.expressions import Columns, Moments, Stages, at_least, by_runs, lookup, run_total
from gate_runner.languages.slot.engine.flat_panel import FlatPanel
from gate_runner.languages.slot.primitives import EqualWeight, FractionalKelly, InverseVolatility, Primitive
from gate_runner.markets.panel import YEAR

SIZINGS: tuple[type[Primitive], ...] = (EqualWeight, InverseVolatility, FractionalKelly)

_MIN_DEVIATION = 0.05 / math.sqrt(YEAR)
_KELLY_SHRINKAGE = 0.5
_SHORTEST, _LONGEST = bounds_in("sizing", "lookback_days")

_STEP = pl.col("step")
_SIGN = pl.col("sign")
_WEIGHT = pl.col("weight")
_CAP = pl.col("max_weight")
_EQUAL_WEIGHT: Stages = [[(_SIGN / pl.col("peers")).alias("weight")]]


def sizing_plan(flat_panel: FlatPanel, strategies: Strategies) -> tuple[Columns, Stages]:
    """Return the stages that add `weight`, and the columns that they need, with one value for each strategy.

    A stage is left out where no strategy needs it, which changes nobody's result.
    """
    method = strategies["sizing_method"]
    neutral = strategies["direction"] == CODES["market_neutral"]
    constants: Columns = {}
    stages = _EQUAL_WEIGHT.copy()
    if (method != CODES["equal_weight"]).any():
        constants |= Moments.constants(np.maximum(strategies["sizing_lookback_days"], _SHORTEST))
        constants |= {name: strategies[f"sizing_{name}"] for name in ("max_weight", "fraction")}
        constants["method"] = method.astype(np.uint8)
        stages += flat_panel.derived(_risk_stages)
    if neutral.any():
        constants["neutral"] = neutral
        stages += _NEUTRAL_STAGES
    return constants, stages


def _risk_stages(flat_panel: FlatPanel) -> Stages:
    returns = flat_panel.spot + flat_panel.carry
    moments = Moments(returns, _SHORTEST, _LONGEST)
    method = pl.col("method")
    peer_group = pl.col("peer_group")
    sigma = pl.col("sigma")
    kelly = pl.col("kelly")
    edge = at_least(_SIGN * _KELLY_SHRINKAGE * (lookup(returns)(pl.col("cell")) - moments.above_mean), 0.0)
    weight = (
        pl.when(method == CODES["inverse_volatility"])
        .then(_SIGN * by_runs(_fill_capped_shares, peer_group, 1 / sigma, _CAP))
        .when(method == CODES["fractional_kelly"])
        .then(_SIGN * kelly / at_least(run_total(kelly, peer_group), 1.0))
        .otherwise(_WEIGHT)
    )
    return [
        *moments.stages,
        [moments.deviation(_MIN_DEVIATION).alias("sigma")],
        [pl.min_horizontal(_CAP, pl.col("fraction") * edge / (sigma * sigma)).alias("kelly")],
        [weight.alias("weight")],
    ]


@compiled
def _fill_capped_shares(groups: Integers, claims: Floats, caps: Floats, shares: Floats) -> None:
    """In each group, share 1 in proportion to the claims; fix those above the cap at it, share the rest, and repeat."""
    start = 0
    for stop in range(1, len(groups) + 1):
        if stop < len(groups) and groups[stop] == groups[start]:
            continue
        cap = caps[start]
        scale = 0.0
        fixed = -1
        while cap > 0:
            over = 0
            free_claims = 0.0
            for row in range(start, stop):
                if claims[row] * scale > cap:
                    over += 1
                else:
                    free_claims += claims[row]
            if over <= fixed or over == stop - start:
                break
            fixed = over
            scale = (1 - over * cap) / free_claims
        for row in range(start, stop):
            shares[row] = min(cap, claims[row] * scale)
        start = stop


def _neutral_stages() -> Stages:
    """Scale each book to half the smaller one's size, so that nothing is invested while either is empty."""
    longs = pl.col("longs")
    shorts = pl.col("shorts")
    scaled = _WEIGHT * pl.min_horizontal(longs, shorts) / 2 / pl.when(_SIGN > 0).then(longs).otherwise(shorts)
    return [
        [run_total(at_least(_WEIGHT, 0.0), _STEP).alias("longs")],
        [run_total(at_least(-_WEIGHT, 0.0), _STEP).alias("shorts")],
        [pl.when(pl.col("neutral") & (_WEIGHT != 0)).then(scaled).otherwise(_WEIGHT).alias("weight")],
    ]


_NEUTRAL_STAGES = _neutral_stages()
