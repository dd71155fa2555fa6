"""A vendor adds up card payments by brand, and says who owns each brand."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.companies import invented_names
from gate_runner.datasets.desk.forms import Change, Hypothesis, Records, Through
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile

_BRANDS = 2  # For each company.


class CardSpending(TableKind):
    is_eval_only = True
    files = (
        VendorFile(
            "cards",
            "card_spend merchant_panel consumer_txns spend_tracker",
            "Card payments to each brand in the last four weeks, among a panel of consumers.",
            (
                VendorColumn("spend", "spend sales_amt gross_dollars panel_sales", "the sum that was paid", "money"),
                VendorColumn("payments", "txn_count transactions swipes n_payments", "the number of payments", "count"),
            ),
            subject="brand",
        ),
        VendorFile(
            "brands",
            "brand_owners merchant_map brand_parents tagging",
            "The brands that each company owns.",
            (
                VendorColumn(
                    "weight",
                    "sales_share mix pct_of_parent contribution",
                    "the brand's share of its owner's sales",
                    "fraction",
                ),
            ),
            other="brand",
        ),
    )

    def draw(self, source: TableSource) -> Records:
        owners = np.arange(source.companies.count).repeat(_BRANDS)
        events = source.regular(20, owners=owners)
        payments = (2e4 * np.exp(events.trait() + 0.3 * events.drift(400) + 0.02 * events.noise())).round() + 1
        spend = payments * 40 * np.exp(0.6 * events.trait() + 0.1 * events.drift(300))
        sizes = source.draws.traits().uniform(1, 4, (source.companies.count, _BRANDS))
        shares = (sizes / sizes.sum(axis=1, keepdims=True)).ravel()
        return {
            "cards": events.table(spend=spend, payments=payments),
            "brands": source.links(owners, np.arange(len(owners)), shares),
        }

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "card sales",
            "Card payments show a year's growth before the accounts do.",
            Through("brands", Change("cards", "ln(spend)", 52)),
        )
        yield Hypothesis(
            "pricing power",
            "A rising sum for each payment means wider margins.",
            Through("brands", Change("cards", "ln(spend / payments)", 12)),
        )

    def labels(self, random: np.random.Generator, companies: int) -> dict[str, list[str]]:
        return {"brand": [f"{name} Stores" for name in invented_names(random, companies * _BRANDS)]}
