"""This module draws each date's sign of real returns anew, and tells what is then true of any weights.

A date's returns are the real ones or their mirror image, so pegs stay pegs and duplicates stay duplicates. The coin
is fair in a *placebo*. An edge is a *bias* of the coin: the expected sign, which no field can reveal before its date.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Delisting, Market

MAX_MOVE = 0.5
# Carry is flipped with the returns. The rates behind it stay as a feature, which no longer says what is earned.
RATES_FEATURE = "rate_differential"
_MIRRORS = {"open": "open", "high": "low", "low": "high"}


@dataclass(frozen=True, eq=False)
class FlippedTruth:
    """Row t's returns are `moves[t]` times a random sign whose mean is `bias[t]`.

    With b² the mean of the squared bias, no weights can expect a gross Sharpe ratio above `b/√(1 − b²)` a session,
    whatever they know of the moves (the Cauchy-Schwarz inequality). So the risk needs no floor.
    """

    moves: Floats  # By [row, asset].
    bias: Floats  # By row.
    formulas: tuple[str, ...]
    periods_per_year: int

    @cached_property
    def means(self) -> Floats:
        """Return expected returns, by [row, asset]."""
        return self.bias[:, None] * self.moves

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """Return the true Sharpe ratio, for one session, of `weights` that pay `costs` on these `rows`."""
        stakes = (weights * self.moves[rows]).sum(axis=-1)
        earned = self.bias[rows] * stakes - costs.sum(axis=-1)
        variance = (np.square(stakes) * (1 - np.square(self.bias[rows]))).mean() + earned.var()
        return float(earned.mean()) / math.sqrt(variance) if variance > 0 else 0.0


@dataclass(frozen=True, eq=False)
class RealReturns:
    """This class holds a real market's returns, ready for their signs to be flipped."""

    market: Market  # With no rates.
    moves: Floats  # By [row, asset]: the clipped total return since the last close, or a delisting's; else 0.

    @classmethod
    def of(cls, market: Market) -> "RealReturns":
        """Return the total returns of a `market`. Carry that accrues in a hole counts when the asset next trades."""
        fields = Fields(market)
        moves = fields.spot
        if market.rates is not None:
            has_begun = np.pad(np.isfinite(fields.last_close[:-1]), ((1, 0), (0, 0)))
            accrued = (1 + np.where(has_begun, market.carry, 0.0)).cumprod(axis=0)
            moves = Fields(replace(market, close=market.close * accrued)).spot
            market = replace(market, rates=None, features={RATES_FEATURE: market.rates.differential, **market.features})
        return cls(market, moves.clip(-MAX_MOVE, MAX_MOVE))

    def part(self, rows: slice, assets: Integers) -> "RealReturns":
        """Return these `rows` of these `assets`, in their order."""

        def cut(grids: Mapping[str, Floats]) -> dict[str, Floats]:
            return {name: values[rows].take(assets, axis=1) for name, values in grids.items()}

        whole = self.market
        grids = cut({"close": whole.close, "spread_bps": whole.spread_bps, "moves": self.moves})
        # An asset's first close here has none before it.
        has_begun = np.logical_or.accumulate(np.isfinite(grids["close"]), axis=0)
        grids["moves"][~np.pad(has_begun[:-1], ((1, 0), (0, 0)))] = 0.0
        places = {asset: place for place, asset in enumerate(assets.tolist())}
        delistings = tuple(
            Delisting(row - rows.start, places[asset], value)
            for row, asset, value in whole.delistings
            if asset in places and rows.start <= row < rows.stop
        )
        market = Market(
            whole.dates[rows],
            tuple(whole.symbols[asset] for asset in assets),
            grids["close"],
            grids["spread_bps"],
            columns=cut(whole.columns),
            features=cut(whole.features),
            groups=whole.groups,
            delistings=delistings,
        )
        return RealReturns(market, grids["moves"])

    def flipped(self, signs: Floats, first_closes: Floats | float) -> Market:
        """Return the market with the returns of each row multiplied by its sign, from `first_closes` on."""
        real = self.market
        close = first_closes * (1 + signs[:, None] * self.moves).cumprod(axis=0)
        close[np.isnan(real.close)] = np.nan
        prices = [name for name in _MIRRORS if name in real.columns and name not in real.groups]
        columns = dict(real.columns)
        for name in prices:
            # As ratios to the close, so that they stay positive and in order. A lone high or low has no mirror image.
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = real.columns[name] / real.close
                if _MIRRORS[name] in prices:
                    ratio = np.where(signs[:, None] < 0, real.close / real.columns[_MIRRORS[name]], ratio)
            columns[name] = np.where(np.isfinite(ratio), close * ratio, np.nan)
        delistings = tuple(
            Delisting(row, asset, float(signs[row] * self.moves[row, asset])) for row, asset, _ in real.delistings
        )
        return replace(real, close=close, columns=columns, delistings=delistings, jumps=())


def signs_of(draws: Floats, bias: Floats | float = 0.0) -> Floats:
    """Return signs whose mean is `bias`, from uniform `draws`. A small change of bias turns few of them."""
    return np.where(draws < (1 + bias) / 2, 1.0, -1.0)
