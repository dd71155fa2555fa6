"""Companies file their accounts each quarter, and sometimes restate them."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import MARKET_VALUE, Change, Hypothesis, Latest, Ratio, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class Filings(TableKind):
    files = (
        VendorFile(
            "filings",
            "filings fundamentals_q quarterly_accounts statements",
            "Quarterly accounts.",
            (
                VendorColumn("sales", "revenue sales total_rev turnover_q", "sales in the quarter", "money"),
                VendorColumn(
                    "profit", "net_income ni earnings profit_after_tax", "net income in the quarter", "money", True
                ),
                VendorColumn(
                    "cash_flow",
                    "cfo op_cash_flow cash_from_ops ocf",
                    "operating cash flow in the quarter",
                    "money",
                    True,
                ),
                VendorColumn("assets", "total_assets assets at bs_total", "total assets", "money"),
            ),
            has_periods=True,
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(63, 25)
        assets = source.size(events) * np.exp(0.6 * events.trait() + 0.25 * events.drift(500))
        profit = assets * (0.012 + 0.008 * events.drift(300) + 0.003 * events.noise())
        table = events.table(
            sales=assets * 0.2 * np.exp(0.5 * events.trait() + 0.2 * events.drift(300)),
            profit=profit,
            cash_flow=profit + assets * (0.006 + 0.012 * events.drift(150)),
            assets=assets,
        )
        return {"filings": table}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "accruals",
            "Profits that are not backed by cash do not last.",
            Latest("filings", "(profit - cash_flow) / assets"),
            -1,
        )
        yield Hypothesis(
            "asset growth", "Companies that expand fast invest badly.", Change("filings", "ln(assets)", 52), -1
        )
        yield Hypothesis(
            "profitability", "Investors pay too little for profitable companies.", Latest("filings", "profit / assets")
        )
        yield Hypothesis(
            "value",
            "Companies that are cheap beside their sales catch up.",
            Ratio(Latest("filings", "sales"), MARKET_VALUE),
        )
