"""An index sets its weights anew each quarter, and the funds that track it must follow."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Among, Fading, Hypothesis, Latest, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class IndexChanges(TableKind):
    is_eval_only = True
    files = (
        VendorFile(
            "reviews",
            "index_changes index_review rebalance_file benchmark_weights",
            "An index's quarterly reviews, dated when they took effect.",
            (
                VendorColumn(
                    "new_weight",
                    "new_weight wgt_after post_review weight_to",
                    "the weight after the review",
                    "fraction",
                ),
                VendorColumn(
                    "old_weight",
                    "old_weight wgt_before pre_review weight_from",
                    "the weight just before it",
                    "fraction",
                ),
                VendorColumn(
                    "tracked",
                    "passive_share tracker_own etf_held indexed",
                    "the share of the company that index funds hold",
                    "fraction",
                ),
            ),
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(63)
        old = source.size(events) / 4e11 * np.exp(0.2 * events.drift(400))
        tracked = 0.15 * np.exp(0.3 * events.trait() + 0.2 * events.drift(400))
        table = events.table(new_weight=old * np.exp(0.06 * events.noise()), old_weight=old, tracked=tracked)
        return {"reviews": table}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        flow = Fading("reviews", "ln(new_weight / old_weight)", 8)
        yield Hypothesis("index flows", "Prices that index funds were forced to move come back.", flow, -1)
        yield Hypothesis(
            "crowded index flows",
            "Forced trades move prices most where index funds hold much.",
            Among(flow, Latest("reviews", "tracked"), True),
            -1,
        )
