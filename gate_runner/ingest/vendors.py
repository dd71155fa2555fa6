"""This module records what vendors' headers, codes and units mean, where they differ from a plain table of prices."""

import re
from dataclasses import replace

import polars as pl

from gate_runner.ingest.sheet import Sheet, header_key

CRSP_CLOSES = ("prc", "dlyprc", "mthprc")
CRSP_RETURNS = ("ret", "dlyret", "mthret")
# Cumulative factors. An adjusted close is the close times one of the first kind, or divided by one of the second.
MULTIPLIERS = ("adjfactor", "adjustfactor", "adjustmentfactor", "adjustedfactor", "cumadjfactor", "factoradj")
DIVISORS = ("cfacpr", "dlycumfacpr", "mthcumfacpr", "ajexdi")
# On the row of the last close, none of these is known yet.
CRSP_DELISTING_COLUMNS = ("dlstcd", "dlstdt", "dlretx", "dlprc", "dlamt", "dlpdt", "nextdt", "nwperm", "nwcomp")

_MISSING = (-99.99, -999.0)
_CRSP_CODES = (-44.0, -55.0, -66.0, -77.0, -88.0, -99.0)
_PER_SHARE = (
    "(open|high|low|close|last|price|prc|vwap|bid|ask|volume|vol|dividends?|div|shares|shrout|preclose)(price)?"
)
_MARK = "(split|back|div|dividend)?(adj|adjusted|adjustment|qfq|hfq)"
_TELLS_OF_LATER_SPLITS = re.compile(
    "|".join([f"{_MARK}{_PER_SHARE}", f"{_PER_SHARE}{_MARK}", *MULTIPLIERS, *DIVISORS])
    + "|cfacshr|(dly|mth)cumfacshr|cum(ulative)?(split|adj|adjustment|price)(factor|ratio)|(fore|back)adjustfactor"
)


def tells_of_later_splits(header: str) -> bool:
    """Return whether a column with this header was scaled by actions that came after its dates, or is their factor."""
    return bool(_TELLS_OF_LATER_SPLITS.fullmatch(header_key(header)))


def without_markers(values: pl.Series) -> pl.Series:
    """Return the `values`, with null for the numbers that mark a missing one."""
    if values.dtype != pl.Float64 or not values.count() or values.min() > -99:  # type: ignore[operator]
        return values
    # A file in single precision holds -99.99 only roughly.
    return values.set(values.round(4).is_in(_MISSING).fill_null(False), None)


def without_crsp_codes(sheet: Sheet, position: int) -> Sheet:
    """Return the `sheet`, with null for the letters and numbers by which CRSP says why a return is missing."""
    column = sheet.columns[position]
    is_code = column.cast(pl.Float64, strict=False).is_in(_CRSP_CODES).fill_null(False)
    if column.dtype == pl.String:
        is_code |= column.str.contains(r"^\.?[A-Z]$").fill_null(False)
    if not is_code.any():
        return sheet
    columns = [column.set(is_code, None) if at == position else other for at, other in enumerate(sheet.columns)]
    return replace(sheet, columns=columns)


def shares_in_a_lot(symbols: pl.Series) -> pl.Series:
    """Return the unit of Tushare's `vol` on each row: 100 shares on China's mainland exchanges, and one elsewhere."""
    return symbols.cast(pl.String).str.contains(r"\.(SH|SZ|BJ)$").cast(pl.Float64) * 99 + 1
