"""Recognising a long or a wide panel, and bringing it to one long form."""

import re
from collections import Counter

import numpy as np
import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.user.dates import looks_like_date, read_dates
from gate_runner.markets.user.fields import read_field, read_fields
from gate_runner.markets.user.numbers import decimal_shown, read_numbers
from gate_runner.markets.user.sheet import MOST_CELLS, ROW, Sheet, header_key

DATE_NAMES = ("date", "datetime", "timestamp", "tradedate", "timeperiod")
SYMBOL_NAMES = ("symbol", "ticker", "tickersymbol", "instrument", "asset", "pair")
_CLOSE_NAMES = ("close", "closeprice", "closingprice", "closelast", "price")
_ADJUSTED_NAMES = (
    *(f"{mark}{name}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    *(f"{name}{mark}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    "adjusted",
)
_BAR_NAMES = {name: (name, f"{name}price") for name in ("open", "high", "low")} | {"volume": ("volume", "vol")}
_FIELD_WORDS = r"open|high|low|close|last|volume|eröffnung|hoch|tief|schluss|schlusskurs|volumen"
_ONE_COLUMN_EACH = (
    'use one header row, and either one column of closes for each symbol (in pandas, frame["Close"]) '
    "or date, symbol and close columns (frame.stack())"
)
_LONGEST_SYMBOL = 64
_ADJUSTED = "adjusted close"


def long_form(sheet: Sheet, date_order: str | None, decimal: str | None, *, all_columns: bool) -> pl.DataFrame:
    """`ROW, date, symbol, close`, and `high, low` or `volume` where they serve. `symbol` is an enum of all, sorted.

    With `all_columns`, a long panel's other columns follow, as fields.
    """
    date = sheet.find(*DATE_NAMES)
    if date is None:
        date = next((position for position, column in enumerate(sheet.columns) if _holds_dates(column)), 0)
    symbol, close, adjusted = (sheet.find(*names) for names in (SYMBOL_NAMES, _CLOSE_NAMES, _ADJUSTED_NAMES))
    has_close = close is not None or adjusted is not None
    if symbol is None and has_close:
        raise sheet.error("there is a close column but no symbol column: add one, or head each column with its symbol")
    if symbol is not None and not has_close:
        raise sheet.error(f"there is a symbol column but no close column, among {quoted(sheet.headers, 120)}")
    dates = read_dates(sheet, date, date_order)
    if symbol is None:
        return _from_wide(sheet, date, dates, decimal)

    symbols = sheet.symbols(symbol)
    positions = {"close": close, _ADJUSTED: adjusted} | _spread_columns(sheet)
    present = {name: position for name, position in positions.items() if position is not None}
    numbers = dict(zip(present, read_numbers(sheet, list(present.values()), decimal), strict=True))
    names = _symbol_enum(sheet, symbols.unique().to_list())
    panel = pl.DataFrame({"date": dates, "symbol": symbols.cast(names), **numbers}).with_row_index(ROW)
    if "volume" in numbers and not (numbers["volume"] != 0).any():
        sheet.tell("every volume is 0, so the column is ignored")
        panel = panel.drop("volume")
    if all_columns:
        mark = decimal_shown(sheet, next(iter(present.values()))) or decimal
        panel = panel.with_columns(**_other_columns(sheet, {date, symbol, *present.values()}, mark))
    if adjusted is None:
        return panel
    if close is not None:
        sheet.tell(f"{quoted(sheet.headers[adjusted])} is used in place of {quoted(sheet.headers[close])}")
        # The day's range keeps its size relative to the close.
        panel = panel.with_columns(pl.col("^(open|high|low)$") * (pl.col(_ADJUSTED) / pl.col("close"))).drop("close")
    return panel.rename({_ADJUSTED: "close"})


def _other_columns(sheet: Sheet, used: set[int], decimal: str | None) -> dict[str, pl.Series]:
    keys = [header_key(header) for header in sheet.headers]
    columns: dict[str, pl.Series] = {}
    for name, spellings in _BAR_NAMES.items():
        position = next((keys.index(spelling) for spelling in spellings if spelling in keys), None)
        if position is not None and position not in used:
            values = read_field(sheet, position, decimal)
            if values is None or values.dtype == pl.Float64:
                used = used | {position}
                columns |= {} if values is None else {name: values}
    others = [position for position in range(len(keys)) if position not in used]
    return columns | read_fields(sheet, others, decimal, taken=())


def _holds_dates(column: pl.Series) -> bool:
    return column.dtype.is_temporal() or (column.dtype == pl.String and looks_like_date(column[0] or ""))


def _spread_columns(sheet: Sheet) -> dict[str, int]:
    found = {name: sheet.find(*_BAR_NAMES[name]) for name in ("high", "low", "volume")}
    filled = {name: at for name, at in found.items() if at is not None and sheet.columns[at].count()}
    if "high" in filled and "low" in filled:
        return {"high": filled["high"], "low": filled["low"]}
    for name in {"high", "low"} & set(filled):
        sheet.tell(f"a spread needs both high and low, so {name} alone gives none")
        del filled[name]
    return filled


def _from_wide(sheet: Sheet, date: int, dates: pl.Series, decimal: str | None) -> pl.DataFrame:
    positions = [position for position, header in enumerate(sheet.headers) if header and position != date]
    for position, (header, column) in enumerate(zip(sheet.headers, sheet.columns, strict=True)):
        # An unnamed column before the dates is a frame's row labels.
        if not header and position > date and column.count() and (sheet.delimiter or not column.dtype.is_integer()):
            raise sheet.error(f"column {position + 1} has no header: {_ONE_COLUMN_EACH}")
    symbols = [sheet.headers[position] for position in positions]
    rows = len(dates)
    if not symbols:
        raise sheet.error("there are no prices: give date, symbol and close columns, or a column for each symbol")
    if rows * len(symbols) > MOST_CELLS:
        raise sheet.error(f"{rows:,} dates × {len(symbols):,} symbols are past the limit of {MOST_CELLS:,} prices")
    # LOW and OPEN are tickers too, so it takes many such headers to show that the columns are not all closes.
    fields = [set(re.findall(rf"(?<![^\W_])(?:{_FIELD_WORDS})(?![^\W_])", symbol.casefold())) for symbol in symbols]
    if 2 * sum(map(bool, fields)) >= len(symbols) and set().union(*fields) not in (
        {"close"},
        {"last"},
        {"low"},
        {"open"},
    ):
        raise sheet.error(f"the columns {quoted(symbols, 80)} are price fields, not symbols: {_ONE_COLUMN_EACH}")
    repeated, count = Counter(symbols).most_common(1)[0]
    if count > 1:
        raise sheet.error(f"{count} columns are named {quoted(repeated)}: keep one")
    source_rows = np.tile(np.arange(rows, dtype=np.uint32), len(symbols))
    return pl.DataFrame(
        {
            ROW: source_rows,
            "date": dates.gather(source_rows),
            "symbol": pl.Series(symbols, dtype=_symbol_enum(sheet, symbols)).gather(
                np.arange(len(symbols)).repeat(rows)
            ),
            "close": pl.concat(read_numbers(sheet, positions, decimal), rechunk=True),
        }
    )


def _symbol_enum(sheet: Sheet, symbols: list[str]) -> pl.Enum:
    for symbol in symbols:
        if len(symbol) > _LONGEST_SYMBOL or not symbol.replace("\u00a0", " ").isprintable():
            raise sheet.error(f"the symbol {quoted(symbol)} must be at most {_LONGEST_SYMBOL} printable characters")
    return pl.Enum(sorted(symbols))
