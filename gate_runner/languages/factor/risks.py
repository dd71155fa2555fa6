"""This module measures what portfolios are hedged and scaled by: betas, other exposures and past returns."""

from functools import cached_property, lru_cache, partial
from threading import Lock

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.languages.factor.parser import Part
from gate_runner.languages.factor.plan import Plan
from gate_runner.languages.factor.window_kernels import FLAT, ts_sum
from gate_runner.markets.fields import Fields

_FORMULAS_KEPT = 16


class Risks:
    """This class gives the risks of one market's `fields`. Strategies that run together share it, and its work."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._betas: dict[int, Floats] = {}
        self._lock = Lock()
        self._formula = lru_cache(_FORMULAS_KEPT)(partial(_formula_values, fields))

    @cached_property
    def returns(self) -> Floats:
        """Return what holding each asset earned, by [row, asset]. It is 0 during a halt."""
        return self.fields.spot + self.fields.carry_return

    def values(self, formula: Part, rows: Integers) -> Floats:
        """Return a `formula` on these `rows`, by [row, asset]."""
        return self._formula(formula, tuple(rows.tolist()))

    def betas(self, window: int) -> Floats:
        """Return each asset's beta to the benchmark over the last `window` rows, by [row, asset].

        It is NaN unless both have returns on at least half of those rows.
        """
        with self._lock:
            if window not in self._betas:
                returns = frozen_grid(self.fields.grid("returns"))
                benchmark = self.fields.market.benchmark
                self._betas[window] = _betas(
                    returns, _equal_weight(returns) if benchmark is None else benchmark, window
                )
            return self._betas[window]


def _formula_values(fields: Fields, formula: Part, rows: tuple[int, ...]) -> Floats:
    return Plan(fields, [formula], [rows]).grid(0)


def _betas(returns: Floats, benchmark: Floats, window: int) -> Floats:
    is_known = np.isfinite(returns) & np.isfinite(benchmark)[:, None]
    own, market = np.where(is_known, returns, 0.0), np.where(is_known, benchmark[:, None], 0.0)
    rows = np.arange(len(returns)) + window - 1

    def summed(values: Floats) -> Floats:
        return ts_sum(frozen_grid(np.pad(values, ((window - 1, 0), (0, 0)))), window, rows)

    count, total, squares = summed(is_known.astype(np.float64)), summed(market), summed(market * market)
    variance = count * squares - total * total
    is_measured = (2 * count >= window) & (variance > FLAT * count * squares)
    betas: Floats = (count * summed(own * market) - total * summed(own)) / np.where(is_measured, variance, np.nan)
    return betas


@compiled
def _equal_weight(returns: Floats) -> Floats:
    """Return the default benchmark's returns. Sums run in order, so an asset that lists later changes no bit."""
    earned = np.full(len(returns), np.nan)
    for row in range(1, len(returns)):
        total = held = 0.0
        for asset in range(returns.shape[1]):
            if np.isfinite(returns[row, asset]):
                weight = 1 + returns[row - 1, asset] if np.isfinite(returns[row - 1, asset]) else 1.0
                total += weight * returns[row, asset]
                held += weight
        earned[row] = total / held
    return earned
