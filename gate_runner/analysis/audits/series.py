"""A user's table of named series as one grid of returns. What could be either returns or equity curves is refused."""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.analysis.audits.history import MIN_PERIODS, periods_a_year, require_room
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.dates import holds_dates, read_dates, read_times
from gate_runner.ingest.layouts import DATE_NAMES, SYMBOL_NAMES
from gate_runner.ingest.numbers import is_missing, is_number, read_numbers
from gate_runner.ingest.sheet import ReadOptions, Sheet, header_key
from gate_runner.ingest.sources import read_sheets
from gate_runner.ingest.text import joined_name
from gate_runner.markets.panel import Dates

_STRATEGY_HEADERS = ("strategy", "name", "trial", "variable", *SYMBOL_NAMES)
_VALUE_HEADERS = ("return", "returns", "ret", "equity", "nav", "value", "adjclose", "close", "price")


@dataclass(frozen=True, eq=False)
class Series:
    source: str  # For messages.
    dates: Dates  # Rising.
    names: list[str]
    values: Floats  # By [name, date]; NaN where there is none.

    def error(self, cause: str) -> GateRunnerError:
        return GateRunnerError(f"{self.source}: {cause}")

    def only(self, rows: list[int]) -> "Series":
        return replace(self, names=[self.names[row] for row in rows], values=self.values[rows])


def read_series(source: object, argument: str, reading: ReadOptions) -> Series:
    """`argument` names a frame in messages. A folder's or a workbook's tables are put side by side."""
    label = str(source) if isinstance(source, str | os.PathLike) else argument
    reading = replace(reading, joins_headers=True)
    sheets = read_sheets(_plain_frame(source, argument), argument, reading, DATE_NAMES)
    parts = [(sheet.stem, _from_sheet(sheet.with_roles(("date", "strategy", "value")))) for sheet in sheets]
    series = replace(parts[0][1], source=label) if len(parts) == 1 else _side_by_side(label, parts)
    for name, count in Counter(series.names).most_common(1):
        if count > 1:
            raise series.error(f"{count} columns are named {quoted(name)}: give each a name of its own")
    for row, column in np.argwhere(np.isinf(series.values))[:1]:
        raise series.error(f"{quoted(series.names[row])} is infinite on {series.dates[column]}: correct or delete it")
    return series


def _plain_frame(source: Any, argument: str) -> object:
    """A pandas object with plain headers and dates; anything else as it came."""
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
    dates, days = np.unique(read_dates(sheet, date).to_numpy(), return_inverse=True)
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
    else:
        labels = sheet.symbols(strategy)
        names = sorted(labels.unique())
        require_room(len(names), len(dates))
        rows = labels.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
        _refuse_repeats(sheet, date, rows * len(dates) + days)
        values = np.full((len(names), len(dates)), np.nan)
        value = _value_column(sheet, [position for position in others if position != strategy])
        values[rows, days] = read_numbers(sheet, [value])[0].to_numpy()
    sheet.forget_cells()
    return Series(sheet.name, dates, names, values)


def _date_column(sheet: Sheet) -> int:
    date = sheet.find("date", *DATE_NAMES)
    if date is None:
        date = next((position for position, column in enumerate(sheet.columns) if holds_dates(column)), None)
    if date is None:
        raise sheet.error("there is no column of dates: add one, or name it, as in --columns date=1")
    return date


def _holds_row_labels(column: pl.Series) -> bool:
    return column.cast(pl.String).cast(pl.UInt32, strict=False).null_count() == 0


def _strategy_column(sheet: Sheet, others: list[int], *, dates_repeat: bool) -> int | None:
    """None in a wide table, where a column of numbers may well be headed `strategy`."""
    named = sheet.find("strategy", *_STRATEGY_HEADERS)
    if "strategy" in sheet.roles or (named is not None and (dates_repeat or _holds_text(sheet.columns[named]))):
        return named
    texts = [position for position in others if dates_repeat and len(others) == 2]
    texts = [position for position in texts if _holds_text(sheet.columns[position])]
    return texts[0] if len(texts) == 1 else None


def _holds_text(column: pl.Series) -> bool:
    return column.dtype == pl.String and not (is_number(column) | is_missing(column)).any()


def _series_columns(sheet: Sheet, others: list[int]) -> list[int]:
    """All of them, unless the sheet is one asset's bars, as a benchmark's often is."""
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
    """A table with one series is named for its file."""
    dates = np.unique(np.concatenate([part.dates for _, part in parts]))
    names = [stem if len(part.names) == 1 else f"{stem}: {name}" for stem, part in parts for name in part.names]
    require_room(len(names), len(dates))
    values = np.full((len(names), len(dates)), np.nan)
    first = 0
    for _, part in parts:
        values[first : first + len(part.names), dates.searchsorted(part.dates)] = part.values
        first += len(part.names)
    return Series(label, dates, names, values)


MEANINGS = {
    "returns": "returns",
    "percent": "returns in percent",
    "equity": "equity curves",
    "cumulative": "cumulative returns",
}
CURVES = ("equity", "cumulative")
# A typical return is far below this, and a typical price above it.
_MIN_PRICE = 0.5
# Returns that are more volatile than this, in a year, are likelier to be percentages.
MAX_VOLATILITY = 1.0


class _Look(NamedTuple):
    """How a series that moves looks."""

    name: str
    least: float
    is_priced: bool  # It is never negative, and starts too high for a return.
    is_large: bool  # It is never negative, and is typically too large for a return.
    wanders: bool  # Each value is near the last, as on a curve.
    surely_wanders: bool  # So much so that chance would not do it to one column of thousands.
    jumps: bool  # Each value is unrelated to the last, as returns are.
    size: float  # The root mean square of its values that are not 0.


def unit_of(series: Series, stated: str | None, option: str) -> str:
    """A key of `MEANINGS`. `option` is the one that states it."""
    if stated in CURVES:
        return stated
    looks = [look for name, values in zip(series.names, series.values, strict=True) if (look := _look(name, values))]
    if not looks:
        return stated or "returns"
    priced = [look for look in looks if look.is_priced]
    if priced and _most([look.jumps for look in priced]) and stated is None:
        raise series.error(
            f"{quoted(priced[0].name)} is always positive, but does not move as a curve does: if it is 1 + the return, "
            f"subtract 1; otherwise pass {option} equity or {option} percent"
        )
    if len(priced) == len(looks) and stated is None:
        return "equity"
    suspects = priced or [look for look in looks if look.is_large and stated]
    # Cash, in percent, is always positive too.
    if suspects and (stated != "percent" or _most([look.is_large and look.wanders for look in looks])):
        raise series.error(
            f"{quoted(suspects[0].name)} looks like prices or equity, not returns: pass {option} equity if all the "
            "columns are, or else leave it out with --columns ignore=NAME"
        )
    if stated is None:
        _refuse_doubtful_returns(series, looks, option)
    return stated or "returns"


def _look(name: str, values: Floats) -> _Look | None:
    known = values[~np.isnan(values)]
    moved = known[known != 0]
    if len(moved) < MIN_PERIODS or (variance := known.var()) <= NO_MOVEMENT**2:
        return None
    # Von Neumann's ratio is about 2 for independent values. For a random walk, 99% are under 40/n.
    ratio = float(np.mean(np.diff(known) ** 2) / variance)
    walk = max(0.05, 40 / len(known))
    return _Look(
        name,
        least=float(known.min()),
        is_priced=bool(known.min() >= 0 and known[0] > _MIN_PRICE),
        is_large=bool(known.min() >= 0 and np.median(moved) > _MIN_PRICE),
        wanders=ratio < min(1.0, walk),
        surely_wanders=ratio < min(0.25, walk),
        jumps=ratio > 1.0,
        size=math.sqrt(np.mean(moved * moved)),
    )


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _refuse_doubtful_returns(series: Series, looks: list[_Look], option: str) -> None:
    max_wander = _most([look.wanders for look in looks])
    for look in looks:
        if look.surely_wanders or (max_wander and look.wanders):
            raise series.error(
                f"{quoted(look.name)} moves as a curve does, but starts too low for equity: if all the columns are "
                f"alike, pass {option} cumulative (0.5 is a gain of 50%), {option} equity or {option} returns; to "
                "profits in money, first add the starting capital"
            )
    ways_out = f"pass {option} percent if 1.5 means 1.5%, or {option} returns if it means 150%"
    worst = min(looks, key=lambda look: look.least)
    if worst.least < -1:
        raise series.error(f"{quoted(worst.name)} has a return of {worst.least:g}, which loses everything: {ways_out}")
    volatility = np.median([look.size for look in looks]) * math.sqrt(periods_a_year(series.dates))
    if volatility > MAX_VOLATILITY:
        raise series.error(f"as fractions, the returns would have a volatility of {volatility:.0%} a year: {ways_out}")


def convert_to_returns(series: Series, unit: str) -> None:
    """In place, since a table may be large. A curve has no return on its first date, or where it has no value."""
    for name, values in zip(series.names, series.values, strict=True):
        if unit == "percent":
            values /= 100
        elif unit in CURVES:
            known = np.flatnonzero(~np.isnan(values))
            levels = values[known] + (unit == "cumulative")
            for day in known[levels < 0][:1]:
                raise series.error(
                    f"{quoted(name)} is {values[day]:g} on {series.dates[day]}, but {MEANINGS[unit]} cannot fall so "
                    "low: to profits in money, first add the starting capital"
                )
            values[:] = np.nan
            # Before it is funded and after it is ruined, a curve is at 0.
            is_funded = levels[:-1] > 0
            values[known[1:][is_funded]] = levels[1:][is_funded] / levels[:-1][is_funded] - 1
