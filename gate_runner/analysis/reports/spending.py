"""This module adds up the tokens that each model used, and what they cost at a user's prices."""

import math
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from gate_runner.analysis.intervals import MODEL
from gate_runner.errors import GateRunnerError, quoted

# For each model's name, the price of a million tokens of each kind.
PriceList = Mapping[str, Mapping[str, float]]
_KINDS = ("input", "output", "cached_input", "cache_write")
_TOTALS = ("total_prompt_tokens", "total_cached_tokens", "total_cache_write_tokens", "total_completion_tokens")


def read_prices(prices: str | os.PathLike[str] | PriceList) -> PriceList:
    """Return the checked `prices`, which are a TOML file with a table for each model, or the same as a mapping."""
    if isinstance(prices, str | os.PathLike):
        try:
            prices = tomllib.loads(Path(prices).read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise GateRunnerError(f"{prices} is not valid TOML in UTF-8: {error}") from None
    for model, own in prices.items():
        is_whole = isinstance(own, Mapping) and {"input", "output"} <= own.keys() <= set(_KINDS)
        if not is_whole or not all(map(_is_price, own.values())):
            raise GateRunnerError(
                f"the prices of {quoted(model)} need input and output, and may have cached_input and cache_write, each "
                'a number of 0 or more. In TOML, put a name with a dot in quotes, as in ["model-4.5"]'
            )
    return prices


def _is_price(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def spending_table(rows: pl.DataFrame, prices: PriceList | None) -> tuple[pl.DataFrame, list[str]]:
    """Return each model's totals of tokens and its `cost`, and a warning for each cost that `prices` cannot give."""
    table = rows.group_by(MODEL, maintain_order=True).agg(
        pl.col("asked_model").first(),
        # A sum over some of the replies would pass for the whole. But servers often leave out a cache's count of 0.
        *(_total(name, pl.col(name).is_not_null().all()) for name in ("prompt_tokens", "completion_tokens")),
        *(_total(name, pl.col(name).is_not_null().any()) for name in ("cached_tokens", "cache_write_tokens")),
    )
    costs = [None if prices is None else _cost(row, prices) for row in table.to_dicts()]
    warnings = [
        f"{model}: There is no cost, as {cost}."
        for model, cost in zip(table["model"], costs, strict=True)
        if isinstance(cost, str)
    ]
    known = pl.Series([None if isinstance(cost, str) else cost for cost in costs], dtype=pl.Float64)
    return table.select(MODEL, *_TOTALS, cost=known), warnings


def _total(name: str, is_known: pl.Expr) -> pl.Expr:
    return pl.when(is_known).then(pl.col(name).sum()).alias(f"total_{name}")


def _cost(row: Mapping[str, Any], prices: PriceList) -> float | str:
    """Return what the totals in `row` cost, or why that is not known."""
    prompt, cached, written, output = (row[name] for name in _TOTALS)
    if (own := prices.get(row["asked_model"])) is None:
        return f"the prices have no table named {quoted(row['asked_model'], 200)}"
    if prompt is None or output is None:
        return "some of its replies have no counts of tokens"
    fresh = prompt - (cached or 0) - (written or 0)
    if fresh < 0:
        return "its server counted more cached tokens than prompt tokens"
    used = {kind: tokens for kind, tokens in zip(_KINDS, (fresh, output, cached, written), strict=True) if tokens}
    if missing := [kind for kind in used if kind not in own]:
        return f"it used the server's cache, and its prices lack {' and '.join(missing)}"
    return float(sum(own[kind] * tokens for kind, tokens in used.items()) / 1e6)
