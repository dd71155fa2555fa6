"""A week from Sunday to Thursday is read, and dates that are a day early are refused."""

import numpy as np
import polars as pl
import pytest
from support import random_closes

from gate_runner import GateRunnerError
from gate_runner.ingest.market import user_market
from gate_runner.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SUNDAYS, SATURDAYS = "Sun Mon Tue Wed Thu", "Sat Sun Mon Tue Wed"


def sessions(week="Mon Tue Wed Thu Fri", start="2019", end="2022", closed=()):
    days = np.arange(start, end, dtype="datetime64[D]")
    return days[np.is_busday(days, week) & ~np.isin([str(day)[5:] for day in days], closed)]


TEL_AVIV = sessions(SUNDAYS, closed=["04-09", "04-15", "04-29", "05-28", "09-19", "09-28", "10-01"])
NEW_YORK = sessions(closed=["01-01", "07-04", "12-25"])
LONDON = NEW_YORK - np.isin(NEW_YORK.astype("datetime64[M]").astype(int) % 12, range(3, 10)).astype(int)


def market_of(calendars, **settings):
    tables = [
        pl.DataFrame({"date": dates, "symbol": symbol, "close": random_closes(seed, len(dates), 1)[:, 0]})
        for seed, (symbol, dates) in enumerate(calendars.items())
    ]
    return user_market(Settings(data_path=pl.concat(tables), **settings), any_panel=True)


READ = {
    "Tel Aviv, with a late listing": {"A": TEL_AVIV, "B": TEL_AVIV[-150:]},
    "no holidays": {"A": sessions(SUNDAYS)},
    "Qatar": {"A": sessions(SUNDAYS, closed=["01-01", "12-18"])},
    "half a year": {"TEVA.TA": TEL_AVIV[:120], "2222.SR": TEL_AVIV[:120]},
    "Tel Aviv's move": {
        "A": np.append(sessions(SUNDAYS, "2023", "2026-01-05"), sessions(start="2026-01-05", end="2026-09"))
    },
    "Riyadh's move": {
        "A": np.append(sessions(SATURDAYS, "2012", "2013-06-27"), sessions(SUNDAYS, "2013-06-29", "2017"))
    },
}
EARLY = {
    "Tokyo": {"A": sessions(closed=["12-31", "01-01", "01-02", "01-03"]) - 1},
    "Shanghai": {"A": sessions(closed=["01-01", "10-01", "10-02", "10-03"]) - 1},
    "Mumbai": {"A": sessions(closed=["01-26", "08-15", "12-25"]) - 1},
    "London in summer": {"A": np.unique(LONDON)},
    "Frankfurt beside New York": {"A": NEW_YORK - 1, "B": NEW_YORK},
    "Frankfurt beside Tel Aviv": {"A": NEW_YORK - 1, "B": TEL_AVIV},
    "half a year": {"A": NEW_YORK[:120] - 1},
}


@pytest.mark.parametrize("calendars", READ.values(), ids=READ)
def test_a_week_from_sunday_is_read(calendars):
    np.testing.assert_array_equal(market_of(calendars).dates, next(iter(calendars.values())))


@pytest.mark.parametrize("calendars", EARLY.values(), ids=EARLY)
def test_dates_that_are_a_day_early_are_refused(calendars):
    with pytest.raises(GateRunnerError, match="too few Fridays for A, "):
        market_of(calendars)


def test_two_weeks_in_one_panel_make_a_longer_year():
    calendars = {"A": TEL_AVIV, "B": NEW_YORK}
    with pytest.raises(GateRunnerError, match="--periods-per-year 31"):
        market_of(calendars)
    np.testing.assert_array_equal(market_of(calendars, periods_per_year=312).dates, np.union1d(TEL_AVIV, NEW_YORK))


def test_midnights_in_utc_are_refused_with_no_holiday_to_show_them():
    with pytest.raises(GateRunnerError, match="--utc-midnights"):
        market_of({"A": sessions().astype("datetime64[ms]") - np.timedelta64(9, "h")})
