"""Dates in any common spelling. The order of day, month and year is decided from the whole column."""

import re
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import TYPE_CHECKING

import polars as pl

from gate_runner.errors import quoted, require_choice

if TYPE_CHECKING:
    from gate_runner.markets.user.sheet import Sheet

DATE_ORDERS = ("dmy", "mdy", "ymd")
# Not `calendar.month_name`, which follows the locale.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, None)}
_TIME_OF_DAY = r"(?i)[T ,]+\d{1,2}:\d{2}.*$"
_THREE_PARTS = re.compile(r"([0-9]{1,4}|[a-z]{3,9})[-/., ]+([0-9]{1,2}|[a-z]{3,9})[-/., ]+([0-9]{1,4})\.?")
_TICKS_A_SECOND = {9: 1, 10: 1, 12: 10**3, 13: 10**3, 15: 10**6, 16: 10**6, 18: 10**9, 19: 10**9}
# More dates than 12 months × 31 days, with no long gap, cannot come from reading sparse dates in the wrong order.
_DAILY_DATES = 400
_DAILY_GAP = 10


def looks_like_date(text: str) -> bool:
    day = re.sub(_TIME_OF_DAY, "", text.strip())
    return any(_read(day, order) for order in DATE_ORDERS)


def read_dates(sheet: "Sheet", position: int, order: str | None) -> pl.Series:
    """A column's dates. A timestamp counts as the date on which it is written, whatever its time zone."""
    column = sheet.columns[position]
    if order is not None:
        require_choice("date_order", order, DATE_ORDERS)
    if column.null_count():
        raise sheet.error(f"the {sheet.headers[position] or 'date'} is missing", column.is_null().arg_true()[0])
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.date()
    if not (column.dtype == pl.String or column.dtype.is_integer()):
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
    return column.replace_strict(spellings, days.replace_strict(distinct, chosen, return_dtype=pl.Date))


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
        year = int(parts["y"])
        if len(parts["y"]) == 2:
            year += 2000 if year < 50 else 1900
        return date(year, _MONTH_NUMBERS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))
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
