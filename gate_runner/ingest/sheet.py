"""A *sheet* is one table of a user's, as headed columns that are not yet interpreted, with the options that read it."""

import ast
import csv
import re
import unicodedata
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute

from gate_runner.errors import GateRunnerError, printable, quoted, require_choice
from gate_runner.settings import Settings

DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMALS = ("point", "comma")
# A file overrules `date_order` or `decimal` if this share of its values does. Fewer may be slips of typing.
MIN_SHARE_TO_OVERRULE = 0.05
# In `columns`, the one role that may be given more than once.
IGNORE = "ignore"


@dataclass(frozen=True)
class ReadOptions:
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    columns: str | Mapping[str, Any] | None = None
    # For returns and weights, 1.5% is 0.015. For rates, which are in percent, it is 1.5.
    percents_as_fractions: bool = False
    # Each column is one series, so several rows of headers make one name, as for the parameters of a sweep, and a
    # row may be dated by its month alone.
    joins_headers: bool = False
    # Tables are read as if they ended the day before, so that no note or refusal depends on a later row.
    before: date | None = field(default=None, kw_only=True)
    closes: str | None = field(default=None, kw_only=True)  # What the user says of a panel's closes.
    accepted: tuple[str, ...] = field(default=(), kw_only=True)  # Kinds of finding that are only noted.
    notes: list[str] = field(default_factory=list)
    told: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for name, choices in (("date_order", DATE_ORDERS), ("decimal", DECIMALS), ("closes", (AS_TRADED, ADJUSTED))):
            if (chosen := getattr(self, name)) is not None:
                require_choice(name, chosen, choices)
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise GateRunnerError(f"encoding must be a name such as cp1252, not {quoted(self.encoding)}") from None

    @classmethod
    def of(cls, settings: Settings) -> "ReadOptions":
        return cls(settings.date_order, settings.decimal, settings.encoding, settings.columns, closes=settings.closes)

    def tell(self, source: str, message: str) -> None:
        """Say how a table was read. What holds for each file of a folder is said once."""
        if message not in self.told:
            self.told.add(message)
            warnings.warn(f"{source}: {message}", stacklevel=2)

    def note(self, source: str, message: str) -> None:
        """Note something about the data. Results keep it too, so it names no file."""
        if message not in self.notes:
            self.notes.append(message)
        self.tell(source, message)

    def chosen_columns(self) -> list[tuple[str, str | int]]:
        """Return `columns` as pairs: a *role*, such as close, and the header or position of the column
        that plays it.
        """
        pairs: list[tuple[Any, Any]] = []
        if isinstance(self.columns, str):
            for item in next(csv.reader([" ".join(self.columns.splitlines())], skipinitialspace=True)):
                role, _, column = item.partition("=")
                pairs.append((role.strip().lower(), column.strip()))
        elif isinstance(self.columns, Mapping):
            for role, given in self.columns.items():
                pairs += [(role, column) for column in (given if isinstance(given, list | tuple) else [given])]
        is_valid = all(type(column) in (str, int) and column != "" for _, column in pairs)
        if not is_valid or not (pairs or self.columns is None):
            raise GateRunnerError(f"columns must be written as in date=Data,close=5, not {quoted(self.columns)}")
        return pairs


MAX_CELLS = 50_000_000
MAX_HEADER_LINES = 100
# The column that says where in its sheet a row came from. With a space, it is no field's name.
AS_TRADED, ADJUSTED = "as-traded", "adjusted"
ROW = "source row"
# The keys of `Sheet.includes` and `Sheet.accepted` in a Parquet file's metadata.
INCLUDES = b"gate_runner.closes_include"
ACCEPTED = b"gate_runner.accepted"
_LISTED = 10
_SAMPLED_RUNS = 1_000
# A long table has a row for each price. One with more columns than this is wide, with a field for each.
_MAX_LONG_COLUMNS = 100
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|^$")
# How pandas names a column that has two levels of headers, in Arrow and Parquet.
_PAIR = re.compile(r"\(('[^'\\]*'|\"[^\"\\]*\"|[1-9]\d{0,20}), ('[^'\\]*'|\"[^\"\\]*\"|[1-9]\d{0,20})\)")


@dataclass(frozen=True)
class Sheet:
    name: str
    reading: ReadOptions
    headers: list[str]
    columns: list[pl.Series]
    numbering: pl.Series  # Each row's line in a text file, or its row number otherwise.
    delimiter: str | None = None
    upper_headers: list[str] | None = None  # Where there are two rows of headers.
    stem: str = "ASSET"  # The symbol of a sheet that names none: its file's name.
    roles: dict[str, int] = field(default_factory=dict)  # The positions that the user chose with `columns`.
    includes: tuple[str, ...] = ()  # "splits" and "dividends", where `data import` knew that the closes do.
    accepted: tuple[str, ...] = ()  # The kinds of finding that `data import` was told to accept.
    is_in_percent: bool = False  # The file's publisher gives returns in percent, though no header says so.
    has_late_times: bool = False  # Its timestamps could be the next day's local midnights, stored in UTC.

    def error(self, cause: str, row: int | None = None) -> GateRunnerError:
        return GateRunnerError(f"{self.name}{'' if row is None else ', ' + self.place(row)}: {cause}")

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.numbering[row]}"

    def tell(self, message: str) -> None:
        self.reading.tell(self.name, message)

    def note(self, message: str) -> None:
        self.reading.note(self.name, message)

    def forget_cells(self) -> None:
        """Free the cells' memory once they have been read. What stays is enough to word messages."""
        self.columns.clear()

    def filter(self, is_kept: pl.Series) -> "Sheet":
        """Return this sheet with only some of its rows."""
        columns = [column.filter(is_kept) for column in self.columns]
        return replace(self, columns=columns, numbering=self.numbering.filter(is_kept))

    def text(self, position: int) -> pl.Series:
        try:
            return self.columns[position].cast(pl.String)
        except pl.exceptions.PolarsError:
            raise self.error(f"the column {quoted(self.headers[position])} does not hold text") from None

    def symbols(self, position: int) -> pl.Series:
        """Return a column of symbols as text or as an enum, which may have values that no row has."""
        symbols = self.columns[position] if self.columns[position].dtype == pl.Enum else self.text(position)
        if symbols.null_count():
            raise self.error("the symbol is missing", symbols.is_null().arg_true()[0])
        return symbols

    def find(self, role: str, *names: str) -> int | None:
        """Return the position of the column that the user chose for this role, or else of the column with the earliest
        of the `names`.
        """
        if role in self.roles:
            return self.roles[role]
        keys = self.free_keys()
        for name in names or [header_key(role)]:
            if keys.count(name) > 1:
                raise self.error(
                    f"more than one column is named {quoted(self.headers[keys.index(name)])}: keep one or, if a second "
                    "row of headers tells them apart, put the dates in the first column"
                )
            if name in keys:
                return keys.index(name)
        return None

    def free_keys(self) -> list[str]:
        """Return each column's `header_key`, or "" where the user gave it a role."""
        return ["" if at in self.roles.values() else header_key(header) for at, header in enumerate(self.headers)]

    def with_roles(self, known: Collection[str]) -> "Sheet":
        """Return this sheet with the user's `columns` applied. An ignored column is left blank."""
        sheet = replace(self, headers=list(self.headers), roles={})
        for role, column in self.reading.chosen_columns():
            require_choice("a role in columns", role, [*known, IGNORE])
            position = self._position_of(column)
            if role in sheet.roles or position in sheet.roles.values():
                raise self.error(f"columns gives {role}, or its column {quoted(column)}, twice")
            if role == IGNORE:
                sheet.headers[position] = ""
                sheet.columns[position] = pl.repeat(None, len(self.numbering), eager=True)
            else:
                sheet.roles[role] = position
        return sheet

    def _position_of(self, column: str | int) -> int:
        if isinstance(column, str):
            for spelled in (str, header_key):
                matches = [at for at, header in enumerate(self.headers) if spelled(header) == spelled(column) != ""]
                if len(matches) > 1:
                    raise self.error(f"more than one column is named {quoted(column)}: give its position in columns")
                if matches:
                    return matches[0]
        if re.fullmatch("[0-9]{1,9}", str(column)) and 1 <= int(column) <= len(self.headers):
            return int(column) - 1
        raise self.error(
            f"there is no column {quoted(column)}: give one of {quoted(self.headers, 120)}, "
            f"or a position from 1 to {len(self.headers)}"
        )


def listing(items: list[str], most: int = _LISTED) -> str:
    shown = items if len(items) <= most else [*items[: most - 1], "...", items[-1]]
    return printable(", ".join(shown)) + (f" ({len(items):,} in all)" if len(items) > 1 else "")


@lru_cache(maxsize=1 << 14)
def header_key(header: str) -> str:
    """Return a header without its case, spaces, punctuation or a trailing unit in brackets. "(adjusted)" is no unit."""
    return re.sub(r"[(\[](?!.*adj).*[)\]]\s*$|[\W_]", "", unicodedata.normalize("NFKC", header).casefold())


def bare_symbol(symbol: str) -> str:
    """Return a symbol without its case, its punctuation or the encoding of its letters, in which sources differ."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", symbol).casefold())


def refuse_respelled(name: str, named: Collection[str], symbols: Collection[str]) -> None:
    """Refuse a table that spells one of the panel's `symbols` another way, which would leave that symbol without its
    rows.
    """
    lacking = {bare_symbol(symbol): symbol for symbol in set(symbols).difference(named)}
    for symbol in sorted(set(named).difference(symbols)):
        if bare_symbol(symbol) in lacking:
            raise GateRunnerError(
                f"{name}: it has {quoted(symbol)} where the panel has {quoted(lacking[bare_symbol(symbol)])}: "
                "spell each symbol as the panel does"
            )


def require_size(name: object, rows: int, columns: int) -> None:
    """Refuse a table that is too large, before anything is parsed. The count allows for title rows, dates and row
    labels.
    """
    if (rows - MAX_HEADER_LINES) * (columns - 2 if columns > _MAX_LONG_COLUMNS else 1) > MAX_CELLS:
        raise GateRunnerError(
            f"{name}: {rows:,} rows of {columns:,} columns are past the limit of {MAX_CELLS:,} values"
        )


def symbol_positions(headers: list[str], reading: ReadOptions, symbol_names: tuple[str, ...]) -> set[int]:
    """Return the columns that may hold a long table's symbols, by their names or by the user's choice."""
    if not symbol_names:
        return set()
    chosen = [str(column) for role, column in reading.chosen_columns() if role == "symbol"]
    keys = {*symbol_names, *map(header_key, chosen)}
    return {at for at, header in enumerate(headers) if header_key(header) in keys or str(at + 1) in chosen}


def sheet_from(
    name: str,
    reading: ReadOptions,
    table: pa.Table,
    numbering: pl.Series | None = None,
    delimiter: str | None = None,
    symbol_names: tuple[str, ...] = (),
) -> Sheet:
    """Trim text, and drop empty rows. Text under one of `symbol_names` becomes a sorted enum."""
    require_size(name, *table.shape)
    headers = plain_headers(table.column_names)
    symbols = symbol_positions(headers, reading, symbol_names)
    columns = [_symbols(column) if at in symbols else _plain(column) for at, column in enumerate(table.columns)]
    if numbering is None:
        numbering = pl.int_range(1, len(table) + 1, dtype=pl.UInt32, eager=True)
    return tidied(Sheet(name, reading, headers, columns, numbering, delimiter))


def plain_headers(headers: list[str]) -> list[str]:
    """Return the headers trimmed, and empty where pandas made one up."""
    return ["" if _UNNAMED.fullmatch(header.strip()) else header.strip() for header in headers]


def tidied(sheet: Sheet) -> Sheet:
    """Drop the empty rows of a sheet that has `plain_headers`, and columns that are trimmed already."""
    columns = sheet.columns
    if len(sheet.numbering) and any(not column.null_count() for column in columns):
        return _with_pairs_split(sheet)
    frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series() if columns else pl.Series([False])
    if not filled.any():
        raise GateRunnerError(f"{sheet.name}: there are no rows of data")
    return _with_pairs_split(sheet if filled.all() else sheet.filter(filled))


def _symbols(column: pa.ChunkedArray) -> pl.Series:
    """Return a column of text as an enum, so that each symbol is trimmed once and not on every row."""
    if not (len(column) and pa.types.is_dictionary(column.type) and column.type.value_type == pa.string()):
        series = _plain(column)
        return as_enum(*distinct_of(series)) if series.dtype == pl.String and len(series) else series
    chunks = column.unify_dictionaries().chunks
    return as_enum(pl.Series(chunks[0].dictionary), pl.Series(pa.chunked_array([chunk.indices for chunk in chunks])))


def distinct_of(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return texts that cover a column, and each row's place among them. A table is usually sorted, so one of its keys
    comes in runs.
    """
    if 8 * len(column.head(_SAMPLED_RUNS).rle()) < _SAMPLED_RUNS:
        starts = column.ne_missing(column.shift()).scatter(0, True).arg_true()
        lengths = np.diff(starts.to_numpy(), append=len(column)).astype(np.int64)
        return column.gather(starts), pl.Series(np.arange(len(starts), dtype=np.uint32).repeat(lengths))
    categories = pl.Categories.random()
    coded = column.cast(pl.Categorical(categories))
    return categories.to_series(), coded.to_physical()


def as_enum(texts: pl.Series, places: pl.Series) -> pl.Series:
    """Return the trimmed texts at these places, as a sorted enum."""
    texts = trimmed(texts)
    return texts.cast(pl.Enum(sorted(texts.drop_nulls().unique()))).gather(places).rechunk()


def _plain(column: pa.ChunkedArray) -> pl.Series:
    """Convert an Arrow column to Polars. Polars takes neither every time zone nor every decimal. Through text, a
    decimal rounds as it would in CSV.
    """
    if pa.types.is_timestamp(column.type) and column.type.tz:
        column = pyarrow.compute.local_timestamp(column)
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    series = pl.Series(column)
    if not isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum):
        return series
    return trimmed(series.cast(pl.String))


def trimmed(text: pl.Series) -> pl.Series:
    """Return the `text` without spaces around it, and null where nothing is left."""
    # Trimming copies the column, and few need it.
    if not text.str.contains(r"^\s|\s$|^$").any():
        return text
    return text.str.strip_chars().replace("", None)


def _with_pairs_split(sheet: Sheet) -> Sheet:
    """Split the headers that pandas wrote as pairs into two rows. Only an index, such as the dates, may have a single
    header among pairs.
    """
    is_pair = [bool(_PAIR.fullmatch(header)) and header.isprintable() for header in sheet.headers]
    if sheet.reading.joins_headers or not any(is_pair) or is_pair.count(False) > 1:
        return sheet
    pairs = [
        ast.literal_eval(text) if split else (text, "") for text, split in zip(sheet.headers, is_pair, strict=True)
    ]
    return replace(sheet, upper_headers=[str(pair[0]) for pair in pairs], headers=[str(pair[1]) for pair in pairs])
