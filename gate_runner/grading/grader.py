"""The one pipeline from track records to metrics and a verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gate_runner.arrays import Floats, Integers
from gate_runner.grading.activity import activity_metrics
from gate_runner.grading.groups import copied_group_metrics, group_metrics
from gate_runner.grading.metrics import Measures
from gate_runner.grading.scheme import Scheme, Verdict
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.tails import expected_shortfall, window_tail_score
from gate_runner.grading.track import TrackRecord


@dataclass(frozen=True)
class Grader:
    scheme: Scheme
    windows: int
    periods_per_year: int

    def measure(self, tracks: Iterable[TrackRecord]) -> Measures:
        """All that depends on a strategy alone, whatever its group."""
        parts = [self._measure(track) for track in tracks]
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def grade(self, measures: Measures, members: Integers, trials: Integers) -> tuple[Measures, Verdict]:
        """Every metric, for groups that follow one another: each has `members` valid strategies among its `trials`."""
        values = measures | group_metrics(measures, members, trials, self.scheme)
        verdict = self.scheme.judge(values)
        values["reward"] = verdict.reward
        values["passed"] = verdict.passed.astype(np.float64)
        values["validity"] = np.ones(len(verdict.reward))
        values["trial_count"] = trials.repeat(members).astype(np.float64)
        return values, verdict

    def judge_copies(self, measures: Measures, size: int) -> Verdict:
        """The verdict on each strategy, in a group of `size` copies of itself."""
        return self.scheme.judge(measures | copied_group_metrics(measures, size, self.scheme))

    def _measure(self, track: TrackRecord) -> Measures:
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
