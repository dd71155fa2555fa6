"""This module tells a week that runs from Sunday to Thursday, as in Tel Aviv and the Gulf, from dates that are a day
early.

The weekdays are the same in both, so the holidays decide. An exchange that trades from Monday to Friday closes on
1 January or on 25 December. If its dates are a day early, it therefore never has a close on the day before.
"""

import re
from calendar import FRIDAY, SATURDAY, SUNDAY, THURSDAY

import numpy as np
import polars as pl

from gate_runner.markets.panel import Dates

# How Yahoo, Reuters and Bloomberg mark Tel Aviv, Riyadh, Doha, Kuwait, the Emirates, Bahrain and Muscat.
_EXCHANGE = re.compile(r"(?i).+(\.(TA|SR|SAU|QA|KW|AE|DU|AD|BH|OM)| (IT|AB|QD|KK|UH|BI|OM) Equity)")
# Riyadh and Kuwait traded from Saturday to Wednesday, and Riyadh changed last, in this month.
_LAST_SATURDAYS = np.datetime64("2013-07")
_MIN_SHARE_OF_HOLIDAYS = 0.01


def keeps_sunday_week(symbol: str, dates: Dates, *, is_alone: bool) -> bool:
    """Return whether an asset with closes on these `dates` really trades on Sundays, and not on Fridays.

    `is_alone` says that all of the panel's assets lack Fridays, so that none can be a day ahead of another.
    """
    parts = pl.Series(dates).dt
    weekdays, months, days = parts.weekday().to_numpy() - 1, parts.month().to_numpy(), parts.day().to_numpy()
    saturdays, sundays, thursdays, fridays = (dates[weekdays == day] for day in (SATURDAY, SUNDAY, THURSDAY, FRIDAY))
    if not len(sundays):
        return False
    # Such an exchange's dates can be a day early too.
    if len(saturdays) and (saturdays[-1] >= _LAST_SATURDAYS or (thursdays < saturdays[-1]).any()):
        return False
    # The Emirates moved to Fridays in January 2022, and Tel Aviv in January 2026. Summer time comes and goes.
    if len(fridays) and (fridays[0] < sundays[-1] or months[weekdays == FRIDAY][0] != 1):
        return False
    if _EXCHANGE.fullmatch(symbol):
        return True
    early = dates <= sundays[-1]
    trades_on_eves = all((early & (months == 12) & (days == eve)).any() for eve in (24, 31))
    sessions = np.busday_count(dates[0], sundays[-1] + 1, "Sun Mon Tue Wed Thu")
    has_holidays = early.sum() < (1 - _MIN_SHARE_OF_HOLIDAYS) * sessions
    return bool(trades_on_eves and (is_alone or has_holidays))
