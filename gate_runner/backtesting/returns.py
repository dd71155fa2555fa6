"""This module makes a history from a table of returns or equity curves."""

from dataclasses import replace

import numpy as np

from gate_runner.backtesting.benchmark_sets import (
    GivenBenchmark,
    funding_of,
    is_none,
    mentions_in,
    read_benchmarks,
    with_benchmarks,
)
from gate_runner.backtesting.benchmarks import MIN_COVER, NONE
from gate_runner.backtesting.blanks import settle_blanks, with_absent_dates
from gate_runner.backtesting.cash import is_currency, with_stated_cash
from gate_runner.backtesting.history import MIN_PERIODS, Benchmark, History, known_span, periods_a_year
from gate_runner.backtesting.series import Series, name_meant, read_series
from gate_runner.backtesting.units import convert_to_returns
from gate_runner.errors import quoted
from gate_runner.ingest.french import EXCESS_MARKET, RISK_FREE
from gate_runner.ingest.sheet import ReadOptions, header_key, listing


def history_of_returns(
    source: object,
    reading: ReadOptions,
    against: object = None,
    values: str | None = None,
    against_values: str | None = None,
    cash: object = None,
    cash_values: str | None = None,
    blanks: str | None = None,
) -> History:
    """Read the table `source`, with any benchmarks and cash. The other arguments are those of `audit`."""
    series = read_series(source, "returns", reading)
    if len(series.dates) < MIN_PERIODS:
        raise series.error(f"there are {len(series.dates)} dates, but an audit needs at least {MIN_PERIODS}")
    columns = series.names
    given: list[GivenBenchmark] = []
    risk_free = None
    for mention in mentions_in(against):
        name = name_meant(mention.source, columns, "the benchmark")
        if name is not None and name not in series.names:
            raise series.error(f"the benchmark {quoted(name)} is given twice: give it once")
        series, column = _split_off(series, mention.source, "benchmark")
        if column is not None:
            is_funded = funding_of(column.names[0]) if mention.is_funded is None else mention.is_funded
            given.append(GivenBenchmark(column, against_values or values, is_funded))
        elif not is_none(mention.source):
            found, own_cash = read_benchmarks(mention, against_values, reading, columns)
            given, risk_free = given + found, risk_free or own_cash
    series, cash_column = _split_off(series, cash, "cash")
    if EXCESS_MARKET in map(header_key, columns):
        if cash is None and len(given) > 1 and risk_free is None:
            series, cash_column = _split_off(series, RISK_FREE, "cash")
        series = _without_risk_free(series, reading)
    series.note_codes(reading)

    year = periods_a_year(series.dates)
    series = with_absent_dates(series)
    had_value = ~np.isnan(series.values)
    is_curve, meaning = convert_to_returns(series, values, "--values")
    if given and blanks is None:
        _refuse_other_calendars(series)
    filled = settle_blanks(series, had_value, blanks, is_curve=is_curve)
    if filled is not None:
        holed = [name for name, cells in zip(series.names, filled, strict=True) if cells.any()]
        reading.note(series.source, f"a brief blank counts as a return of 0, as on a holiday, in {listing(holed)}")
    basis = f"The numbers are read as {meaning}, with whatever costs they already include."
    # A curve's blank loses nothing: the next value makes up for it.
    history = History(series.dates, series.names, series.values, year, basis, filled=None if is_curve else filled)
    history = with_benchmarks(history, given, blanks, reading)
    if cash_column is not None and cash_values is None and values == "percent":
        cash_column = replace(cash_column, headers=[f"{cash_column.headers[0]} (%)"])
    history = with_stated_cash(
        history, cash_column or (risk_free if cash is None else cash), cash_values, reading, columns
    )
    if history.cash is None:
        return history
    # The market is shown with its whole return.
    return history.with_benchmarks(
        [
            Benchmark(one.name, one.returns + history.cash.returns)
            if header_key(one.name) == EXCESS_MARKET and not one.mean_invested
            else one
            for one in history.benchmarks
        ]
    )


def _without_risk_free(series: Series, reading: ReadOptions) -> Series:
    """Drop the column RF. Among Fama and French's factors, RF is what cash earned. As a strategy, it would always be
    the best.
    """
    rows = [row for row, name in enumerate(series.names) if header_key(name) != RISK_FREE]
    if len(rows) in (0, len(series.names)):
        return series
    reading.tell(series.source, "RF is what cash earned, so it is not audited as a strategy")
    return series.only(rows)


def _split_off(series: Series, column: object, role: str) -> tuple[Series, Series | None]:
    """Return the table without this `column`, and the column itself, which is None if the table has no such column."""
    is_word = isinstance(column, str) and (column == NONE or (role == "cash" and is_currency(column)))
    name = None if is_word and column not in series.names else name_meant(column, series.names, f"the {role}")
    if name is None:
        return series, None
    row = series.names.index(name)
    if len(series.names) == 1:
        raise series.error(f"there is no strategy beside the {role} {quoted(column)}")
    return series.only([other for other in range(len(series.names)) if other != row]), series.only([row])


def _refuse_other_calendars(series: Series) -> None:
    for name, returns in zip(series.names, series.values, strict=True):
        holes = np.isnan(returns[known_span(returns)])
        if name in series.coded:
            holes = holes[~np.isin(series.dates[known_span(returns)], series.coded[name])]
        if holes.any() and 1 - holes.mean() < MIN_COVER:
            raise series.error(
                f"{quoted(name)} has no value on {holes.mean():.0%} of its dates, so its beta could be wrong: put all "
                "the columns on one calendar, or pass --blanks flat if it held nothing then, or --blanks missing"
            )
