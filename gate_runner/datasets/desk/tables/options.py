"""Options on each company's shares have volatilities and volumes."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import Change, Hypothesis, Latest, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile


class Options(TableKind):
    is_eval_only = True
    files = (
        VendorFile(
            "options",
            "options_summary implied_vols vol_surface listed_options",
            "Options at the money with a month to run, once a week.",
            (
                VendorColumn(
                    "call_volatility", "call_iv iv_c30 ivol_call c_sigma", "calls' implied volatility", "fraction"
                ),
                VendorColumn(
                    "put_volatility", "put_iv iv_p30 ivol_put p_sigma", "puts' implied volatility", "fraction"
                ),
                VendorColumn(
                    "puts", "put_volume p_contracts puts_traded vol_p", "the puts traded in the week", "count"
                ),
                VendorColumn(
                    "calls", "call_volume c_contracts calls_traded vol_c", "the calls traded in the week", "count"
                ),
            ),
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.regular(5)
        level = 0.32 * np.exp(0.15 * events.trait() + 0.15 * events.drift(120))
        gap = 0.012 * events.drift(40)
        traded = 2e3 * np.exp(events.trait() + 0.5 * events.drift(30))
        leaning = np.exp(0.2 * events.drift(60))
        table = events.table(
            call_volatility=level + gap / 2,
            put_volatility=level - gap / 2,
            puts=(traded * leaning).round() + 1,
            calls=(traded / leaning).round() + 1,
        )
        return {"options": table}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        yield Hypothesis(
            "volatility spread",
            "Those who know good news bid up calls.",
            Latest("options", "call_volatility - put_volatility"),
        )
        yield Hypothesis("put buying", "Those who know bad news trade puts.", Latest("options", "ln(puts / calls)"), -1)
        yield Hypothesis(
            "rising fear", "Puts grow dearer before bad news.", Change("options", "ln(put_volatility)", 8), -1
        )
