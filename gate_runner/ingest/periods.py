"""This module reads months, quarters and years that are written with no day, as in `202401` or `2024Q1`. Each is dated
at its end.
"""

import re
from calendar import monthrange
from datetime import date
from itertools import takewhile

# Not `calendar.month_name`, which follows the locale.
_MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, None)}
_YEAR = "(?P<year>(?:18|19|20)[0-9]{2})"
_SHORT_YEAR = re.compile(r"(?P<month>[a-z]{3,9})[- ](?P<year>[0-9]{2})")
_SPELLINGS = [
    re.compile(pattern)
    for pattern in (
        f"{_YEAR}[-/m]?(?P<month>[0-9]{{2}})",
        f"{_YEAR}[-/m](?P<month>[0-9])",
        f"(?P<month>[0-9]{{1,2}}|[a-z]{{3,9}})[-/ ]{_YEAR}",
        f"(?:fy ?)?{_YEAR}[- ]?q(?P<quarter>[1-4])",
        f"q(?P<quarter>[1-4])[- ]?{_YEAR}",
        f"(?:fy ?)?{_YEAR}",
        _SHORT_YEAR.pattern,
    )
]


def full_year(digits: str) -> int:
    """Return the year that two or four digits stand for."""
    year = int(digits)
    return year if len(digits) > 2 else year + (2000 if year < 50 else 1900)


def period_end(text: str) -> date | None:
    """Return the last day of the month, quarter or year that the `text` names, if it names one."""
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text.strip().lower()):
            parts = match.groupdict()
            written = parts.get("month") or str(3 * int(parts.get("quarter", 4)))
            month, year = int(written) if written.isdigit() else MONTH_NUMBERS.get(written, 0), full_year(parts["year"])
            return date(year, month, monthrange(year, month)[1]) if 1 <= month <= 12 else None
    return None


def period_ends(texts: list[str]) -> list[date] | None:
    """Return the end of each of a column's distinct `texts`, or None unless all of them name periods."""
    ends = list(filter(None, takewhile(bool, map(period_end, texts))))
    if len(ends) < len(texts):
        return None
    # Jan-12 is how a spreadsheet shows a month. Days with no year look the same, but would be out of order as months.
    if _SHORT_YEAR.fullmatch(texts[0].lower()) and ends not in (sorted(ends), sorted(ends, reverse=True)):
        return None
    return ends
