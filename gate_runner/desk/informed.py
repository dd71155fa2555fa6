"""The *informed* player is given clean tables and a market's sensible hypotheses, but is not told which is true.

It is the yardstick that a model could reach. It reads only the history.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.desk.design import NO_EDGE_SHARE, sharpe_range
from gate_runner.datasets.desk.draws import WEEK
from gate_runner.datasets.desk.forms import Hypothesis, View
from gate_runner.datasets.desk.history import WEEKLY_ROWS, WEEKS_A_YEAR, returns_ahead, returns_of
from gate_runner.datasets.desk.market import DeskMarket

_MOST_TRADED = 4
_MIN_CLAIM = 0.05
# The claim is this share of what the history suggests. On training tasks, `desk_evidence.py --fit` gives 0.98.
CLAIM_SHARE = 0.95


class Weighing(NamedTuple):
    """A weighing says how much of each hypothesis to trade, and the net Sharpe ratio that the history suggests."""

    weights: dict[Hypothesis, float]
    expected: float

    @property
    def claim(self) -> float:
        """Return the claim that goes with it, which is 0 for an abstention."""
        return round(CLAIM_SHARE * self.expected, 2) if self.expected >= _MIN_CLAIM else 0.0

    def scores(self, view: View, rows: range) -> Floats:
        """Return its signal on these `rows`, by [row, asset], with NaN for a company that is not listed."""
        total = sum(weight * one.scores(view, rows) for one, weight in self.weights.items())
        return np.where(view.is_listed[rows], total, np.nan)


def informed_judgement(market: DeskMarket, fee_bps: float) -> Weighing:
    """Return the informed player's judgement of a `market`, in which a trade pays `fee_bps` and the spread."""
    return judge(market, market.view, market.close, market.design.hypotheses, fee_bps)


def judge(market: DeskMarket, view: View, growth: Floats, hypotheses: Sequence[Hypothesis], fee_bps: float) -> Weighing:
    """Weigh `hypotheses` that are equally likely at first, by how they did in a `view` with this `growth`."""
    ahead = returns_ahead(returns_of(growth), WEEK)[WEEKLY_ROWS]
    scores = np.stack([one.scores(view, WEEKLY_ROWS) for one in hypotheses])
    worths = expected_sharpes(np.einsum("hwa,wa->hw", scores, ahead), market.design.seed.difficulty)
    best = np.argsort(-worths, kind="stable")[:_MOST_TRADED]
    best = best[worths[best] > worths.max() / 20]
    return mixed(market, [hypotheses[place] for place in best], scores[best], worths[best], ahead, fee_bps)


def expected_sharpes(earned: Floats, difficulty: float) -> Floats:
    """Return each hypothesis' chance of being the edge, times its Sharpe ratio if it is. `earned` is by [it, week]."""
    weeks = np.count_nonzero(earned, axis=1).clip(min=1)[:, None]
    years = weeks / WEEKS_A_YEAR
    deviations = np.sqrt(np.square(earned).sum(axis=1, keepdims=True) / weeks).clip(min=1e-12)
    shown = earned.sum(axis=1, keepdims=True) / weeks / deviations * math.sqrt(WEEKS_A_YEAR)
    sharpes = np.linspace(*sharpe_range(difficulty), 5)
    odds = years * (sharpes * shown - sharpes**2 / 2) + math.log((1 - NO_EDGE_SHARE) / len(earned) / len(sharpes))
    chances = np.exp(odds - np.logaddexp(logsumexp(odds), math.log(NO_EDGE_SHARE)))
    worths: Floats = (chances * sharpes).sum(axis=1)
    return worths


def mixed(
    market: DeskMarket, hypotheses: Sequence[Hypothesis], scores: Floats, worths: Floats, ahead: Floats, fee_bps: float
) -> Weighing:
    """Return the mix of `hypotheses` with these `worths`, and what it should earn after costs.

    Their `scores` are by [hypothesis, week, asset], and `ahead` has each week's returns.
    """
    recent = slice(len(ahead) // 4, None)  # By then every lookback is behind it.
    scores, ahead = scores[:, recent], ahead[recent]
    weights = worths / np.sqrt(np.square(scores).sum(axis=(1, 2))).clip(min=1e-12)
    signal = np.einsum("h,hwa->wa", weights, scores)
    costs = np.abs(np.diff(signal, axis=0)) * (fee_bps + market.companies.spreads) / 10_000
    drag = costs.sum(axis=1).mean() / max((signal * ahead).sum(axis=1).std(), 1e-300) * math.sqrt(WEEKS_A_YEAR)
    shares = {one: round(float(weight / weights.max()), 2) for one, weight in zip(hypotheses, weights, strict=True)}
    return Weighing(shares, float(np.sqrt(np.square(signal).sum()) - drag))
