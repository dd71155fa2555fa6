"""What a metric is, and the core metrics, which every rule set reports."""

from collections.abc import Callable
from dataclasses import dataclass, fields, make_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from gate_runner.arrays import Floats
from gate_runner.grading.track import TrackRecord

# Arrays with a row for each strategy: metrics by name, a track's facts, its `Shape`, `returns` and `window_sharpes`.
Measures = dict[str, Floats]


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["number", "count", "flag"] = "number"
    # From the track, the measures so far and the sessions a year. None where the grader or a fact supplies it.
    formula: Callable[[TrackRecord, Measures, int], Floats] | None = None
    # It describes the task, whatever the answer, and is reported only where the dataset knows true Sharpe ratios.
    is_of_truth: bool = False


@dataclass(frozen=True)
class Score:
    """One completion's metrics; `docs/scoring.md` defines each. A rule set's further metrics are attributes too."""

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
    """The class of a score with these metrics: the core ones, and then a rule set's own."""
    further = [(name, float) for name in names[len(CORE_METRICS) :]]
    return make_dataclass("Score", further, bases=(Score,), frozen=True) if further else Score


def _rebuilt(metrics: dict[str, float]) -> Score:
    return score_type(tuple(metrics))(**metrics)
