"""This module decides what blanks inside a record mean. A holiday's blank is a return of 0. Only the user knows what
happened in a long gap, unless the table marks it as missing with a code such as -99.99.
"""

from dataclasses import replace

import numpy as np

from gate_runner._runtime.kernels import Flags, Integers
from gate_runner.backtesting.history import known_span, require_room, usual_step
from gate_runner.backtesting.series import Series
from gate_runner.errors import quoted
from gate_runner.markets.panel import Dates

BLANKS = ("flat", "missing")
# Markets close for up to ten days at a time.
_MAX_HOLIDAY_DAYS = 14
_MAX_STEPS = 1.75


def gaps_in(dates: Dates, step: int) -> Integers:
    """Return the positions of those `dates` that a long gap follows, on a calendar whose usual `step` is
    so many days.
    """
    return np.flatnonzero(np.diff(dates).astype(np.int64) > max(_MAX_HOLIDAY_DAYS, _MAX_STEPS * step))


def with_absent_dates(series: Series) -> Series:
    """Return the `series` with blank rows added where the table skips a stretch of its calendar."""
    dates = series.dates
    step = usual_step(dates)
    added = []
    for gap in gaps_in(dates, step):
        days = int((dates[gap + 1] - dates[gap]).astype(np.int64))
        periods = round(days / step)
        added.append(dates[gap] + np.arange(1, periods) * days // periods)
    if not added:
        return series
    absent = np.concatenate(added)
    if step == 1:
        # Only the days of the week that the table has: Tel Aviv's include Sunday.
        absent = absent[np.isin(absent.astype(np.int64) % 7, dates.astype(np.int64) % 7)]
    every = np.union1d(dates, absent)
    require_room(len(series.names), len(every))
    values = np.full((len(series.names), len(every)), np.nan)
    values[:, every.searchsorted(dates)] = series.values
    return replace(series, dates=every, values=values)


def settle_blanks(series: Series, had_value: Flags, blanks: str | None, *, is_curve: bool) -> Flags | None:
    """Fill or keep the blanks in `series`, which now holds returns. `had_value` is where the table had a number.

    Return where a brief blank was taken for 0 without the user's word, if anywhere.
    """
    step = usual_step(series.dates)
    filled = np.zeros(series.values.shape, np.bool_)
    for row, (name, returns) in enumerate(zip(series.names, series.values, strict=True)):
        span = known_span(returns)
        known = np.flatnonzero(had_value[row, : span.stop])
        gaps = gaps_in(series.dates[known], step)
        if blanks != "missing":
            filled[row, span] = np.isnan(returns[span])
            for last, following in zip(known[gaps], known[gaps + 1], strict=True) if blanks is None else ():
                if not series.is_marked_missing(name, series.dates[last], series.dates[following]):
                    raise series.error(
                        f"{quoted(name)} has no value between {series.dates[last]} and {series.dates[following]}: "
                        "pass --blanks flat if it held nothing then, or --blanks missing if its returns are unknown"
                    )
                unknown = slice(last + 1, following + is_curve)
                filled[row, unknown], returns[unknown] = False, np.nan
            returns[filled[row]] = 0.0
        elif is_curve:
            # A curve's move across a blank is the return of no one period.
            returns[known[1:][np.diff(known) > 1]] = np.nan
    return filled if blanks is None and filled.any() else None
