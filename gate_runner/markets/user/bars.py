"""The columns of a long table of prices: its close, the rest of its *bar* (open, high, low, volume), and its fields."""

from dataclasses import dataclass

import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.user.fields import read_field, read_fields
from gate_runner.markets.user.layout import Quantity
from gate_runner.markets.user.numbers import decimal_shown, read_numbers
from gate_runner.markets.user.sheet import Sheet

_CLOSE_NAMES = ("close", "closeprice", "closingprice", "closelast", "price")
_ADJUSTED_NAMES = (
    *(f"{mark}{name}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    *(f"{name}{mark}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    "adjusted",
)
_PRICE_NAMES = {name: (name, f"{name}price") for name in ("open", "high", "low")}
_BAR_NAMES = _PRICE_NAMES | {"volume": ("volume", "vol")}


@dataclass(frozen=True)
class Bars(Quantity):
    """`close`, and `high, low` or `volume` where they give the spread. With `all_columns`, the others follow."""

    name: str = "close"
    headers: tuple[str, ...] = (*_CLOSE_NAMES, *_ADJUSTED_NAMES)
    further_roles: tuple[str, ...] = ("adjusted", *_BAR_NAMES)
    all_columns: bool = False

    def find(self, sheet: Sheet) -> int | None:
        close = sheet.find("close", *_CLOSE_NAMES)
        return _adjusted(sheet) if close is None else close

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
        if self.all_columns:
            columns |= _other_columns(sheet, keys | set(positions.values()), decimal_shown(sheet, position))
        if adjusted_close is None:
            return columns
        used = sheet.headers[positions["adjusted"]]
        sheet.tell(f"{quoted(used)} is used in place of {quoted(sheet.headers[position])}")
        # The day's other prices keep their size relative to the close.
        ratio = adjusted_close / columns["close"]
        scaled = {name: (columns[name] * ratio).fill_nan(None) for name in _PRICE_NAMES if name in columns}
        return columns | scaled | {"close": adjusted_close}


def _adjusted(sheet: Sheet) -> int | None:
    """A close that the user chose gives way only to an adjusted close that they chose too."""
    return sheet.roles.get("adjusted") if "close" in sheet.roles else sheet.find("adjusted", *_ADJUSTED_NAMES)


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
