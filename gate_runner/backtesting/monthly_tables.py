"""This module reads tables that give a month in two parts: a fact sheet's row for each year, or columns of years and of
months.
"""

from dataclasses import replace

import polars as pl

from gate_runner.ingest.layouts import DATE_NAMES
from gate_runner.ingest.periods import MONTH_NUMBERS
from gate_runner.ingest.sheet import Sheet

_TOTALS = ("", "ytd", "year", "total", "annual", "fy")


def with_month_column(sheet: Sheet) -> Sheet:
    """Return such a table with a row for each month and one column that names it, and any other table as it is."""
    keys = sheet.free_keys()
    months = {at: MONTH_NUMBERS[key] for at, key in enumerate(keys) if key in MONTH_NUMBERS}
    if sorted(months.values()) == list(range(1, 13)) and 0 not in months and _holds_years(sheet, 0):
        return _from_fact_sheet(sheet, months)
    if keys.count("year") != 1 or keys.count("month") != 1 or not _holds_years(sheet, keys.index("year")):
        return sheet
    year, month = keys.index("year"), keys.index("month")
    others = [at for at in range(len(keys)) if at not in (year, month)]
    if "date" in sheet.roles or {*DATE_NAMES, "day"} & set(keys):
        return sheet
    return replace(
        sheet,
        headers=["date", *(sheet.headers[at] for at in others)],
        columns=[sheet.text(month) + "/" + sheet.text(year), *(sheet.columns[at] for at in others)],
        roles={role: 1 + others.index(at) for role, at in sheet.roles.items() if at in others},
    )


def _holds_years(sheet: Sheet, position: int) -> bool:
    return bool(sheet.text(position).str.contains("^(18|19|20)[0-9]{2}$").all())


def _from_fact_sheet(sheet: Sheet, months: dict[int, int]) -> Sheet:
    for at, key in enumerate(sheet.free_keys()):
        if at and at not in months and key not in _TOTALS:
            raise sheet.error(
                f"there is a row for each year, but column {at + 1} is neither a month nor the year's total: "
                f"pass --columns ignore={at + 1}"
            )
    dates = pl.concat([sheet.text(0) + f"-{month:02}" for month in months.values()])
    values = pl.concat([sheet.text(at) for at in months])
    numbering = pl.concat([sheet.numbering] * len(months))
    by_month = replace(sheet, headers=["date", sheet.stem], columns=[dates, values], numbering=numbering, roles={})
    return by_month.filter(values.is_not_null())
