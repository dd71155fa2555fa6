"""The `lab` dataset: each task is its own generated market, whose true means and risks are known.

Changing any number here changes what the dataset scores, and so needs a new dataset name.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gate_runner.arrays import Floats
from gate_runner.markets.fields import Fields
from gate_runner.markets.generated.family import Family, Recipe, nominal_dates
from gate_runner.markets.generated.lab_edges import CHARACTERISTICS, Edge, base_rates, hidden_edge
from gate_runner.markets.generated.noise import fat_tailed, smoothed
from gate_runner.markets.panel import YEAR, Market, TrueMoments
from gate_runner.plans import collect_as_written
from gate_runner.strategies.factors.parser import Vocabulary, parse_signal
from gate_runner.strategies.factors.signals import signal_frame

CUTOFF_ROW = 1_520

_SYMBOLS = tuple(f"LAB_{number:02d}" for number in range(1, 41))
_VOLATILITY_HALF_LIFE = 40.0
_VOLATILITY_OF_VOLATILITY = 0.25
_VOLUME_HALF_LIFE = 15.0
# Of the characteristics.
_LEAST_HALF_LIFE = 40.0
_MOST_HALF_LIFE = 250.0
_LARGEST_MOVE = 0.5
# A row's expected return is the formula this many rows earlier: what a decision for that session can see.
_SIGNAL_LAG = 2


def lab_market(recipe: Recipe, horizon: int) -> Market:
    """Every stream is drawn row by row, so a longer horizon extends the same market."""
    assets = len(_SYMBOLS)
    rows = CUTOFF_ROW + horizon
    traits = recipe.stream(1)
    own_scales = traits.uniform(0.012, 0.018) * traits.uniform(0.85, 1.15, assets)
    loadings = traits.uniform(0.006, 0.010) * traits.uniform(0.8, 1.2, assets)
    spreads = traits.uniform(1, 3, assets)
    usual_volumes = 10 ** traits.uniform(5, 6.5, assets)
    half_lives = np.exp(traits.uniform(math.log(_LEAST_HALF_LIFE), math.log(_MOST_HALF_LIFE), len(CHARACTERISTICS)))

    # The last column of these two is the common factor's.
    shocks = fat_tailed(recipe.stream(2), (rows, assets + 1))
    turbulence = _VOLATILITY_OF_VOLATILITY * _wandering(recipe, 3, (rows, assets + 1), _VOLATILITY_HALF_LIFE)
    volatility = np.exp(turbulence - _VOLATILITY_OF_VOLATILITY**2)
    own_volatility = own_scales * volatility[:, :assets]
    factor_volatility = volatility[:, assets]
    surprises = own_volatility * shocks[:, :assets] + (factor_volatility * shocks[:, assets])[:, None] * loadings

    # Volume has slow swings of its own and daily noise, and rises on the day of a large move.
    swings = 0.3 * _wandering(recipe, 4, (rows, assets), _VOLUME_HALF_LIFE)
    bursts = 0.25 * recipe.stream(5).standard_normal((rows, assets)) + 0.1 * np.abs(shocks[:, :assets])
    columns = {"volume": usual_volumes * np.exp(swings + bursts)}
    for number, (name, half_life) in enumerate(zip(CHARACTERISTICS, half_lives, strict=True), 6):
        columns[name] = _wandering(recipe, number, (rows, assets), half_life)

    spread_bps = np.tile(spreads, (rows, 1))
    plain = Market(nominal_dates(rows), _SYMBOLS, _prices(surprises), spread_bps, None, CUTOFF_ROW, columns)
    edge = hidden_edge(recipe)
    means = own_volatility * _expected_in_deviations(edge, plain)
    truth = TrueMoments(
        means, own_volatility, loadings, factor_volatility, edge.formula if edge.end_row is None else ""
    )
    return replace(plain, close=_prices(surprises + means), truth=truth)


def _wandering(recipe: Recipe, stream: int, shape: tuple[int, int], half_life: float) -> Floats:
    return smoothed(recipe.stream(stream).standard_normal(shape), half_life)


def _prices(returns: Floats) -> Floats:
    growth: Floats = 1 + returns.clip(-_LARGEST_MOVE, _LARGEST_MOVE)
    growth[0] = 100.0
    return growth.cumprod(axis=0)


def _expected_in_deviations(edge: Edge, plain: Market) -> Floats:
    """The formula is computed on the market without its edge, so that the edge cannot feed on itself."""
    rows, assets = plain.close.shape
    expected = np.zeros((rows, assets))
    if edge.formula:
        fields = Fields(plain)
        signal = parse_signal(f"fill_null(zscore({edge.formula}), 0)", Vocabulary(fields.names, ()))
        assert not isinstance(signal, str)
        (frame,) = collect_as_written([signal_frame(fields, {"edge": signal.root}, 0, rows - _SIGNAL_LAG)])
        # Each asset and session is a separate bet, and Sharpe ratios add in squares.
        strength = edge.gross_sharpe / math.sqrt(assets * YEAR)
        expected[_SIGNAL_LAG:] = strength * frame["edge"].to_numpy().reshape(-1, assets)
        expected[edge.end_row or rows :] = 0.0
    return expected


def _truth(recipe: Recipe) -> dict[str, Any]:
    edge = hidden_edge(recipe)
    return {"edge": edge.form, "formula": edge.formula, "gross_sharpe": edge.gross_sharpe, "end_row": edge.end_row or 0}


LAB = Family(CUTOFF_ROW, has_rates=False, market=lab_market, truth=_truth, base_rates=base_rates)
