"""This module reads numbers with either decimal mark and any usual grouping.

The mark is decided from the whole file.
"""

import math
from collections.abc import Sequence

import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.sheet import DECIMALS, MIN_SHARE_TO_OVERRULE, Sheet

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "--", "–", "—", "n.a.", "<na>", "#n/a n/a"]
_SIGNS = "$€£¥% \u00a0"
_SPACING = "'’ \u00a0\u202f\u2009"
# With any other delimiter, 1.234 may well be a thousand and more.
_POINT_DELIMITERS = (None, ",")
_MARKS = {"point": (".", ","), "comma": (",", ".")}


def read_numbers(sheet: Sheet, positions: Sequence[int], shown: str | None = None) -> list[pl.Series]:
    """Return these columns as floats, with null for what is missing. `shown` is the decimal mark that others have
    shown.
    """
    return [_without_nan(column) for column in _as_floats(sheet, positions, shown)]


def read_stacked_numbers(sheet: Sheet, positions: Sequence[int]) -> pl.Series:
    """Return these columns as `read_numbers` does, but one after another."""
    columns = pl.DataFrame({str(order): column for order, column in enumerate(_as_floats(sheet, positions, None))})
    # Unlike `pl.concat`, this copies on every core.
    return pl.Series(columns.to_numpy(order="fortran").ravel("F"), nan_to_null=True)


def _as_floats(sheet: Sheet, positions: Sequence[int], shown: str | None) -> list[pl.Series]:
    decimal = shown or sheet.reading.decimal
    # Columns that were parsed as they were read have shown their mark, which the others must share.
    marks = ("point",) if any(_was_plain(sheet, position) for position in positions) else DECIMALS
    decimal = decimal if marks == DECIMALS else "point"
    for position in positions:
        kind = sheet.columns[position].dtype
        if not (kind.is_numeric() or kind in (pl.String, pl.Null)):
            raise sheet.error(f"the column {quoted(sheet.headers[position])} holds {kind}, not numbers")
    numbers = {position: sheet.columns[position].cast(pl.Float64, strict=False) for position in positions}
    written = [position for position in positions if sheet.columns[position].dtype == pl.String]
    plain = all(numbers[position].count() == sheet.columns[position].count() for position in written)
    if written and not (plain and (decimal == "point" or (decimal is None and sheet.delimiter in _POINT_DELIMITERS))):
        values = _parse(sheet, written, decimal, marks)
        rows = len(sheet.numbering)
        numbers |= {position: values.slice(order * rows, rows) for order, position in enumerate(written)}
    return [numbers[position] for position in positions]


def _was_plain(sheet: Sheet, position: int) -> bool:
    """Return whether a text file's column was parsed as it was read, with a decimal point."""
    return sheet.delimiter is not None and sheet.columns[position].dtype == pl.Float64


def _without_nan(values: pl.Series) -> pl.Series:
    # A sum is the quickest way to see that there is none.
    return values.fill_nan(None) if math.isnan(values.sum()) else values


def is_missing(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().is_in(MISSING)


def is_number(texts: pl.Series) -> pl.Series:
    """Return which of the `texts` are numbers, with either decimal mark."""
    written = _bare(texts).str.contains("|".join(_pattern(*marks) for marks in _MARKS.values()))
    return written | texts.cast(pl.Float64, strict=False).is_not_null()


def decimal_shown(sheet: Sheet, position: int) -> str | None:
    """Return the decimal mark of a column of text, if only one fits it."""
    if sheet.columns[position].dtype != pl.String:
        return "point" if _was_plain(sheet, position) else None
    texts = _bare(sheet.columns[position].unique())
    possible = [name for name in DECIMALS if texts.str.contains(_pattern(*_MARKS[name])).all()]
    return possible[0] if len(possible) == 1 else None


def _bare(cells: pl.Series) -> pl.Series:
    """Return the cells without currency signs, with a plain minus for a negative, and null where missing."""
    texts = cells.str.strip_chars(_SIGNS)
    # Accountants write -0.05 as 0.05- or (0.05), with any currency or percent sign inside the brackets or outside.
    if texts.str.contains("^[(−–]|^-[$€£¥]|[0-9]-$").any():
        texts = texts.str.replace("^([0-9][0-9.,]*)-$", "-${1}")
        texts = texts.str.replace(rf"^\([{_SIGNS}]*(.*?)[{_SIGNS}]*\)$", "-${1}").str.replace("^[-−–][$€£¥]?", "-")
    return texts.str.replace("−", "-", literal=True).set(is_missing(cells), None)


def _parse(sheet: Sheet, positions: list[int], decimal: str | None, marks: tuple[str, ...]) -> pl.Series:
    cells = pl.concat([sheet.columns[position] for position in positions])
    rows = len(sheet.numbering)
    texts = _bare(cells)
    fits = {name: texts.str.contains(_pattern(*_MARKS[name])) for name in marks}
    possible = [name for name, matches in fits.items() if matches.all()]

    if not possible:
        name = max(fits, key=lambda name: fits[name].sum())
        cell = (~fits[name]).arg_true()[0]
        position = positions[cell // rows]
        cause = f"{quoted(cells[cell])} under {quoted(sheet.headers[position])} is not a number with a decimal {name}"
        if not is_number(sheet.columns[position]).any():
            cause += ", and nor is any other value there: remove that column if it is not data"
        raise sheet.error(cause, cell % rows)
    if decimal in possible:
        possible = [decimal]
    elif len(possible) > 1:
        doubtful = texts.str.contains("," if sheet.delimiter in _POINT_DELIMITERS else "[.,]").arg_true()
        if len(doubtful):
            raise sheet.error(
                f"{quoted(cells[doubtful[0]])} could have a decimal mark or a thousands separator, and no other number "
                "settles it: pass --decimal point or --decimal comma (decimal in Python)",
                doubtful[0] % rows,
            )
    elif decimal is not None and decimal == sheet.reading.decimal:
        if len(misfits := (~fits[decimal]).arg_true()) < MIN_SHARE_TO_OVERRULE * int(texts.str.contains("[.,]").sum()):
            cause = f"{quoted(cells[misfits[0]])} is not a number with a decimal {decimal}"
            raise sheet.error(f"{cause}: correct it, or pass --decimal {possible[0]}", misfits[0] % rows)
        sheet.note(
            f"the numbers are read with a decimal {possible[0]}, since some cannot have a {decimal}: "
            "correct those, or leave out --decimal"
        )
    mark, grouping = _MARKS[possible[0]]
    values = texts.str.replace_all(f"[{grouping}{_SPACING}]", "").str.replace(mark, ".", literal=True).cast(pl.Float64)
    if sheet.reading.percents_as_fractions:
        return (values / 100).zip_with(cells.str.contains("%", literal=True), values)
    return values


def _pattern(mark: str, grouping: str) -> str:
    separator = f"[{grouping}{_SPACING}]"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}}"
    return f"^[+-]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"
