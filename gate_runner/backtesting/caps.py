"""This module says what a portfolio's caps did to a strategy, and what exposure its holdings were left with."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, compiled, frozen_grid
from gate_runner.backtesting.panel import Run
from gate_runner.grading.track import ruined_period
from gate_runner.languages.factor.accounting import Accounts, Orders
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.portfolios import Direct, Rebalances
from gate_runner.languages.factor.section_kernels import group_count
from gate_runner.languages.factor.sizing import Exposure, Sizing, TurnoverLimit
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.languages.factor.window_kernels import FLAT

# A figure that is this near to a cap, as a share of it, has reached it.
_NEAR = 1e-9


@dataclass(frozen=True)
class CapEffect:
    """This is what one cap did, over the rebalances that asked for any weight."""

    key: str
    value: float
    binding: float  # The share of those rebalances at which it was binding.
    taken: float  # The mean share of the asked size that it took.


@dataclass(frozen=True)
class ExposureLeft:
    """This is the size of one exposure in what was held, after drift, halts and any limit on turnover."""

    name: str
    unit: str
    mean: float
    largest: float


@dataclass(frozen=True)
class CapReport:
    """A report gives the effect of each cap of one strategy's run, and the exposures that were left."""

    caps: tuple[CapEffect, ...]
    exposures: tuple[ExposureLeft, ...] = ()
    ruined_session: int | None = None  # Counted from 0. It is given only for a strategy with portfolio steps.

    @classmethod
    def stored_as(cls, record: dict[str, Any]) -> "CapReport":
        """Return the report of which `asdict` made this `record`."""
        caps, exposures = (
            (CapEffect(**one) for one in record["caps"]),
            (ExposureLeft(**one) for one in record["exposures"]),
        )
        return cls(tuple(caps), tuple(exposures), record["ruined_session"])

    @property
    def size_kept(self) -> float:
        """Return the mean share of the asked size that the caps left."""
        return 1 - sum(cap.taken for cap in self.caps)

    @property
    def first_line(self) -> str | None:
        """Return the sentence with which a result must open, if it was ruined or caps took most of its size."""
        if self.ruined_session is not None:
            return f"The account lost everything in session {self.ruined_session + 1:,}, and ended there."
        if self.size_kept > 0.5 + _NEAR:
            return None
        cap = max(self.caps, key=lambda cap: cap.taken)
        return (
            f"It held only {self.size_kept:.0%} of the size that it asked for, chiefly because {cap.key} is "
            f"{cap.value:g}: raise {cap.key}, or ask for less."
        )

    @property
    def sentences(self) -> list[str]:
        """Return a sentence for each cap and each exposure. None names a date or a symbol."""
        caps = [
            f"The cap {cap.key} of {cap.value:g} was binding at {_percent(cap.binding)} of rebalances, and took "
            f"{_percent(cap.taken)} of the size that was asked for."
            if cap.binding
            else f"The cap {cap.key} of {cap.value:g} was never binding."
            for cap in self.caps
        ]
        return caps + [
            f"The exposure left to {left.name}{left.unit} was {left.mean:.3f} on average, "
            f"and at most {left.largest:.3f}."
            for left in self.exposures
        ]

    @property
    def figures(self) -> dict[str, float]:
        """Return the figures by name, for a table or a reply. Each is finite."""
        figures = {f"{cap.key}_binding": cap.binding for cap in self.caps}
        figures |= {"size_kept": self.size_kept} if self.caps else {}
        return figures | {f"exposure_to_{left.name}": left.mean for left in self.exposures}


def _percent(share: float) -> str:
    return "under 1%" if _NEAR < share < 0.005 else f"{share:.0%}"


def cap_report(backtest: Backtest, strategy: Strategy) -> CapReport | None:
    """Return what the caps did to a `strategy` in a `backtest`.

    There is no report for a plain strategy that cannot be capped, or that never asks for any weight.
    """
    return reported_run(backtest, strategy)[0]


def reported_run(backtest: Backtest, strategy: Strategy) -> tuple[CapReport | None, Run | None]:
    """Return a `strategy`'s `cap_report` and, if that took a whole run of it, the run.

    Give the same `backtest` for many, to share its work.
    """
    weighting = strategy.portfolio
    if not strategy.steps and not isinstance(weighting, Direct):
        return None, None
    sizing = strategy.sizing or Sizing()
    rows, first = backtest.decided_rows(strategy), backtest.decision_rows.start
    signal = backtest.risks.values(strategy.signal, rows)
    sized = sizing.sized(weighting.uncapped(signal), Rebalances(backtest.risks, rows, signal, weighting))
    is_asked = np.isfinite(sized.shares)
    if not is_asked.any():
        return None, None

    ruined = run = holdings = None
    if strategy.steps:
        accounts = Accounts(backtest.sessions, 1)
        orders = Orders(sized.weights, rows - first, strategy.max_turnover)
        holdings = accounts.hold(0, orders) if strategy.max_turnover < math.inf else None
        weights = holdings.weight if holdings else accounts.weights(0, orders)
        ruined = ruined_period(accounts.totals.returns[0])
        # A step of any other kind may change the weights.
        if strategy.sizing and all(isinstance(step, Sizing | TurnoverLimit) for step in strategy.steps):
            run = Run(accounts.totals.returns, accounts.totals.net_exposure, accounts.totals.turnover.sum(axis=1))
        is_asked &= rows - first <= (math.inf if ruined is None else ruined)

    def effect(key: str, value: float, is_binding: Flags, taken: Floats) -> CapEffect:
        lost = np.where(is_binding, taken, 0.0)[is_asked]
        return CapEffect(key, value, float(is_binding[is_asked].mean()), max(0.0, float(lost.mean())))

    caps = []
    gross = np.abs(sized.weights).sum(axis=1)
    is_full = (gross >= sizing.gross * (1 - _NEAR)) & (sized.shares < 1 - _NEAR)
    if isinstance(weighting, Direct) or sizing.target_volatility < math.inf:
        caps.append(effect("gross", sizing.gross, is_full, 1 - sized.shares))
    if sizing.max_weight < math.inf:
        caps.append(effect("max_weight", sizing.max_weight, sized.has_capped_weight, (1 - sized.shares) * ~is_full))
    if holdings:
        traded, held = (np.abs(grid[rows - first]).sum(axis=1) for grid in (holdings.traded, holdings.weight))
        missed = sized.shares * (1 - np.minimum(held, gross) / np.where(gross > 0, gross, 1.0))
        caps.append(
            effect("max_turnover", strategy.max_turnover, traded >= strategy.max_turnover * (1 - _NEAR), missed)
        )
    exposures = (
        _exposure_left(each, sizing, backtest, weights, accounts.totals.largest_weight[0] > 0)
        for each in sizing.exposures
    )
    return CapReport(tuple(caps), tuple(exposures), ruined), run


def _exposure_left(
    exposure: Exposure, sizing: Sizing, backtest: Backtest, weights: Floats, is_held: Flags
) -> ExposureLeft:
    """Measure the `weights` of each session that `is_held`, by the exposures at the close from which it is decided."""
    values = frozen_grid(sizing.values(exposure, backtest.risks, np.array(backtest.decision_rows)))
    nets = np.zeros((len(weights), group_count(values) if exposure.is_group else 1))
    _add_exposures(weights, values, exposure.is_group, nets)
    sizes, unit = np.abs(nets).max(axis=1), ", as the largest net weight of a group," * exposure.is_group
    if exposure.formula and not exposure.is_group:
        is_known = np.isfinite(values)
        known, counts = np.where(is_known, values, 0.0), np.maximum(is_known.sum(axis=1), 1)
        means = known.sum(axis=1) / counts
        deviations = np.sqrt((np.square(known - means[:, None]) * is_known).sum(axis=1) / counts)
        sizes /= np.where(deviations > FLAT * np.abs(means), deviations, np.where(means, np.abs(means), 1.0))
        unit = ", in its deviations across assets,"
    sizes = sizes[is_held]
    return ExposureLeft(exposure.name, unit, float(sizes.sum() / max(1, len(sizes))), float(sizes.max(initial=0)))


@compiled
def _add_exposures(weights: Floats, values: Floats, is_group: bool, nets: Floats) -> None:
    """Add to `nets` each session's weight in each group, or else its weighted sum of the known `values`."""
    for session in range(len(weights)):
        total = 0.0
        for asset in range(weights.shape[1]):
            value = values[session, asset]
            if abs(value) < np.inf:
                if is_group:
                    nets[session, np.uint64(value)] += weights[session, asset]
                else:
                    total += weights[session, asset] * value
        nets[session, 0] += total
