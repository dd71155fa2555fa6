"""Companies announce their earnings each quarter, early or late."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import MARKET_VALUE, Among, Fading, Hypothesis, Latest, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile

SURPRISE = Fading("earnings", "ln(reported / expected)", 8)


class EarningsCalendar(TableKind):
    files = (
        VendorFile(
            "earnings",
            "earnings_calendar announcements results_diary earnings_events",
            "Announcements of quarterly earnings.",
            (
                VendorColumn(
                    "reported", "actual reported_ni act announced", "the earnings that were announced", "money"
                ),
                VendorColumn(
                    "expected",
                    "expected street_est pre_consensus survey",
                    "what analysts expected on the day before",
                    "money",
                ),
                VendorColumn(
                    "guidance",
                    "guidance outlook mgmt_next_q guide_mid",
                    "management's forecast for the next quarter",
                    "money",
                ),
                VendorColumn(
                    "next_expected",
                    "next_q_est street_next fwd_consensus survey_next",
                    "what analysts expected for the next quarter",
                    "money",
                ),
                VendorColumn(
                    "delay",
                    "days_late vs_schedule slip_days delay",
                    "days after the date that was first scheduled",
                    "count",
                    True,
                ),
            ),
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(63, 30)
        expected = source.size(events) * 0.012 * np.exp(0.4 * events.trait() + 0.3 * events.drift(400))
        next_expected = expected * np.exp(0.01 + 0.08 * events.noise())
        table = events.table(
            reported=expected * np.exp(0.08 * events.noise()),
            expected=expected,
            guidance=next_expected * np.exp(0.06 * events.noise()),
            next_expected=next_expected,
            delay=(3 * events.noise()).round() + 0.0,
        )
        return {"earnings": table}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis("earnings surprise", "Prices drift for weeks after a surprise.", SURPRISE)
        guidance = Latest("earnings", "ln(guidance / next_expected)")
        yield Hypothesis(
            "guidance", "In small companies, few read management's forecast.", Among(guidance, MARKET_VALUE, False)
        )
        yield Hypothesis(
            "late reports",
            "Companies that put off their results have more bad news to come.",
            Fading("earnings", "delay", 8),
            -1,
        )
