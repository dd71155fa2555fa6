"""This module builds the market that a user's settings describe: their panel, with any rates and features."""

from dataclasses import replace
from datetime import date
from typing import Any

import polars as pl

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.adjustment import with_actions
from gate_runner.ingest.checks import of_fixed_year, of_nearest_calendar
from gate_runner.ingest.dates import read_dates, until_end
from gate_runner.ingest.features import with_features
from gate_runner.ingest.jumps import jumps_note, splits_refusal
from gate_runner.ingest.levels import restored
from gate_runner.ingest.long_table import Origin, read_long
from gate_runner.ingest.missing_codes import is_among
from gate_runner.ingest.numbers import read_numbers
from gate_runner.ingest.panel import STORED_FAULTS, by_date, checked_market, refuse, usable_rows
from gate_runner.ingest.prices import Bars
from gate_runner.ingest.selection import with_priced_symbols
from gate_runner.ingest.sheet import ReadOptions, Sheet
from gate_runner.ingest.sources import read_sheet
from gate_runner.markets.panel import Market
from gate_runner.markets.rates import with_rates
from gate_runner.settings import Settings

_RATE_BOUNDS = (-100, 10_000)


def read_rates(sheet: Sheet) -> pl.DataFrame:
    """Read a sheet's `currency`, `available_date` and `rate_percent`, and an `observation_date` that settles ties."""
    currency, available, rate = (_column(sheet, name) for name in ("currency", "available_date", "rate_percent"))
    observed = sheet.find("observation_date")
    sheet, dates = until_end(sheet, available)
    rates = pl.DataFrame(
        {
            "currency": sheet.text(currency).str.to_uppercase(),
            "available_date": dates,
            "observation_date": dates if observed is None or dates.is_empty() else read_dates(sheet, observed),
            "rate_percent": read_numbers(sheet, [rate])[0],
        }
    ).with_row_index("row")
    rates = rates.with_columns(rates["rate_percent"].set(pl.Series(is_among(rates["rate_percent"].to_numpy())), None))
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


def user_market(
    settings: Settings, *, any_panel: bool, for_verdicts: bool = False, before: date | None = None
) -> Market:
    """Return the checked market of `settings.data_path`, however short. With `any_panel`, it may have holes and fields.

    `for_verdicts` is as for `market_of`. With `before`, the files are read as if they ended the day before it.
    """
    if settings.features_path is not None and not any_panel:
        raise GateRunnerError("these rules cannot use features_path: pass --rules factor")
    # The table is handed over from a list, so that no name here keeps it in memory.
    read: list[Any] = list(read_prices(settings, any_panel=any_panel, before=before))
    return market_of(read.pop(0), read.pop(), settings, any_panel=any_panel, for_verdicts=for_verdicts)


def read_prices(settings: Settings, *, any_panel: bool, before: date | None = None) -> tuple[pl.DataFrame, Origin]:
    """Read `settings.data_path` as a long table, with no action applied and no price checked."""
    reading = replace(ReadOptions.of(settings), before=before)
    panel, origin = read_long(settings.data_path, "data_path", Bars(all_columns=any_panel), reading)
    if before is not None:
        panel = with_priced_symbols(panel, origin)
    return by_date(panel, origin), origin


def market_of(
    panel: pl.DataFrame, origin: Origin, settings: Settings, *, any_panel: bool, for_verdicts: bool
) -> Market:
    """Apply the actions to a table from `read_prices`, check it, and add the rates and features of the `settings`.

    A market `for_verdicts` keeps clear splits as suspect jumps, since a verdict is tried with and without them.
    """
    panel = restored(panel, origin, origin.read_whole)
    panel, settled, _ = with_actions(panel, origin, settings.actions_path)
    panel = usable_rows(panel, origin, any_panel=any_panel)
    market, clear = checked_market(panel, origin, settled, any_panel=any_panel)
    del panel
    # A score on an old import must stay as it was, but an audit can ask for the data again.
    for note in (note for note in origin.reading.notes if note.startswith(STORED_FAULTS) and for_verdicts):
        raise origin.error(note)
    if clear and not for_verdicts:
        raise origin.error(splits_refusal(market, clear))
    if market.jumps:
        origin.note(jumps_note(market))
    if any_panel and settings.periods_per_year is None:
        refuse(origin, of_nearest_calendar(market.dates))
    elif not any_panel and not for_verdicts:
        refuse(origin, of_fixed_year(market.dates))
    # `columns` describes the panel alone. The notes are shared.
    reading = replace(origin.reading, columns=None)
    if settings.rates_path is not None:
        sheet = read_sheet(settings.rates_path, "rates_path", reading, ("available_date",))
        market = with_rates(market, read_rates(sheet))
    if settings.features_path is not None:
        sheet = read_sheet(settings.features_path, "features_path", reading, ("available_date",))
        market = with_features(market, sheet)
    return replace(market, notes=tuple(reading.notes))
