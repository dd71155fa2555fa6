"""A strategy's record since its verdict is set beside its claim here."""

import math
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from gate_runner.backtesting.history import MIN_PERIODS
from gate_runner.backtesting.strategies import backtest_of
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.track import drawdowns
from gate_runner.languages.program.strategy import ProgramStrategy
from gate_runner.projects.live import LiveRun
from gate_runner.verdicts.shortfall import BAR, evidence_of_shortfall

_SHOWN = {
    "claim": ("Claim", "z.2f"),
    "sessions": ("Sessions since the verdict", ","),
    "sharpe": ("Sharpe ratio", "z.2f"),
    "total_return": ("Total return", "z.1%"),
    "max_drawdown": ("Deepest drawdown", ".1%"),
    "shortfall": ("Evidence against the claim, where 100% is enough", ".0%"),
}


@dataclass(frozen=True, repr=False)
class LiveRecord:
    """A live record has what a strategy earned after the dates of its look, after costs, beside what was claimed."""

    text: str
    look: int
    claim: float
    sessions: int
    periods: pa.Table  # By `date`: the `return`, and the `shortfall` as it stood then.
    warnings: tuple[str, ...]
    fell_short_on: date | None = None
    shortfall: float | None = None  # The evidence against the claim now, as a share of what is enough.
    sharpe: float | None = None  # Over any cash. It is None for a very short record.
    total_return: float | None = None
    max_drawdown: float | None = None

    @property
    def has_fallen_short(self) -> bool:
        """Return whether the evidence against the claim has ever been enough."""
        return self.fell_short_on is not None

    def __repr__(self) -> str:
        return self.text

    def shown(self) -> list[dict[str, str]]:
        """Return its figures as text."""
        return [
            {"figure": title, "value": format(value, form)}
            for name, (title, form) in _SHOWN.items()
            if (value := getattr(self, name)) is not None
        ]


def record_of_run(run: LiveRun) -> LiveRecord:
    """Return the record of a `run` on the dates after those of its look."""
    look, warnings, simulator = run.look, run.warnings, run.simulator
    dates, returns, excess = simulator.data.market.dates[:0], np.empty(0), np.empty(0)
    if run.later_row < len(simulator.data.market.dates):
        strategy, backtest = backtest_of(run.written, run.panel)
        if isinstance(strategy, ProgramStrategy):
            warnings += run.walk(backtest.decided_rows(strategy))[1]
        history = simulator.with_cash(simulator.backtest({"strategy": run.written}, run.first_row))
        own = history.returns[0].copy()
        # A backtest pays to close its positions at its end, but this run goes on.
        own[-1] += run.cost_of(next(backtest.each_holdings([strategy])).closed, simulator.terms.capital).sum()
        is_later = (history.dates > np.datetime64(look.last_date)) & ~np.isnan(own)
        dates, returns = history.dates[is_later], own[is_later]
        excess = returns if history.cash is None else returns - history.cash.returns[is_later]
    year = simulator.terms.periods_per_year
    shortfall = evidence_of_shortfall(excess, look.claim, year).clip(0) / BAR
    periods = pa.table({"date": dates, "return": returns, "shortfall": shortfall})
    if not len(dates):
        text = f"There is no return after {look.last_date} yet: add dates with gate-runner project update."
        return LiveRecord(text, look.look, look.claim, 0, periods, tuple(warnings))
    sharpe = float(shape_of(excess).sharpe) * math.sqrt(year) if len(dates) >= MIN_PERIODS else None
    fell_on = next(iter(dates[shortfall >= 1].tolist()), None)
    span = f"From {dates[0]} to {dates[-1]}"
    if sharpe is None:
        text = f"Too early to tell. {span} it has {len(dates)} of the {MIN_PERIODS} returns that the test needs."
    else:
        found = f"{span} its Sharpe ratio is {sharpe:z.2f}, against a claim of {look.claim:g}."
        if fell_on:
            text = f"Fallen short. {found} On {fell_on} the gap became too large to put down to bad luck."
        else:
            luck = " Bad luck could still explain the gap." * (sharpe < look.claim)
            text = f"Not fallen short. {found}{luck}"
        text += " However often you ask, a true claim is called short at most 5% of the time."
    total, deepest = float(np.prod(1 + returns)) - 1, 0.0 - float(drawdowns(returns).min())
    figures = fell_on, float(shortfall[-1]), sharpe, total, deepest
    return LiveRecord(text, look.look, look.claim, len(dates), periods, tuple(warnings), *figures)
