"""A table's further columns as *fields*: the numbers and groups that a factor expression can name."""

import keyword
import re
from collections.abc import Collection, Sequence

import polars as pl

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.markets.user.numbers import is_missing, is_number, read_numbers
from gate_runner.markets.user.sheet import Sheet, header_key

# These mean the same on every panel, so no further column may take their names.
_RESERVED = ("date", "symbol", "close", "open", "high", "low", "volume", "returns", "carry")
_TRUTHS = {"true": 1.0, "false": 0.0}


def read_fields(
    sheet: Sheet,
    positions: Sequence[int],
    decimal: str | None = None,
    *,
    taken: Collection[str] = (),
    reserved: Collection[str] = (),
) -> dict[str, pl.Series]:
    """These columns by field name: floats, or an enum for text. No name is `taken`, or has a `reserved` key."""
    headed = [position for position in positions if sheet.headers[position]]
    read = {position: read_field(sheet, position, decimal) for position in headed}
    columns = {position: values for position, values in read.items() if values is not None}
    names = _field_names(sheet, list(columns), set(taken), {*_RESERVED, *reserved})
    return {names[position]: values for position, values in columns.items()}


def read_field(sheet: Sheet, position: int, decimal: str | None, *, may_be_text: bool = True) -> pl.Series | None:
    """A column that is empty or cannot be read is left out, since a strategy may well not need it."""
    try:
        values = _values(sheet, position, decimal) if may_be_text else read_numbers(sheet, [position], decimal)[0]
    except GateRunnerError as error:
        fault = str(error).removeprefix(sheet.name).lstrip(",: ")
        sheet.note(f"the column {quoted(sheet.headers[position])} is left out until this is corrected: {fault}")
        return None
    return values if values.count() else None


def _values(sheet: Sheet, position: int, decimal: str | None) -> pl.Series:
    column = sheet.columns[position]
    if column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype in (pl.String, pl.Date, pl.Datetime):
        texts = column.cast(pl.String)
        distinct = texts.drop_nulls().unique()
        given = distinct.filter(~is_missing(distinct))
        if given.str.to_lowercase().is_in(list(_TRUTHS)).all():
            return texts.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
        # Numbers with a few stray texts among them are numbers with a fault, and no group.
        if 2 * is_number(given).sum() < len(given):
            return texts.cast(pl.Enum(distinct.sort()))
    return read_numbers(sheet, [position], decimal)[0]


def _field_names(sheet: Sheet, positions: list[int], taken: set[str], reserved: set[str]) -> dict[int, str]:
    names = {}
    # A header that is a field's name already keeps it, wherever it stands.
    for position in sorted(positions, key=lambda position: _plain(sheet.headers[position]) != sheet.headers[position]):
        plain = _plain(sheet.headers[position])
        name = f"_{plain}" if plain[0].isdigit() else f"{plain}_" if keyword.iskeyword(plain) else plain
        stem = name.rstrip("_")
        count = 1
        while name in taken or header_key(name) in reserved:
            count += 1
            name = f"{stem}_{count}"
        if name != plain:
            sheet.tell(f"the column {quoted(sheet.headers[position])} is the field {name}, as {plain} cannot be used")
        taken.add(name)
        names[position] = name
    return names


def _plain(header: str) -> str:
    return re.sub("[^a-z0-9]+", "_", header.lower())
