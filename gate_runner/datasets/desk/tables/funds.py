"""Funds report their holdings each quarter, and a vendor adds them up by company."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Change, Hypothesis, Latest, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class FundHoldings(TableKind):
    files = (
        VendorFile(
            "funds",
            "fund_holdings ownership institutions holders_q",
            "What funds held at the end of a quarter, at constant prices.",
            (
                VendorColumn("holders", "n_funds holder_count filers num_owners", "how many funds held it", "count"),
                VendorColumn(
                    "all_funds", "inst_value total_held fund_value aggregate", "the value that they held", "money"
                ),
                VendorColumn(
                    "hedge_funds", "hf_value hedge_held alt_managers hf_long", "the part that hedge funds held", "money"
                ),
            ),
            has_periods=True,
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(63, 3)
        held = source.size(events) * 0.4 * np.exp(0.3 * events.trait() + 0.12 * events.drift(400))
        table = events.table(
            holders=(200 * np.exp(0.7 * events.trait() + 0.2 * events.drift(400))).round() + 5,
            all_funds=held,
            hedge_funds=held / (1 + np.exp(2.3 - 0.3 * events.trait() - 0.5 * events.drift(250))),
        )
        return {"funds": table}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "breadth", "When fewer funds hold a company, its doubters are shut out.", Change("funds", "ln(holders)", 13)
        )
        yield Hypothesis(
            "hedge funds", "Hedge funds choose better than other funds.", Latest("funds", "ln(hedge_funds / all_funds)")
        )
        yield Hypothesis(
            "funds' flows",
            "Prices that funds' buying has pushed up fall back.",
            Change("funds", "ln(all_funds)", 52),
            -1,
        )
