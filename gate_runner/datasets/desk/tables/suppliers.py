"""Companies name their main customers."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Hypothesis, Records, Through, past_return
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile
from gate_runner.datasets.desk.tables.earnings import SURPRISE

_CUSTOMERS = 3


class SupplyChain(TableKind):
    is_eval_only = True
    files = (
        VendorFile(
            "customers",
            "supply_chain customer_links relationships major_customers",
            "Each company's main customers. A link stands from its date on.",
            (
                VendorColumn(
                    "weight",
                    "revenue_share pct_of_sales dependence sales_weight",
                    "the share of the company's sales",
                    "fraction",
                ),
            ),
            other="company",
        ),
    )

    def draw(self, source: TableSource) -> Records:
        random, count = source.draws.traits(), source.companies.count
        keys = np.arange(count).repeat(_CUSTOMERS)
        steps = random.random((count, count - 1)).argsort(axis=1)[:, :_CUSTOMERS].ravel() + 1
        others = (keys + steps) % count
        weights = random.uniform(0.05, 0.25, len(keys))
        links = source.links(keys, others, weights, source.companies.first_rows[others])
        return {"customers": links.filter(links["known"].to_numpy() < source.companies.stop_rows[links["other"]])}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "customers' returns", "News of a customer reaches its suppliers late.", Through("customers", past_return(6))
        )
        if "earnings" in others:
            yield Hypothesis(
                "customers' surprises",
                "A customer's good quarter means orders for its suppliers.",
                Through("customers", SURPRISE),
            )
