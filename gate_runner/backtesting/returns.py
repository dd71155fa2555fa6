"""This module makes a history from a table of returns or equity curves."""

from dataclasses import replace

import numpy as np

from gate_runner.backtesting.benchmarks import MIN_COVER, NONE, read_one_series, with_benchmark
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
    """Read the table `source`, with any benchmark and cash. The other arguments are those of `audit`."""
    series = read_series(source, "returns", reading)
    if len(series.dates) < MIN_PERIODS:
        raise series.error(f"there are {len(series.dates)} dates, but an audit needs at least {MIN_PERIODS}")
    columns = series.names
    series, benchmark = _split_off(series, against, "benchmark")
    series, cash_column = _split_off(series, cash, "cash")
    is_over_cash = benchmark is not None and header_key(benchmark.names[0]) == EXCESS_MARKET
    if EXCESS_MARKET in map(header_key, columns):
        series = _without_risk_free(series, reading)
    series.note_codes(reading)
    if benchmark is not None:
        against_values = against_values or values
    elif against is not None and not (isinstance(against, str) and against == NONE):
        benchmark = read_one_series(against, "against", reading, columns)

    year = periods_a_year(series.dates)
    series = with_absent_dates(series)
    had_value = ~np.isnan(series.values)
    is_curve, meaning = convert_to_returns(series, values, "--values")
    if benchmark is not None and blanks is None:
        _refuse_other_calendars(series)
    filled = settle_blanks(series, had_value, blanks, is_curve=is_curve)
    if filled is not None:
        holed = [name for name, cells in zip(series.names, filled, strict=True) if cells.any()]
        reading.note(series.source, f"a brief blank counts as a return of 0, as on a holiday, in {listing(holed)}")
    basis = f"The numbers are read as {meaning}, with whatever costs they already include."
    # A curve's blank loses nothing: the next value makes up for it.
    history = History(series.dates, series.names, series.values, year, basis, filled=None if is_curve else filled)
    if benchmark is not None:
        history = with_benchmark(history, benchmark, against_values, blanks, reading)
    if cash_column is not None and cash_values is None and values == "percent":
        cash_column = replace(cash_column, headers=[f"{cash_column.headers[0]} (%)"])
    history = with_stated_cash(history, cash_column or cash, cash_values, reading, columns)
    if is_over_cash and history.benchmark is not None and history.cash is not None:
        # Otherwise cash would be taken from it twice.
        whole = Benchmark(history.benchmark.name, history.benchmark.returns + history.cash.returns)
        return replace(history, benchmark=whole)
    return history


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
