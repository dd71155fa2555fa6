"""This module decides which of a user's columns is the close, which give the spread, and which are further fields."""

import re
from dataclasses import dataclass

import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.actions import (
    ACTION_NAMES,
    ADJUSTED_CLOSE,
    BASIS,
    DELISTING,
    FACTOR,
    FURTHER_SHARES,
    PREVIOUS,
    SPLIT_FACTOR,
    Basis,
    action_column,
    read_action_columns,
)
from gate_runner.ingest.features import read_field, read_fields
from gate_runner.ingest.layouts import SYMBOL_NAMES, Quantity
from gate_runner.ingest.numbers import decimal_shown, read_numbers
from gate_runner.ingest.sheet import AS_TRADED, Sheet, header_key, listing
from gate_runner.ingest.vendors import (
    CRSP_CLOSES,
    CRSP_DELISTING_COLUMNS,
    CRSP_RETURNS,
    DIVISORS,
    MULTIPLIERS,
    shares_in_a_lot,
    tells_of_later_splits,
    without_crsp_codes,
    without_markers,
)

_CLOSE_NAMES = ("close", "closeprice", "closingprice", "closelast", "price", *CRSP_CLOSES)
_ADJUSTED_NAMES = (
    *(f"{mark}{name}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    *(f"{name}{mark}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    *("adjusted", "adjustmentclose", "closehfq", "closeqfq"),
)
_TRADED_NAMES = ("closeunadj", "closeunadjusted", "unadjclose", "rawclose", "closeraw", "unadjustedclose")
_PRICE_NAMES = {
    name: (name, f"{name}price", crsps, f"dly{name}")
    for name, crsps in {"open": "openprc", "high": "askhi", "low": "bidlo"}.items()
}
_TRADED = "traded close"
_SPREAD_NAMES = ("spreadbps", "spreadbp")
_BAR_NAMES = _PRICE_NAMES | {"volume": ("volume", "vol", "dlyvol", "mthvol")}
_FIELD_NAMES = {
    *_CLOSE_NAMES,
    *_ADJUSTED_NAMES,
    *_SPREAD_NAMES,
    *(name for names in (*_BAR_NAMES.values(), *ACTION_NAMES.values()) for name in names),
    *(f"adj{name}" for name in _BAR_NAMES),
    *MULTIPLIERS,
    *("bid", "ask", "capitalgains"),
}
_KNOWN_LATER = {*_ADJUSTED_NAMES, *CRSP_DELISTING_COLUMNS}
# Once prices are adjusted, these could only be misread or applied twice.
_APPLIED = {*FURTHER_SHARES, "facshr", "preclose"}


@dataclass(frozen=True)
class Bars(Quantity):
    """Bars are `close`, `high`, `low`, `volume` and whatever tells of actions. With `all_columns`, the other columns
    follow.
    """

    name: str = "close"
    headers: tuple[str, ...] = (*_CLOSE_NAMES, *_ADJUSTED_NAMES)
    further_roles: tuple[str, ...] = ("adjusted", *_BAR_NAMES, *ACTION_NAMES, "spread_bps")
    all_columns: bool = False

    def find(self, sheet: Sheet) -> int | None:
        close = sheet.find("close", *_CLOSE_NAMES)
        return _adjusted_column(sheet) if close is None else close

    def field_of(self, words: str) -> str | None:
        key = re.sub(r"[\W_]", "", words.casefold())
        return key if key in _FIELD_NAMES else None

    def could_be(self, column: pl.Series) -> bool:
        return super().could_be(column) and not (column.cast(pl.Float64, strict=False) <= 0).any()

    def read_wide(self, sheet: Sheet, positions: list[int]) -> pl.Series:
        return without_markers(super().read_wide(sheet, positions))

    def read(self, sheet: Sheet, position: int, keys: set[int]) -> dict[str, pl.Series]:
        closes = _close_columns(sheet, position)
        is_adjusted = closes["close"] == _adjusted_column(sheet)
        bars = {name: _bar_column(sheet, name, is_adjusted=is_adjusted) for name in _BAR_NAMES}
        positions = closes | _spread_columns(sheet, bars)
        columns = dict(zip(positions, read_numbers(sheet, list(positions.values())), strict=True))
        decimal = decimal_shown(sheet, position)
        used = keys | set(positions.values())
        for name, at in bars.items():
            # Volumes show halts, even where they give no spread.
            if at is not None and at not in used and (self.all_columns or name == "volume"):
                used.add(at)
                if (values := read_field(sheet, at, decimal, may_be_text=False)) is not None:
                    columns[name] = values
        columns = {name: without_markers(values) for name, values in columns.items()}
        if "volume" in positions and not (columns["volume"] != 0).any():
            sheet.tell("every volume is 0, so the column is ignored")
            del columns["volume"]
        actions, basis = read_action_columns(sheet, decimal, is_panel=True)
        columns |= actions | _given_spreads(sheet, decimal)
        basis |= _stated_basis(sheet, is_adjusted=is_adjusted)
        if not sheet.includes:
            volume_key = "" if bars["volume"] is None else header_key(sheet.headers[bars["volume"]])
            if header_key(sheet.headers[closes["close"]]) in CRSP_CLOSES:
                sheet, crsps = _apply_crsp_conventions(sheet, columns, decimal)
                basis |= crsps | (Basis.MONTHLY_VOLUMES_IN_HUNDREDS if volume_key == "vol" else 0)
            if not is_adjusted:
                basis |= _read_factors(sheet, closes, columns, decimal)
            elif Basis.FROM_VENDOR | Basis.LISTS_SPLITS in basis:
                basis |= Basis.ADJUSTED_BY_VENDOR | (Basis.HAS_RAW_VOLUMES if volume_key in _BAR_NAMES["volume"] else 0)
            if volume_key == "vol" and "volume" in columns:
                basis |= _apply_tushare_conventions(sheet, columns, decimal)
        if basis:
            columns[BASIS] = pl.repeat(int(basis), len(sheet.numbering), dtype=pl.UInt16, eager=True)
        return columns | _other_columns(sheet, used, decimal) if self.all_columns else columns


def _adjusted_column(sheet: Sheet) -> int | None:
    """Return the position of the adjusted close, if there is one. A close that the user chose gives way only to an
    adjusted close that they chose too.
    """
    if "close" not in sheet.roles or "adjusted" in sheet.roles:
        return sheet.find("adjusted", *_ADJUSTED_NAMES)
    return sheet.roles["close"] if header_key(sheet.headers[sheet.roles["close"]]) in _ADJUSTED_NAMES else None


def _close_columns(sheet: Sheet, position: int) -> dict[str, int]:
    """Return the positions of the `close` that goes with the day's other prices, and any adjusted or traded close
    beside it.
    """
    adjusted = _adjusted_column(sheet)
    traded = None if sheet.includes else sheet.find(_TRADED, *_TRADED_NAMES)
    if position == adjusted:
        plain = sheet.find("plain close", *_CLOSE_NAMES)
        position = next(at for at in (plain, traded, position) if at is not None)
    beside = {ADJUSTED_CLOSE: adjusted, _TRADED: None if position == adjusted else traded}
    return {"close": position} | {name: at for name, at in beside.items() if at is not None and at != position}


def _bar_column(sheet: Sheet, name: str, *, is_adjusted: bool) -> int | None:
    """Return the position of the open, high, low or volume. Where the only close is an adjusted one, the other prices
    and the volume that were adjusted go with it.
    """
    adjusted = [f"adj{name}", f"adjusted{name}", f"{name}adj"] if is_adjusted and not sheet.includes else []
    return sheet.find(name, *adjusted, *_BAR_NAMES[name])


def _stated_basis(sheet: Sheet, *, is_adjusted: bool) -> Basis:
    basis = Basis.IMPORTED if sheet.includes else Basis(0)
    if AS_TRADED in sheet.includes:
        basis |= Basis.AS_TRADED
    if is_adjusted or "splits" in sheet.includes:
        basis |= Basis.INCLUDES_SPLITS
    if is_adjusted or "dividends" in sheet.includes:
        return basis | Basis.INCLUDES_DIVIDENDS
    is_chosen_over_adjusted = _adjusted_column(sheet) is None and not set(sheet.free_keys()).isdisjoint(_ADJUSTED_NAMES)
    return basis | Basis.EXCLUDES_DIVIDENDS if is_chosen_over_adjusted else basis


def _read_factors(sheet: Sheet, closes: dict[str, int], columns: dict[str, pl.Series], decimal: str | None) -> Basis:
    """Add to the `columns` whatever else tells of actions, and leave their `close` as near to traded as it can be."""
    basis = Basis(0)
    if _TRADED in columns:
        traded = _positive(columns.pop(_TRADED)).fill_null(columns["close"])
        ratio = (traded / columns["close"]).fill_nan(1.0)
        columns.setdefault(ADJUSTED_CLOSE, columns["close"])
        columns |= {name: columns[name] * ratio for name in _PRICE_NAMES if name in columns}
        columns |= {"close": traded} | ({"volume": columns["volume"] / ratio} if "volume" in columns else {})
        # This program's own field of that name may hold closes that a vendor had adjusted.
        basis |= 0 if header_key(sheet.headers[closes[_TRADED]]) == "unadjustedclose" else Basis.AS_TRADED
    if (adjusted := columns.get(ADJUSTED_CLOSE)) is not None:
        header = sheet.headers[closes.get(ADJUSTED_CLOSE, closes["close"])]
        sheet.tell(f"returns follow {quoted(header)}, from each symbol's first close on")
        is_pair = ((columns["close"] > 0) & (adjusted > 0)).fill_null(False)
        columns["close"] = columns["close"].zip_with(is_pair, adjusted)
        return basis | Basis.HAS_FACTOR
    for name, headers in {FACTOR: MULTIPLIERS, SPLIT_FACTOR: DIVISORS, PREVIOUS: ("preclose",)}.items():
        if (at := sheet.find(name, *headers)) is not None:
            columns[name] = _positive(read_numbers(sheet, [at], decimal)[0])
            basis |= {FACTOR: Basis.HAS_FACTOR, SPLIT_FACTOR: Basis.LISTS_SPLITS}.get(name, 0)
    return basis


def _positive(values: pl.Series) -> pl.Series:
    return values.set(~values.is_between(0, float("inf"), "none").fill_null(False), None)


def _apply_crsp_conventions(sheet: Sheet, columns: dict[str, pl.Series], decimal: str | None) -> tuple[Sheet, Basis]:
    """Apply CRSP's conventions to the `columns`, and return the sheet without its codes. A negative price is a quote,
    and 0 is none.
    """
    columns |= {name: _positive(columns[name].abs()) for name in ("close", *_PRICE_NAMES) if name in columns}
    if "volume" in columns:
        columns["volume"] = columns["volume"].replace(-99.0, None)
    for at, key in enumerate(sheet.free_keys()):
        if key.removesuffix("x") in CRSP_RETURNS:
            sheet = without_crsp_codes(sheet, at)
    if (total := sheet.find("total return", *CRSP_RETURNS)) is not None:
        columns[PREVIOUS] = _positive(columns["close"] / (1 + read_numbers(sheet, [total], decimal)[0]))
    symbol = sheet.find("symbol", *SYMBOL_NAMES)
    has_ids = symbol is not None and header_key(sheet.headers[symbol]) == "permno"
    return sheet, Basis.AS_TRADED | Basis.EXCLUDES_DIVIDENDS | (Basis.FROM_CRSP if has_ids else 0)


def _apply_tushare_conventions(sheet: Sheet, columns: dict[str, pl.Series], decimal: str | None) -> Basis:
    """Apply Tushare's conventions to the `columns`, and return their basis. The money traded shows whether the prices
    are as traded, as their headers are the same.
    """
    symbol = sheet.find("symbol", *SYMBOL_NAMES)
    if symbol is None or {"tscode", "preclose"}.isdisjoint(map(header_key, sheet.headers)):
        return Basis(0)
    lots = shares_in_a_lot(sheet.symbols(symbol))
    columns["volume"] *= lots
    if (at := sheet.find("amount")) is None or lots.min() == 1:
        return Basis(0)
    amounts = read_numbers(sheet, [at], decimal)[0]
    close = columns["close"]
    low, high = columns.get("low", 0.8 * close), columns.get("high", 1.25 * close)
    # It comes in thousands, unless the user has converted it.
    for unit in (1000, 1):
        average = _positive(unit * amounts / columns["volume"])
        if (~average.is_between(0.998 * low - 0.01, 1.002 * high + 0.01)).sum() <= 0.01 * average.count():
            return Basis.AS_TRADED if "low" in columns else Basis(0)
    sheet.tell("the prices are not those at which the amounts were traded, so they are read as adjusted")
    columns["volume"] = 1000 * amounts / close
    for name in (FACTOR, PREVIOUS):
        columns.pop(name, None)
    return Basis.INCLUDES_SPLITS | Basis.INCLUDES_DIVIDENDS


def _spread_column(sheet: Sheet) -> int | None:
    """Return the position of the column of spreads. Its header must give its unit, perhaps in brackets."""
    headers = (re.sub(r"[\W_]", "", header.casefold()) for header in sheet.headers)
    return sheet.roles.get("spread_bps", next((at for at, key in enumerate(headers) if key in _SPREAD_NAMES), None))


def _given_spreads(sheet: Sheet, decimal: str | None) -> dict[str, pl.Series]:
    """Return the sheet's column of spreads, or else half the gap between bid and ask, which is what a trade pays."""
    bid, ask = (sheet.find(name, name, f"{name}price") for name in ("bid", "ask"))
    if (position := _spread_column(sheet)) is not None:
        spreads = read_numbers(sheet, [position], decimal)[0]
    elif bid is not None and ask is not None:
        bids, asks = read_numbers(sheet, [bid, ask], decimal)
        # A quote that is crossed or one-sided gives none, so the last spread stands.
        spreads = (10_000 * (asks - bids) / (asks + bids)).set(~((bids > 0) & (asks >= bids)).fill_null(False), None)
        sheet.tell("a trade pays half the gap between bid and ask as its spread")
    else:
        if "spread" in sheet.free_keys():
            sheet.tell("the column spread has no unit, so it is not charged: if it is a cost, head it spread_bps")
        return {}
    return {"spread_bps": spreads} if spreads.count() else {}


def _spread_columns(sheet: Sheet, bars: dict[str, int | None]) -> dict[str, int]:
    filled = {name: at for name, at in bars.items() if name != "open" and at is not None and sheet.columns[at].count()}
    if "high" in filled and "low" in filled:
        return {"high": filled["high"], "low": filled["low"]}
    for name in {"high", "low"} & set(filled):
        sheet.tell(f"a spread needs both high and low, so {name} alone gives none")
        del filled[name]
    return filled


def _other_columns(sheet: Sheet, used: set[int], decimal: str | None) -> dict[str, pl.Series]:
    # A delisting's return is no field: on the row of the last close, it is not yet known.
    no_fields = {*used, action_column(sheet, DELISTING, is_panel=True), _spread_column(sheet)}
    others = [position for position in range(len(sheet.headers)) if position not in no_fields]
    # A field with an adjusted close's name would pass for one, once the panel had been imported.
    if sheet.includes:
        return read_fields(sheet, others, decimal, reserved=_ADJUSTED_NAMES)
    keys = {at: header_key(sheet.headers[at]) for at in others}
    late = [at for at, key in keys.items() if key in _KNOWN_LATER or tells_of_later_splits(key)]
    if late:
        sheet.tell(f"columns that tell of later events are no fields: {listing([sheet.headers[at] for at in late])}")
    others = [at for at, key in keys.items() if at not in late and key not in _APPLIED]
    return read_fields(sheet, others, decimal)
