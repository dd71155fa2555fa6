"""An edge for a real panel is a formula drawn as in `lab`, from the fields that the panel has."""

from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets import lab
from gate_runner.datasets.generated import MarketSeed
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.portfolios import MARKET_NEUTRAL
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import MIN_CUTOFF, YEAR, Market

# A gate is open above this z-score: for about two assets in five.
GATE = 0.25
# A formula must hold something on this share of the rows, both before the cutoff and after it.
_MIN_LIVE_SHARE = 0.8
_MAX_DRAWS = 30
# If none of so many formulas is live, the rest read prices alone, over short windows.
_MAX_FREE_DRAWS = 20
_MIN_WINDOW = 3
_DAY_PRICES = ("open", "high", "low")

# Each ingredient's expression, and the range of its window in sessions of a year of 252.
_PAST_RETURN = "ts_return(close, {d})"
_OF_PRICES = (
    (_PAST_RETURN, (10, 250)),
    ("ts_std_dev(returns, {d})", (10, 120)),
    ("ts_std_dev(returns, {d}) / ts_std_dev(returns, {year})", (10, 60)),
)
_OF_VOLUMES = (
    ("ts_mean(volume, {d}) / ts_mean(volume, {year})", (5, 60)),
    ("ts_corr(returns, volume, {d})", (15, 200)),
)
# Ranked, since real features are often so skewed that one asset would be the whole portfolio.
_OF_FEATURES = (("rank({x})", (1, 1)), *[("rank(ts_delta({x}, {d}))", (10, 200))] * 2)
_REGIME = (_PAST_RETURN, (60, 250))

# `x` and `y` are the first and last ingredients, `a` and `b` their signed z-scores, and `terms` the sum of all those.
FORMS = {
    "single": "{terms}",
    "sum": "{terms}",
    "gated": f"{{a}} * ({{b}} > {GATE})",
    "product": "{a} * {b}",
    "hump": "{sign}abs(zscore({x}))",
    "regime": "{a} * sign(cs_mean({y}))",
}


class Ingredient(NamedTuple):
    text: str
    sign: int
    return_rows: int  # Its window if it is a past return, and otherwise 0.


@dataclass(frozen=True)
class Formula:
    form: str
    ingredients: tuple[Ingredient, ...]

    @property
    def text(self) -> str:
        """Return the formula in the signal language."""
        first, last = self.ingredients[0], self.ingredients[-1]
        terms = [f"{'-' * (sign < 0)}zscore({text})" for text, sign, _ in self.ingredients]
        total = " + ".join(terms).replace("+ -", "- ")
        sign = "-" * (first.sign < 0)
        return FORMS[self.form].format(terms=total, a=terms[0], b=terms[-1], sign=sign, x=first.text, y=last.text)


class PanelEdge(NamedTuple):
    kind: str  # `none`, `ended`, or the formula's form.
    formula: Formula | None = None
    gross_sharpe: float = 0.0
    end_row: int | None = None  # From this row on, an ended edge earns nothing.


def live_edge(recipe: MarketSeed, placebo: Market, first_row: int, calendar: int) -> tuple[PanelEdge, Floats] | None:
    """Return the `recipe`'s edge and its weights on the `placebo`, or None if no formula can be traded there.

    Its kind and strength are those of `lab`. `first_row` is the first that is studied, and the cutoff is the market's.
    """
    drawn = lab.hidden_edge(recipe)
    if drawn.form == "none":
        return PanelEdge("none"), np.zeros(0)
    cutoff = placebo.first_cutoff
    if drawn.end_row is not None:
        share = (drawn.end_row - MIN_CUTOFF) / (lab.CUTOFF_ROW - MIN_CUTOFF)
        drawn = replace(drawn, end_row=first_row + round(share * (cutoff - first_row)))
    # An edge that ended has the form of a live one.
    forms = (lab.hidden_edge(recipe._replace(key=recipe.key + step)).form for step in count())
    form = next(form for form in forms if form in FORMS)
    fields = Fields(placebo)
    names = [name for name in (*placebo.columns, *placebo.features) if _can_rank(fields, name, first_row)]
    scale = min(calendar, YEAR) / YEAR
    random = recipe.stream(3)
    for attempt in range(_MAX_DRAWS):
        formula = _formula(random, form, *((names, scale) if attempt < _MAX_FREE_DRAWS else ([], scale / 10)))
        weights = weights_of(formula.text, fields)
        holds = np.count_nonzero(weights, axis=1) > 0
        if min(holds[first_row:cutoff].mean(), holds[cutoff:].mean()) >= _MIN_LIVE_SHARE:
            return PanelEdge(drawn.form, formula, drawn.gross_sharpe, drawn.end_row), weights
    return None


def _can_rank(fields: Fields, name: str, first_row: int) -> bool:
    if name in fields.market.groups or name in _DAY_PRICES:
        return False
    values = fields.grid(name)[first_row:]
    return bool((np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)).mean() >= _MIN_LIVE_SHARE)


def _formula(random: np.random.Generator, form: str, fields: list[str], window_scale: float) -> Formula:
    features = [name for name in fields if name != "volume"]
    kinds = [*_OF_PRICES, *_OF_VOLUMES * ("volume" in fields), *_OF_FEATURES * bool(features)]
    size = {"sum": int(random.integers(2, 4)), "gated": 2, "product": 2}.get(form, 1)
    chosen = [kinds[number] for number in random.permutation(len(kinds))[:size]] + [_REGIME] * (form == "regime")
    year = max(2 * _MIN_WINDOW, round(250 * window_scale))
    ingredients = []
    for template, (least, most) in chosen:
        rows = max(_MIN_WINDOW, round(window_scale * least * (most / least) ** random.random()))
        text = template.format(x=features[random.integers(len(features))] if features else "", d=rows, year=year)
        ingredients.append(Ingredient(text, 1 if random.random() < 0.5 else -1, rows * (template == _PAST_RETURN)))
    return Formula(form, tuple(ingredients))


def decided_values(signal: str, fields: Fields) -> Floats:
    """Return, by [row, asset] of `fields`, the value of a `signal` from which that row's position is decided."""
    values = np.full((fields.rows, fields.assets), np.nan)
    parsed = parse_signal(signal, Vocabulary(fields.names, ()))
    if not isinstance(parsed, str):  # Features' names can make it too long.
        (values[DECISION_LAG:],) = signal_grids(fields, [parsed.root], 0, fields.rows - DECISION_LAG)
    return values


def weights_of(signal: str, fields: Fields) -> Floats:
    """Return, by [row, asset] of `fields`, what the proportional, market-neutral portfolio of a `signal` holds."""
    return MARKET_NEUTRAL.targets(decided_values(signal, fields))


def base_rates(difficulty: float) -> str:
    """Return what a brief says of all the markets at a `difficulty`. A placebo's brief must say the same."""
    least, most = lab.sharpe_range(difficulty)
    return (
        "Each date's returns are real ones times a random sign, so nothing that you know of real markets pays here. Of "
        f"markets like this one, {lab.EMPTY_SHARE:.0%} have no edge, and {lab.ENDED_SHARE:.0%} had one that ended "
        "midway through the history. The rest have one edge that lasts through all the history and the hidden "
        "sessions: none starts late. An edge is a formula in the signal language. It may join several fields, and need "
        f"not be linear. Its proportional, market-neutral portfolio has a Sharpe ratio of {least:.1f} to {most:.1f} "
        "before costs, or less if sessions are weeks apart or a few crashes make most of the risk. Any "
        "other portfolio earns only as far as it moves with that one."
    )
