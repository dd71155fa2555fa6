"""Every track record goes through this one pipeline to its metrics and its verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner.grading.gates import GateResult, Scheme
from gate_runner.grading.groups import copied_group_metrics, group_metrics
from gate_runner.grading.metrics import MetricValues, expected_shortfall, window_tail_score
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.track import TrackRecord

ACTIVE_WEIGHT = 0.01


def activity_metrics(track: TrackRecord, windows: int, scheme: Scheme) -> dict[str, Floats]:
    strategies, horizon = track.exposure.shape
    tallies = np.zeros((strategies, 6))
    tested = track.exposure if scheme.counts_total_weight else track.largest_weight
    _fill_tallies(
        track.exposure, track.concentration, track.largest_weight, tested >= ACTIVE_WEIGHT, horizon // windows, tallies
    )
    exposure, active, active_windows, active_exposure, breadth, largest = tallies.T
    divisor = np.maximum(active, 1)
    return {
        "active_fraction": (exposure if scheme.activity == "exposure" else active) / horizon,
        "active_session_fraction": active / horizon,
        "active_windows": active_windows,
        "mean_active_gross_exposure": active_exposure / divisor,
        "effective_position_count": breadth / divisor,
        "max_weight": largest,
    }


@compiled
def _fill_tallies(
    exposures: Floats, squares: Floats, largest: Floats, is_active: Flags, window_days: int, tallies: Floats
) -> None:
    for row in range(len(exposures)):
        exposure = 0.0
        active = 0.0
        active_windows = 0.0
        active_exposure = 0.0
        breadth = 0.0
        most = 0.0
        for start in range(0, exposures.shape[1], window_days):
            active_before = active
            for session in range(start, start + window_days):
                gross = exposures[row, session]
                exposure = exposure + gross
                most = max(most, largest[row, session])
                if is_active[row, session]:
                    active = active + 1
                    active_exposure = active_exposure + gross
                    breadth += gross * gross / squares[row, session]
            active_windows += active > active_before
        for column, tally in enumerate((exposure, active, active_windows, active_exposure, breadth, most)):
            tallies[row, column] = tally


@dataclass(frozen=True)
class Grader:
    scheme: Scheme
    windows: int
    periods_per_year: int

    def measure(self, tracks: Iterable[TrackRecord]) -> MetricValues:
        """Return the metrics that depend on a strategy alone, whatever its group."""
        parts = [self._measure(track) for track in tracks]
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def grade(self, measures: MetricValues, members: Integers, trials: Integers) -> tuple[MetricValues, GateResult]:
        """Return all metrics and verdicts. Groups follow one another, each with `members` valid among its `trials`."""
        values = measures | group_metrics(measures, members, trials, self.scheme)
        verdict = self.scheme.judge(values)
        values["reward"] = verdict.reward
        values["passed"] = verdict.passed.astype(np.float64)
        values["validity"] = np.ones(len(verdict.reward))
        values["trial_count"] = trials.repeat(members).astype(np.float64)
        return values, verdict

    def judge_copies(self, measures: MetricValues, size: int) -> GateResult:
        """Return the verdict on each strategy, in a group of `size` copies of itself."""
        return self.scheme.judge(measures | copied_group_metrics(measures, size, self.scheme))

    def _measure(self, track: TrackRecord) -> MetricValues:
        returns = track.returns
        by_window = returns.reshape(len(returns), self.windows, -1)
        shape = shape_of(returns)
        shortfall = expected_shortfall(returns)
        risk = track.facts["reference_window_risk"]
        to_annual = math.sqrt(self.periods_per_year)
        measures: dict[str, Floats] = {
            **track.facts,
            **shape._asdict(),
            **activity_metrics(track, self.windows, self.scheme),
            "returns": returns,
            "window_sharpes": shape_of(by_window).sharpe * to_annual,
            "raw_sharpe": shape.sharpe * to_annual,
            "realized_volatility": shape.deviation * to_annual,
            "complexity": track.facts["parameter_count"] / self.scheme.complexity_scale,
            "turnover": track.turnover,
            "carry_contribution": track.carry,
            "window_tail_score": window_tail_score(by_window, risk),
            "daily_expected_shortfall": shortfall,
            "expected_shortfall_ratio": shortfall / (risk / math.sqrt(by_window.shape[-1])),
        }
        for metric in self.scheme.metrics:
            if metric.formula is not None:
                measures[metric.name] = metric.formula(track, measures, self.periods_per_year)
        return measures
