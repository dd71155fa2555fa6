"""This module recognises a sheet's layout, and brings it to one long form. Nothing here assumes that the numbers are
prices.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from more_itertools import flatten

from gate_runner._runtime.threads import in_order
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.dates import holds_dates, holds_times, read_times, until_end
from gate_runner.ingest.numbers import is_number, read_numbers, read_stacked_numbers
from gate_runner.ingest.sheet import MAX_CELLS, ROW, Sheet, header_key

DATE_NAMES = ("date", "datetime", "timestamp", "tradedate", "timeperiod", "dlycaldt", "mthcaldt")
# CRSP's `permno` comes before its tickers, which change and are used again.
SYMBOL_NAMES = ("symbol", "permno", "ticker", "tickersymbol", "instrument", "asset", "pair", "tscode")
# The column of times of day, where a sheet has more than one.
TIME = "time of day"
_LONGEST_SYMBOL = 64
_GAP = re.compile(r"[ _.:|/-]+")

Layout = Literal["long", "wide", "one symbol"]


@dataclass(frozen=True)
class Quantity:
    """A quantity says what a table's numbers are, such as closes or returns."""

    name: str  # Their column in the long form, and their role in `columns`.
    headers: tuple[str, ...]  # The `header_key`s that mark them in a long table.
    symbol_headers: tuple[str, ...] = SYMBOL_NAMES
    further_roles: tuple[str, ...] = ()

    def find(self, sheet: Sheet) -> int | None:
        return sheet.find(self.name, *self.headers)

    def field_of(self, words: str) -> str | None:
        """Return the field that these words of a header name, such as Close in Close_AAPL, or None if
        they name none.
        """
        return None

    def could_be(self, column: pl.Series) -> bool:
        """Return whether a column could hold this quantity, for a symbol of its own."""
        return column.dtype.is_numeric() or (column.dtype == pl.String and bool(is_number(column.head(100)).any()))

    def read(self, sheet: Sheet, position: int, keys: set[int]) -> dict[str, pl.Series]:
        """Return a long table's columns beside its `keys`, which are the positions of its date, time and symbol."""
        return {self.name: read_numbers(sheet, [position])[0]}

    def read_wide(self, sheet: Sheet, positions: list[int]) -> pl.Series:
        """Return a wide table's columns, one after another."""
        return read_stacked_numbers(sheet, positions)


def long_form(sheet: Sheet, quantity: Quantity) -> tuple[pl.DataFrame, Layout, Sheet] | None:
    """Return a frame of `ROW`, `date`, maybe `TIME`, `symbol` and the quantity's columns, with the layout and the sheet
    whose rows `ROW` counts.

    `symbol` is an enum of all, sorted. The result is None where no row is before `ReadOptions.before`.
    """
    date = sheet.find("date", *DATE_NAMES)
    if date is None:
        date = _first_of_dates(sheet)
    symbol = sheet.find("symbol", *quantity.symbol_headers)
    value = quantity.find(sheet)
    if symbol is not None and value is None:
        raise sheet.error(
            f"there is a symbol column but no {quantity.name} column, among {quoted(sheet.headers, 120)}: "
            f"name it, as in --columns {quantity.name}={len(sheet.headers)}"
        )
    sheet, dates = until_end(sheet, date)
    if dates.is_empty():
        return None
    time = next((position for position, column in enumerate(sheet.columns) if holds_times(column)), date)
    frame = pl.DataFrame({"date": dates}).with_row_index(ROW)
    if (times := read_times(sheet.columns[time])) is not None:
        frame = frame.with_columns(times.alias(TIME))
    keys = {date, time}
    if value is None:
        return _from_wide(sheet, frame, keys, quantity), "wide", sheet
    if symbol is None:
        _require_one_symbol(sheet, frame, keys | {value})
        _refuse_other_symbols(sheet, quantity, value, keys)
        frame = frame.with_columns(symbol=pl.lit(sheet.stem, _symbol_enum(sheet, [sheet.stem])))
        return frame.with_columns(**quantity.read(sheet, value, keys)), "one symbol", sheet
    symbols = sheet.symbols(symbol)
    kind = _symbol_enum(sheet, _distinct(symbols))
    frame = frame.with_columns(symbol=symbols if symbols.dtype == kind else symbols.cast(pl.String).cast(kind))
    return frame.with_columns(**quantity.read(sheet, value, keys | {symbol})), "long", sheet


def stacked(sheet: Sheet, quantity: Quantity) -> Sheet:
    """Turn a sheet with a row of symbols and a row of fields above its columns, in either order, into a long sheet."""
    date = _first_of_dates(sheet)
    has_symbol_column = any(key in quantity.symbol_headers for at, key in enumerate(sheet.free_keys()) if at != date)
    if sheet.upper_headers is None and not has_symbol_column and set(dict(sheet.reading.chosen_columns())) <= {"date"}:
        sheet = _with_headers_split(sheet, quantity, date)
    if sheet.upper_headers is None or has_symbol_column:
        return sheet
    positions = [at for at, column in enumerate(sheet.columns) if at != date and (sheet.headers[at] or column.count())]
    chosen = [header_key(str(column)) for role, column in sheet.reading.chosen_columns() if role == quantity.name]
    levels = [[level[position] for position in positions] for level in (sheet.upper_headers, sheet.headers)]
    marked = [sum(header_key(label) in (chosen or quantity.headers) for label in level) for level in levels]
    if not any(marked) and not chosen and any(len(set(level)) == len(level) for level in levels):
        # Neither row holds fields, as with sectors above tickers, so each pair is one symbol.
        pairs = zip(sheet.upper_headers, sheet.headers, strict=True)
        headers = [str(pair) if at in positions else "" for at, pair in enumerate(pairs)]
        return replace(sheet, headers=headers, upper_headers=None)
    if marked[0] == marked[1]:
        raise sheet.error(
            f"there are two rows of headers, and it is unclear which marks the {quantity.name}: "
            f"keep one row, of symbols, or pass --columns {quantity.name}=HEADER"
        )
    fields, symbols = levels if marked[0] > marked[1] else reversed(levels)
    _require_distinct(sheet, [f"{field} {symbol}" for field, symbol in zip(fields, symbols, strict=True)])
    places = {field: str(place) for place, field in enumerate(dict.fromkeys(fields))}
    by_symbol: dict[str, dict[str, pl.Series]] = {symbol: {} for symbol in symbols}
    for position, field, symbol in zip(positions, fields, symbols, strict=True):
        by_symbol[symbol][places[field]] = sheet.columns[position]
    keys = {ROW: sheet.numbering, "date": sheet.columns[date]}
    parts = [pl.DataFrame(keys | own).with_columns(symbol=pl.lit(name or None)) for name, own in by_symbol.items()]
    long = pl.concat(parts, how="diagonal_relaxed", rechunk=True)
    sheet.forget_cells()
    columns = long.select("date", "symbol", *places.values()).get_columns()
    return replace(sheet, headers=["date", "symbol", *places], upper_headers=None, columns=columns, numbering=long[ROW])


def _with_headers_split(sheet: Sheet, quantity: Quantity, date: int) -> Sheet:
    """Split headers that join a field and a symbol, as in Close_A, Adj Close_A or A.Volume, into two rows again."""
    positions = [at for at, header in enumerate(sheet.headers) if header and at != date]
    if any(quantity.field_of(sheet.headers[at]) for at in positions):
        return sheet
    for field_is_first in (True, False):
        pairs = {at: _split(sheet.headers[at], quantity, field_is_first) for at in positions}
        found = {at: pair for at, pair in pairs.items() if pair}
        fields = {field for field, _ in found.values()}
        # With a single field, the headers serve as symbols.
        if len(found) == len(pairs) and len(fields) > 1 and not fields.isdisjoint(quantity.headers):
            upper, lower = zip(*(found.get(at, ("", "")) for at in range(len(sheet.headers))), strict=True)
            return replace(sheet, upper_headers=list(upper), headers=list(lower))
    return sheet


def _split(header: str, quantity: Quantity, field_is_first: bool) -> tuple[str, str] | None:
    """Return the longest field at one end of a header, and the symbol that is left."""
    cuts = [(header[: gap.start()], header[gap.end() :]) for gap in _GAP.finditer(header)]
    for words, symbol in reversed(cuts) if field_is_first else (cut[::-1] for cut in cuts):
        if symbol and (field := quantity.field_of(words)):
            return field, symbol
    return None


def _distinct(symbols: pl.Series) -> list[str]:
    if not isinstance(symbols.dtype, pl.Enum):
        return symbols.unique().to_list()
    is_used = np.zeros(len(symbols.dtype.categories), np.bool_)
    is_used[symbols.to_physical().to_numpy()] = True
    return symbols.dtype.categories.filter(is_used).to_list()


def _first_of_dates(sheet: Sheet) -> int:
    return next((position for position, column in enumerate(sheet.columns) if holds_dates(column)), 0)


def _require_one_symbol(sheet: Sheet, frame: pl.DataFrame, used: set[int]) -> None:
    """Refuse a sheet that holds several symbols after all. Dates repeat where a symbol column went unrecognised. It is
    the first column that tells the rows apart.
    """
    moments = frame.drop(ROW)
    distinct = moments.n_unique()
    if distinct == frame.height:
        return
    for position, column in enumerate(sheet.columns):
        could_name = position not in used and not column.dtype.is_nested() and column.n_unique() < frame.height / 10
        if could_name and moments.with_columns(symbol=column).n_unique() > (distinct + frame.height) / 2:
            raise sheet.error(
                f"dates repeat, and there is no symbol column: if it is {quoted(sheet.headers[position])}, "
                f"pass --columns symbol={position + 1}"
            )


def _refuse_other_symbols(sheet: Sheet, quantity: Quantity, value: int, keys: set[int]) -> None:
    """Refuse a sheet that could be either one symbol's or wide. A symbol may be spelled as a field is, and would make a
    wide table pass for one symbol's.
    """
    free = sheet.free_keys()
    others = [at for at, key in enumerate(free) if key and at not in keys and key not in quantity.headers]
    is_explained = quantity.name in sheet.roles or any(
        free[at] in quantity.further_roles or quantity.field_of(free[at]) for at in others
    )
    if others and not is_explained and all(quantity.could_be(sheet.columns[at]) for at in others):
        raise sheet.error(
            f"{quoted(sheet.headers[value])} heads a column, so this may be one symbol's table: if it is, pass "
            f"--columns {quantity.name}={value + 1}, and if each column is a symbol, rename that one"
        )


def _from_wide(sheet: Sheet, frame: pl.DataFrame, keys: set[int], quantity: Quantity) -> pl.DataFrame:
    name = quantity.name
    if unused := set(sheet.roles) - {"date"}:
        raise sheet.error(f"columns gives {min(unused)} but no {name}: add it, as in {name}={len(sheet.headers)}")
    positions = [position for position, header in enumerate(sheet.headers) if header and position not in keys]
    for position, (header, column) in enumerate(zip(sheet.headers, sheet.columns, strict=True)):
        # An unnamed column before the dates is a frame's row labels.
        if (
            not header
            and position > max(keys)
            and column.count()
            and (sheet.delimiter or not column.dtype.is_integer())
        ):
            raise sheet.error(
                f"column {position + 1} has no header: head it with its symbol, or pass --columns ignore={position + 1}"
            )
    symbols = [sheet.headers[position] for position in positions]
    rows = frame.height
    if not symbols:
        raise sheet.error(f"there are no numbers: give date, symbol and {name} columns, or a column for each symbol")
    require_cells(sheet.name, rows, len(symbols))
    _require_distinct(sheet, symbols)
    names = pl.Series("symbol", symbols, _symbol_enum(sheet, symbols))

    def keys_for_each_symbol() -> list[pl.Series]:
        # NumPy repeats a column several times faster than Polars does.
        tiled = [_from_physical(np.tile(key.to_physical().to_numpy(), len(symbols)), key) for key in frame]
        return [*tiled, _from_physical(names.to_physical().to_numpy().repeat(rows), names)]

    def values() -> list[pl.Series]:
        return [quantity.read_wide(sheet, positions).alias(name)]

    return pl.DataFrame([*flatten(in_order([keys_for_each_symbol, values]))])


def _from_physical(numbers: np.ndarray, like: pl.Series) -> pl.Series:
    """Return the column that these `numbers` stand for, with the name and the type of `like`. NaN is null."""
    column = pl.Series(like.name, numbers, nan_to_null=True).cast(like.to_physical().dtype)
    return column.cat.to(like.dtype) if isinstance(like.dtype, pl.Enum) else column.cast(like.dtype)


def require_cells(name: str, dates: int, symbols: int) -> None:
    if dates * symbols > MAX_CELLS:
        raise GateRunnerError(
            f"{name}: {dates:,} dates × {symbols:,} symbols are past the limit of {MAX_CELLS:,} values"
        )


def _require_distinct(sheet: Sheet, headers: list[str]) -> None:
    for repeated, count in Counter(headers).most_common(1):
        if count > 1:
            raise sheet.error(f"{count} columns are named {quoted(repeated)}: keep one")


def _symbol_enum(sheet: Sheet, symbols: list[str]) -> pl.Enum:
    for symbol in symbols:
        if len(symbol) > _LONGEST_SYMBOL or not symbol.replace("\u00a0", " ").isprintable():
            raise sheet.error(f"the symbol {quoted(symbol)} must be at most {_LONGEST_SYMBOL} printable characters")
    return pl.Enum(sorted(symbols))
