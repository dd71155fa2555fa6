"""This module reads dates in any common spelling. The order of day, month and year is decided from the whole column."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import pairwise

import numpy as np
import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.periods import MONTH_NUMBERS, full_year, period_end, period_ends
from gate_runner.ingest.sheet import DATE_ORDERS, MIN_SHARE_TO_OVERRULE, Sheet
from gate_runner.markets.grids import days_of

_TIME_OF_DAY = r"(?i)[T ,]+\d{1,2}:\d{2}.*$"
_CLOCK = r"(?i)(?:^|[T ,])(\d{1,2}):(\d{2})(?::(\d{2}(?:\.\d+)?))?\s*([AP]M)?"
_SECONDS_A_DAY = 86_400
# The hour in UTC at which a New Zealand summer's day begins.
_FIRST_MIDNIGHT = 11
_THREE_PARTS = re.compile(r"([0-9]{1,4}|[a-z]{3,9})[-/., ]+([0-9]{1,2}|[a-z]{3,9})[-/., ]+([0-9]{1,4})\.?")
_TICKS_A_SECOND = {9: 1, 10: 1, 12: 10**3, 13: 10**3, 15: 10**6, 16: 10**6, 18: 10**9, 19: 10**9}
# More dates than 12 months × 31 days, with no long gap, cannot come from reading sparse dates in the wrong order.
_DAILY_DATES = 400
_DAILY_GAP = 10
_MAX_DATE_LENGTH = 200


def looks_like_date(text: str) -> bool:
    if len(text) > _MAX_DATE_LENGTH:
        return False
    day = re.sub(_TIME_OF_DAY, "", text.strip())
    return any(_read(day, order) for order in DATE_ORDERS)


def holds_dates(column: pl.Series) -> bool:
    return column.dtype in (pl.Date, pl.Datetime) or (column.dtype == pl.String and looks_like_date(column[0] or ""))


def holds_times(column: pl.Series) -> bool:
    """Return whether a column holds times of day alone."""
    return column.dtype == pl.Time or (column.dtype == pl.String and bool(re.fullmatch(_CLOCK, column[0] or "")))


def read_times(column: pl.Series) -> pl.Series | None:
    """Return the times of day in a column of dates or of times, as they are written, or None if all are midnight."""
    if column.dtype == pl.Date:
        return None
    if column.dtype in (pl.Datetime, pl.Time):
        times = column.cast(pl.Time)
        return times if (times.to_physical() > 0).any() else None
    spellings = column.unique().drop_nulls()
    nanoseconds = [round(1e9 * _seconds_into_day(str(spelling))) for spelling in spellings]
    if not any(nanoseconds):
        return None
    return column.replace_strict(spellings, nanoseconds, return_dtype=pl.Int64).cast(pl.Time)


def _seconds_into_day(text: str) -> float:
    if text.isdecimal() and len(text) in _TICKS_A_SECOND:
        ticks = _TICKS_A_SECOND[len(text)]
        return int(text) // ticks % _SECONDS_A_DAY
    if not (match := re.search(_CLOCK, text)):
        return 0.0
    hour, minute, second, half = match.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    # 24:00 ends the day on which it is written.
    return min(3600 * hours + 60 * int(minute) + float(second or 0), _SECONDS_A_DAY - 0.001)


def read_dates(sheet: Sheet, position: int) -> pl.Series:
    """Return a column's dates. A timestamp counts as the date on which it is written, whatever its time zone."""
    column = sheet.columns[position]
    order = sheet.reading.date_order
    if column.null_count():
        raise sheet.error(f"the {sheet.headers[position] or 'date'} is missing", column.is_null().arg_true()[0])
    if column.dtype in (pl.Date, pl.Datetime):
        return _within_calendar(sheet, column.cast(pl.Date).rechunk())
    if not (column.dtype in (pl.String, pl.Enum) or column.dtype.is_integer()):
        raise sheet.error(f"the column {quoted(sheet.headers[position])} holds {column.dtype}, not dates")
    column = column.cast(pl.String)
    spellings = column.unique(maintain_order=True)
    days = spellings.str.replace(_TIME_OF_DAY, "")
    distinct = days.unique(maintain_order=True).to_list()

    def row_of(day: str) -> int | None:
        return column.index_of(spellings[days.index_of(day) or 0])

    readings = {name: [_read(day, name) for day in distinct] for name in DATE_ORDERS}
    whole = {name: [day for day in dates if day] for name, dates in readings.items() if all(dates)}
    if not whole:
        name, dates = min(readings.items(), key=lambda reading: reading[1].count(None))
        day = distinct[dates.index(None)]
        raise sheet.error(f"{quoted(day)} {_fault(day, name)}", row_of(day))
    if order in whole:
        whole = {order: whole[order]}
    elif any(re.fullmatch(r"\d+\W+[A-Za-z]+\W+\d\d", day) for day in distinct) and "dmy" in whole:
        whole = {"dmy": whole["dmy"]}  # 03-Jan-12 is a spreadsheet's format, and has the day first.
    (name, chosen), *others = ({name: dates for name, dates in whole.items() if _is_daily(dates)} or whole).items()
    for other, alternative in others:
        for day, one, another in zip(distinct, chosen, alternative, strict=True):
            if one != another:
                raise sheet.error(
                    f"{quoted(day)} could be {one} or {another}, and no other date settles it: "
                    f"pass --date-order {name} or --date-order {other} (date_order in Python)",
                    row_of(day),
                )
    if order is not None and order != name:
        misfits = [day for day, read in zip(distinct, readings[order], strict=True) if read is None]
        if 0 < len(misfits) < MIN_SHARE_TO_OVERRULE * len(distinct):
            cause = f"{quoted(misfits[0])} is not a date in the order {order}: correct it, or pass --date-order {name}"
            raise sheet.error(cause, row_of(misfits[0]))
        sheet.note(
            f"the dates are read in the order {name}, since some cannot be {order}: "
            "correct those, or leave out --date-order"
        )
    return column.replace_strict(spellings, days.replace_strict(distinct, chosen, return_dtype=pl.Date))


def read_periods(sheet: Sheet, position: int) -> pl.Series:
    """Return a column's dates as `read_dates` does or, if it names months, quarters or years, their last days."""
    column = sheet.columns[position]
    if len(column) and not column.null_count() and (column.dtype == pl.String or column.dtype.is_integer()):
        texts = column.cast(pl.String)
        spellings = texts.unique(maintain_order=True)
        if ends := period_ends(spellings.to_list()):
            return texts.replace_strict(spellings, ends, return_dtype=pl.Date)
        if period_end(spellings[0]):
            for odd in (text for text in spellings if not period_end(text)):
                cause = f"{quoted(odd)} is no period like {quoted(spellings[0])}"
                raise sheet.error(f"{cause}: correct it, or delete the row if it is not data", texts.index_of(odd))
    return read_dates(sheet, position)


def until_end(sheet: Sheet, position: int) -> tuple[Sheet, pl.Series]:
    """Return a sheet's rows whose dates, in this column, are before `ReadOptions.before`, and those dates."""
    dates = read_dates(sheet, position)
    if (times := read_times(sheet.columns[position].head(1))) is not None and times[0].hour >= _FIRST_MIDNIGHT:
        sheet = replace(sheet, has_late_times=True)
    if sheet.reading.before is None:
        return sheet, dates
    is_kept = dates < sheet.reading.before
    return sheet.filter(is_kept), dates.filter(is_kept)


def _within_calendar(sheet: Sheet, dates: pl.Series) -> pl.Series:
    days = days_of(dates)
    first, last = np.array([date.min, date.max], "datetime64[D]").astype(np.int32)
    if len(days) and not first <= days.min() <= days.max() <= last:
        row = int(((days < first) | (days > last)).argmax())
        raise sheet.error("the date is outside the years 1 to 9999, so the file is damaged: write it again", row)
    return dates


def _read(text: str, order: str) -> date | None:
    try:
        if text.isascii() and text.isdigit():
            if len(text) in _TICKS_A_SECOND:
                return datetime.fromtimestamp(int(text) // _TICKS_A_SECOND[len(text)], UTC).date()
            return date.fromisoformat(text) if len(text) == 8 and text[:2] in ("18", "19", "20", "21") else None
        if not (match := _THREE_PARTS.fullmatch(text.lower())):
            return None
        first, second, third = match.groups()
        if first.isalpha():
            order = "mdy"
        elif len(first) == 4:
            order = "ymd"
        elif second.isalpha() and (order == "mdy" or len(third) == 4):
            order = "dmy"
        parts = dict(zip(order, match.groups(), strict=True))
        if len(parts["y"]) not in (2, 4) or len(parts["d"]) > 2:
            return None
        return date(full_year(parts["y"]), MONTH_NUMBERS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))
    except (ValueError, OverflowError):
        return None


def _is_daily(dates: list[date]) -> bool:
    return len(dates) >= _DAILY_DATES and all((b - a).days <= _DAILY_GAP for a, b in pairwise(sorted(dates)))


def _fault(text: str, order: str) -> str:
    if re.fullmatch(r"\d{5}(\.\d*)?", text):
        return "looks like a spreadsheet's serial number: format the column as dates, and save it again"
    if looks_like_date(text):
        return f"is not a date in the order {order}, in which the column is read: write all dates in one way"
    return "is not a date: write it as 2012-01-31, or delete the row if it is not data"
