"""Directors report their trades in their own company's shares."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Among, Fading, Hypothesis, Records, past_return
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class InsiderTrades(TableKind):
    files = (
        VendorFile(
            "insiders",
            "insider_trades directors_dealings form_filings pdmr",
            "Directors' trades in their own company's shares.",
            (
                VendorColumn(
                    "bought",
                    "net_value txn_amount consideration signed_value",
                    "the value bought, which is negative for a sale",
                    "money",
                    True,
                ),
                VendorColumn(
                    "held",
                    "holding_before prior_stake position_value owned",
                    "the value that the director held before",
                    "money",
                ),
                VendorColumn("role", "role title relationship position", "the director's role", "text"),
            ),
            has_times=True,
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.sporadic(16)
        held = source.size(events) * 0.001 * np.exp(0.8 * events.trait() + 0.9 * events.noise())
        roles = np.array(["CEO", "CFO", "Chair", "Director"])[np.digitize(events.noise(), [-1, -0.4, 0])]
        return {"insiders": events.table(bought=held * 0.3 * np.tanh(0.6 * events.noise()), held=held, role=roles)}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        buying = Fading("insiders", "bought / held", 8)
        yield Hypothesis("insiders' buying", "Directors who add much to their stake know something.", buying)
        yield Hypothesis(
            "insiders after a fall",
            "Directors' trades say most after the price has fallen.",
            Among(buying, past_return(13), False),
        )
