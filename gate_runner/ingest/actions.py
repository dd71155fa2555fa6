"""This module reads corporate *actions*: splits, dividends and delistings, from a panel's columns or a table of their
own.
"""

import os
from dataclasses import replace
from enum import IntFlag, auto

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Integers
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.dates import until_end
from gate_runner.ingest.layouts import DATE_NAMES, SYMBOL_NAMES
from gate_runner.ingest.long_table import symbols_of
from gate_runner.ingest.numbers import is_number, read_numbers
from gate_runner.ingest.sheet import ReadOptions, Sheet, header_key, listing, refuse_respelled
from gate_runner.ingest.sources import read_sheets
from gate_runner.ingest.vendors import without_crsp_codes, without_markers

# In place of a table: the closes need no further adjusting, so every jump in them is real.
NO_ACTIONS = "none"

# Columns of a long table. With a space, they are no field's name.
SPLIT = "split ratio"
DIVIDEND = "cash dividend"
BASIS = "basis of closes"
DELISTING = "delisting_return"
# What else tells of actions: the vendor's adjusted close; the cumulative factor that makes it, for all actions or for
# splits alone; and the close before, as the day's action has changed it.
ADJUSTED_CLOSE = "adjusted close"
FACTOR = "adjustment factor"
SPLIT_FACTOR = "factor for splits"
PREVIOUS = "previous close"
FACTORS = (ADJUSTED_CLOSE, FACTOR, SPLIT_FACTOR, PREVIOUS)
# A split by more than this, either way, shows in the closes whether they include it.
LARGE_SPLIT = 1.4

_YAHOO_SPLITS = "stocksplits"
_PLAIN_DIVIDENDS = ("dividend", "dividends")
ACTION_NAMES = {
    "split": ("split", "splits", _YAHOO_SPLITS, "stocksplit", "splitfactor", "splitratio", "splitcoefficient"),
    "dividend": (*_PLAIN_DIVIDENDS, "divcash", "dividendamount", "exdividend", "cashdividend", "divamt"),
    DELISTING: ("delistingreturn", "delistreturn", "dlret", "delret"),
}
# Further shares for each one that is held. In a panel, a bare "bonus" may be anything.
FURTHER_SHARES = ("facpr", "bonusratio", "bonusissue", "stkdiv")
EX_DATE_NAMES = ("exdate", "exdt", "exdividenddate", "effectivedate", "executiondate", *DATE_NAMES)
_RATIO = r"(?i)^([0-9]+(?:\.[0-9]+)?)[ -]*(?::|/|for)[ -]*([0-9]+(?:\.[0-9]+)?)$"


class Basis(IntFlag):
    """These flags record what a sheet's headers say of its closes."""

    INCLUDES_SPLITS = auto()
    INCLUDES_DIVIDENDS = auto()
    EXCLUDES_DIVIDENDS = auto()
    LISTS_SPLITS = auto()
    # Yahoo's closes always include splits, and yfinance's by default include dividends too.
    FROM_YAHOO = auto()
    # Other vendors give closes as traded, but their users often keep the adjusted ones in their place.
    FROM_VENDOR = auto()
    LISTS_DIVIDENDS = auto()
    # A column beside the closes gives all their actions, as an adjusted close does.
    HAS_FACTOR = auto()
    AS_TRADED = auto()
    # Of a vendor's closes only the adjusted ones are left, beside its actions and perhaps its raw volumes.
    ADJUSTED_BY_VENDOR = auto()
    HAS_RAW_VOLUMES = auto()
    RESTORED = auto()  # What its vendor did for the later actions that it lists has been undone.
    # CRSP never gives one id to two companies, and may repeat a row for each of a day's distributions.
    FROM_CRSP = auto()
    MONTHLY_VOLUMES_IN_HUNDREDS = auto()
    # `data import` wrote the sheet. It is read as it was stored, so that records which were made on it verify.
    IMPORTED = auto()


def read_action_columns(sheet: Sheet, decimal: str | None, *, is_panel: bool) -> tuple[dict[str, pl.Series], Basis]:
    """Return the sheet's `SPLIT`, `DIVIDEND` and `DELISTING` columns, null where nothing happens, and what their
    headers say.

    `decimal` is the mark that its prices have shown.
    """
    split, dividend, delisting = (action_column(sheet, role, is_panel=is_panel) for role in ACTION_NAMES)
    columns = {}
    basis = Basis(0)
    if split is not None:
        ratios = _fractions(sheet, split, decimal)
        _require(sheet, split, (ratios == 0) | ratios.is_between(1e-6, 1e6), "a split's ratio, such as 2 or 2:1")
        # In a table, a ratio of 1 says that the day's move is real.
        columns[SPLIT] = ratios.replace([0.0, 1.0] if is_panel else [0.0], None)
        basis |= Basis.FROM_YAHOO if header_key(sheet.headers[split]) == _YAHOO_SPLITS else 0
        basis |= Basis.LISTS_SPLITS if is_panel else 0
    if not sheet.includes and (further := _further_column(sheet, is_panel=is_panel)) is not None:
        ratios = _with_further_shares(sheet, further, decimal)
        columns[SPLIT] = (columns[SPLIT] * ratios).fill_null(columns[SPLIT]).fill_null(ratios) if columns else ratios
        basis |= Basis.LISTS_SPLITS if is_panel else 0
    if dividend is not None:
        is_plain = header_key(sheet.headers[dividend]) in _PLAIN_DIVIDENDS
        amounts = without_markers(read_numbers(sheet, [dividend], decimal)[0])
        _require(sheet, dividend, amounts.is_between(0, 1e15), "an amount of 0 or more for each share")
        amounts = amounts.replace(0.0, None)
        if "dividend" in sheet.roles or header_key(sheet.headers[dividend]) == "cashdividend":
            basis |= Basis.EXCLUDES_DIVIDENDS
        elif not is_plain:
            basis |= Basis.FROM_VENDOR
        # Some panels repeat a year's dividends on every row.
        if is_panel and not basis & ~Basis.LISTS_SPLITS and 2 * amounts.count() > len(amounts):
            sheet.tell(
                f"{quoted(sheet.headers[dividend])} repeats from row to row, so it is no list of payments, and is not "
                f"added to returns: if each row is a payment, pass --columns dividend={dividend + 1}"
            )
        else:
            columns[DIVIDEND] = amounts
            basis |= Basis.LISTS_DIVIDENDS if is_panel else 0
    if delisting is not None:
        # Under any other header, -55 is likelier a loss in percent than a code.
        known = without_crsp_codes(sheet, delisting) if header_key(sheet.headers[delisting]) == "dlret" else sheet
        fractions = replace(known, reading=replace(sheet.reading, percents_as_fractions=True))
        columns[DELISTING] = without_markers(read_numbers(fractions, [delisting], decimal)[0])
        _require(
            sheet, delisting, columns[DELISTING].is_between(-1, 100), "a return of -1 or more, as -0.3 is for -30%"
        )
    return columns, basis


def action_column(sheet: Sheet, role: str, *, is_panel: bool) -> int | None:
    """Return the position of an action's column. A panel's column of words only shares its name, as a split into train
    and test does.
    """
    position = sheet.find(role, *ACTION_NAMES[role])
    if position is None or not is_panel or role in sheet.roles or role == DELISTING:
        return position
    # A column with no value at all lists no actions, as in a file of a few days.
    column = sheet.columns[position]
    return position if _has_numbers(column) or not column.count() else None


def _further_column(sheet: Sheet, *, is_panel: bool) -> int | None:
    return sheet.find("bonus", *FURTHER_SHARES, *(() if is_panel else ("bonus",)))


def _with_further_shares(sheet: Sheet, position: int, decimal: str | None) -> pl.Series:
    """Return the split ratios that a column of further shares implies. A bonus issue of 1:2, or CRSP's factor of 0.5,
    is a split of 1.5. CRSP's -1 ends a listing, and is none.
    """
    further = _fractions(sheet, position, decimal)
    _require(sheet, position, further.is_between(-1, 1e6), "the further shares for each one held, such as 0.5 or 1:2")
    return further.replace([0.0, -1.0], None) + 1


def _has_numbers(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    texts = column.drop_nulls().unique()
    return bool((is_number(texts) | texts.str.contains(_RATIO)).any())


def _fractions(sheet: Sheet, position: int, decimal: str | None) -> pl.Series:
    """Read numbers that are written as 4, 4:1, 4/1 or 4-for-1."""
    column = sheet.columns[position]
    if column.dtype == pl.String and (is_pair := column.str.contains(_RATIO)).any():
        new, old = (column.str.extract(_RATIO, group).cast(pl.Float64) for group in (1, 2))
        others = replace(sheet, headers=[sheet.headers[position]], columns=[column.set(is_pair, None)])
        return without_markers((new / old).fill_null(read_numbers(others, [0], decimal)[0]))
    return without_markers(read_numbers(sheet, [position], decimal)[0])


def _require(sheet: Sheet, position: int, holds: pl.Series, what: str) -> None:
    for row in (~holds).arg_true().head(1):
        cell = sheet.columns[position][row]
        raise sheet.error(f"{quoted(cell)} under {quoted(sheet.headers[position])} is not {what}: correct it", row)


def bases_of(*frames: pl.DataFrame) -> Integers:
    """Return all that the headers say of each symbol's closes, in long tables that share their symbols."""
    bases = np.zeros(len(symbols_of(frames[0])), np.int64)
    for frame in frames:
        if BASIS in frame.columns:
            for basis in frame[BASIS].drop_nulls().unique():
                bases[frame["symbol"].filter(frame[BASIS] == basis).unique().to_physical().to_numpy()] |= basis
    return bases


def events_of(panel: pl.DataFrame, table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return the `symbol`, `date` and `value` of one kind of action. The `table`'s actions take the place of the
    panel's own, so that none counts twice.
    """
    own, listed = (
        frame.select("symbol", "date", value=name).drop_nulls("value")
        if name in frame.columns
        else frame.clear().select("symbol", "date", value=pl.lit(None, pl.Float64))
        for frame in (panel, table)
    )
    key = ["symbol", "date"] if name == SPLIT else ["symbol"]
    return pl.concat([own.join(listed, on=key, how="anti", maintain_order="left"), listed.unique(maintain_order=True)])


def is_none(source: object) -> bool:
    """Return whether `actions_path` is the word that says that no table is needed."""
    return isinstance(source, str | os.PathLike) and str(source) == NO_ACTIONS


def read_actions(source: object, symbols: list[str], reading: ReadOptions) -> pl.DataFrame:
    """Read a source of actions as `symbol`, `date`, `BASIS` and some of the actions' columns, for the panel's
    `symbols`.
    """
    frames = []
    # `columns` describes the panel alone.
    for sheet in read_sheets(source, "actions_path", replace(reading, columns=None), EX_DATE_NAMES):
        date = sheet.find("date", *EX_DATE_NAMES)
        found = {_further_column(sheet, is_panel=False), *(sheet.find(role, *of) for role, of in ACTION_NAMES.items())}
        if date is None or found == {None}:
            raise sheet.error(
                "actions need date and symbol columns, and one of split, dividend and delisting_return, "
                f"but there are {quoted(sheet.headers, 120)}"
            )
        sheet, dates = until_end(sheet, date)
        columns, basis = read_action_columns(sheet, None, is_panel=False)
        frame = pl.DataFrame({"date": dates, **columns})
        frame = frame.with_columns(_symbols(sheet, symbols).alias("symbol"), pl.lit(int(basis), pl.UInt16).alias(BASIS))
        _refuse_repeats(sheet, frame, list(columns))
        if SPLIT in columns:
            # A split and a bonus issue on one day multiply. Each row gets the product, which later counts once.
            product = pl.col(SPLIT).product().over("symbol", "date")
            frame = frame.with_columns(pl.when(pl.col(SPLIT).is_not_null()).then(product).alias(SPLIT))
        frames.append(frame)
    table = pl.concat(frames, how="diagonal")
    named = set(table["symbol"])
    if named and named.isdisjoint(symbols):
        raise GateRunnerError(
            f"no action's symbol is in the panel: they have {quoted(min(named))}, and the panel {quoted(symbols[0])}"
        )
    refuse_respelled("actions_path", named, symbols)
    if unknown := sorted(named - set(symbols)):
        reading.tell("actions_path", f"the actions of symbols that the panel lacks are skipped: {listing(unknown)}")
    return table.with_columns(pl.col("symbol").cast(pl.Enum(symbols), strict=False)).drop_nulls("symbol")


def _symbols(sheet: Sheet, symbols: list[str]) -> pl.Series | pl.Expr:
    position = sheet.find("symbol", *SYMBOL_NAMES)
    if position is not None:
        return sheet.symbols(position)
    if sheet.stem not in symbols and len(symbols) > 1:
        raise sheet.error("there is no symbol column: add one, or name the file after its symbol")
    return pl.lit(sheet.stem if sheet.stem in symbols else symbols[0])


def _refuse_repeats(sheet: Sheet, frame: pl.DataFrame, names: list[str]) -> None:
    """Refuse an action that is listed twice. Two dividends or splits may share a date. The same one twice is a repeated
    row, unless the closes can tell.
    """
    for name in names:
        key = pl.struct("symbol", "date", *([] if name == DELISTING else [name]))
        given = frame.with_row_index().drop_nulls(name)
        if name == SPLIT:
            given = given.filter(pl.col(SPLIT).is_between(1 / LARGE_SPLIT, LARGE_SPLIT))
        for row in given.filter(~key.is_first_distinct())["index"].head(1):
            raise sheet.error(f"an earlier row gives this {name} for that symbol and date: keep one", row)
