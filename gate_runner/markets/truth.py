"""A generator knows the means and risks of a market's returns, and those give a Sharpe ratio with no luck in it."""

import math
from dataclasses import dataclass
from typing import Protocol

from gate_runner._runtime.kernels import Floats, compiled, frozen_grid


class Truth(Protocol):
    @property
    def formulas(self) -> tuple[str, ...]:
        """Return the signals among which the oracle chooses. There are none where nothing pays in the hidden rows."""

    @property
    def periods_per_year(self) -> int:
        """Return the number of sessions in a year."""

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """Return the true Sharpe ratio for one session of `weights` that pay `costs`. Both are by [session, asset]."""


@dataclass(frozen=True, eq=False)
class TrueMoments:
    """These moments give each row's true means and risks. As a market's `truth`, they take the luck out of its grades.

    `means` and `own_volatility` are for one session, by [row, asset]. The assets share one factor, with `loadings` by
    asset and `factor_volatility` by row. `formulas` are the signals among which the oracle chooses, and
    `periods_per_year` makes figures annual.

    >>> import numpy as np
    >>> truth = TrueMoments(np.full((1, 1), 0.001), np.full((1, 1), 0.02), np.zeros(1), np.zeros(1), formulas=())
    >>> round(truth.sharpe(weights=np.ones((1, 1)), costs=np.zeros((1, 1)), rows=slice(0, 1)), 3)
    0.05
    """

    means: Floats  # By [row, asset].
    own_volatility: Floats  # By [row, asset].
    loadings: Floats  # By asset.
    factor_volatility: Floats  # By row.
    formulas: tuple[str, ...]
    periods_per_year: int = 252

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """Return `mean(w·μ − costs)/√mean(wᵀΣw)` over these `rows`, for `weights` and `costs` by [session, asset]."""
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
