"""How much of the time, and with how much capital, a strategy was in the market."""

import numpy as np

from gate_runner.arrays import Floats
from gate_runner.engine.sessions import Sessions
from gate_runner.rules import Rules

ACTIVE_WEIGHT = 0.01


def activity_metrics(sessions: Sessions, windows: int, rules: Rules) -> dict[str, Floats]:
    strategies, horizon = sessions.exposure.shape
    active = sessions.largest_weight >= ACTIVE_WEIGHT
    active_by_window = active.reshape(strategies, windows, -1).sum(axis=-1)
    active_count = active_by_window.sum(axis=-1)
    active_exposure, divisor = sessions.exposure * active, np.maximum(active_count, 1)
    breadth = active_exposure * active_exposure / np.maximum(sessions.concentration, ACTIVE_WEIGHT**2 / 2)
    measured = sessions.exposure.sum(axis=-1) if rules.activity == "exposure" else active_count
    return {
        "active_fraction": measured / horizon,
        "active_session_fraction": active_count / horizon,
        "active_windows": (active_by_window > 0).sum(axis=-1).astype(np.float64),
        "mean_active_gross_exposure": active_exposure.sum(axis=-1) / divisor,
        "effective_position_count": breadth.sum(axis=-1) / divisor,
        "max_weight": sessions.largest_weight.max(axis=-1),
    }
