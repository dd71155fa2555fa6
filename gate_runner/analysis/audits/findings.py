"""This module gathers what an audit found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from gate_runner.analysis.audits import tables, wording
from gate_runner.analysis.audits.plots import Picture, pictures_of
from gate_runner.analysis.plots import image_source
from gate_runner.analysis.reports.page import page_template
from gate_runner.verdicts.best import CAPACITY, EVENTS
from gate_runner.verdicts.decision import Decision, ReadingOutcome
from gate_runner.verdicts.loadings import LOADINGS, loadings_of
from gate_runner.verdicts.second_opinions import cross_validate, superiority_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OUTCOMES = pl.Schema(ReadingOutcome.__annotations__)


@dataclass(frozen=True, repr=False)
class Audit:
    """An audit holds the verdict on a search, in words, and the Arrow tables behind it. `audit` makes it.

    Example:
        >>> from gate_runner.analysis import audit
        >>> trend = {"signal": "ts_return(close, 60)", "portfolio": {"method": "direct", "direction": "long"}}
        >>> found = audit(strategies=trend, dataset="synthetic", cash="none", trials=20)
        >>> found.summary.select(["trials", "significant"]).to_pylist()
        [{'trials': 20, 'significant': True}]
    """

    verdict: str  # It ends with `reasons`.
    reasons: str  # The main figures, in words.
    doubts: tuple[str, ...]  # Why there is no verdict, if there is none: each a cause and the option that settles it.
    basis: str  # How the returns were read or made.
    warnings: tuple[str, ...]  # What else to know of the best and the search.
    notes: tuple[str, ...]  # Findings about the files, which were also raised as Python warnings.
    caps: str  # How often each of the best's caps was binding, and the exposures that were left.
    summary: pa.Table  # One row.
    strategies: pa.Table  # The best first.
    periods: pa.Table  # The best's returns, equity and drawdown, and the first benchmark's.
    years: pa.Table
    splits: pa.Table  # Each split of the history into halves, from which PBO is counted.
    alternatives: pa.Table  # The verdict and the best's figures under each other reading of the data.
    events: pa.Table  # Every suspect jump in a panel, and each asset that the best held when it ended.
    capacity: pa.Table  # The best's Sharpe by capital, where there are volumes.
    loadings: pa.Table  # The best's loading on each benchmark, with its t-statistic.

    def __repr__(self) -> str:
        return self.verdict

    def figures(self) -> dict[str, "Figure"]:
        """Draw the page's plots.

        Returns:
            New Matplotlib figures by name. They are `equity`, `drawdowns`, `years` and `sharpes`; `halves` and
            `winners` where there are strategies to rank; and `capacity` where there are volumes.

        Example:
            >>> from gate_runner.analysis import audit
            >>> portfolio = {"method": "direct", "direction": "long"}
            >>> trend = {"signal": "ts_return(close, 60)", "portfolio": portfolio}
            >>> found = audit(strategies=trend, dataset="synthetic", cash="none", trials=20)
            >>> list(found.figures())
            ['equity', 'drawdowns', 'years', 'sharpes']
        """
        return {name: picture.figure for name, picture in self._pictures().items()}

    def to_html(self) -> str:
        """Render the audit as a web page.

        Returns:
            The HTML of one page, which needs no network and runs no script.

        Example:
            >>> from gate_runner.analysis import audit
            >>> portfolio = {"method": "direct", "direction": "long"}
            >>> trend = {"signal": "ts_return(close, 60)", "portfolio": portfolio}
            >>> found = audit(strategies=trend, dataset="synthetic", cash="none", trials=20)
            >>> "Unlikely to be luck" in found.to_html()
            True
        """
        pictures = [
            (image_source(figure), figure.axes[0].get_title("left"), caption)
            for figure, caption in self._pictures().values()
        ]
        return page_template("audits/page.html").render(
            audit=self, summary=self.summary.to_pylist()[0], wording=wording, pictures=pictures
        )

    def _pictures(self) -> dict[str, Picture]:
        frames = self.strategies, self.periods, self.years, self.splits, self.capacity
        return pictures_of(self.summary.to_pylist()[0], *map(pl.DataFrame, frames))


def findings_of(verdict: Decision, hurdle: float, notes: list[str], delayed: ReadingOutcome | None = None) -> Audit:
    """Return all that is shown of a `verdict`. `delayed` is the outcome of weights that trade a session later."""
    judgement, best = verdict.judgement, verdict.best
    events = best.events if best else pl.DataFrame(schema=EVENTS)
    capacity = best.capacity() if best else pl.DataFrame(schema=CAPACITY)
    splits = cross_validate(judgement)
    superiority = superiority_of(judgement)
    strategies = tables.strategy_table(judgement, superiority)
    stated = {
        "significant": verdict.significant,
        "delayed_sharpe": delayed and delayed.sharpe,
        "delayed_p_value": delayed and delayed.p_value,
    }
    summary = tables.summary_table(judgement, strategies.row(0, named=True), splits, superiority, hurdle, stated)
    periods = tables.period_table(judgement)
    row = summary.row(0, named=True)
    frames = [summary, strategies, periods, tables.year_table(periods), tables.split_table(judgement, splits)]
    frames += [pl.DataFrame(verdict.outcomes, _OUTCOMES, orient="row"), events, capacity]
    loadings = pa.Table.from_pylist(loadings_of(judgement.history, judgement.evidence, judgement.best), LOADINGS)
    caps = best and best.caps
    reasons = wording.reasons(row, verdict)
    if line := wording.first_line(verdict):
        reasons = f"{line} {reasons}"
    return Audit(
        f"{wording.headline(verdict)}. {reasons}",
        reasons,
        tuple(map(str, verdict.doubts)),
        judgement.history.basis,
        tuple(wording.cautions(judgement, row, events)),
        tuple(notes),
        " ".join(caps.sentences) if caps else "",
        *[*(frame.to_arrow() for frame in frames), loadings],
    )
