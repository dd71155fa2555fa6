"""Commodities have daily prices, and companies gain or lose by them."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from gate_runner.datasets.desk.forms import Change, Hypothesis, Records, Through
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile

_NAMES = ("Aluminium", "Cocoa", "Copper", "Cotton", "Crude", "Gas", "Lumber", "Nickel", "Sugar", "Wheat")
_EXPOSURES = 3  # For each company.


class Commodities(TableKind):
    files = (
        VendorFile(
            "commodities",
            "commodities futures_settles raw_materials cmdty_px",
            "Commodities' prices.",
            (VendorColumn("price", "settle price px_last front_month", "the price"),),
            subject="commodity",
        ),
        VendorFile(
            "exposures",
            "exposures input_sensitivity commodity_betas cost_map",
            "How companies' profits depend on commodities.",
            (
                VendorColumn(
                    "weight",
                    "sensitivity elasticity profit_impact exposure",
                    "the change in profit when the price doubles, which is negative for a buyer",
                    "fraction",
                    True,
                ),
            ),
            other="commodity",
        ),
    )

    def draw(self, source: TableSource) -> Records:
        random, count = source.draws.traits(), source.companies.count
        moves = 0.016 * source.draws.grid("standard_normal", len(_NAMES))
        prices = random.lognormal(5, 1, len(_NAMES)) * np.exp(moves.cumsum(axis=0))
        known, key = np.indices(prices.shape).reshape(2, -1)
        others = random.random((count, len(_NAMES))).argsort(axis=1)[:, :_EXPOSURES].ravel()
        return {
            "commodities": pl.DataFrame({"known": known, "key": key, "price": prices.ravel()}),
            "exposures": source.links(
                np.arange(count).repeat(_EXPOSURES), others, 0.2 * random.standard_normal(len(others))
            ),
        }

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "commodity moves",
            "Shares follow the prices of what a company buys and sells late.",
            Through("exposures", Change("commodities", "ln(price)", 8)),
        )

    def labels(self, random: np.random.Generator, companies: int) -> dict[str, list[str]]:
        return {"commodity": list(_NAMES)}
