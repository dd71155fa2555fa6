"""The metrics that depend on a strategy alone, whatever its group."""

import math

from gate_runner.arrays import Floats
from gate_runner.grading.activity import activity_metrics
from gate_runner.grading.sharpe import Shape, shape_of
from gate_runner.grading.tails import expected_shortfall, window_tail_score
from gate_runner.markets.panel import YEAR
from gate_runner.rules import Rules
from gate_runner.strategies.slots.engine.sessions import Sessions

# Arrays with a row for each strategy: metrics by name, the fields of its `Shape`, `returns` and `window_sharpes`.
Measures = dict[str, Floats]


def measure(sessions: Sessions, parameters: Floats, risk: Floats, windows: int, rules: Rules) -> Measures:
    returns = sessions.returns
    by_window = returns.reshape(len(returns), windows, -1)
    shape, shortfall = shape_of(returns), expected_shortfall(returns)
    return {
        **shape._asdict(),
        **activity_metrics(sessions, windows, rules),
        "returns": returns,
        "window_sharpes": shape_of(by_window).sharpe * math.sqrt(YEAR),
        "raw_sharpe": shape.sharpe * math.sqrt(YEAR),
        "realized_volatility": shape.deviation * math.sqrt(YEAR),
        "parameter_count": parameters,
        "complexity": parameters / rules.complexity_scale,
        "turnover": sessions.turnover,
        "carry_contribution": sessions.carry,
        "reference_window_risk": risk,
        "window_tail_score": window_tail_score(by_window, risk),
        "daily_expected_shortfall": shortfall,
        "expected_shortfall_ratio": shortfall / (risk / math.sqrt(by_window.shape[-1])),
    }


def shape_in(measures: Measures) -> Shape:
    return Shape(*(measures[name] for name in Shape._fields))
