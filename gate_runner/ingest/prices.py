"""The columns of a user's prices: which is the close, which give the spread, and which are further fields."""

import re
from dataclasses import dataclass

import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.actions import (
    ACTION_NAMES,
    BASIS,
    DELISTING,
    Basis,
    action_column,
    read_action_columns,
)
from gate_runner.ingest.features import read_field, read_fields
from gate_runner.ingest.layouts import Quantity
from gate_runner.ingest.numbers import decimal_shown, read_numbers
from gate_runner.ingest.sheet import Sheet

_CLOSE_NAMES = ("close", "closeprice", "closingprice", "closelast", "price")
_ADJUSTED_NAMES = (
    *(f"{mark}{name}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    *(f"{name}{mark}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    "adjusted",
)
_PRICE_NAMES = {name: (name, f"{name}price") for name in ("open", "high", "low")}
_SPREAD_NAMES = ("spreadbps", "spreadbp")
_BAR_NAMES = _PRICE_NAMES | {"volume": ("volume", "vol")}
_FIELD_NAMES = {
    *_CLOSE_NAMES,
    *_ADJUSTED_NAMES,
    *_SPREAD_NAMES,
    *(name for names in (*_BAR_NAMES.values(), *ACTION_NAMES.values()) for name in names),
    *("bid", "ask", "capitalgains"),
}


@dataclass(frozen=True)
class Bars(Quantity):
    """`close`, and `high, low` or `volume` where they give the spread. With `all_columns`, the others follow."""

    name: str = "close"
    headers: tuple[str, ...] = (*_CLOSE_NAMES, *_ADJUSTED_NAMES)
    further_roles: tuple[str, ...] = ("adjusted", *_BAR_NAMES, *ACTION_NAMES, "spread_bps")
    all_columns: bool = False

    def find(self, sheet: Sheet) -> int | None:
        close = sheet.find("close", *_CLOSE_NAMES)
        return _adjusted(sheet) if close is None else close

    def field_of(self, words: str) -> str | None:
        key = re.sub(r"[\W_]", "", words.casefold())
        return key if key in _FIELD_NAMES else None

    def could_be(self, column: pl.Series) -> bool:
        return super().could_be(column) and not (column.cast(pl.Float64, strict=False) <= 0).any()

    def read(self, sheet: Sheet, position: int, keys: set[int]) -> dict[str, pl.Series]:
        adjusted = _adjusted(sheet)
        positions = {"close": position} | _spread_columns(sheet)
        if adjusted is not None and adjusted != position:
            positions["adjusted"] = adjusted
        columns = dict(zip(positions, read_numbers(sheet, list(positions.values())), strict=True))
        adjusted_close = columns.pop("adjusted", None)
        if "volume" in columns and not (columns["volume"] != 0).any():
            sheet.tell("every volume is 0, so the column is ignored")
            del columns["volume"]
        decimal = decimal_shown(sheet, position)
        actions, basis = read_action_columns(sheet, decimal, is_panel=True)
        columns |= actions | _given_spreads(sheet, decimal)
        if basis := basis | _stated_basis(sheet, adjusted):
            columns[BASIS] = pl.repeat(int(basis), len(sheet.numbering), dtype=pl.UInt8, eager=True)
        if self.all_columns:
            # A delisting's return is no field: on the row of the last close, it is not yet known.
            no_fields = {action_column(sheet, DELISTING, is_panel=True), _spread_column(sheet)}
            used = keys | set(positions.values()) | {at for at in no_fields if at is not None}
            columns |= _other_columns(sheet, used, decimal)
        if adjusted_close is None:
            return columns
        header = sheet.headers[positions["adjusted"]]
        sheet.tell(f"{quoted(header)} is used in place of {quoted(sheet.headers[position])}")
        # The day's other prices keep their size relative to the close.
        ratio = adjusted_close / columns["close"]
        scaled = {name: (columns[name] * ratio).fill_nan(None) for name in _PRICE_NAMES if name in columns}
        return columns | scaled | {"close": adjusted_close}


def _adjusted(sheet: Sheet) -> int | None:
    """A close that the user chose gives way only to an adjusted close that they chose too."""
    return sheet.roles.get("adjusted") if "close" in sheet.roles else sheet.find("adjusted", *_ADJUSTED_NAMES)


def _stated_basis(sheet: Sheet, adjusted: int | None) -> Basis:
    basis = Basis(0)
    if adjusted is not None or "splits" in sheet.includes:
        basis |= Basis.INCLUDES_SPLITS
    if adjusted is not None or "dividends" in sheet.includes:
        return basis | Basis.INCLUDES_DIVIDENDS
    # The user chose the close over the adjusted close beside it.
    return basis if set(sheet.free_keys()).isdisjoint(_ADJUSTED_NAMES) else basis | Basis.EXCLUDES_DIVIDENDS


def _spread_column(sheet: Sheet) -> int | None:
    """Its header must give its unit, perhaps in brackets."""
    headers = (re.sub(r"[\W_]", "", header.casefold()) for header in sheet.headers)
    return sheet.roles.get("spread_bps", next((at for at, key in enumerate(headers) if key in _SPREAD_NAMES), None))


def _given_spreads(sheet: Sheet, decimal: str | None) -> dict[str, pl.Series]:
    """A column of spreads, or else half the gap between bid and ask, which is what a trade pays."""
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


def _spread_columns(sheet: Sheet) -> dict[str, int]:
    found = {name: sheet.find(name, *_BAR_NAMES[name]) for name in ("high", "low", "volume")}
    filled = {name: at for name, at in found.items() if at is not None and sheet.columns[at].count()}
    if "high" in filled and "low" in filled:
        return {"high": filled["high"], "low": filled["low"]}
    for name in {"high", "low"} & set(filled):
        sheet.tell(f"a spread needs both high and low, so {name} alone gives none")
        del filled[name]
    return filled


def _other_columns(sheet: Sheet, used: set[int], decimal: str | None) -> dict[str, pl.Series]:
    keys = sheet.free_keys()
    others = [position for position in range(len(keys)) if position not in used]
    columns: dict[str, pl.Series] = {}
    for name, spellings in _BAR_NAMES.items():
        position = sheet.roles.get(name, next((keys.index(key) for key in spellings if key in keys), -1))
        if position in others:
            others.remove(position)
            if (values := read_field(sheet, position, decimal, may_be_text=False)) is not None:
                columns[name] = values
    # A field with an adjusted close's name would pass for one, once the panel had been imported.
    return columns | read_fields(sheet, others, decimal, reserved=_ADJUSTED_NAMES)
