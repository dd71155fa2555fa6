"""Building a market from its design: the one that the hidden sessions trade, and what its history shows instead."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats
from gate_runner.datasets.draws import fat_tailed, normals
from gate_runner.datasets.generated import MarketSeed, nominal_dates, smoothed
from gate_runner.datasets.wild.design import CUTOFF_ROW, Design, Effect, VendorField, market_design
from gate_runner.datasets.wild.truth import MomentsAfterBeta, oracle_formulas
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import MIN_CUTOFF, SPREAD_BOUNDS_BPS, YEAR, Market

_SYMBOLS = tuple(f"WILD_{number:02d}" for number in range(1, 61))
_ASSETS = len(_SYMBOLS)
_SECTORS = 6
_LISTINGS = 6
_DELISTINGS = 8
_VOLATILITY_HALF_LIFE = 40.0
_VOLATILITY_OF_VOLATILITY = 0.25
_VOLUME_HALF_LIFE = 15.0
_LARGEST_MOVE = 0.5
# The share of a marked field's variance that is its sector's mark.
_MARK_SHARE = 0.3
# The same for a field that swings with its sector.
_SWING_SHARE = 0.4
_SWING_HALF_LIFE = 50.0
# How steeply a fast field's swings follow the spread.
_TILT_POWER = 0.75
_THIN_SHARE = 0.5
_MAX_STALE_SHARE = 0.6
# An asset has fallen where its past return is this many deviations below the mean.
_FALLEN_SCORE = 0.25
# A trap is made to look like its twin in a weekly backtest, whose positions are this many rows old on average.
_MEAN_AGE = 2
# Strengths are set on these sessions, and the decisions for them.
_SAMPLED = slice(MIN_CUTOFF, CUTOFF_ROW, 10)
_DECIDED = slice(MIN_CUTOFF - DECISION_LAG, CUTOFF_ROW - DECISION_LAG, 10)


@dataclass(frozen=True, eq=False)
class VendorMarket(Market):
    """A market as a live trader gets it, on every row. Its history is what a vendor sells, which may differ."""

    shown_close: Floats | None = None
    shown_features: Mapping[str, Floats] = field(default_factory=dict)

    def before(self, row: int) -> Market:
        """The vendor's history up to `row`, which is at most the cutoff. Nothing in it comes from a hidden row."""
        assert row <= CUTOFF_ROW
        known = super().before(row)
        close = known.close if self.shown_close is None else self.shown_close[:row]
        shown = {name: values[:row] for name, values in self.shown_features.items()}
        return replace(known, close=close, features={**known.features, **shown})

    def with_flat_spread(self, spread_bps: float | None) -> Market:
        """The field `spread` follows."""
        flat = super().with_flat_spread(spread_bps)
        return replace(flat, features={**flat.features, "spread": flat.spread_bps})


class _Assets(NamedTuple):
    """Each is by asset, or by [row, asset]."""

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
        """A score that is high in the first sector alone."""
        marks: Floats = ((self.sectors == 0) * _SECTORS - 1) / math.sqrt(_SECTORS - 1)
        return marks

    def prices(self, returns: Floats) -> Floats:
        growth: Floats = 1 + returns.clip(-_LARGEST_MOVE, _LARGEST_MOVE)
        growth[0] = 100.0
        return np.where(self.is_listed[: len(growth)], growth.cumprod(axis=0), np.nan)


def wild_market(recipe: MarketSeed, horizon: int) -> Market:
    """The `recipe`'s market with `horizon` hidden rows. More of them extend the same market."""
    return market_of(market_design(recipe), recipe, horizon)


def market_of(design: Design, recipe: MarketSeed, horizon: int) -> VendorMarket:
    """The market with this `design`, the `recipe`'s shocks, and `horizon` hidden rows."""
    rows = CUTOFF_ROW + horizon
    assets = _assets(recipe, rows, design.has_only_survivors)
    features, shown_features = {}, {}
    for number, vendor_field in enumerate(design.fields):
        random = recipe.stream(10 + number)
        if vendor_field.period == 1:
            features[vendor_field.name] = _daily(vendor_field, random, assets)
            continue
        features[vendor_field.name], dated_early = _periodic(vendor_field, random, assets, design.effect("leak"))
        if vendor_field.is_late:
            shown_features[vendor_field.name] = dated_early
    spread_bps = np.tile(assets.spreads, (rows, 1))
    features |= {"spread": spread_bps, "sector": np.broadcast_to(assets.sectors, spread_bps.shape)}
    plain = VendorMarket(
        nominal_dates(rows),
        _SYMBOLS,
        assets.prices(assets.returns),
        spread_bps,
        first_cutoff=CUTOFF_ROW,
        columns={"volume": assets.volume},
        features=features,
        groups=frozenset({"sector"}),
        shown_features=shown_features,
    )

    # Signals are computed on the market without its effects, so that none can feed on itself.
    fields = Fields(plain)
    means = np.zeros(plain.close.shape)
    for effect in design.effects:
        if (strengths := effect.strengths(rows)).any():
            means += strengths[:, None] * _expected_returns(effect, fields, assets)
    returns = assets.returns + means
    stale = design.effect("stale")
    return replace(
        plain,
        close=assets.prices(returns),
        shown_close=_stale_closes(stale, assets, returns) if stale and stale.is_trap else None,
        truth=replace(assets.risks, alphas=means, formulas=oracle_formulas(design)),
    )


def _assets(recipe: MarketSeed, rows: int, has_only_survivors: bool) -> _Assets:
    """Every stream is drawn row by row."""
    traits = recipe.stream(3)
    sectors = traits.permutation(_ASSETS) % _SECTORS
    liquidity = (traits.permutation(_ASSETS) + 0.5) / _ASSETS
    narrowest, widest = SPREAD_BOUNDS_BPS
    spreads = widest * (narrowest / widest) ** (liquidity ** traits.uniform(0.7, 1.2))
    usual_volatility = traits.uniform(0.013, 0.019)
    own_scales = usual_volatility * traits.uniform(0.85, 1.15, _ASSETS)
    sector_volatility = usual_volatility * traits.uniform(0.28, 0.36)
    betas = traits.uniform(0.7, 1.3, _ASSETS)
    premium = traits.uniform(0.04, 0.10) / YEAR
    market_scale = traits.uniform(0.008, 0.011)

    changing = traits.permutation(_ASSETS)
    first_rows = np.zeros(_ASSETS)
    first_rows[changing[:_LISTINGS]] = traits.uniform(100, 1_400, _LISTINGS)
    stop_rows = np.full(_ASSETS, np.inf)
    stop_rows[changing[-_DELISTINGS:]] = traits.uniform(300, 1_900, _DELISTINGS).round()
    if has_only_survivors:
        stop_rows[stop_rows < CUTOFF_ROW] = 0
    row = np.arange(rows)[:, None]
    is_listed = (row >= first_rows) & (row < stop_rows)

    # After the assets' columns come the market's, and then the sectors'.
    shocks = fat_tailed(recipe.stream(4), (rows, _ASSETS + 1 + _SECTORS))
    turbulence = smoothed(normals(recipe.stream(5), (rows, _ASSETS + 1)), _VOLATILITY_HALF_LIFE)
    volatility = np.exp(_VOLATILITY_OF_VOLATILITY * turbulence - _VOLATILITY_OF_VOLATILITY**2)
    own_shocks = shocks[:, :_ASSETS]
    own_volatility = own_scales * volatility[:, :_ASSETS]
    own_surprises = own_volatility * own_shocks
    market_returns = premium + market_scale * volatility[:, _ASSETS] * shocks[:, _ASSETS]
    returns = (
        own_surprises + market_returns[:, None] * betas + (sector_volatility * shocks[:, _ASSETS + 1 :])[:, sectors]
    )

    swings = 0.3 * smoothed(normals(recipe.stream(6), (rows, _ASSETS)), _VOLUME_HALF_LIFE)
    volume = 10 ** (4 + 3 * liquidity) * np.exp(swings + 0.25 * np.abs(own_shocks))
    members = (sectors[:, None] == np.arange(_SECTORS)).astype(np.float64)
    risks = MomentsAfterBeta(np.zeros(returns.shape), premium * betas, own_volatility, members, sector_volatility)
    return _Assets(
        sectors.astype(np.float64), liquidity, spreads, is_listed, own_shocks, own_surprises, returns, volume, risks
    )


def _daily(vendor_field: VendorField, random: np.random.Generator, assets: _Assets) -> Floats:
    sizes = assets.spreads ** (_TILT_POWER * vendor_field.spread_tilt)
    swings = smoothed(normals(random, (len(assets.returns), _ASSETS)), vendor_field.half_life)
    values: Floats = swings * (sizes / math.sqrt(np.square(sizes).mean()))
    return values


def _periodic(
    vendor_field: VendorField, random: np.random.Generator, assets: _Assets, leak: Effect | None
) -> tuple[Floats, Floats]:
    """The field as it was published, and its history with each value dated at its period's end."""
    period, lag = vendor_field.period, vendor_field.lag
    rows = len(assets.returns)
    # Each asset has its own calendar: its period number n ends on the row `n × period − offset`.
    offsets = period + random.integers(0, period, _ASSETS)
    shocks = random.standard_normal((rows // period + 3, 3, _ASSETS))
    values = smoothed(shocks[:, 0], vendor_field.half_life / period)
    if leak is not None and leak.field == vendor_field.name:
        share = _leaked_share(leak, vendor_field, assets)
        noise = shocks[:, 1]
        if leak.is_trap:
            ends = np.arange(len(values))[:, None] * period - offsets
            totals = assets.own_shocks.cumsum(axis=0)
            first, last = (np.take_along_axis(totals, (ends + days).clip(0, rows - 1), 0) for days in (0, lag))
            noise = (last - first) / math.sqrt(lag) * (-1 if leak.signal.startswith("-") else 1)
        values = math.sqrt(1 - share**2) * values + share * noise
    if vendor_field.has_sector_swings:
        swings = smoothed(shocks[:, 2, :_SECTORS], _SWING_HALF_LIFE / period)[:, assets.sectors.astype(np.intp)]
        values = math.sqrt(1 - _SWING_SHARE) * values + math.sqrt(_SWING_SHARE) * swings
    if vendor_field.sector_mark:
        values = math.sqrt(1 - _MARK_SHARE) * values + math.sqrt(_MARK_SHARE) * vendor_field.sector_mark * assets.marks

    # A column of this runs from `lag` rows before the first row.
    dated = np.stack(
        [np.repeat(values[:, asset], period)[offset - lag : offset + rows] for asset, offset in enumerate(offsets)], 1
    )
    # What is not yet published at the cutoff is not in the history: it would hold hidden returns.
    dated_early = dated[lag : lag + CUTOFF_ROW].copy()
    dated_early[-lag:] = dated[CUTOFF_ROW - 1]
    return dated[:rows], dated_early


def _leaked_share(leak: Effect, vendor_field: VendorField, assets: _Assets) -> float:
    """How much of a value must be later returns, for the history to show what it would show of the twin."""
    period, lag = vendor_field.period, vendor_field.lag
    volatility = assets.risks.own_volatility[_SAMPLED]
    risk = math.sqrt(np.square(volatility).mean() + assets.risks.sector_volatility**2) / volatility.mean()
    skill = leak.sharpe * risk / math.sqrt(YEAR * (assets.is_listed[_SAMPLED].sum(axis=1).mean() - 1))
    share = skill * period * math.sqrt(lag) / (lag - 1 - _MEAN_AGE)
    # The twin's edge is in the published value, and until that comes the history shows the next one.
    persistence = (1 - share**2) * 0.5 ** (period / vendor_field.half_life)
    return float(share * (1 - (1 - persistence) * (lag - _MEAN_AGE) / period))


def _expected_returns(effect: Effect, fields: Fields, assets: _Assets) -> Floats:
    """By [row, asset], at the strength at which the effect's signal shows its Sharpe ratio."""
    vocabulary = Vocabulary(tuple(name for name in fields.names if name != "sector"), ("sector",))
    parts = []
    for text in (f"zscore({effect.signal})", effect.formula):
        signal = parse_signal(text, vocabulary)
        assert not isinstance(signal, str)
        parts.append(signal.root)
    grids = signal_grids(fields, parts, 0, fields.rows - DECISION_LAG)
    scores, exact = (np.where(np.isnan(grid), 0.0, grid) for grid in grids)

    means = np.zeros(assets.returns.shape)
    if effect.is_trap and effect.kind == "sector":
        means[:] = assets.marks
    else:
        is_of_the_fallen = effect.is_trap and effect.kind == "survivors"
        pays = (scores - _FALLEN_SCORE).clip(min=0) if is_of_the_fallen else exact
        np.multiply(pays, assets.risks.own_volatility[DECISION_LAG:], out=means[DECISION_LAG:])
    means *= effect.sharpe / _shown_sharpe(replace(assets.risks, alphas=means), scores[_DECIDED])
    return means


def _shown_sharpe(moments: MomentsAfterBeta, scores: Floats) -> float:
    """Yearly and before costs, for weights that follow these scores in the sampled sessions."""
    weights = scores / np.abs(scores).sum(axis=1, keepdims=True)
    return math.sqrt(YEAR) * moments.sharpe(weights, np.zeros(weights.shape), _SAMPLED)


def _stale_closes(effect: Effect, assets: _Assets, returns: Floats) -> Floats:
    """The history's closes, where thin assets take in a share of their own news evenly over the trend's window."""
    days = effect.days
    is_thin = assets.liquidity < _THIN_SHARE
    news = (assets.own_surprises[:CUTOFF_ROW] * is_thin).cumsum(axis=0)
    # What the closes would take in on each row, and what they would still lack, if all news came late.
    catching_up = np.zeros(news.shape)
    catching_up[1:] = news[:-1] / days
    catching_up[days + 1 :] -= news[: -days - 1] / days
    backlog = news - catching_up.cumsum(axis=0)
    earlier = slice(_DECIDED.start - days, _DECIDED.stop - days, _DECIDED.step)
    totals = assets.returns[:CUTOFF_ROW].cumsum(axis=0)
    is_known = assets.is_listed[_DECIDED] & assets.is_listed[earlier]

    def sharpe(share: float) -> float:
        trends = (totals[_DECIDED] - totals[earlier]) - share * (backlog[_DECIDED] - backlog[earlier])
        trends -= trends.mean(axis=1, keepdims=True, where=is_known)
        calm = math.sqrt((1 - share) ** 2 + share**2 / days)
        volatility = assets.risks.own_volatility * np.where(is_thin, calm, 1.0)
        moments = replace(assets.risks, alphas=catching_up, own_volatility=volatility)
        return share * _shown_sharpe(moments, trends * is_known)

    shares = np.linspace(0, _MAX_STALE_SHARE, 7)
    share = np.interp(effect.sharpe, np.maximum.accumulate([sharpe(share) for share in shares]), shares)
    closes: Floats = assets.prices(returns[:CUTOFF_ROW]) * np.exp(-share * backlog)
    return closes
