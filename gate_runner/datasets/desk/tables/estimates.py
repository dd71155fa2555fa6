"""Analysts forecast each company's profit, and a vendor sums their forecasts up."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Change, Hypothesis, Latest, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class Estimates(TableKind):
    files = (
        VendorFile(
            "estimates",
            "estimates consensus broker_forecasts analyst_summary",
            "Analysts' forecasts of net income over the next twelve months.",
            (
                VendorColumn("consensus", "mean_est consensus ni_fy1_avg forecast", "their mean", "money"),
                VendorColumn("highest", "high_est est_max ni_fy1_hi top", "the highest", "money"),
                VendorColumn("lowest", "low_est est_min ni_fy1_lo bottom", "the lowest", "money"),
                VendorColumn(
                    "analysts", "num_est n_analysts contributors count", "how many analysts gave one", "count"
                ),
            ),
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(15, 15)
        consensus = source.size(events) * 0.05 * np.exp(0.4 * events.trait() + 0.3 * events.drift(400))
        width = 0.12 * np.exp(0.4 * events.drift(150))
        table = events.table(
            consensus=consensus,
            highest=consensus * np.exp(width * np.exp(0.1 * events.noise())),
            lowest=consensus * np.exp(-width * np.exp(0.1 * events.noise())),
            analysts=(2 + 9 * np.exp(0.4 * events.trait() + 0.3 * events.drift(250))).round(),
        )
        return {"estimates": table}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "revisions", "Prices follow raised forecasts slowly.", Change("estimates", "ln(consensus)", 13)
        )
        yield Hypothesis(
            "disagreement",
            "Where analysts disagree, optimists set the price.",
            Latest("estimates", "ln(highest / lowest)"),
            -1,
        )
        yield Hypothesis(
            "new coverage",
            "Analysts take up companies whose prospects they like.",
            Change("estimates", "ln(analysts)", 26),
        )
