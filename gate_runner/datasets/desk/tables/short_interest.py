"""An exchange publishes short positions twice a month."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Among, Change, Hypothesis, Latest, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class ShortInterest(TableKind):
    files = (
        VendorFile(
            "shorts",
            "short_interest lending stock_loan si_report",
            "Short positions and the cost of borrowing.",
            (
                VendorColumn(
                    "sold_short", "short_value on_loan si_amount loan_balance", "the value that is sold short", "money"
                ),
                VendorColumn(
                    "lendable", "lendable inventory supply_value available", "the value that could be borrowed", "money"
                ),
                VendorColumn(
                    "fee",
                    "borrow_fee loan_rate indicative_fee cost_to_borrow",
                    "the yearly fee that the vendor's clients paid",
                    "fraction",
                ),
            ),
            has_periods=True,
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(10)
        lendable = source.size(events) * 0.25 * np.exp(0.4 * events.trait() + 0.15 * events.drift(300))
        used = 1 / (1 + np.exp(2 - 0.3 * events.trait() - 0.6 * events.drift(150)))
        fee = 0.004 * np.exp(0.6 * events.trait() + 0.4 * events.drift(120))
        return {"shorts": events.table(sold_short=lendable * used, lendable=lendable, fee=fee)}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "utilisation", "Short sellers are well informed.", Latest("shorts", "ln(sold_short / lendable)"), -1
        )
        rising = Change("shorts", "ln(sold_short)", 8)
        yield Hypothesis(
            "costly shorting",
            "New shorts say most where they are dear to hold.",
            Among(rising, Latest("shorts", "fee"), True),
            -1,
        )
        yield Hypothesis(
            "rising fees", "A rising fee shows a demand to sell short.", Change("shorts", "ln(fee)", 13), -1
        )
