"""One look at the sealed rows: the audit's test of one strategy, and what is said of it."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.audits.benchmarks import NONE
from gate_runner.analysis.audits.history import MIN_PERIODS, History
from gate_runner.analysis.audits.significance import NothingToTestError, judge
from gate_runner.analysis.audits.verdicts import decide, steady_as_interest, unstated_cash
from gate_runner.analysis.plots import BLUE, GREY, image_source, label, new_plot
from gate_runner.analysis.reports.page import page_template
from gate_runner.grading.rewards import MAX_SHARPE, MIN_VOLATILITY, growth
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.languages.base import Written
from gate_runner.projects.data import CASH
from gate_runner.projects.events import Look, Unseen
from gate_runner.projects.ledger import Record
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.stopping import passes_on_placebos
from gate_runner.projects.trials import figures_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONFIRMED, NOT_CONFIRMED, TOO_LITTLE_DATA = "confirmed", "not confirmed", "too little data to tell"
_UNSEEN = "A seal cannot catch survivorship or look-ahead in the data, or what you already knew of these years."
# Each figure's name on a page, its format, and its meaning.
_SHOWN = {
    "claim": ("Claim", "z.2f", "The Sharpe ratio that was expected"),
    "open_sharpe": ("Sharpe ratio, open dates", "z.2f", "Where it was chosen, so it flatters"),
    "sharpe": ("Sharpe ratio, sealed dates", "z.2f", "After costs, and over any cash"),
    "residual_sharpe": ("Residual Sharpe ratio", "z.2f", "Less its beta times the benchmark. This is what is tested"),
    "beta": ("Beta", "z.2f", "To the benchmark"),
    "p_value": ("p-value", ".3g", "The chance of doing so well with no edge"),
    "growth": ("Growth", "z.3f", "The yearly log growth of one who staked on the claim"),
    "annual_return": ("Mean return", "z.1%", "A year"),
    "max_drawdown": ("Deepest drawdown", ".1%", "From a peak"),
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The figures of the sealed rows are None while they are withheld, or where there are none."""

    outcome: str
    reason: str
    strategy: str  # As JSON.
    claim: float
    holdout: Holdout  # The rows that it is about.
    open_sharpe: float | None
    look: int | None = None  # Its number; None if no look was spent.
    basis: str = ""
    warnings: tuple[str, ...] = ()
    p_value: float | None = None
    sharpe: float | None = None
    residual_sharpe: float | None = None
    beta: float | None = None
    growth: float | None = None
    annual_return: float | None = None
    max_drawdown: float | None = None
    periods: pa.Table | None = None  # Its `return` and any `benchmark`'s, by `date`.

    @property
    def confirmed(self) -> bool:
        return self.outcome == CONFIRMED

    def __repr__(self) -> str:
        return f"{self.outcome.capitalize()}. {self.reason}"

    def shown(self) -> list[dict[str, str]]:
        """Its figures as text, each with its meaning."""
        return [
            {"figure": title, "value": format(value, form), "meaning": meaning}
            for name, (title, form, meaning) in _SHOWN.items()
            if (value := getattr(self, name)) is not None
        ]

    def figures(self) -> dict[str, "Figure"]:
        """Matplotlib figures by name: `equity`, unless the returns are withheld."""
        if self.periods is None:
            return {}
        figure, axes = new_plot("The value of 1, over the sealed dates")
        for name, meaning, colour in (("return", "strategy", BLUE), ("benchmark", "benchmark", GREY)):
            if name in self.periods.column_names:
                values = (1 + np.nan_to_num(self.periods[name].to_numpy())).cumprod()
                axes.plot(self.periods["date"].to_numpy(), values, color=colour, linewidth=1.3, label=label(meaning))
        axes.legend(frameon=False)
        return {"equity": figure}

    def to_html(self) -> str:
        """One page, which needs no network and runs no script."""
        pictures = [image_source(figure) for figure in self.figures().values()]
        return page_template("tear_sheets/verdict.html").render(verdict=self, pictures=pictures)


class Finding(NamedTuple):
    outcome: str
    reason: str
    figures: Record


def examine(strategy: Written, claim: float, simulator: Simulator, first_row: int, level: float) -> Finding:
    """Run a `strategy` from `first_row` to the end of the `simulator`'s rows, and test it at this `level`.

    No sealed number may make this raise: an error would tell a searcher something.
    """
    backtests = simulator.backtests(strategy, first_row)
    history = backtests.run(backtests.named, backtests.panel)
    try:
        judgement = judge(history, 1, level)
    except NothingToTestError:
        reason = f"It has fewer than {MIN_PERIODS} returns on the sealed dates that differ from the benchmark's."
        return Finding(TOO_LITTLE_DATA, reason, {})
    holdings = backtests.holdings(judgement)
    (figures,) = figures_of(history)
    del figures["sessions"]
    periods = {"date": history.dates, "return": pa.array(history.returns[0], from_pandas=True)}
    periods |= {"benchmark": history.benchmark.returns} if history.benchmark else {}
    sharpe = _graded_sharpe(history, float(np.abs(holdings.weights[first_row:]).sum(axis=1).mean()))
    figures |= {"p_value": judgement.p_value, "growth": growth(np.array(claim), sharpe) + 0.0}
    figures["periods"] = pa.table(periods)

    alternatives = backtests.alternatives(backtests.events(judgement, holdings))
    if simulator.is_cash_unstated:
        alternatives = chain(alternatives, unstated_cash(history))
    doubts = [
        f"it would {'pass' if other.significant else 'fail'} {other.case}"
        for other in decide(judgement, (), alternatives).outcomes
        if other.significant != judgement.significant
    ]
    is_cash_exact = simulator.terms.cash == NONE or CASH in simulator.data.series or simulator.data.market.rates
    if not is_cash_exact and any(steady_as_interest(judgement)):
        doubts.append("its gain is as steady as interest, and may be just that")
    found = (
        f"On the sealed dates its residual Sharpe ratio is {figures['residual_sharpe']:z.2f}, with a p-value of "
        f"{judgement.p_value:.2g}, where {level:.2g} or less is needed."
    )
    if doubts:
        return Finding(TOO_LITTLE_DATA, f"{found} But {', and '.join(doubts)}.", figures)
    if not judgement.significant:
        return Finding(NOT_CONFIRMED, found, figures)
    if passes_on_placebos(strategy, simulator, first_row, judgement):
        return Finding(NOT_CONFIRMED, f"{found} But it too often does as well on placebos of those dates.", figures)
    if figures["growth"] < 0:
        found += (
            f" That confirms an edge, but not the claim of {claim:g}: its Sharpe ratio is {figures['sharpe']:z.2f}."
        )
    return Finding(CONFIRMED, found, figures)


def look_ahead_in(strategy: Written, simulator: Simulator) -> str | None:
    """Sentences on why a `strategy` seems to know the future of the `simulator`'s rows; None if it does not."""
    market = simulator.data.market
    if not market.columns and not market.features:
        return None
    backtests = simulator.backtests(strategy, 0)
    judgement = judge(backtests.run(backtests.named, backtests.panel), 1)
    sign = backtests.look_ahead(judgement, backtests.holdings(judgement))
    return sign and (
        f"Its data seems to know the future, since {sign}. A seal cannot catch that: correct the data's dates in a "
        "new project, or pass --look-ahead none if you know them to be right."
    )


def _graded_sharpe(history: History, exposure: float) -> Floats:
    """As a research episode grades it, with a least volatility for the mean gross weight, its `exposure`."""
    excess = (history.returns[0] - (0.0 if history.cash is None else history.cash.returns))[history.life(0)]
    year = history.periods_per_year
    volatility = max(excess.std(ddof=1) * math.sqrt(year), MIN_VOLATILITY * exposure, NO_MOVEMENT)
    return np.array(excess.mean() * year / volatility).clip(-MAX_SHARPE, MAX_SHARPE)


def verdict_of(look: Look, finding: Finding, looks: Looks, simulator: Simulator) -> Verdict:
    """All that may be said of a `look`, given the ledger's `looks`. The `simulator` has the open rows."""
    holdout = looks.holdout_of(look)
    spent = len(looks.in_round(look.round))
    basis = [
        f"This is look {look.look}, at the {holdout.sessions:,} dates from {holdout.first_date} to "
        f"{holdout.last_date}. They would confirm a true Sharpe ratio of {holdout.detectable_sharpe:.2f} four times in "
        "five.",
        *simulator.described(),
        _UNSEEN,
    ]
    warnings = []
    if look.round > 1:
        warnings.append(f"this is round {look.round} of looks, and each round has its own 5% chance of an error")
    if any(event.last_date >= look.first_date for event in looks.of_kind(Unseen)):
        warnings.append("returns for these dates were added from elsewhere, so it holds only if nobody looked at them")
    # A later release may give other figures, but not another outcome.
    if looks.outcome(look.look) != (finding.outcome == CONFIRMED):
        outcome = CONFIRMED if looks.outcome(look.look) else NOT_CONFIRMED
        finding = Finding(outcome, "That was the outcome when the look was made, and it stands.", finding.figures)
    if not looks.has_ended(look.round):
        reason = (
            f"{spent} of {looks.allowed} looks at these dates {'is' if spent == 1 else 'are'} spent. The figures are "
            "withheld until the last is, or one confirms, because a later look could build on them."
        )
        finding = Finding(NOT_CONFIRMED, reason, {})
    return Verdict(
        finding.outcome,
        finding.reason,
        look.strategy,
        look.claim,
        holdout,
        look.open_sharpe,
        look.look,
        " ".join(basis),
        tuple(warnings),
        **{name: float(value) if isinstance(value, float) else value for name, value in finding.figures.items()},
    )
