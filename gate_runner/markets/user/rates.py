"""A user's table of short rates."""

import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.user.dates import read_dates
from gate_runner.markets.user.numbers import read_numbers
from gate_runner.markets.user.sheet import Sheet

_RATE_BOUNDS = (-100, 10_000)


def read_rates(sheet: Sheet) -> pl.DataFrame:
    """`currency, available_date, rate_percent`, and an `observation_date` that settles ties."""
    currency, available, rate = (_column(sheet, name) for name in ("currency", "available_date", "rate_percent"))
    observed = sheet.find("observation_date")
    rates = pl.DataFrame(
        {
            "currency": sheet.text(currency).str.to_uppercase(),
            "available_date": read_dates(sheet, available),
            "observation_date": read_dates(sheet, available if observed is None else observed),
            "rate_percent": read_numbers(sheet, [rate])[0],
        }
    ).with_row_index("row")
    if missing := rates["rate_percent"].null_count():
        sheet.tell(f"rows with no rate are skipped, so the rate before them stands ({missing:,} in all)")
        rates = rates.drop_nulls("rate_percent")

    value = pl.col("rate_percent")
    key = ("currency", "available_date", "observation_date")
    checks = {
        "is not for a three-letter currency code": ~pl.col("currency").str.contains("^[A-Z]{3}$").fill_null(False),
        "is not a rate in percent, between -100 and 10,000": ~value.is_between(*_RATE_BOUNDS),
        "is available before it was observed: correct the dates": pl.col("observation_date") > pl.col("available_date"),
        "differs from an earlier row's for that date: keep one, or add observation_date": value
        != value.first().over(key),
    }
    for fault, is_bad in checks.items():
        for bad in rates.filter(is_bad).head(1).to_dicts():
            described = f"the {quoted(bad['currency'])} rate of {bad['rate_percent']:g} on {bad['available_date']}"
            raise sheet.error(f"{described} {fault}", bad["row"])
    return rates.drop("row")


def _column(sheet: Sheet, name: str) -> int:
    position = sheet.find(name)
    if position is None:
        raise sheet.error(f"there is no {name} column: rates need currency, available_date and rate_percent")
    return position
