"""A benchmark from a user's column or file, put on the strategies' dates."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from gate_runner.analysis.audits.blanks import gaps_in
from gate_runner.analysis.audits.history import MIN_PERIODS, Benchmark, History, periods_a_year, usual_step
from gate_runner.analysis.audits.series import Series, read_series
from gate_runner.analysis.audits.units import convert_to_returns
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.sheet import ReadOptions, listing

# Weekdays are 69% of all days. With fewer of the other side's periods than this, beta would be understated.
MIN_COVER = 0.6
# For an option: none is needed.
NONE = "none"


def read_one_series(source: object, argument: str, reading: ReadOptions, names: list[str]) -> Series:
    """The file or frame that was given as `argument`. `names` are the columns or symbols that it might have been."""
    if isinstance(source, str | int) and not os.path.lexists(str(source)):
        raise GateRunnerError(f"{argument} is {quoted(source)}, which is neither a file nor one of {listing(names)}")
    series = read_series(source, argument, replace(reading, columns=None))
    if len(series.names) > 1:
        raise series.error(f"{argument} takes one series, but there are {listing(series.names)}: keep one")
    return replace(series, names=[Path(source).stem]) if isinstance(source, str | os.PathLike) else series


def with_benchmark(
    history: History, series: Series, stated: str | None, blanks: str | None, reading: ReadOptions
) -> History:
    """The history, cut to the periods that the benchmark covers. A finer benchmark is compounded to its periods."""
    valued = series.dates[~np.isnan(series.values[0])]
    is_curve, meaning = convert_to_returns(series, stated, "--against-values")
    if is_curve and stated is None:
        reading.tell(series.source, f"{quoted(series.names[0])} is read as prices")
    is_known = ~np.isnan(series.values[0])
    dates = series.dates[is_known]
    if len(dates) < MIN_PERIODS:
        raise series.error(f"read as {meaning}, the benchmark has fewer than {MIN_PERIODS} returns")

    periods = history.dates.searchsorted(dates)
    with np.errstate(divide="ignore"):
        growth = np.log1p(np.maximum(series.values[0, is_known], -1))
    start = int(periods[0])
    is_finer = periods_a_year(dates) > history.periods_per_year
    if is_finer:
        # A finer benchmark has a whole return only for a period whose start is known, and is within its own dates.
        opening = valued[0] if is_curve else dates[0] - 1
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
    is_unknown = np.zeros(len(history.dates), np.bool_)
    for gap in gaps_in(valued, usual_step(valued)):
        first, last = history.dates.searchsorted([valued[gap] + 1, valued[gap + 1]])
        # The period in which the gap ends has more or less than its own return, unless each has one of its own.
        is_unknown[first : last + (is_curve or is_finer)] = True
        if blanks is None and not np.isnan(history.returns[:, first:last]).all():
            raise series.error(
                f"the benchmark has no value between {valued[gap]} and {valued[gap + 1]}: add those, or pass --blanks "
                "missing to leave those dates out"
            )
    if np.isin(np.flatnonzero(~is_unknown[covered]) + covered.start, periods).mean() < MIN_COVER:
        raise series.error("the benchmark has far fewer dates than the strategies: give it for each of their dates")
    if returns[covered].std() <= NO_MOVEMENT:
        raise series.error("the benchmark never varies, so nothing has a beta to it: subtract it from the returns")
    if len(shared) < len(history.dates) - 1:
        reading.note(series.source, f"the audit is cut to the benchmark's dates, {shared[0]} to {shared[-1]}")
    if is_unknown.any():
        history = history.without(is_unknown)
    return replace(history, benchmark=Benchmark(series.names[0], np.where(is_unknown, 0.0, returns))).during(covered)
