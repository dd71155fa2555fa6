"""What a `lab` market hides: a formula in the signal language, drawn at random.

Changing any number here changes what the dataset scores, and so needs a new dataset name.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gate_runner.markets.generated.family import Recipe

CHARACTERISTICS = tuple(f"x{number}" for number in range(1, 7))

_EMPTY_SHARE = 0.25
_ENDED_SHARE = 0.10
_END_ROWS = (700, 1_100)
_DIFFICULTIES = (0.0, 0.5, 1.0)
# At those difficulties, the range of the formula's yearly Sharpe ratio before costs.
_LEAST_SHARPES = (2.6, 1.7, 1.3)
_MOST_SHARPES = (4.2, 3.3, 2.4)


@dataclass(frozen=True)
class Edge:
    form: str  # `none`, `ended`, or the name of a live form.
    formula: str
    gross_sharpe: float
    end_row: int | None  # From this row on, an ended edge earns nothing.


class _Draws:
    """A formula's random choices. Its ingredients are all different."""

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


def _sum(draws: _Draws) -> str:
    return " + ".join(draws.term() for _ in range(2 if draws.uniform() < 0.5 else 3)).replace("+ -", "- ")


def _gated(draws: _Draws) -> str:
    return f"{draws.term()} * (rank({draws.sign()}{draws.ingredient()}) > 0.6)"


def _product(draws: _Draws) -> str:
    return f"{draws.term()} * zscore({draws.ingredient()})"


def _hump(draws: _Draws) -> str:
    return f"{draws.sign()}abs(zscore({draws.ingredient()}))"


def _regime(draws: _Draws) -> str:
    return f"{draws.term()} * sign(cs_mean(ts_return(close, {round(draws.log_uniform(60, 250))})))"


# Each form, and its weight among the edges at each of the difficulties.
_FORMS: dict[str, tuple[Callable[[_Draws], str], tuple[float, float, float]]] = {
    "single": (_Draws.term, (65, 10, 2)),
    "sum": (_sum, (0, 15, 13)),
    "gated": (_gated, (0, 15, 15)),
    "product": (_product, (0, 9, 15)),
    "hump": (_hump, (0, 8, 8)),
    "regime": (_regime, (0, 8, 12)),
}


def hidden_edge(recipe: Recipe) -> Edge:
    draws = _Draws(recipe.stream(0))
    fate = draws.uniform()
    if fate < _EMPTY_SHARE:
        return Edge("none", "", 0.0, None)
    weights = np.cumsum([np.interp(recipe.difficulty, _DIFFICULTIES, shares) for _, shares in _FORMS.values()])
    form = list(_FORMS)[int(weights.searchsorted(draws.uniform() * weights[-1], side="right"))]
    gross_sharpe = draws.log_uniform(*_sharpe_range(recipe.difficulty))
    end_row = math.floor(_END_ROWS[0] + draws.uniform() * (_END_ROWS[1] - _END_ROWS[0]))
    formula = _FORMS[form][0](draws)
    if fate < _EMPTY_SHARE + _ENDED_SHARE:
        return Edge("ended", formula, gross_sharpe, end_row)
    return Edge(form, formula, gross_sharpe, None)


def base_rates(difficulty: float) -> str:
    """What a brief says of all the markets, without which no claim could be calibrated."""
    least, most = _sharpe_range(difficulty)
    return (
        f"Of markets like this one, {_EMPTY_SHARE:.0%} have no edge, and {_ENDED_SHARE:.0%} had one that ended midway "
        "through the history. The rest have one edge that lasts through all the history and the hidden sessions: none "
        "starts late. An edge is a formula in the signal language that ranks the assets' expected returns. It may join "
        f"several fields, and need not be linear. Traded exactly, it has a Sharpe ratio of {least:.1f} to {most:.1f} "
        "before costs. The market as a whole earns nothing. x1 to x6 are slowly changing characteristics."
    )


def _sharpe_range(difficulty: float) -> tuple[float, float]:
    least = np.interp(difficulty, _DIFFICULTIES, _LEAST_SHARPES)
    most = np.interp(difficulty, _DIFFICULTIES, _MOST_SHARPES)
    return float(least), float(most)
