"""The ledger: the same signals and scan as a score's, kept as a lazy frame of strategies × dates × symbols."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from gate_runner.strategies.factors.backtest import Backtest
from gate_runner.strategies.factors.strategy import Strategy

_SCANNED = ("weight", "traded", "closed", "cost")


def ledger_of(backtest: Backtest, strategies: Sequence[Strategy], window_days: int) -> pl.LazyFrame:
    """A row for each asset that is held or sold, by strategy, date and symbol."""
    market = _market_frame(backtest, window_days)
    keys = market.select("date", "symbol")
    schema = pl.Schema({"strategy": pl.Int32(), **keys.schema, **dict.fromkeys(_SCANNED, pl.Float64())})
    plans = (
        backtest.decisions([strategy.signal for strategy in strategies[batch]]).map_batches(
            partial(_scan, backtest, keys, strategies[batch], batch.start),
            schema=schema,
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=False,
        )
        for batch in backtest.batches([strategy.signal for strategy in strategies])
    )
    # Side by side, several deep plans could end up on one thread's stack.
    holdings = pl.concat(plans, parallel=False)
    weight = pl.col("weight")
    return (
        holdings.join(market.lazy(), on=["date", "symbol"], how="left", maintain_order="left")
        .with_columns(spot_return=weight * pl.col("spot"), carry_return=weight * pl.col("carry"))
        .select(
            "strategy",
            "window",
            "date",
            pl.col("symbol").cast(pl.String),
            weight.sign().cast(pl.Int8).alias("position"),
            "fill_price",
            "close",
            "weight",
            (pl.col("traded").abs() + pl.col("closed")).alias("turnover"),
            "spot_return",
            "carry_return",
            "cost",
            (pl.col("spot_return") + pl.col("carry_return") - pl.col("cost")).alias("net_return"),
            "traded",
        )
    )


def _market_frame(backtest: Backtest, window_days: int) -> pl.DataFrame:
    fields = backtest.fields
    windows = np.arange(backtest.stop - backtest.start, dtype=np.int32) // window_days
    return fields.frame((), backtest.start, backtest.stop).with_columns(
        window=windows.repeat(fields.assets),
        fill_price=fields.last_close[backtest.start - 1 : backtest.stop - 1].ravel(),
        close=fields.last_close[backtest.start : backtest.stop].ravel(),
        spot=backtest.sessions.spot.ravel(),
        carry=backtest.sessions.carry.ravel(),
    )


def _scan(
    backtest: Backtest, keys: pl.DataFrame, strategies: Sequence[Strategy], first_number: int, decisions: pl.DataFrame
) -> pl.DataFrame:
    frames = []
    for number, (strategy, signal) in enumerate(zip(strategies, backtest.grids(decisions), strict=True), first_number):
        holdings = backtest.holdings(strategy, signal)
        closed = np.zeros(holdings.weight.shape)
        closed[-1] = holdings.closed
        grids = holdings._asdict() | {"closed": closed}
        frame = keys.select(
            pl.lit(number, pl.Int32).alias("strategy"),
            pl.all(),
            *(pl.Series(name, grids[name].ravel()) for name in _SCANNED),
        )
        frames.append(frame.filter((pl.col("weight") != 0) | (pl.col("traded") != 0)))
    return pl.concat(frames)
