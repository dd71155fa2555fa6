"""A market starts as assets with no edge. This module draws them, and holds the types that traps work on."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled, frozen_grid
from gate_runner.datasets.generated import MarketSeed, compounded, fat_tailed, smoothed
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.markets.panel import MIN_CUTOFF, SPREAD_BOUNDS_BPS, YEAR, Market

CUTOFF_ROW = 1_520
ASSETS = 60
SECTORS = 6
_LISTINGS = 6
_DELISTINGS = 8
_VOLATILITY_HALF_LIFE = 40.0
_VOLATILITY_OF_VOLATILITY = 0.25
_VOLUME_HALF_LIFE = 15.0

# Strengths are set on these sessions, and the decisions for them.
SAMPLED = slice(MIN_CUTOFF, CUTOFF_ROW, 10)
DECIDED = slice(MIN_CUTOFF - DECISION_LAG, CUTOFF_ROW - DECISION_LAG, 10)


@dataclass(frozen=True, eq=False)
class MomentsAfterBeta:
    """The truth gives each row's means and risks. Its Sharpe ratio is of the returns left after beta."""

    alphas: Floats  # By [row, asset].
    premiums: Floats  # By asset: what its beta earns in a session.
    own_volatility: Floats  # By [row, asset].
    members: Floats  # By [asset, sector]: 1 or 0.
    sector_volatility: float
    formulas: tuple[str, ...] = ()
    periods_per_year: int = YEAR

    @property
    def means(self) -> Floats:
        """Return the whole expected returns, by [row, asset]."""
        return self.alphas + self.premiums

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """Return the Sharpe ratio for one session of `weights` that pay `costs`. Both are by [session, asset]."""
        held, alphas, volatility = map(frozen_grid, (weights, self.alphas[rows], self.own_volatility[rows]))
        earned, own, shared = _summed_moments(held, alphas, volatility, self._sectors, np.zeros(self.members.shape[1]))
        return float(earned - costs.sum()) / math.sqrt((own + shared * self.sector_volatility**2) * len(weights))

    @cached_property
    def _sectors(self) -> Integers:
        return np.asarray(self.members.argmax(axis=1), np.uint64)


@compiled
def _summed_moments(
    weights: Floats, alphas: Floats, volatility: Floats, sectors: Integers, nets: Floats
) -> tuple[float, float, float]:
    """Return the sums of the alphas that are earned, of the own variances, and of the squared weights of sectors."""
    earned = own = shared = 0.0
    for session in range(len(weights)):
        for asset in range(weights.shape[1]):
            weight = weights[session, asset]
            risk = weight * volatility[session, asset]
            earned += weight * alphas[session, asset]
            own += risk * risk
            nets[sectors[asset]] += weight
        for sector in range(len(nets)):
            shared += nets[sector] * nets[sector]
            nets[sector] = 0.0
    return earned, own, shared


class LazyGrids(Mapping[str, Floats]):
    """Each of these grids is made when it is first read. To score an answer takes few of a market's fields."""

    def __init__(self, makers: Mapping[str, Callable[[], Floats]]) -> None:
        self._makers = {name: cache(make) for name, make in makers.items()}

    def __getitem__(self, name: str) -> Floats:
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __reduce__(self) -> tuple[type[dict[str, Floats]], tuple[dict[str, Floats]]]:
        return dict, (dict(self),)


@dataclass(frozen=True, eq=False)
class VendorMarket(Market):
    """Every row of this market is as a live trader gets it. Its history is what a vendor sells, which may differ."""

    shown_close: Floats | None = None
    shown_features: Mapping[str, Floats] = field(default_factory=dict)

    def before(self, row: int) -> Market:
        """Return the vendor's history up to `row`, which is at most the cutoff. No hidden row affects it."""
        assert row <= CUTOFF_ROW
        known = Market.before(replace(self, features={}), row)
        close = known.close if self.shown_close is None else self.shown_close[:row]

        def shown(name: str) -> Floats:
            return (self.shown_features if name in self.shown_features else self.features)[name][:row]

        return replace(known, close=close, features=LazyGrids({name: partial(shown, name) for name in self.features}))

    def with_flat_spread(self, spread_bps: float | None) -> Market:
        """Return the market with one spread for every trade, which the field `spread` then shows."""
        flat = super().with_flat_spread(spread_bps)
        return flat if spread_bps is None else replace(flat, features={**flat.features, "spread": flat.spread_bps})


class Assets(NamedTuple):
    """These arrays describe a market before any effect is added. Each is by asset, or by [row, asset]."""

    sectors: Floats
    liquidity: Floats  # A rank, from 0 to 1.
    spreads: Floats
    is_listed: Flags
    own_shocks: Floats  # Of unit variance.
    own_surprises: Floats
    returns: Floats  # With no effect in them.
    volume: Floats
    risks: MomentsAfterBeta  # Its alphas are 0.

    @property
    def marks(self) -> Floats:
        """Return a score that is high in the first sector alone."""
        marks: Floats = ((self.sectors == 0) * SECTORS - 1) / math.sqrt(SECTORS - 1)
        return marks

    def with_own_risk(self, scales: Floats) -> "Assets":
        """Return these assets with each one's own risk multiplied by its entry in `scales`."""
        return self._replace(
            own_surprises=scales * self.own_surprises,
            returns=self.returns + (scales - 1) * self.own_surprises,
            risks=replace(self.risks, own_volatility=scales * self.risks.own_volatility),
        )

    def prices(self, returns: Floats) -> Floats:
        """Return the closes that these `returns` give, with NaN where an asset is not listed."""
        return np.where(self.is_listed[: len(returns)], compounded(returns), np.nan)


def draw_assets(recipe: MarketSeed, rows: int, has_only_survivors: bool, volume_response: float) -> Assets:
    """Draw the `recipe`'s assets. Every stream is drawn row by row, so more `rows` extend the same market."""
    traits = recipe.stream(3)
    sectors = traits.permutation(ASSETS) % SECTORS
    liquidity = (traits.permutation(ASSETS) + 0.5) / ASSETS
    narrowest, widest = SPREAD_BOUNDS_BPS
    spreads = widest * (narrowest / widest) ** (liquidity ** traits.uniform(0.7, 1.2))
    usual_volatility = traits.uniform(0.013, 0.019)
    own_scales = usual_volatility * traits.uniform(0.85, 1.15, ASSETS)
    sector_volatility = usual_volatility * traits.uniform(0.28, 0.36)
    betas = traits.uniform(0.7, 1.3, ASSETS)
    premium = traits.uniform(0.04, 0.10) / YEAR
    market_scale = traits.uniform(0.008, 0.011)

    changing = traits.permutation(ASSETS)
    first_rows = np.zeros(ASSETS)
    first_rows[changing[:_LISTINGS]] = traits.uniform(100, 1_400, _LISTINGS)
    stop_rows = np.full(ASSETS, np.inf)
    stop_rows[changing[-_DELISTINGS:]] = traits.uniform(300, 1_900, _DELISTINGS).round()
    if has_only_survivors:
        stop_rows[stop_rows < CUTOFF_ROW] = 0
    row = np.arange(rows)[:, None]
    is_listed = (row >= first_rows) & (row < stop_rows)

    # After the assets' columns come the market's, and then the sectors'.
    shocks = fat_tailed(recipe.stream(4), (rows, ASSETS + 1 + SECTORS))
    turbulence = smoothed(recipe.stream(5).standard_normal((rows, ASSETS + 1)), _VOLATILITY_HALF_LIFE)
    volatility = np.exp(_VOLATILITY_OF_VOLATILITY * turbulence - _VOLATILITY_OF_VOLATILITY**2)
    own_shocks = shocks[:, :ASSETS]
    own_volatility = own_scales * volatility[:, :ASSETS]
    own_surprises = own_volatility * own_shocks
    market_returns = premium + market_scale * volatility[:, ASSETS] * shocks[:, ASSETS]
    returns = (
        own_surprises + market_returns[:, None] * betas + (sector_volatility * shocks[:, ASSETS + 1 :])[:, sectors]
    )

    swings = 0.3 * smoothed(recipe.stream(6).standard_normal((rows, ASSETS)), _VOLUME_HALF_LIFE)
    if volume_response:
        swings += volume_response * np.abs(own_shocks)
    volume = 10 ** (4 + 3 * liquidity) * np.exp(swings)
    members = (sectors[:, None] == np.arange(SECTORS)).astype(np.float64)
    risks = MomentsAfterBeta(np.zeros(returns.shape), premium * betas, own_volatility, members, sector_volatility)
    return Assets(
        sectors.astype(np.float64), liquidity, spreads, is_listed, own_shocks, own_surprises, returns, volume, risks
    )


def shown_sharpe(moments: MomentsAfterBeta, scores: Floats) -> float:
    """Return the yearly Sharpe ratio, before costs, of weights that follow these `scores` in the sampled sessions."""
    weights = scores / np.abs(scores).sum(axis=1, keepdims=True)
    return math.sqrt(YEAR) * moments.sharpe(weights, np.zeros(weights.shape), SAMPLED)
