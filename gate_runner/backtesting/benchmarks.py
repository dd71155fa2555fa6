"""This module reads a benchmark from a user's column or file, and puts it on the strategies' dates."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.blanks import gaps_in
from gate_runner.backtesting.history import MIN_PERIODS, Benchmark, History, periods_a_year, usual_step
from gate_runner.backtesting.series import Series, read_series
from gate_runner.backtesting.units import convert_to_returns
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.french import EXCESS_MARKET, RISK_FREE
from gate_runner.ingest.sheet import ReadOptions, header_key, listing
from gate_runner.markets.panel import Dates

# Weekdays are 69% of all days. With fewer of the other side's periods than this, beta would be understated.
MIN_COVER = 0.6
# For an option: none is needed.
NONE = "none"
# A month's last session is at most this many days before its end, as when Easter falls there.
_MAX_DAYS_EARLY = 5


def read_named_series(source: object, argument: str, reading: ReadOptions, names: list[str]) -> Series:
    """Read the series in the file or frame that was given as `argument`. If there is no such file, the error lists the
    `names` of the columns or symbols that the user may have meant.
    """
    if isinstance(source, str | int) and not os.path.lexists(str(source)):
        raise GateRunnerError(f"{argument} is {quoted(source)}, which is neither a file nor one of {listing(names)}")
    return read_series(source, argument, replace(reading, columns=None))


def read_one_series(source: object, argument: str, reading: ReadOptions, names: list[str]) -> Series:
    """Read as `read_named_series` does, but refuse a table of several series."""
    series = read_named_series(source, argument, reading, names)
    keys = [header_key(name) for name in series.names]
    if EXCESS_MARKET in keys and RISK_FREE in keys:
        return from_factors(series, keys.index(EXCESS_MARKET), keys.index(RISK_FREE), is_cash=argument == "cash")
    if len(series.names) > 1:
        raise series.error(f"{argument} takes one series, but there are {listing(series.names)}: keep one")
    return named_for_file(series, source)


def named_for_file(series: Series, source: object) -> Series:
    """Return one `series` under the name of its file, if its `source` is one."""
    if not isinstance(source, str | os.PathLike):
        return series
    names = [Path(source).stem]
    return replace(series, names=names, coded=dict(zip(names, series.coded.values(), strict=False)))


def from_factors(series: Series, excess: int, risk_free: int, *, is_cash: bool) -> Series:
    """Return cash or the market from a table of Fama and French's factors, which gives the market less cash."""
    # No market loses more than everything, so this shows the unit where the file's prose has been cut off.
    if (series.values[excess] < -1).any() and not series.rows_in_percent:
        series = replace(series, headers=[f"{header} (%)" for header in series.headers])
    if is_cash:
        return series.only([risk_free])
    name = f"{series.names[excess]} + {series.names[risk_free]}"
    coded = [series.coded[part] for part in series.only([excess, risk_free]).names if part in series.coded]
    return replace(
        series.only([excess]),
        names=[name],
        values=series.values[[excess]] + series.values[[risk_free]],
        coded={name: np.unique(np.concatenate(coded))} if coded else {},
    )


def with_benchmark(
    history: History, series: Series, stated: str | None, blanks: str | None, reading: ReadOptions
) -> History:
    """Return the history with its benchmark, cut to the periods that the benchmark covers. A finer benchmark is
    compounded to its periods.
    """
    series.note_codes(reading)
    has_value = ~np.isnan(series.values[0])
    is_curve, meaning = convert_to_returns(series, stated, "--against-values")
    if is_curve and stated is None:
        reading.tell(series.source, f"{quoted(series.names[0])} is read as prices")
    is_known = ~np.isnan(series.values[0])
    if is_known.sum() < MIN_PERIODS:
        raise series.error(f"read as {meaning}, the benchmark has fewer than {MIN_PERIODS} returns")
    calendar = _on_same_months(series, history, reading)
    valued, dates = calendar[has_value], calendar[is_known]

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
        is_marked = series.is_marked_missing(series.names[0], *series.dates[has_value][gap : gap + 2])
        if blanks is None and not is_marked and not np.isnan(history.returns[:, first:last]).all():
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


def _on_same_months(series: Series, history: History, reading: ReadOptions) -> Dates:
    """Return the benchmark's dates. Where both tables are monthly, each is the strategies' date for that month.

    One table may date January by its last day, and another by its last session or by its first day.
    """
    own, wanted = series.dates, history.dates
    if not (_names_months(own) and _names_months(wanted)):
        return own
    months, wanted_months = own.astype("datetime64[M]"), wanted.astype("datetime64[M]")
    is_first, wants_first = bool(own[0] == months[0]), bool(wanted[0] == wanted_months[0])
    if is_first != wants_first:
        # A first day may also end the month before. Only the returns can show that.
        other = months + (1 if wants_first else -1)
        fits = [_correlation(series.values[0], labels, history) for labels in (months, other)]
        if fits[1] > fits[0] + 2 / np.sqrt(len(wanted)):
            months = other
        meant = "the month before" if months is other else "that month"
        reading.tell(series.source, f"a return that is dated the first of a month is taken for {meant}'s")
    places = wanted_months.searchsorted(months).clip(max=len(wanted) - 1)
    elsewhere = months.astype(own.dtype) if wants_first else (months + 1).astype(own.dtype) - 1
    dates: Dates = np.where(wanted_months[places] == months, wanted[places], elsewhere)
    return dates


def _names_months(dates: Dates) -> bool:
    """Return whether the dates are a month apart, and are all first days or all at the ends of their months."""
    months = dates.astype("datetime64[M]")
    steps = np.diff(months).astype(np.int64)
    days_left = ((months + 1).astype(dates.dtype) - dates).astype(np.int64) - 1
    # A record's last month may be unfinished, and a holiday may close the last week of a few.
    is_at_ends = (days_left <= _MAX_DAYS_EARLY).mean() > 0.9 and dates[0] != months[0]
    return bool(steps.min() == np.median(steps) == 1 and ((dates == months).all() or is_at_ends))


def _correlation(returns: Floats, months: Dates, history: History) -> float:
    """Return the size of the correlation between these monthly returns and the mean of the strategies'."""
    _, own, theirs = np.intersect1d(months, history.dates.astype(months.dtype), return_indices=True)
    pair = np.nan_to_num([returns[own], np.nansum(history.returns[:, theirs], axis=0)])
    return float(abs(np.corrcoef(pair)[0, 1])) if len(own) > 1 and pair.std(axis=1).all() else 0.0
