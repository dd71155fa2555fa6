"""A benchmark from a user's column or file, put on the strategies' dates."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from gate_runner.analysis.audits.history import MIN_PERIODS, Benchmark, History, known_span, periods_a_year
from gate_runner.analysis.audits.series import CURVES, MEANINGS, Series, convert_to_returns, read_series, unit_of
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.sheet import ReadOptions, listing

# Weekdays are 69% of all days. With fewer of the other side's periods than this, beta would be understated.
MIN_COVER = 0.6


def read_benchmark(against: object, stated: str | None, reading: ReadOptions, names: list[str]) -> Series:
    """`names` are the columns or symbols that `against` might have been."""
    if isinstance(against, str) and not os.path.lexists(against):
        raise GateRunnerError(f"against is {quoted(against)}, which is neither a file nor one of {listing(names)}")
    series = read_series(against, "against", replace(reading, columns=None, percents_as_fractions=stated != "percent"))
    if len(series.names) > 1:
        raise series.error(f"a benchmark is one series, but there are {listing(series.names)}: keep one")
    return replace(series, names=[Path(against).stem]) if isinstance(against, str | os.PathLike) else series


def with_benchmark(history: History, series: Series, stated: str | None, reading: ReadOptions) -> History:
    """The history, cut to the periods that the benchmark covers. A finer benchmark is compounded to its periods."""
    unit = unit_of(series, stated, "--against-values")
    if unit == "equity" and stated is None:
        reading.tell(series.source, f"{quoted(series.names[0])} is read as prices")
    first_value = known_span(series.values[0]).start
    convert_to_returns(series, unit)
    is_known = ~np.isnan(series.values[0])
    dates = series.dates[is_known]
    if len(dates) < MIN_PERIODS:
        raise series.error(f"read as {MEANINGS[unit]}, the benchmark has fewer than {MIN_PERIODS} returns")

    periods = history.dates.searchsorted(dates)
    with np.errstate(divide="ignore"):
        growth = np.log1p(np.maximum(series.values[0, is_known], -1))
    start = int(periods[0])
    if periods_a_year(dates) > history.periods_per_year:
        # A finer benchmark has a whole return only for a period whose start is known, and is within its own dates.
        opening = series.dates[first_value] if unit in CURVES else dates[0] - 1
        start += bool(start == 0 or opening > history.dates[start - 1])
    else:
        growth[np.flatnonzero(periods == 0)[:-1]] = 0.0  # These are from before the first period.
    returns = np.expm1(np.bincount(periods, growth, len(history.dates) + 1)[:-1])
    covered = slice(start, int(history.dates.searchsorted(dates[-1], "right")))
    shared = history.dates[covered]
    if len(shared) < MIN_PERIODS:
        raise series.error(
            f"the benchmark runs from {dates[0]} to {dates[-1]}, and shares too few periods with the strategies"
        )
    if np.isin(np.arange(covered.start, covered.stop), periods).mean() < MIN_COVER:
        raise series.error("the benchmark has far fewer dates than the strategies: give it for each of their dates")
    if returns[covered].std() <= NO_MOVEMENT:
        raise series.error("the benchmark never varies, so nothing has a beta to it: subtract it from the returns")
    if len(shared) < len(history.dates) - 1:
        reading.note(series.source, f"the audit is cut to the benchmark's dates, {shared[0]} to {shared[-1]}")
    return history.against(Benchmark(series.names[0], returns)).during(covered)
