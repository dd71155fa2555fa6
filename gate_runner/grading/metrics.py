"""This module defines a metric, the core ones that every rule set reports, and those of downside and market risk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, make_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gate_runner._runtime.kernels import Floats, median
from gate_runner.grading.sharpe import NO_MOVEMENT, shape_of
from gate_runner.grading.track import TrackRecord

# Arrays with a row for each strategy: metrics by name, a track's facts, its `Shape`, `returns` and `window_sharpes`.
MetricValues = dict[str, Floats]


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["number", "count", "flag"] = "number"
    # From the track, the measures so far and the sessions a year. None where the grader or a fact supplies it.
    formula: Callable[[TrackRecord, MetricValues, int], Floats] | None = None
    # It describes the task, whatever the answer, and is reported only where the dataset knows true Sharpe ratios.
    is_of_truth: bool = False


@dataclass(frozen=True)
class Score:
    """A score holds one completion's metrics, with any that its rule set adds. `docs/scoring.md` defines each."""

    reward: float
    validity: float
    passed: float
    raw_sharpe: float
    dsr: float
    diagnostic_dsr: float
    pbo: float
    pbo_contribution: float
    behavioral_effective_rank: float
    mean_pairwise_absolute_correlation: float
    complexity: float
    parameter_count: float
    trial_count: float
    turnover: float
    carry_contribution: float
    reference_window_risk: float
    window_tail_score: float
    daily_expected_shortfall: float
    expected_shortfall_ratio: float
    active_fraction: float
    active_session_fraction: float
    active_windows: float
    mean_active_gross_exposure: float
    effective_position_count: float
    max_weight: float
    realized_volatility: float

    def metrics(self) -> dict[str, float]:
        return dict(vars(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.metrics(),)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> float: ...


_KINDS: dict[str, Any] = dict.fromkeys(("validity", "passed"), "flag")
_KINDS |= dict.fromkeys(("parameter_count", "trial_count", "active_windows"), "count")
CORE_METRICS = tuple(Metric(field.name, _KINDS.get(field.name, "number")) for field in fields(Score))


@cache
def score_type(names: tuple[str, ...]) -> type[Score]:
    """Return the class of a score with these metrics: the core ones, and then a rule set's own."""
    further = [(name, float) for name in names[len(CORE_METRICS) :]]
    return make_dataclass("Score", further, bases=(Score,), frozen=True) if further else Score


def _rebuilt(metrics: dict[str, float]) -> Score:
    return score_type(tuple(metrics))(**metrics)


_MIN_RISK = 1e-6


def reference_window_risk(asset_deviations: Floats, window_days: int) -> float:
    """Return a typical asset's risk over a window of D days: √D × the median deviation of the assets that move."""
    moving = asset_deviations[asset_deviations > NO_MOVEMENT]
    return max(_MIN_RISK, math.sqrt(window_days) * float(median(moving))) if len(moving) else _MIN_RISK


def window_tail_score(window_returns: Floats, risk: Floats) -> Floats:
    """Return the mean log return of the worst quarter of windows, and at least two, over `risk`.

    The returns are by [..., window, session].
    """
    worst = max(2, math.ceil(window_returns.shape[-2] / 4))
    score: Floats = _mean_of_lowest(np.log1p(window_returns).sum(axis=-1), worst) / risk
    return score


def expected_shortfall(returns: Floats) -> Floats:
    """Return the mean loss in the worst 5% of sessions, as a positive number; 0 if even those gain."""
    return np.maximum(0.0 - _mean_of_lowest(returns, math.ceil(returns.shape[-1] / 20)), 0.0)


def _mean_of_lowest(values: Floats, count: int) -> Floats:
    mean: Floats = np.ascontiguousarray(np.sort(values, axis=-1)[..., :count]).sum(axis=-1) / count
    return mean


def beta(returns: Floats, market: Floats) -> Floats:
    """Return the least-squares slope of `returns` on the `market`, along the last axis, or 0 if it never moves."""
    centred = market - market.mean(axis=-1, keepdims=True)
    squares = (centred * centred).sum(axis=-1)
    moves = squares > NO_MOVEMENT**2 * market.shape[-1]
    return np.where(moves, (returns * centred).sum(axis=-1) / np.where(moves, squares, 1.0), 0.0)


def _market_beta(track: TrackRecord, measures: MetricValues, periods_per_year: int) -> Floats:
    return beta(track.returns, track.facts["market_returns"])


def _residual_sharpe(track: TrackRecord, measures: MetricValues, periods_per_year: int) -> Floats:
    residuals = track.returns - measures["market_beta"][:, None] * track.facts["market_returns"]
    return shape_of(residuals).sharpe * math.sqrt(periods_per_year)


MARKET_METRICS = (Metric("market_beta", formula=_market_beta), Metric("residual_sharpe", formula=_residual_sharpe))
