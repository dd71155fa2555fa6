"""This module joins short rates to a panel as they were known on each date."""

import re
from dataclasses import replace

import numpy as np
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
    # A late correction of an older day's rate does not replace the latest.
    known = known.filter(pl.col("observation_date") == pl.col("observation_date").cum_max().over("currency"))
    joined = (
        pl.LazyFrame({"date": market.dates})
        .join(pl.LazyFrame({"currency": currencies}), how="cross", maintain_order="left_right")
        .with_row_index("cell")
        .join_asof(known, left_on="date", right_on="available_date", by="currency", check_sortedness=False)
        .sort("cell")
        .collect()
    )
    table = joined["rate_percent"].to_numpy().reshape(len(market.dates), len(currencies))
    base = table[:, :1].copy()
    quote = table[:, 1:]
    # A symbol needs rates from its first close. Until it has one, it has no carry.
    listed = np.logical_or.accumulate(~np.isnan(market.close))
    for row, column in np.argwhere(np.hstack([np.isnan(base), np.isnan(quote) & listed]))[:1]:
        raise GateRunnerError(
            f"no {currencies[column]} rate is available on {market.dates[row]}, and rates are never filled backwards: "
            "add an earlier rate, or start the panel later"
        )
    return replace(market, rates=ShortRates(base, np.where(np.isnan(quote), base, quote)))
