"""Why a slot strategy never traded."""

import polars as pl

from gate_runner.markets.panel import Market
from gate_runner.strategies.slots.grammar import Strategy


def why_idle(strategy: Strategy, ledger: pl.DataFrame, market: Market) -> str:
    universe = strategy["universe_filter"]
    neutral = strategy.get("direction") == "market_neutral"
    if universe.get("rank_by") == "long_eur_carry" and market.rates is None:
        cause = "it ranks by carry, and this market has no rates, so its universe is empty"
    elif neutral and len(market.symbols) < 2:
        cause = "a market-neutral strategy needs at least two assets"
    elif ledger.is_empty():
        cause = (
            f"none of its {universe['side']} {universe['k']} assets met the {strategy['entry']['type']} rule in any "
            "session: loosen the rule, or widen the universe"
        )
    elif (
        neutral
        and not ledger.select(((pl.col("position").max() - pl.col("position").min()).over("date") == 2).any()).item()
    ):
        cause = "its long and short books never held positions together, and a neutral book invests only when both do"
    else:
        cause = "Kelly sizing saw no trailing gain in the direction of its positions, so it gave them no weight"
    return cause
