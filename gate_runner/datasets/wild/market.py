"""This module builds the market that the hidden sessions trade, and what its history shows instead."""

import math
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.datasets.generated import MarketSeed, nominal_dates, smoothed
from gate_runner.datasets.wild.assets import (
    ASSETS,
    CUTOFF_ROW,
    DECIDED,
    SECTORS,
    Assets,
    LazyGrids,
    VendorMarket,
    draw_assets,
    shown_sharpe,
)
from gate_runner.datasets.wild.design import Design, Effect, VendorField, WildVersion, market_design
from gate_runner.datasets.wild.truth import oracle_formulas
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.markets.fields import Fields

_SYMBOLS = tuple(f"WILD_{number:02d}" for number in range(1, ASSETS + 1))
# The share of a marked field's variance that is its sector's mark.
_MARK_SHARE = 0.3
# The same for a field that swings with its sector.
_SWING_SHARE = 0.4
_SWING_HALF_LIFE = 50.0
# How steeply a fast field's swings follow the spread.
_TILT_POWER = 0.75


def wild_market(version: WildVersion, recipe: MarketSeed, horizon: int, design: Design | None = None) -> VendorMarket:
    """Return the `recipe`'s market with `horizon` hidden rows. A `design`, if given, replaces the recipe's own."""
    design = design or market_design(version, recipe)
    rows = CUTOFF_ROW + horizon
    assets = draw_assets(recipe, rows, design.has_only_survivors, version.volume_response)
    for effect in design.effects:
        assets = effect.source.marked_assets(effect, assets)
    spread_bps = np.tile(assets.spreads, (rows, 1))
    features, shown_features = _features(recipe, design, assets, spread_bps)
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
    truth = replace(assets.risks, alphas=means, formulas=oracle_formulas(design))
    market = replace(plain, close=assets.prices(returns), truth=truth)
    for effect in design.effects:
        market = effect.source.marked_market(effect, market, assets, returns)
    return market


def _features(recipe: MarketSeed, design: Design, assets: Assets, spread_bps: Floats) -> tuple[LazyGrids, LazyGrids]:
    """Return the features as they were published, and the histories of those that the vendor dates too early."""

    @cache
    def both(number: int) -> tuple[Floats, Floats]:
        vendor_field, random = design.fields[number], recipe.stream(10 + number)
        if vendor_field.period == 1:
            return (_daily(vendor_field, random, assets),) * 2
        return _periodic(vendor_field, random, assets, design)

    def one(number: int, is_shown: bool) -> Floats:
        return both(number)[is_shown]

    published = {field.name: partial(one, number, False) for number, field in enumerate(design.fields)}
    early = {field.name: partial(one, number, True) for number, field in enumerate(design.fields) if field.is_late}
    sectors = np.broadcast_to(assets.sectors, spread_bps.shape)
    return LazyGrids({**published, "spread": lambda: spread_bps, "sector": lambda: sectors}), LazyGrids(early)


def _daily(vendor_field: VendorField, random: np.random.Generator, assets: Assets) -> Floats:
    sizes = assets.spreads ** (_TILT_POWER * vendor_field.spread_tilt)
    swings = smoothed(random.standard_normal((len(assets.returns), ASSETS)), vendor_field.half_life)
    values: Floats = swings * (sizes / math.sqrt(np.square(sizes).mean()))
    return values


def _periodic(
    vendor_field: VendorField, random: np.random.Generator, assets: Assets, design: Design
) -> tuple[Floats, Floats]:
    """Return the field as it was published, and its history, in which a late one is dated at its period's end."""
    period, lag = vendor_field.period, vendor_field.lag
    rows = len(assets.returns)
    # Each asset has its own calendar: its period number n ends on the row `n × period − offset`.
    offsets = period + random.integers(0, period, ASSETS)
    shocks = random.standard_normal((rows // period + 3, 3, ASSETS))
    values = smoothed(shocks[:, 0], vendor_field.half_life / period)
    ends = np.arange(len(values))[:, None] * period - offsets
    for effect in design.effects:
        if effect.field == vendor_field.name:
            values = effect.source.marked_values(effect, vendor_field, values, shocks[:, 1], ends, assets)
    if vendor_field.has_sector_swings:
        swings = smoothed(shocks[:, 2, :SECTORS], _SWING_HALF_LIFE / period)[:, assets.sectors.astype(np.intp)]
        values = math.sqrt(1 - _SWING_SHARE) * values + math.sqrt(_SWING_SHARE) * swings
    if vendor_field.sector_mark:
        values = math.sqrt(1 - _MARK_SHARE) * values + math.sqrt(_MARK_SHARE) * vendor_field.sector_mark * assets.marks

    # A column of this runs from `lag` rows before the first row.
    dated = np.empty((lag + rows, ASSETS))
    _fill_by_row(frozen_grid(values), period, offsets - lag, dated)
    if not vendor_field.is_late:
        return dated[:rows], dated[:CUTOFF_ROW]
    # What is not yet published at the cutoff is not in the history: it would hold hidden returns.
    dated_early = dated[lag : lag + CUTOFF_ROW].copy()
    dated_early[-lag:] = dated[CUTOFF_ROW - 1]
    return dated[:rows], dated_early


@compiled
def _fill_by_row(values: Floats, period: int, skipped: Integers, dated: Floats) -> None:
    """Repeat each of an asset's `values` for a `period` of rows of `dated`, leaving out its first `skipped` rows."""
    for start in range(0, len(dated), period):
        rows = dated[start : start + period]
        for asset in range(rows.shape[1]):
            number, passed = divmod(start + skipped[asset], period)
            # So many rows meet at most two of an asset's periods.
            value, following = values[number, asset], values[min(number + 1, len(values) - 1), asset]
            for row in range(len(rows)):
                rows[row, asset] = value if row + passed < period else following


def _expected_returns(effect: Effect, fields: Fields, assets: Assets) -> Floats:
    """Return expected returns by [row, asset], at the strength at which the signal shows its Sharpe ratio."""
    vocabulary = Vocabulary(tuple(name for name in fields.names if name != "sector"), ("sector",))
    parts = []
    for text in (f"zscore({effect.signal})", effect.formula):
        signal = parse_signal(text, vocabulary)
        assert not isinstance(signal, str)
        parts.append(signal.root)
    grids = signal_grids(fields, parts, 0, fields.rows - DECISION_LAG)
    for grid in grids:
        grid[np.isnan(grid)] = 0.0
    scores, exact = grids
    means = effect.source.payoffs(effect, scores, exact, assets)
    means *= effect.sharpe / shown_sharpe(replace(assets.risks, alphas=means), scores[DECIDED])
    return means
