"""Joining short rates to a panel as they were known on each date."""

import re
from dataclasses import replace

import polars as pl

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.markets.panel import Market, ShortRates

BASE_CURRENCY = "EUR"


def with_rates(market: Market, rates: pl.DataFrame) -> Market:
    """Add rates (`currency, available_date, observation_date, rate_percent`, in any order) to `EURXXX` symbols."""
    for symbol in market.symbols:
        if not re.fullmatch(f"{BASE_CURRENCY}[A-Z]{{3}}", symbol):
            raise GateRunnerError(f"rates need symbols of the form EURXXX, such as EURUSD, not {quoted(symbol)}")
    currencies = [BASE_CURRENCY, *(symbol.removeprefix(BASE_CURRENCY) for symbol in market.symbols)]
    # join_asof takes the last match, and is silently wrong on unsorted rows.
    known = rates.lazy().sort("currency", "available_date", "observation_date")
    joined = (
        pl.LazyFrame({"date": market.dates})
        .join(pl.LazyFrame({"currency": currencies}), how="cross", maintain_order="left_right")
        .with_row_index("cell")
        .join_asof(known, left_on="date", right_on="available_date", by="currency", check_sortedness=False)
        .sort("cell")
        .collect()
    )
    unknown = joined.filter(pl.col("rate_percent").is_null())
    if unknown.height:
        currency = unknown["currency"][0]
        date = unknown["date"][0]
        raise GateRunnerError(
            f"no {currency} rate is available on {date}, and rates are never filled backwards: "
            "add an earlier rate, or start the panel later"
        )
    table = joined["rate_percent"].to_numpy().reshape(len(market.dates), len(currencies))
    return replace(market, rates=ShortRates(table[:, :1].copy(), table[:, 1:].copy()))
