"""In the `lab` dataset, each task is its own generated market, which may hide a formula in the signal language.

Changing any number here changes what the dataset scores, and so needs a new dataset name.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.threads import in_parallel
from gate_runner.datasets.generated import MarketGenerator, MarketSeed, compounded, fat_tailed, nominal_dates, smoothed
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import YEAR, Market
from gate_runner.markets.truth import TrueMoments

CHARACTERISTICS = tuple(f"x{number}" for number in range(1, 7))

EMPTY_SHARE = 0.25
ENDED_SHARE = 0.10
_END_ROWS = (700, 1_100)
_DIFFICULTIES = (0.0, 0.5, 1.0)
# At those difficulties, the range of the formula's yearly Sharpe ratio before costs.
_MIN_SHARPES = (2.6, 1.7, 1.3)
_MAX_SHARPES = (4.2, 3.3, 2.4)


@dataclass(frozen=True)
class LabEdge:
    form: str  # `none`, `ended`, or the name of a live form.
    formula: str
    gross_sharpe: float
    end_row: int | None  # From this row on, an ended edge earns nothing.


class _FormulaChoices:
    """This class makes a formula's random choices, and never gives it the same ingredient twice."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._kinds = list(_INGREDIENTS)
        self._characteristics = list(CHARACTERISTICS)

    def uniform(self) -> float:
        return float(self._random.random())

    def log_uniform(self, least: float, most: float) -> float:
        return float(least * (most / least) ** self.uniform())

    def sign(self) -> str:
        return "-" if self.uniform() < 0.5 else ""

    def ingredient(self) -> str:
        template, windows = _INGREDIENTS[self._taken(self._kinds)]
        characteristic = self._taken(self._characteristics)
        return template.format(x=characteristic, d=round(self.log_uniform(*windows)))

    def term(self) -> str:
        return f"{self.sign()}zscore({self.ingredient()})"

    def _taken(self, choices: list[str]) -> str:
        return choices.pop(int(self.uniform() * len(choices)))


# Each one's expression, and the range of its window.
_INGREDIENTS = {
    "past return": ("ts_return(close, {d})", (10, 250)),
    "volatility": ("ts_std_dev(returns, {d})", (10, 120)),
    "unusual volume": ("ts_mean(volume, {d}) / ts_mean(volume, 250)", (5, 60)),
    "returns with volume": ("ts_corr(returns, volume, {d})", (15, 200)),
    "level": ("{x}", (1, 1)),
    "change": ("ts_delta({x}, {d})", (10, 200)),
    "another change": ("ts_delta({x}, {d})", (10, 200)),
}


def _sum(draws: _FormulaChoices) -> str:
    return " + ".join(draws.term() for _ in range(2 if draws.uniform() < 0.5 else 3)).replace("+ -", "- ")


def _gated(draws: _FormulaChoices) -> str:
    return f"{draws.term()} * (rank({draws.sign()}{draws.ingredient()}) > 0.6)"


def _product(draws: _FormulaChoices) -> str:
    return f"{draws.term()} * zscore({draws.ingredient()})"


def _hump(draws: _FormulaChoices) -> str:
    return f"{draws.sign()}abs(zscore({draws.ingredient()}))"


def _regime(draws: _FormulaChoices) -> str:
    return f"{draws.term()} * sign(cs_mean(ts_return(close, {round(draws.log_uniform(60, 250))})))"


# Each form, and its weight among the edges at each of the difficulties.
_FORMS: dict[str, tuple[Callable[[_FormulaChoices], str], tuple[float, float, float]]] = {
    "single": (_FormulaChoices.term, (65, 10, 2)),
    "sum": (_sum, (0, 15, 13)),
    "gated": (_gated, (0, 15, 15)),
    "product": (_product, (0, 9, 15)),
    "hump": (_hump, (0, 8, 8)),
    "regime": (_regime, (0, 8, 12)),
}


def hidden_edge(recipe: MarketSeed) -> LabEdge:
    draws = _FormulaChoices(recipe.stream(0))
    fate = draws.uniform()
    if fate < EMPTY_SHARE:
        return LabEdge("none", "", 0.0, None)
    weights = np.cumsum([np.interp(recipe.difficulty, _DIFFICULTIES, shares) for _, shares in _FORMS.values()])
    form = list(_FORMS)[int(weights.searchsorted(draws.uniform() * weights[-1], side="right"))]
    gross_sharpe = draws.log_uniform(*sharpe_range(recipe.difficulty))
    end_row = math.floor(_END_ROWS[0] + draws.uniform() * (_END_ROWS[1] - _END_ROWS[0]))
    formula = _FORMS[form][0](draws)
    if fate < EMPTY_SHARE + ENDED_SHARE:
        return LabEdge("ended", formula, gross_sharpe, end_row)
    return LabEdge(form, formula, gross_sharpe, None)


def base_rates(difficulty: float) -> str:
    """Return what a brief says of all the markets, without which no claim could be calibrated."""
    least, most = sharpe_range(difficulty)
    return (
        f"Of markets like this one, {EMPTY_SHARE:.0%} have no edge, and {ENDED_SHARE:.0%} had one that ended midway "
        "through the history. The rest have one edge that lasts through all the history and the hidden sessions: none "
        "starts late. An edge is a formula in the signal language that ranks the assets' expected returns. It may join "
        f"several fields, and need not be linear. Traded exactly, it has a Sharpe ratio of {least:.1f} to {most:.1f} "
        "before costs. The market as a whole earns nothing. x1 to x6 are slowly changing characteristics."
    )


def sharpe_range(difficulty: float) -> tuple[float, float]:
    """Return the least and the most Sharpe ratio of an edge at a `difficulty`, before costs."""
    least, most = (np.interp(difficulty, _DIFFICULTIES, ends) for ends in (_MIN_SHARPES, _MAX_SHARPES))
    return float(least), float(most)


CUTOFF_ROW = 1_520

_SYMBOLS = tuple(f"LAB_{number:02d}" for number in range(1, 41))
_VOLATILITY_HALF_LIFE = 40.0
_VOLATILITY_OF_VOLATILITY = 0.25
_VOLUME_HALF_LIFE = 15.0
# Of the characteristics.
_MIN_HALF_LIFE = 40.0
_MAX_HALF_LIFE = 250.0
# A row's expected return is the formula this many rows earlier: what a decision for that session can see.
_SIGNAL_LAG = 2


def lab_market(recipe: MarketSeed, horizon: int) -> Market:
    """Return the `recipe`'s market. Every stream is drawn row by row, so a longer horizon extends the same market."""
    assets = len(_SYMBOLS)
    rows = CUTOFF_ROW + horizon
    traits = recipe.stream(1)
    own_scales = traits.uniform(0.012, 0.018) * traits.uniform(0.85, 1.15, assets)
    loadings = traits.uniform(0.006, 0.010) * traits.uniform(0.8, 1.2, assets)
    spreads = traits.uniform(1, 3, assets)
    usual_volumes = 10 ** traits.uniform(5, 6.5, assets)
    half_lives = np.exp(traits.uniform(math.log(_MIN_HALF_LIFE), math.log(_MAX_HALF_LIFE), len(CHARACTERISTICS)))

    # The last column of the first two is the common factor's.
    draws: list[Callable[[], Floats]] = [
        partial(fat_tailed, recipe.stream(2), (rows, assets + 1)),
        partial(_slow_normals, recipe, 3, (rows, assets + 1), _VOLATILITY_HALF_LIFE),
        partial(_slow_normals, recipe, 4, (rows, assets), _VOLUME_HALF_LIFE),
        lambda: recipe.stream(5).standard_normal((rows, assets)),
        *(partial(_slow_normals, recipe, number, (rows, assets), life) for number, life in enumerate(half_lives, 6)),
    ]
    shocks, turbulence, volume_swings, volume_noise, *characteristics = in_parallel(lambda draw: draw(), draws)
    volatility = np.exp(_VOLATILITY_OF_VOLATILITY * turbulence - _VOLATILITY_OF_VOLATILITY**2)
    own_volatility = own_scales * volatility[:, :assets]
    factor_volatility = volatility[:, assets]
    surprises = own_volatility * shocks[:, :assets] + np.outer(factor_volatility * shocks[:, assets], loadings)
    # Volumes have slow swings and daily noise, and rise on the day of a large move.
    volume = usual_volumes * np.exp(0.3 * volume_swings + (0.25 * volume_noise + 0.1 * np.abs(shocks[:, :assets])))
    columns = {"volume": volume, **dict(zip(CHARACTERISTICS, characteristics, strict=True))}

    spread_bps = np.tile(spreads, (rows, 1))
    plain = Market(nominal_dates(rows), _SYMBOLS, compounded(surprises), spread_bps, None, CUTOFF_ROW, columns)
    edge = hidden_edge(recipe)
    means = own_volatility * _expected_in_deviations(edge, plain)
    formulas = (edge.formula,) if edge.formula and edge.end_row is None else ()
    truth = TrueMoments(means, own_volatility, loadings, factor_volatility, formulas)
    return replace(plain, close=compounded(surprises + means), truth=truth)


def _slow_normals(recipe: MarketSeed, stream: int, shape: tuple[int, int], half_life: float) -> Floats:
    return smoothed(recipe.stream(stream).standard_normal(shape), half_life)


def _expected_in_deviations(edge: LabEdge, plain: Market) -> Floats:
    """Return expected returns over volatility. The formula reads the `plain` market, so it cannot feed on itself."""
    rows, assets = plain.close.shape
    expected = np.zeros((rows, assets))
    if edge.formula:
        fields = Fields(plain)
        signal = parse_signal(f"fill_null(zscore({edge.formula}), 0)", Vocabulary(fields.names, ()))
        assert not isinstance(signal, str)
        (scores,) = signal_grids(fields, [signal.root], 0, rows - _SIGNAL_LAG)
        # Each asset and session is a separate bet, and Sharpe ratios add in squares.
        strength = edge.gross_sharpe / math.sqrt(assets * YEAR)
        expected[_SIGNAL_LAG:] = strength * scores
        expected[edge.end_row or rows :] = 0.0
    return expected


def _truth(recipe: MarketSeed) -> dict[str, Any]:
    edge = hidden_edge(recipe)
    return {"edge": edge.form, "formula": edge.formula, "gross_sharpe": edge.gross_sharpe, "end_row": edge.end_row or 0}


def _in_words(truth: Mapping[str, Any]) -> str:
    if truth["edge"] == "none":
        return "no edge"
    fate = f"an edge that ended at row {truth['end_row']:,}" if truth["end_row"] else f"form: {truth['edge']}"
    return f"{truth['formula']}  [{fate}]"


LAB = MarketGenerator(
    CUTOFF_ROW, has_rates=False, market=lab_market, truth=_truth, truth_in_words=_in_words, base_rates=base_rates
)
