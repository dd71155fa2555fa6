"""This module reads a user's table of named series into one grid of numbers."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.backtesting.history import require_room
from gate_runner.backtesting.monthly_tables import with_month_column
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.dates import holds_dates, read_periods, read_times
from gate_runner.ingest.layouts import DATE_NAMES, SYMBOL_NAMES
from gate_runner.ingest.missing_codes import CODES, codes_in_series
from gate_runner.ingest.numbers import is_missing, is_number, read_numbers
from gate_runner.ingest.periods import period_end
from gate_runner.ingest.sheet import ReadOptions, Sheet, header_key, listing
from gate_runner.ingest.sources import read_sheets
from gate_runner.ingest.text import joined_name
from gate_runner.markets.panel import Dates

_ROLES = ("date", "strategy", "value")
_STRATEGY_HEADERS = ("strategy", "name", "trial", "variable", *SYMBOL_NAMES)
_PERIOD_HEADERS = ("", "month", "yyyymm", "yearmonth", "ym", "period", "year")
_RETURN_HEADERS = ("return", "returns", "ret", "logreturn", "logreturns", "logret")
_VALUE_HEADERS = (*_RETURN_HEADERS, "equity", "nav", "value", "adjclose", "close", "price")
# Added to the header of a column whose cells have the sign.
PERCENT_CELLS = "\t%"
# As a unit. After a number, as in "stop 5%", it is part of a strategy's name.
SAYS_PERCENT = re.compile(r"(^|\t|[^\d\s]\s*)%|(^|[^\d\W_])[\W_]*(percent(age)?|in pct)(?![a-z]|.change)", re.I)


@dataclass(frozen=True, eq=False)
class Series:
    source: str  # For messages.
    dates: Dates  # Rising.
    names: list[str]
    values: Floats  # By [name, date]; NaN where there is none.
    headers: list[str]  # By name: what stands over its numbers.
    coded: dict[str, Dates] = field(default_factory=dict)  # By name: where a code such as -99.99 marked it missing.

    @property
    def rows_in_percent(self) -> list[int]:
        return [row for row, header in enumerate(self.headers) if SAYS_PERCENT.search(header)]

    def error(self, cause: str) -> GateRunnerError:
        return GateRunnerError(f"{self.source}: {cause}")

    def is_marked_missing(self, name: str, after: np.datetime64, before: np.datetime64) -> bool:
        """Return whether the table has dates between these two, and a code says that each one's value is missing."""
        between = self.dates[(self.dates > after) & (self.dates < before)]
        return name in self.coded and len(between) > 0 and bool(np.isin(between, self.coded[name]).all())

    def note_codes(self, reading: ReadOptions) -> None:
        """Note the series in which a code was read as missing."""
        if names := [name for name in self.names if name in self.coded and self.coded[name][0] <= self.dates[-1]]:
            reading.note(self.source, f"a code such as -99.99 is read as missing, not as a loss, in {listing(names)}")

    def only(self, rows: list[int]) -> "Series":
        names, headers = ([texts[row] for row in rows] for texts in (self.names, self.headers))
        return replace(self, names=names, values=self.values[rows], headers=headers)


def read_series(source: object, argument: str, reading: ReadOptions) -> Series:
    """Read the series in a file, folder or frame. Messages call a frame by the name `argument`. A folder's or a
    workbook's tables are put side by side.

    Numbers are as written: `1.5%` is 1.5.
    """
    label = str(source) if isinstance(source, str | os.PathLike) else argument
    reading = replace(reading, joins_headers=True, percents_as_fractions=False)
    sheets = read_sheets(_plain_frame(source, argument), argument, reading, DATE_NAMES)
    parts = [(sheet.stem, _from_sheet(with_month_column(sheet.with_roles(_ROLES)))) for sheet in sheets]
    series = replace(parts[0][1], source=label) if len(parts) == 1 else _side_by_side(label, parts)
    for name, count in Counter(series.names).most_common(1):
        if count > 1:
            raise series.error(f"{count} columns are named {quoted(name)}: give each a name of its own")
    for row, column in np.argwhere(np.isinf(series.values))[:1]:
        raise series.error(f"{quoted(series.names[row])} is infinite on {series.dates[column]}: correct or delete it")
    for name, header, values in zip(series.names, series.headers, series.values, strict=True):
        if (is_code := codes_in_series(values, has_percent_signs=header.endswith(PERCENT_CELLS))).any():
            values[is_code] = np.nan
            series.coded[name] = series.dates[is_code]
    return series


def name_meant(given: object, names: Sequence[str], option: str) -> str | None:
    """Return which of the `names` an `option` was `given`, whatever its case or punctuation; None for a file's path."""
    if not isinstance(given, str | int):
        return None
    if (text := str(given)) in names:
        return text
    if os.path.lexists(text):
        return None
    for spelled in (str.casefold, header_key):
        matches = [name for name in names if spelled(name) == spelled(text) != ""]
        if len(matches) > 1:
            raise GateRunnerError(f"{option} is {quoted(text)}, which could be {listing(matches)}: give one exactly")
        if matches:
            return matches[0]
    return None


def _plain_frame(source: Any, argument: str) -> object:
    """Return a pandas object with plain headers and dates, and anything else as it came."""
    if not hasattr(source, "iloc"):
        return source
    if source.ndim == 1:
        source = source.to_frame(argument if source.name is None else source.name)
    if hasattr(source.index, "to_timestamp"):
        source = source.set_axis(source.index.to_timestamp(how="end").normalize())
    if source.columns.nlevels == 1:
        return source.set_axis(list(map(str, source.columns)), axis=1)
    return source.set_axis([joined_name(source.columns.names, labels) for labels in source.columns], axis=1)


def _from_sheet(sheet: Sheet) -> Series:
    date = _date_column(sheet)
    dates, days = np.unique(read_periods(sheet, date).to_numpy(), return_inverse=True)
    others = [at for at, column in enumerate(sheet.columns) if at != date and (sheet.headers[at] or column.count())]
    # An unnamed column of whole numbers is a frame's row labels.
    others = [at for at in others if sheet.headers[at] or not _holds_row_labels(sheet.columns[at])]
    if not others:
        raise sheet.error("there are dates but no numbers")
    strategy = _strategy_column(sheet, others, dates_repeat=len(dates) < len(days))
    if strategy is None:
        _refuse_repeats(sheet, date, days)
        positions = [sheet.roles["value"]] if "value" in sheet.roles else _series_columns(sheet, others)
        names = [sheet.headers[position] or f"column {position + 1}" for position in positions]
        require_room(len(names), len(dates))
        values = np.empty((len(names), len(dates)))
        for row, numbers in zip(values, read_numbers(sheet, positions), strict=True):
            row[days] = numbers.to_numpy()
        headers = [_header(sheet, position) for position in positions]
    else:
        labels = sheet.symbols(strategy)
        names = sorted(labels.unique())
        require_room(len(names), len(dates))
        rows = labels.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
        _refuse_repeats(sheet, date, rows * len(dates) + days)
        values = np.full((len(names), len(dates)), np.nan)
        value = _value_column(sheet, [position for position in others if position != strategy])
        values[rows, days] = read_numbers(sheet, [value])[0].to_numpy()
        headers = [_header(sheet, value)] * len(names)
    sheet.forget_cells()
    return Series(sheet.name, dates, names, values, headers)


def _header(sheet: Sheet, position: int) -> str:
    column = sheet.columns[position]
    if column.dtype != pl.String or not (has_sign := column.str.contains("%", literal=True)).any():
        return sheet.headers[position] + " (%)" * sheet.is_in_percent
    is_code = column.cast(pl.Float64, strict=False).is_in(CODES).fill_null(False)
    for row in (~has_sign & ~is_code & column.str.contains("[1-9]")).arg_true().head(1):
        raise sheet.error(f"{quoted(column[row])} has no % sign, though others in its column do: write all alike", row)
    return sheet.headers[position] + PERCENT_CELLS


def _date_column(sheet: Sheet) -> int:
    date = sheet.find("date", *DATE_NAMES)
    if date is None:
        date = next((position for position, column in enumerate(sheet.columns) if holds_dates(column)), None)
    if date is None:
        date = next((at for at, column in enumerate(sheet.columns) if _holds_periods(sheet.headers[at], column)), None)
    if date is None:
        raise sheet.error("there is no column of dates: add one, or name it, as in --columns date=1")
    return date


def _holds_periods(header: str, column: pl.Series) -> bool:
    """Return whether a column holds periods. An equity curve may start at 2000, so a bare number is a period only under
    a header that allows it.
    """
    first = str(column[0])
    return period_end(first) is not None and (not first.isdigit() or header_key(header) in _PERIOD_HEADERS)


def _holds_row_labels(column: pl.Series) -> bool:
    return column.cast(pl.String).cast(pl.UInt32, strict=False).null_count() == 0


def _strategy_column(sheet: Sheet, others: list[int], *, dates_repeat: bool) -> int | None:
    """Return the position of the column that names the strategies. A wide table has none, though a column of numbers in
    it may well be headed `strategy`.
    """
    named = sheet.find("strategy", *_STRATEGY_HEADERS)
    if "strategy" in sheet.roles or (named is not None and (dates_repeat or _holds_text(sheet.columns[named]))):
        return named
    texts = [position for position in others if dates_repeat and len(others) == 2]
    texts = [position for position in texts if _holds_text(sheet.columns[position])]
    return texts[0] if len(texts) == 1 else None


def _holds_text(column: pl.Series) -> bool:
    return column.dtype == pl.String and not (is_number(column) | is_missing(column)).any()


def _series_columns(sheet: Sheet, others: list[int]) -> list[int]:
    """Return the columns that hold series: all of them, unless the sheet is one asset's bars, as a benchmark's often
    is.
    """
    if {"open", "high", "low"} <= {header_key(sheet.headers[position]) for position in others}:
        return [_value_column(sheet, others)]
    return others


def _value_column(sheet: Sheet, others: list[int]) -> int:
    value = sheet.find("value", *_VALUE_HEADERS)
    if value is None and len(others) != 1:
        raise sheet.error(
            f"it is unclear which of {quoted(sheet.headers, 120)} holds the returns or the equity: "
            f"name it, as in --columns value={len(sheet.headers)}"
        )
    if value is not None and len(others) > 1:
        sheet.tell(f"the numbers are taken from {quoted(sheet.headers[value])}")
    return others[0] if value is None else value


def _refuse_repeats(sheet: Sheet, date: int, cells: Integers) -> None:
    for row in pl.Series(cells).is_first_distinct().not_().arg_true().head(1):
        times = read_times(sheet.columns[date])
        if times is not None and times.filter(cells == cells[row]).n_unique() > 1:
            raise sheet.error("a date has several times of day: compound the returns to one a day", row)
        raise sheet.error(
            "the date is on an earlier row too: keep one row for each strategy and date or, if a column names the "
            "strategies, say which, as in --columns strategy=2",
            row,
        )


def _side_by_side(label: str, parts: list[tuple[str, Series]]) -> Series:
    """Join several tables on their dates. A table with one series is named for its file."""
    dates = np.unique(np.concatenate([part.dates for _, part in parts]))
    names = [stem if len(part.names) == 1 else f"{stem}: {name}" for stem, part in parts for name in part.names]
    require_room(len(names), len(dates))
    values = np.full((len(names), len(dates)), np.nan)
    first = 0
    for _, part in parts:
        values[first : first + len(part.names), dates.searchsorted(part.dates)] = part.values
        first += len(part.names)
    return Series(label, dates, names, values, [header for _, part in parts for header in part.headers])
