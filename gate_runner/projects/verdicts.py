"""A look tests one strategy on the sealed rows here, as an audit would, and its verdict is put into words."""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.audits.wording import first_line
from gate_runner.analysis.plots import BLUE, GREY, image_source, label, new_plot
from gate_runner.analysis.reports.page import page_template
from gate_runner.backtesting.history import MIN_PERIODS, History
from gate_runner.backtesting.panel import Panel
from gate_runner.backtesting.strategies import backtest_of, sessions_for, walked
from gate_runner.errors import GateRunnerError
from gate_runner.grading.rewards import MAX_SHARPE, MIN_VOLATILITY, growth
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.sheet import listing
from gate_runner.languages.base import Written
from gate_runner.languages.program.strategy import ProgramStrategy, is_program
from gate_runner.projects.backtests import parsed_strategy
from gate_runner.projects.events import Look, Unseen
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.seal import SealedFile
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.stopping import does_as_well_on_placebos, holds_under_stopping
from gate_runner.projects.trials import figures_of
from gate_runner.tools.tool import Figures
from gate_runner.verdicts.decision import Statements, decide
from gate_runner.verdicts.loadings import LOADINGS, loadings_of, shown_loadings
from gate_runner.verdicts.significance import NothingToTestError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONFIRMED, NOT_CONFIRMED, TOO_LITTLE_DATA = "confirmed", "not confirmed", "too little data to tell"
NO_VERDICT = "no verdict"
_UNSEEN = "A seal cannot catch survivorship or look-ahead in the data, or what you already knew of these years."
# Each figure's name on a page, its format, and its meaning.
_SHOWN = {
    "claim": ("Claim", "z.2f", "The Sharpe ratio that was expected"),
    "open_sharpe": ("Sharpe ratio, open dates", "z.2f", "Where it was chosen, so it flatters"),
    "sharpe": ("Sharpe ratio, sealed dates", "z.2f", "After costs, and over any cash"),
    "residual_sharpe": (
        "Residual Sharpe ratio",
        "z.2f",
        "Less its loading times each benchmark. This is what is tested",
    ),
    "beta": ("Beta", "z.2f", "To the benchmark"),
    "p_value": ("p-value", ".3g", "The chance of doing so well with no edge"),
    "growth": ("Payoff of the claim", "z.3f", "What one who staked on the claim would have gained in a year, as a log"),
    "annual_return": ("Mean return", "z.1%", "A year"),
    "max_drawdown": ("Deepest drawdown", ".1%", "From a peak"),
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """A verdict has a look's outcome and figures. The sealed ones are None while withheld, or where there are none."""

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
    # By `date`: its `return`, the first `benchmark`'s, its `gross` and `net` weights, its `turnover` and its `cost`.
    periods: pa.Table | None = None
    loadings: pa.Table | None = None  # Its `loading` on each `benchmark`, and that one's `t`. The first is `beta`.
    caps: str = ""  # How often each cap was binding, and the exposures that were left.
    capacity: pa.Table | None = None  # Its residual `sharpe` by `capital`, where there are volumes.

    @property
    def confirmed(self) -> bool:
        return self.outcome == CONFIRMED

    def __repr__(self) -> str:
        return f"{self.outcome.capitalize()}. {self.reason}"

    def shown(self) -> list[dict[str, str]]:
        """Return its figures as text, each with its meaning."""
        rows = []
        for name, (title, form, meaning) in _SHOWN.items():
            if name == "beta" and self.loadings is not None:
                rows += shown_loadings(self.loadings.to_pylist())
            elif (value := getattr(self, name)) is not None:
                rows.append({"figure": title, "value": format(value, form), "meaning": meaning})
        return rows

    def figures(self) -> dict[str, "Figure"]:
        """Return Matplotlib figures by name. There is one, `equity`, unless the returns are withheld."""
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
        """Return one page, which needs no network and runs no script."""
        pictures = [image_source(figure) for figure in self.figures().values()]
        return page_template("tear_sheets/verdict.html").render(verdict=self, pictures=pictures)


class LookResult(NamedTuple):
    """A look's result has all its figures, whether or not they may be shown yet."""

    outcome: str
    reason: str
    figures: Figures

    def to_bytes(self) -> bytes:
        """Return it as a Parquet file."""
        figures = dict(self.figures)
        periods = figures.pop("periods", pa.table({}))
        described = {"result": json.dumps([self.outcome, self.reason, figures])}
        pq.write_table(periods.replace_schema_metadata(described), file := pa.BufferOutputStream())
        return bytes(file.getvalue())

    @classmethod
    def from_bytes(cls, content: bytes) -> "LookResult":
        """Return the result that `to_bytes` wrote."""
        periods = pq.read_table(pa.BufferReader(content))
        outcome, reason, figures = json.loads(periods.schema.metadata[b"result"])
        return cls(outcome, reason, figures | ({"periods": periods.replace_schema_metadata()} if figures else {}))


def result_of(look: Look, file: SealedFile, simulator: Simulator, first_row: int, level: float) -> LookResult:
    """Return the result of a `look`, as `examine` finds it. A program's is kept in the `file`, so it is run once."""
    has_program = look.sandbox or any(map(is_program, simulator.benchmark_strategies))
    if has_program and (kept := file.result_of(look)):
        return LookResult.from_bytes(kept)
    if look.sandbox not in (None, "none") and simulator.runner.sandbox.kind == "none":
        raise GateRunnerError(f"look {look.look} was begun in a sandbox: leave out --sandbox none")
    result = examine(json.loads(look.strategy), look.claim, simulator, first_row, level, look.trials)
    if has_program:
        file.keep_result(look, result.to_bytes())
    return result


def examine(
    strategy: Written, claim: float, simulator: Simulator, first_row: int, level: float, earlier_trials: int = 1
) -> LookResult:
    """Run a `strategy` from `first_row` to the end of the `simulator`'s rows, and test it at this `level`.

    `earlier_trials` is how many were made on the rows before. No sealed number may make this raise, since an error
    would tell a searcher something.
    """
    backtests = simulator.backtests(strategy, first_row)
    history = backtests.run(backtests.named, backtests.panel)
    # Timing was checked on the open rows, before the look was spent.
    stated = Statements(simulator.cash_statement, trusts_timing=True, is_final=True, earlier_trials=earlier_trials)
    try:
        decision = decide(history, stated, backtests, 1, level)
    except NothingToTestError:
        reason = f"It has fewer than {MIN_PERIODS} returns on the sealed dates that differ from the benchmark's."
        return LookResult(TOO_LITTLE_DATA, reason + _failures(strategy, simulator, backtests.panel), {})
    judgement = decision.judgement
    assert decision.best is not None
    (figures,) = figures_of(history)
    del figures["sessions"]
    periods = {"date": history.dates, "return": pa.array(history.returns[0], from_pandas=True)}
    periods |= {"benchmark": history.benchmark.returns} if history.benchmark else {}
    sharpe = _graded_sharpe(history, float(np.abs(decision.best.holdings.weights[first_row:]).sum(axis=1).mean()))
    figures |= {"p_value": judgement.p_value, "growth": growth(np.array(claim), sharpe) + 0.0}
    figures["periods"] = pa.table(periods | _trading(strategy, backtests.panel, history))
    figures["loadings"] = loadings_of(history, judgement.evidence, 0)
    figures["capacity"] = decision.best.capacity().fill_nan(None).to_dicts() or None
    caps = decision.best.caps
    figures["caps"] = " ".join(caps.sentences) if caps else ""

    found = (
        f"On the sealed dates its residual Sharpe ratio is {figures.get('residual_sharpe', 0):z.2f}, with a p-value "
        f"of {judgement.p_value:.2g}, where {level:.2g} or less is needed."
    ) + _failures(strategy, simulator, backtests.panel)
    if line := first_line(decision):
        found = f"{line} {found}"
    if decision.doubts:
        causes = (doubt.cause for doubt in decision.doubts)
        return LookResult(NO_VERDICT, f"{found} The data cannot settle it: {', and '.join(causes)}.", figures)
    if decision.failures:
        return LookResult(NOT_CONFIRMED, f"{found} It fails {', and '.join(decision.failures)}.", figures)
    if not judgement.significant:
        return LookResult(NOT_CONFIRMED, found, figures)
    if is_program(strategy) and not holds_under_stopping(judgement):
        return LookResult(NOT_CONFIRMED, f"{found} But a program could do as well by stopping once ahead.", figures)
    if not is_program(strategy) and does_as_well_on_placebos(strategy, simulator, first_row, judgement):
        return LookResult(NOT_CONFIRMED, f"{found} But it too often does as well on placebos of those dates.", figures)
    if figures["growth"] < 0:
        found += (
            f" That confirms an edge, but not the claim of {claim:g}: its Sharpe ratio is {figures['sharpe']:z.2f}."
        )
    return LookResult(CONFIRMED, found, figures)


def _trading(strategy: Written, panel: Panel, history: History) -> dict[str, Floats]:
    """Return what a `strategy` held, traded and paid on each date of its `history`, as shares of its equity."""
    parsed, backtest = backtest_of(strategy, panel)
    held = next(backtest.each_holdings([parsed]))
    grids = {"gross": np.abs(held.weight), "net": held.weight, "turnover": np.abs(held.traded), "cost": held.cost}
    sessions = panel.market.dates.searchsorted(history.dates) - backtest.start
    return {name: grid.sum(axis=1)[sessions] for name, grid in grids.items()}


def _failures(strategy: Written, simulator: Simulator, panel: Panel) -> str:
    """Return a sentence on how often a program failed on the `panel`, or nothing if it never did."""
    parsed = parsed_strategy("the strategy", strategy, simulator)
    if not isinstance(parsed, ProgramStrategy):
        return ""
    failures = walked([parsed], panel, sessions_for({"strategy": strategy}, panel))[0][1].failures
    return f" The program failed at {failures:,} of its decisions, and held cash there." if failures else ""


def _graded_sharpe(history: History, exposure: float) -> Floats:
    """Return the Sharpe ratio as an episode grades it, with a least volatility for its mean gross `exposure`."""
    excess = (history.returns[0] - (0.0 if history.cash is None else history.cash.returns))[history.life(0)]
    year = history.periods_per_year
    volatility = max(excess.std(ddof=1) * math.sqrt(year), MIN_VOLATILITY * exposure, NO_MOVEMENT)
    return np.array(excess.mean() * year / volatility).clip(-MAX_SHARPE, MAX_SHARPE)


def verdict_of(look: Look, finding: LookResult, looks: Looks, simulator: Simulator) -> Verdict:
    """Return all that may be said of a `look`, given the ledger's `looks`. The `simulator` has the open rows."""
    holdout = looks.holdout_of(look)
    spent = len(looks.in_round(look.round))
    basis = [
        f"This is look {look.look}, at the {holdout.sessions:,} dates from {holdout.first_date} to "
        f"{holdout.last_date}. They would confirm a true Sharpe ratio of {holdout.detectable_sharpe:.2f} four times in "
        "five.",
        *simulator.described(),
        _UNSEEN,
    ]
    if look.past_only_fields:
        basis.append(f"The owner has stated that no later data went into {listing(look.past_only_fields)}.")
    if look.past_only_fields or look.sandbox:
        basis.append("A program is only ever sent the past, but its own text can hold the future too.")
    warnings = []
    if look.sandbox == "none":
        warnings.append("the program ran with no sandbox, so it holds only if the program read no file of later data")
    if look.round > 1:
        warnings.append(f"this is round {look.round} of looks, and each round has its own 5% chance of an error")
    if any(event.last_date >= look.first_date for event in looks.of_kind(Unseen)):
        warnings.append("returns for these dates were added from elsewhere, so it holds only if nobody looked at them")
    # A later release may give other figures, but not another outcome.
    if looks.outcome(look.look) != (finding.outcome == CONFIRMED):
        outcome = CONFIRMED if looks.outcome(look.look) else NOT_CONFIRMED
        finding = LookResult(outcome, "That was the outcome when the look was made, and it stands.", finding.figures)
    if not looks.has_ended(look.round):
        reason = (
            f"{spent} of {looks.allowed} looks at these dates {'is' if spent == 1 else 'are'} spent. The figures are "
            "withheld until the last is, or one confirms, because a later look could build on them."
        )
        finding = LookResult(NOT_CONFIRMED, reason, {})
    figures: Figures = {name: float(one) if isinstance(one, float) else one for name, one in finding.figures.items()}
    if "loadings" in figures:
        figures["loadings"] = pa.Table.from_pylist(figures["loadings"], LOADINGS)
    if figures.get("capacity"):
        figures["capacity"] = pa.Table.from_pylist(figures["capacity"])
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
        **figures,
    )
