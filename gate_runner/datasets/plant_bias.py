"""To plant an edge, each date's coin leans towards the side on which the formula's portfolio gains.

Expected returns are then the covariances with that portfolio, so it is the best one, and any other earns about its
Sharpe ratio times their correlation. Adding the formula to each asset's returns instead, as `lab` does, would open a
riskless spread between any two assets that move alike.

The signs move prices, and a formula may read past returns, so the dates are drawn in order, by a scan.
"""

import math
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner.datasets.plant_edges import FORMS, GATE, Formula, decided_values
from gate_runner.datasets.plant_flips import RealReturns, signs_of
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.markets.fields import Fields

# The best that any weights could do on the history, over the drawn Sharpe ratio. Where a few crashes make most of the
# history's risk, reaching the drawn ratio would take an edge that is far stronger on all other rows.
MAX_OVER_DRAWN = 1.25
_MAX_BIAS = 0.9
_STRENGTHS = np.geomspace(0.005, 5, 60)
# The scan takes the strength, and ingredients other than past returns, from the pass before. Signs hardly move those.
_PASSES = 2
_GATED, _PRODUCT, _HUMP, _REGIME = map(list(FORMS).index, ("gated", "product", "hump", "regime"))


class Target(NamedTuple):
    """A target says how strong an edge is to be, and on which rows."""

    sharpe: float  # Of the formula's portfolio, for one session, on the rows that are `studied`.
    studied: slice
    end_row: int
    quarter: int  # In rows.


def bias_for(formula: Formula, weights: Floats, real: RealReturns, draws: Floats, target: Target) -> Floats:
    """Return each row's expected sign, such that `signs_of(draws, bias)` plants the `formula` in the `real` returns.

    `weights` are the formula's under fair signs. A row's bias follows from the draws of earlier rows and, through the
    one strength, from those before the cutoff. So in the hidden rows it is exactly the expected sign.
    """
    stakes = (weights * real.moves).sum(axis=1)
    bias = np.zeros(len(draws))
    signs = np.array([float(ingredient.sign) for ingredient in formula.ingredients])
    windows = np.array([ingredient.return_rows for ingredient in formula.ingredients], np.int64)
    values = np.zeros((len(windows), *real.moves.shape))
    fields = Fields(real.market)
    stands = np.isfinite(fields.grid("close"))
    for number in range(_PASSES):
        for place, ingredient in enumerate(formula.ingredients):
            if "(returns" in ingredient.text:
                flipped = real.flipped(signs_of(draws, bias), 1.0)
                values[place] = decided_values(ingredient.text, Fields(flipped))
            elif not ingredient.return_rows and number == 0:
                values[place] = decided_values(ingredient.text, fields)
        form = list(FORMS).index(formula.form)
        strength = _strength(stakes, target)
        stakes, bias = _scan(
            form,
            signs,
            windows,
            values,
            real.moves,
            fields.quoted,
            stands,
            draws,
            strength,
            target.quarter,
            target.end_row,
        )
    return bias


def _strength(stakes: Floats, target: Target) -> float:
    """Return what a row's leaning is multiplied by. `stakes` is what the portfolio earns in a row whose sign is 1."""
    studied = stakes[target.studied]
    if not studied.any():
        return 0.0
    leanings = _leanings(stakes, target.quarter)[target.studied]
    biases = np.outer(_STRENGTHS, leanings).clip(-_MAX_BIAS, _MAX_BIAS)
    own = (biases * studied).mean(axis=1) / math.sqrt(np.square(studied).mean())
    best = np.sqrt(np.square(biases).mean(axis=1))
    # Each is a mean return m over the root of the mean square, for a Sharpe ratio of m/√(1 − m²).
    limits = ((target.sharpe, own), (MAX_OVER_DRAWN * target.sharpe, best))
    return min(float(np.interp(sharpe / math.hypot(1, sharpe), means, _STRENGTHS)) for sharpe, means in limits)


@compiled
def _leaning(stakes: Floats, row: int, quarter: int) -> float:
    """Return a row's stake against the last quarter's, so that the edge is as strong in calm times as in wild ones."""
    total = 0.0
    count = 0
    for earlier in range(max(0, row + 1 - quarter), row + 1):
        total += abs(stakes[earlier])
        count += stakes[earlier] != 0
    return stakes[row] * count / total if total > 0 else 0.0


@compiled
def _leanings(stakes: Floats, quarter: int) -> Floats:
    leanings = np.empty(len(stakes))
    for row in range(len(stakes)):
        leanings[row] = _leaning(stakes, row, quarter)
    return leanings


@compiled
def _moments(values: Floats) -> tuple[float, float]:
    """Return the mean and deviation of the values that are known. The deviation is NaN where they do not differ."""
    total = 0.0
    count = 0
    for value in values:
        total += value if value == value else 0.0
        count += value == value
    mean = total / max(count, 1)
    squares = 0.0
    for value in values:
        squares += (value - mean) ** 2 if value == value else 0.0
    return mean, math.sqrt(squares / count) if squares > 1e-24 * mean * mean else np.nan


@compiled
def _scan(
    form: int,
    signs: Floats,
    windows: Integers,
    values: Floats,
    moves: Floats,
    quoted: Flags,
    stands: Flags,
    draws: Floats,
    strength: float,
    quarter: int,
    end_row: int,
) -> tuple[Floats, Floats]:
    """Return each row's stake and bias. `values` is by [ingredient, row, asset]; those of past returns are filled in
    here.
    """
    rows, assets = moves.shape
    stakes = np.zeros(rows)
    bias = np.zeros(rows)
    prices = np.ones((rows, assets))
    scores = np.empty((len(signs), assets))
    signal = np.empty(assets)
    for row in range(rows):
        seen = row - DECISION_LAG
        mean = 0.0
        for place in range(len(signs)):
            inputs = values[place, row]
            past = seen - windows[place]
            for asset in range(assets if windows[place] else 0):
                is_known = past >= 0 and stands[seen, asset] and stands[past, asset]
                inputs[asset] = prices[seen, asset] / prices[past, asset] - 1 if is_known else np.nan
            mean, deviation = _moments(inputs)
            for asset in range(assets):
                scores[place, asset] = signs[place] * (inputs[asset] - mean) / deviation

        for asset in range(assets):
            first = scores[0, asset]
            last = scores[-1, asset]
            if form == _GATED:
                signal[asset] = first * (last > GATE) if last == last else np.nan
            elif form == _PRODUCT:
                signal[asset] = first * last
            elif form == _HUMP:
                signal[asset] = signs[0] * abs(first)
            elif form == _REGIME:
                signal[asset] = first * np.sign(mean)  # The mean of the last ingredient.
            else:
                signal[asset] = first
                for place in range(1, len(signs)):
                    signal[asset] += scores[place, asset]

        centre, spread = _moments(signal)
        earned = 0.0
        gross = 0.0
        for asset in range(assets):
            if signal[asset] == signal[asset]:
                earned += (signal[asset] - centre) * moves[row, asset]
                gross += abs(signal[asset] - centre)
        stakes[row] = earned / gross if spread > 0 else 0.0
        if row < end_row:
            bias[row] = min(max(strength * _leaning(stakes, row, quarter), -_MAX_BIAS), _MAX_BIAS)

        sign = 1.0 if draws[row] < (1 + bias[row]) / 2 else -1.0
        for asset in range(assets):
            prices[row, asset] = prices[max(row - 1, 0), asset] * (1 + sign * moves[row, asset] * quoted[row, asset])
    return stakes, bias
