"""A user's table of what is held, or of today's prices, is read here as one number for each of a panel's symbols."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import quoted
from gate_runner.ingest.layouts import SYMBOL_NAMES
from gate_runner.ingest.numbers import read_numbers
from gate_runner.ingest.sheet import ReadOptions, Sheet, bare_symbol, header_key, listing
from gate_runner.ingest.sources import read_sheet

_SYMBOLS = (*SYMBOL_NAMES, "financialinstrument", "security", "code")
_SHARES = ("shares", "quantity", "qty", "units", "position", "sharesheld", "holding", "holdings")
_PRICES = ("close", "price", "last", "lastprice")
_SIDES = {"long": 1, "l": 1, "buy": 1, "short": -1, "s": -1, "sell": -1}
# Brokers list these among the positions. The capital already includes them.
_NO_ASSET = ("", "cash", "cashcashinvestments", "total", "totals", "accounttotal", "grandtotal", "pendingactivity")


def read_holdings(source: object, symbols: tuple[str, ...], reading: ReadOptions) -> Floats:
    """Return the shares that are held of each of the `symbols`. A short is negative, and a symbol's lots are summed."""
    sheet, names, shares = _read(source, "holdings", "shares", _SHARES, reading)
    side = sheet.find("side", "side", "longshort", "direction")
    sides = None if side is None else sheet.text(side).to_list()
    held, unknown = np.zeros(len(symbols)), []
    for row, (name, asset) in enumerate(zip(names, _assets(names, symbols), strict=True)):
        if asset is None and bare_symbol(name) in _NO_ASSET:
            if not name and shares[row] and not _is_summary(sheet, row):
                raise sheet.error("the symbol is missing", row)
            continue
        if (count := shares[row]) is None or not np.isfinite(count):
            raise sheet.error(f"{quoted(name)} has no number of shares: give one, or delete the row", row)
        if asset is None:
            unknown += [name] * (count != 0)
            continue
        if sides is not None and count:
            sign = _SIDES.get(header_key(sides[row] or ""))
            if sign is None or (sign > 0 > count):
                raise sheet.error(f"the side of {quoted(name)} must be long or short, and agree with its shares", row)
            count = sign * abs(count)
        held[asset] += count
    if unknown:
        raise sheet.error(
            f"the project has no prices for {listing(unknown)}: spell each symbol as the project does, and leave out "
            "what this strategy does not manage"
        )
    return held


def read_last_prices(source: object, symbols: tuple[str, ...], reading: ReadOptions) -> Floats:
    """Return the price of each of the `symbols`, or NaN where the table has none."""
    sheet, names, values = _read(source, "prices", "close", _PRICES, replace(reading, columns=None))
    prices = np.full(len(symbols), np.nan)
    for row, (asset, value) in enumerate(zip(_assets(names, symbols), values, strict=True)):
        if asset is not None and value is not None:
            if not 0 < value < np.inf or abs(prices[asset] - value) > 0:
                raise sheet.error(f"{quoted(names[row])} must have one price, which is above 0", row)
            prices[asset] = value
    return prices


def _read(
    source: object, argument: str, role: str, headers: tuple[str, ...], reading: ReadOptions
) -> tuple[Sheet, list[str], list[float | None]]:
    """Return a table, its symbols, and the numbers of the column that plays the `role`."""
    sheet = read_sheet(source, argument, reading, (*_SYMBOLS, *headers)).with_roles(("symbol", role, "side"))
    symbol = sheet.find("symbol", *_SYMBOLS)
    if symbol is None and not sheet.headers[0]:
        symbol = 0  # pandas leaves its index unnamed.
    found = [at for at, key in enumerate(sheet.free_keys()) if key in headers]
    found = [sheet.roles[role]] if role in sheet.roles else found
    if symbol is None or len(found) != 1:
        raise sheet.error(
            f"it needs a column of symbols and just one of {role}, but has {quoted(sheet.headers, 120)}: head them "
            f"symbol and {role}" + (", or name them as in --columns symbol=Name,shares=Amount" * (role == "shares"))
        )
    day = sheet.find("date", "date", "asof", "asofdate", "reportdate")
    if day is not None and sheet.columns[day].drop_nulls().n_unique() > 1:
        raise sheet.error(
            f"{quoted(sheet.headers[day])} has several dates: keep the rows of the last or, if these are the dates on "
            "which lots were bought, delete that column"
        )
    return sheet, sheet.text(symbol).fill_null("").to_list(), read_numbers(sheet, found)[0].to_list()


def _assets(names: list[str], symbols: tuple[str, ...]) -> list[int | None]:
    """Return each name's place among the `symbols`. Case and punctuation may differ, if only one symbol then fits."""
    exact = {symbol: place for place, symbol in enumerate(symbols)}
    alike = defaultdict(list)
    for place, symbol in enumerate(symbols):
        alike[bare_symbol(symbol)].append(place)
    loose = {bare: places[0] for bare, places in alike.items() if len(places) == 1 and bare not in _NO_ASSET}
    return [exact.get(name, loose.get(bare_symbol(name))) for name in names]


def _is_summary(sheet: Sheet, row: int) -> bool:
    """Return whether another cell calls this `row` cash or a total."""
    return any(bare_symbol(str(column[row])) in _NO_ASSET[1:] for column in sheet.columns)
