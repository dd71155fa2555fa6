"""This module says how decisions become trades, and what trades and positions cost.

A new cost is one subclass of `Cost`. An engine charges it by its *basis*, or refuses if it knows no such basis.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError
from gate_runner.markets.fields import Fields

# What a cost's basis points multiply: a trade's size, that size to the power 1.5, or a short held for a session.
TRADE, IMPACT, SHORT = "trade", "impact", "short"


class Cost(ABC):
    name: ClassVar[str]
    basis: ClassVar[str]

    @property
    @abstractmethod
    def meaning(self) -> str:
        """Return a sentence for a brief or a report."""

    @abstractmethod
    def bps(self, fields: Fields) -> Floats | float:
        """Return the rate in a market's `fields`: one number, or a grid by [row, asset] that uses no later row.

        A trade pays the rate of the row at whose close it fills. A position pays that of the row that it is held into.
        """


@dataclass(frozen=True)
class BorrowingFee(Cost):
    """A short position pays this fee, which accrues by calendar days, as lenders charge it."""

    name = "a borrowing fee"
    basis = SHORT
    bps_a_year: float

    @property
    def meaning(self) -> str:
        return f"A short position pays {self.bps_a_year:g} bp a year."

    def bps(self, fields: Fields) -> Floats:
        return self.bps_a_year * _days_held(fields)[:, None] / 365


def _days_held(fields: Fields) -> Floats:
    """Return the calendar days from the row before to each row."""
    dates = fields.market.dates
    return np.diff(dates, prepend=dates[0]).astype(np.float64)


_IMPACT_ROWS = 63
# Where nothing traded, trading the whole capital costs all of it.
_MAX_IMPACT_BPS = 10_000.0


@dataclass(frozen=True)
class MarketImpact(Cost):
    """Trading a value Q costs `σ √(Q/V)` of it, for a session's deviation σ and traded value V: the square-root law."""

    name = "market impact"
    basis = IMPACT
    capital: float

    @property
    def meaning(self) -> str:
        return f"Trades move prices by the square-root law, for a capital of {self.capital:,.0f}."

    def bps(self, fields: Fields) -> Floats:
        if "volume" not in fields.names:
            raise GateRunnerError("market impact needs volumes: give a panel with a volume column, or no capital")
        deviation = np.sqrt(_trailing_mean(np.square(fields.grid("returns"))))
        traded_value = _trailing_mean(fields.grid("volume") * fields.grid("close"))
        with np.errstate(divide="ignore", invalid="ignore"):
            bps = 10_000 * deviation * np.sqrt(self.capital / traded_value)
        # An asset's first close has no return yet, so it takes the highest rate of that day.
        highest = np.fmax.reduce(bps, axis=1, keepdims=True)
        return np.fmin(np.where(np.isnan(deviation) & (traded_value > 0), highest, bps), _MAX_IMPACT_BPS)


def _trailing_mean(values: Floats) -> Floats:
    """Return the mean of the known values in each row's window."""
    is_known = np.isfinite(values)
    totals = np.stack([np.where(is_known, values, 0.0), is_known]).cumsum(axis=1)
    totals[:, _IMPACT_ROWS:] -= totals[:, :-_IMPACT_ROWS].copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        means: Floats = np.where(totals[1] > 0, totals[0].clip(min=0) / totals[1], np.nan)
    return means


@dataclass(frozen=True)
class Execution:
    cost_bps: float  # The fee on each purchase and sale, besides the asset's spread.
    fill_lag: Literal[0, 1]  # Sessions from the close that a decision sees to the close at which it fills.
    charges_drift: bool  # Trading back to the target after prices move is charged.
    allows_reentry: bool  # An asset may be entered again in the session of its exit.
    other_costs: tuple[Cost, ...] = ()
    financing_bps: float = 0.0  # What borrowed capital pays a year, beside the interest on cash.
    ends_at_ruin: bool = False  # An account that loses everything ends. Otherwise a session loses at most 99%.

    @property
    def financing_meaning(self) -> str:
        """Return a sentence on what a loan costs."""
        return f"Long positions beyond the capital pay {self.financing_bps:g} bp a year more than cash earns."

    def financing_by_row(self, fields: Fields) -> Floats:
        """Return the basis points that borrowed capital pays for the session of each row, by calendar days."""
        return self.financing_bps * _days_held(fields) / 365

    def require_chargeable(self, language: str, bases: Collection[str]) -> None:
        """Refuse any cost whose basis is not among the `bases` that the named `language` can charge."""
        for cost in self.other_costs:
            if cost.basis not in bases:
                raise GateRunnerError(
                    f"the {language} language cannot charge {cost.name}: leave that cost out, or use another language"
                )

    def other_bps(self, basis: str, fields: Fields) -> Floats | None:
        """Return the summed rates of the other costs with this `basis`, by [row, asset], or None if there is none."""
        rates = [cost.bps(fields) for cost in self.other_costs if cost.basis == basis]
        return np.broadcast_to(sum(rates), (fields.rows, fields.assets)) if rates else None
