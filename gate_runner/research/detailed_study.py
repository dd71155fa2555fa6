"""The detailed `study`: it adds each quintile's error and the signals' correlations, and says what ties have done."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner.research.tools import PERSISTENCE_ROWS, STUDY, Figures, Period, rounded

_QUINTILES = 5
# A quintile with less of the assets than this has no figures. It would have 20% without ties.
_MIN_QUINTILE_SHARE = 0.05
# All the pairs of 64 signals would not fit in a reply.
_MAX_CORRELATIONS = 3
_MIN_CORRELATION = 0.2
_RETURNS = "returns"


@dataclass(frozen=True)
class _DetailedPeriod(Period):
    def study_figures(self, ranks: Floats) -> Figures:
        """As for the plain `study`, and with each session's return under a key that `_study` takes out."""
        sessions = self.backtest.sessions
        returns, excess, counts = _by_quintile(ranks, sessions.spot, sessions.carry)
        sizes = counts.sum(axis=0)
        is_tiny = sizes <= _MIN_QUINTILE_SHARE * sizes.sum()
        sizes[is_tiny] = np.nan
        means = excess.sum(axis=0) / sizes
        errors = np.sqrt(np.square(excess - means * counts).sum(axis=0)) / sizes
        figures: dict[str, object] = super().study_figures(ranks) | {
            "quintile_returns": rounded(100 * self.periods_per_year * means),
            "quintile_errors": rounded(100 * self.periods_per_year * errors),
            "correlations": {},
            _RETURNS: returns,
        }
        if not counts.any():
            figures["note"] = "the signal has no rank on these rows: it is null, or known for one asset alone"
        elif is_tiny.any():
            tiny = ", ".join(map(str, np.flatnonzero(is_tiny) + 1))
            figures["note"] = f"ties, or too few assets, leave these quintiles empty or tiny: {tiny}"
        return figures


@compiled
def _by_quintile(ranks: Floats, spot: Floats, carry: Floats) -> tuple[Floats, Floats, Floats]:
    """By session: the return of the centred ranks; each quintile's summed return over the mean; and its size."""
    returns = np.zeros(len(ranks))
    excess = np.zeros((len(ranks), _QUINTILES))
    counts = np.zeros((len(ranks), _QUINTILES))
    for session in range(len(ranks)):
        earned = 0.0
        gross = 0.0
        total = 0.0
        known = 0
        for asset in range(ranks.shape[1]):
            rank = ranks[session, asset]
            if np.isfinite(rank):
                total_return = spot[session, asset] + carry[session, asset]
                earned += (rank - 0.5) * total_return
                gross += abs(rank - 0.5)
                total += total_return
                known += 1
                quintile = min(_QUINTILES - 1, int(_QUINTILES * rank))
                excess[session, quintile] += total_return
                counts[session, quintile] += 1
        returns[session] = earned / gross if gross > 0 else 0.0
        for quintile in range(_QUINTILES):
            excess[session, quintile] -= counts[session, quintile] * total / max(1, known)
    return returns, excess, counts


def _study(period: Period, signals: Sequence[object]) -> list[Figures]:
    results = _DetailedPeriod(period.backtest, period.vocabulary, period.periods_per_year).study(signals)
    series = {number: figures.pop(_RETURNS) for number, figures in enumerate(results, 1) if _RETURNS in figures}
    numbers = [number for number, returns in series.items() if np.ptp(returns) > 0]
    if len(numbers) > 1:
        # Rounded first, so that no machine's last bits decide the order.
        for number, row in zip(numbers, rounded(np.corrcoef([series[number] for number in numbers])), strict=True):
            pairs = [pair for pair in zip(numbers, row, strict=True) if pair[0] != number and pair[1] is not None]
            closest = sorted(pairs, key=lambda pair: -abs(pair[1]))[:_MAX_CORRELATIONS]
            results[number - 1]["correlations"] = {
                str(other): value for other, value in closest if abs(value) >= _MIN_CORRELATION
            }
    return results


DETAILED_STUDY = replace(
    STUDY,
    meaning="Test signals before costs. For each: the Sharpe ratio of holding assets by its centred rank, the same for "
    "each fifth of the period, each quintile's mean return over that of all ranked assets, from the lowest up, and its "
    f"standard error (percent a year), the correlation of its ranks with those {PERSISTENCE_ROWS} rows earlier, and "
    f"the correlations of its returns with the call's other signals, numbered from 1 (the {_MAX_CORRELATIONS} largest, "
    f"if at least {_MIN_CORRELATION} in size).",
    run=_study,
)
