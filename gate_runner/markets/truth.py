"""What a generator knows of a market's returns before it draws them. It gives a Sharpe ratio with no luck in it."""

import math
from dataclasses import dataclass
from typing import Protocol

from gate_runner._runtime.kernels import Floats, compiled, frozen_grid


class Truth(Protocol):
    @property
    def formulas(self) -> tuple[str, ...]:
        """The signals among which the oracle chooses. There are none where nothing pays in the hidden rows."""

    @property
    def periods_per_year(self) -> int:
        """Sessions a year."""

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """The true Sharpe ratio, for one session, of `weights` that pay `costs`. Both are by [session, asset]."""


@dataclass(frozen=True, eq=False)
class TrueMoments:
    """Each row's means and risks. Risk is one factor's, and each asset's own."""

    means: Floats  # By [row, asset].
    own_volatility: Floats  # By [row, asset].
    loadings: Floats  # By asset.
    factor_volatility: Floats  # By row.
    formulas: tuple[str, ...]
    periods_per_year: int = 252

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """`mean(w·μ − costs)/√mean(wᵀΣw)`"""
        grids = weights, costs, self.means[rows], self.own_volatility[rows], self.loadings, self.factor_volatility[rows]
        earned, variance = _summed_moments(*map(frozen_grid, grids))
        return earned / math.sqrt(variance * len(weights))


@compiled
def _summed_moments(
    weights: Floats, costs: Floats, means: Floats, own_volatility: Floats, loadings: Floats, factor_volatility: Floats
) -> tuple[float, float]:
    earned = variance = 0.0
    for session in range(len(weights)):
        mean = own_variance = loading = 0.0
        for asset in range(weights.shape[1]):
            weight = weights[session, asset]
            mean += weight * means[session, asset] - costs[session, asset]
            own_variance += (weight * own_volatility[session, asset]) ** 2
            loading += weight * loadings[asset]
        earned += mean
        variance += own_variance + (loading * factor_volatility[session]) ** 2
    return earned, variance
