"""The metrics that every rule set reports."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Score:
    """One completion's metrics. `docs/scoring.md` defines each."""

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


METRICS = tuple(field.name for field in fields(Score))
FLAG_METRICS = ("validity", "passed")
COUNT_METRICS = ("parameter_count", "trial_count", "active_windows")
