"""How much of the time, and with how much capital, a strategy was in the market."""

import numpy as np

from gate_runner.arrays import Flags, Floats, compiled
from gate_runner.grading.scheme import Scheme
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
