"""What a generator knows of a market's returns before it draws them. It gives a Sharpe ratio with no luck in it."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gate_runner._runtime.kernels import Floats


class Truth(Protocol):
    @property
    def formulas(self) -> tuple[str, ...]:
        """The signals among which the oracle chooses. There are none where nothing pays in the hidden rows."""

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

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """`mean(w·μ − costs)/√mean(wᵀΣw)`"""
        earned = (weights * self.means[rows] - costs).sum(axis=-1)
        common = (weights * self.loadings).sum(axis=-1) * self.factor_volatility[rows]
        variances = np.square(weights * self.own_volatility[rows]).sum(axis=-1) + np.square(common)
        return float(earned.mean()) / math.sqrt(variances.mean())
