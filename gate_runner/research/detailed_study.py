"""The detailed `study` adds each quintile's error and the signals' correlations, and says what ties have done."""

from collections.abc import Sequence

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.research.tools import PERSISTENCE_ROWS, Period, rounded, trial_tool
from gate_runner.tools.tool import Figures, signal_schema

# A quintile with less of the assets than this has no figures. It would have 20% without ties.
_MIN_QUINTILE_SHARE = 0.05
# All the pairs of 64 signals would not fit in a reply.
_MAX_CORRELATIONS = 3
_MIN_CORRELATION = 0.2
_RETURNS = "returns"


def _detail(period: Period, earned: Floats, totals: Floats, counts: Floats) -> Figures:
    """Return one signal's further figures, with each session's return under a key that `_study` takes out."""
    excess = totals - counts * totals.sum(axis=0) / np.maximum(1, counts.sum(axis=0))
    sizes = counts.sum(axis=1)
    is_tiny = sizes <= _MIN_QUINTILE_SHARE * sizes.sum()
    sizes[is_tiny] = np.nan
    means = excess.sum(axis=1) / sizes
    errors = np.sqrt(np.square(excess - means[:, None] * counts).sum(axis=1)) / sizes
    figures = {"quintile_returns": period.yearly_percent(means), "quintile_errors": period.yearly_percent(errors)}
    figures |= {"correlations": {}, _RETURNS: earned}
    if not counts.any():
        figures["note"] = "the signal has no rank on these rows: it is null, or known for one asset alone"
    elif is_tiny.any():
        tiny = ", ".join(map(str, np.flatnonzero(is_tiny) + 1))
        figures["note"] = f"ties, or too few assets, leave these quintiles empty or tiny: {tiny}"
    return figures


def _study(period: Period, signals: Sequence[object]) -> list[Figures]:
    results = period.study(signals, _detail)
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


DETAILED_STUDY = trial_tool(
    "study",
    "signals",
    signal_schema,
    "Test signals before costs. For each: the Sharpe ratio of holding assets by its centred rank, the same for "
    "each fifth of the period, each quintile's mean return over that of all ranked assets, from the lowest up, and its "
    f"standard error (percent a year), the correlation of its ranks with those {PERSISTENCE_ROWS} rows earlier, and "
    f"the correlations of its returns with the call's other signals, numbered from 1 (the {_MAX_CORRELATIONS} largest, "
    f"if at least {_MIN_CORRELATION} in size).",
    _study,
)
