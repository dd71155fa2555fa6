"""What an audit found."""

from dataclasses import dataclass

import pyarrow as pa

from gate_runner.analysis.audits import tables, wording
from gate_runner.analysis.audits.plots import pictures_of
from gate_runner.analysis.audits.second_opinions import cross_validate, superiority_of
from gate_runner.analysis.audits.significance import Judgement
from gate_runner.analysis.audits.wording import cautions
from gate_runner.analysis.reports.page import page_template


@dataclass(frozen=True, repr=False)
class Audit:
    verdict: str
    basis: str  # How the returns were read or made.
    warnings: tuple[str, ...]  # Reasons to doubt the verdict.
    notes: tuple[str, ...]  # Findings about the files, which were also raised as Python warnings.
    summary: pa.Table  # One row.
    strategies: pa.Table  # The best first.
    periods: pa.Table  # The best's returns, equity and drawdown, and any benchmark's.
    years: pa.Table
    splits: pa.Table  # Each split of the history into halves, from which PBO is counted.

    def __repr__(self) -> str:
        return self.verdict

    def to_html(self) -> str:
        """One page, which needs no network and runs no script."""
        (summary,) = self.summary.to_pylist()
        return page_template("audits/page.html").render(
            audit=self,
            summary=summary,
            wording=wording,
            pictures=pictures_of(summary, self.strategies, self.periods, self.years, self.splits),
        )


def findings_of(judgement: Judgement, hurdle: float, notes: list[str]) -> Audit:
    splits = cross_validate(judgement.evidence) if judgement.luck.tested > 1 else None
    superiority = superiority_of(judgement)
    strategies = tables.strategy_table(judgement, superiority)
    summary = tables.summary_table(judgement, strategies.row(0, named=True), splits, superiority, hurdle)
    periods = tables.period_table(judgement)
    row = summary.row(0, named=True)
    frames = summary, strategies, periods, tables.year_table(periods), tables.split_table(judgement, splits)
    return Audit(
        f"{wording.headline(row)}. {wording.reasons(row)}",
        judgement.history.basis,
        tuple(cautions(judgement, row)),
        tuple(notes),
        *(frame.to_arrow() for frame in frames),
    )
