"""These steps hedge, cap and lever a portfolio. Projects and audits offer them, and released rule sets do not.

A step's docstring is what an agent reads in its brief.
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from gate_runner._runtime.kernels import Flags, Floats, Integers, frozen_grid
from gate_runner.errors import quoted
from gate_runner.languages.factor.parser import Part, Vocabulary, field, parse_signal
from gate_runner.languages.factor.portfolios import Direct, PortfolioStep, Rebalances, Weighting
from gate_runner.languages.factor.risks import Risks
from gate_runner.languages.factor.sizing_kernels import Bounds, sized_targets
from gate_runner.markets.panel import YEAR

BETA = "beta"
MAX_GROSS = 10
_MAX_EXPOSURES = 16
_MAX_VOLATILITY = 1
# On a weekly or monthly panel, a year or half of one has too few sessions to measure by.
_MIN_BETA_SESSIONS = 36
_MIN_VOLATILITY_SESSIONS = 24


class Exposure(NamedTuple):
    """An exposure is one entry of `neutral`. Beta has no `formula`, and a group's formula is its field."""

    name: str
    formula: Part | None = None
    is_group: bool = False


class SizedTargets(NamedTuple):
    """This tuple holds some rebalances' targets, and what the caps did to each."""

    weights: Floats  # By [rebalance, asset].
    shares: Floats  # Of the size that was asked for, or NaN where none was.
    has_capped_weight: Flags


def _unbounded() -> float:
    """Return the default of a key that is left out. As a plain default, it would put infinity in a JSON Schema."""
    return math.inf


class Sizing(PortfolioStep):
    """neutral lists "beta", groups and signals to which the weights have no exposure; max_weight caps each weight's
    size; gross is the gross weight, up to 10 and by default 1; target_volatility scales the weights to that yearly
    volatility, such as 0.1. Under direct or target_volatility, gross is a cap. Borrowed capital pays interest.
    """

    neutral: list[str] = Field(default=[], max_length=_MAX_EXPOSURES)
    max_weight: float = Field(default_factory=_unbounded, gt=0, le=MAX_GROSS)
    gross: float = Field(default=1.0, gt=0, le=MAX_GROSS)
    target_volatility: float = Field(default_factory=_unbounded, gt=0, le=_MAX_VOLATILITY)

    _exposures: tuple[Exposure, ...] = ()
    _periods_per_year: int = YEAR

    def prepare(self, vocabulary: Vocabulary) -> str | None:
        exposures = {}
        for text in self.neutral:
            if isinstance(exposure := _read_exposure(text.strip(), vocabulary), str):
                return f"neutral {quoted(text, 40)}, {exposure}"
            exposures[exposure.name] = exposure
        self._exposures = tuple(exposures[name] for name in sorted(exposures))
        self.neutral = sorted(exposures)
        self._periods_per_year = vocabulary.periods_per_year
        return None

    @property
    def exposures(self) -> tuple[Exposure, ...]:
        return self._exposures

    @property
    def formulas(self) -> tuple[Part, ...]:
        return tuple(exposure.formula for exposure in self._exposures if exposure.formula)

    @property
    def lookback(self) -> int:
        beta = -(-self._beta_sessions // 2) if BETA in self.neutral else 0
        volatility = self._volatility_sessions if self.target_volatility < math.inf else 0
        return max(beta, volatility, *(formula.lookback for formula in self.formulas))

    @property
    def _beta_sessions(self) -> int:
        return max(_MIN_BETA_SESSIONS, min(YEAR, self._periods_per_year))

    @property
    def _volatility_sessions(self) -> int:
        return max(_MIN_VOLATILITY_SESSIONS, min(YEAR, self._periods_per_year) // 2)

    def values(self, exposure: Exposure, risks: Risks, rows: Integers) -> Floats:
        """Return each asset's `exposure` at the closes of these `rows`, by [row, asset]."""
        if exposure.formula:
            return risks.values(exposure.formula, rows)
        is_every_row = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return risks.betas(self._beta_sessions)[slice(rows[0], rows[-1] + 1) if is_every_row else rows]

    def adjust(self, targets: Floats, rebalances: Rebalances) -> Floats:
        return self.sized(targets, rebalances).weights

    def keeps_scale(self, weighting: Weighting) -> bool:
        """Return whether the signal itself gives the size that is asked for."""
        return isinstance(weighting, Direct) and self.target_volatility == math.inf

    def sized(self, wanted: Floats, rebalances: Rebalances) -> SizedTargets:
        """Return the targets that follow from a weighting's `wanted` weights."""
        risks, rows, window = rebalances.risks, rebalances.rows, self._volatility_sessions
        # A hedge may use any asset that has a signal.
        eligible = np.isfinite(rebalances.signal) if self.neutral else wanted != 0
        groups: list[Floats] = []
        values: list[Floats] = []
        for exposure in self._exposures:
            grid = self.values(exposure, risks, rows)
            eligible &= np.isfinite(grid)
            (groups if exposure.is_group else values).append(grid)
        if rebalances.weighting.direction == "market_neutral" and not groups:
            groups.append(np.zeros(wanted.shape))
        returns = np.empty((0, 0))
        if self.target_volatility < math.inf:
            returns = risks.returns
            eligible &= (rows >= window)[:, None] & np.isfinite(risks.fields.last_close[np.maximum(0, rows - window)])
        deviation = self.target_volatility / math.sqrt(self._periods_per_year)
        bounds = Bounds(self.gross, self.max_weight, deviation, window, self.keeps_scale(rebalances.weighting))
        stacked_groups, stacked_values = (
            np.array(grids).reshape(len(grids), *wanted.shape) for grids in (groups, values)
        )
        return SizedTargets(
            *sized_targets(frozen_grid(wanted), eligible, stacked_groups, stacked_values, returns, rows, bounds)
        )


def _read_exposure(text: str, vocabulary: Vocabulary) -> Exposure | str:
    if text == BETA:
        return Exposure(BETA)
    if text in vocabulary.groups:
        return Exposure(text, field(text), is_group=True)
    signal = parse_signal(text, vocabulary)
    if isinstance(signal, str):
        return signal
    # A field of that name keeps its brackets, which tell it from beta to the benchmark.
    return Exposure(f"({BETA})" if signal.root.text == BETA else signal.root.text, signal.root)


class TurnoverLimit(PortfolioStep):
    """It is the most weight that one rebalance trades, with purchases and sales added up."""

    max_turnover: float = Field(gt=0, le=2 * MAX_GROSS)

    @property
    def turnover_limit(self) -> float:
        return self.max_turnover
