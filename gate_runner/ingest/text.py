"""This module reads a delimited text file. It finds where its data starts, what heads its columns, and each row's true
line number.
"""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, replace
from io import BytesIO, TextIOWrapper
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gate_runner._runtime.kernels import Integers
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.dates import looks_like_date
from gate_runner.ingest.french import first_table
from gate_runner.ingest.numbers import is_number
from gate_runner.ingest.periods import period_end
from gate_runner.ingest.plain_text import count_of, read_plain
from gate_runner.ingest.sheet import (
    MAX_HEADER_LINES,
    ReadOptions,
    Sheet,
    header_key,
    plain_headers,
    require_size,
    sheet_from,
    symbol_positions,
    tidied,
)

_DELIMITERS = ",;\t|"
_LONG_LINE, _MAX_LONG_LINES = 5_000, 25


@dataclass(frozen=True)
class Header:
    last_line: int  # The data follows it.
    delimiter: str
    names: list[str]
    width: int  # Of the rows below.
    upper_names: list[str] | None = None


class _TextRow(NamedTuple):
    line: int
    cells: list[str]
    has_date: bool


def find_header(name: str, lines: list[str], reading: ReadOptions, date_names: tuple[str, ...]) -> Header:
    """Find the header among a file's first `lines`. A header holds no date.

    One that names a date column comes first, then one just above a date, then the widest.
    """
    chosen = [str(column) for _, column in reading.chosen_columns()]
    keys = {header_key(text) for text in (*date_names, *chosen) if not text.isdigit()} - {""}
    splits = {delimiter: _rows(lines, delimiter, reading) for delimiter in _DELIMITERS}
    by_position = bool(chosen) and all(map(str.isdigit, chosen))
    candidates = []
    for delimiter, rows in splits.items():
        for index, (row, below) in enumerate(pairwise(rows)):
            could_head = len(row.cells) > 1 and len(below.cells) > 1 and not row.has_date
            named = could_head and any(header_key(cell) in keys for cell in row.cells)
            is_faulty_data = by_position and _follows_data(rows, index)
            if could_head and (named or (_is_data_under(row, below) and not is_faulty_data)):
                candidates.append(((not named, not below.has_date, -len(row.cells), row.line), delimiter, index))
    if candidates:
        _, delimiter, index = min(candidates)
        header = _header_at(splits[delimiter], index, delimiter)
        return _with_levels_joined(header, splits[delimiter]) if reading.joins_headers else header
    if by_position and (numbered := _numbered_columns(splits)):
        return numbered
    raise GateRunnerError(
        f"{name}: no header line was found that names {date_names[0]} and has rows of data below it"
        + (": if there is none, give positions, as in --columns date=1,close=5" if date_names[0] == "date" else "")
    )


def _rows(lines: list[str], delimiter: str, reading: ReadOptions) -> list[_TextRow]:
    split = enumerate((next(csv.reader([line], delimiter=delimiter), []) for line in lines), 1)
    filled = ((line, cells) for line, cells in split if any(cell.strip() for cell in cells))
    return [_TextRow(line, cells, _has_date(cells, reading)) for line, cells in filled]


def _has_date(cells: list[str], reading: ReadOptions) -> bool:
    """Return whether a row holds a date. A month such as 200012 counts only in the first cell, as a symbol or an amount
    may look the same.
    """
    return any(map(looks_like_date, cells)) or (reading.joins_headers and period_end(cells[0]) is not None)


def _is_data_under(row: _TextRow, below: _TextRow) -> bool:
    return below.has_date and len(below.cells) == len(row.cells)


def _follows_data(rows: list[_TextRow], index: int) -> bool:
    """Return whether a row comes just after data, which makes it a faulty row in a file with no header."""
    return index > 0 and _is_data_under(rows[index], rows[index - 1]) and all(rows[index - 1].cells)


def _header_at(rows: list[_TextRow], index: int, delimiter: str) -> Header:
    row = rows[index]
    header = Header(row.line, delimiter, row.cells, max(len(row.cells), len(rows[index + 1].cells)))
    levels = _two_levels(rows, index)
    if len(levels) < 2 or any(len(level.cells) != len(row.cells) or not level.cells[1].strip() for level in levels):
        return header
    # A workbook merges equal neighbours, and leaves the later ones empty.
    upper = [levels[0].cells[0].strip()]
    for cell in levels[0].cells[1:]:
        upper.append(cell.strip() or upper[-1])
    upper += [""] * (header.width - len(upper))
    return replace(header, last_line=max(row.line, levels[1].line), names=levels[1].cells, upper_names=upper)


def _two_levels(rows: list[_TextRow], index: int) -> list[_TextRow]:
    """Return the rows that may be two levels of headers. pandas writes two rows of headers, and names the dates on the
    first, on the second or on a row of their own.
    """
    row = rows[index]
    below = rows[index + 1]
    labels = [cell for cell in row.cells if cell.strip()]
    if labels == row.cells[:1]:
        return rows[:index][-2:]
    # With numbers in it, the row below is data that lacks its date.
    if not below.cells[0] and all(below.cells[1:]) and not (below.has_date or is_number(pl.Series(below.cells)).any()):
        return [row, below]
    return rows[: index + 1][-2:] if len(set(labels)) < len(labels) else []


def _with_levels_joined(header: Header, rows: list[_TextRow]) -> Header:
    """Join several rows of headers into one. pandas writes a row for each level of its columns, with the level's name
    first.
    """
    above = [[cell.strip() for cell in row.cells] for row in rows if row.line <= header.last_line]
    if not any(above[-1][1:]):
        above.pop()  # It names the dates alone.
    # A level's label may be blank, but a title leaves most of its row so.
    width = header.width
    levels = list(takewhile(lambda row: len(row) == width and 2 * sum(map(bool, row[1:])) >= width, above[::-1]))[::-1]
    if len(levels) < 2:
        return header
    level_names, *columns = zip(*levels, strict=True)
    names = [joined_name(level_names, labels) if any(labels) else "" for labels in columns]
    return replace(header, names=["", *names], upper_names=None)


def joined_name(levels: Iterable[object], labels: Iterable[object]) -> str:
    """Join labels into a name such as `fast=10, slow=50`. A level may have no name."""
    return ", ".join(f"{level}={label}" if level else str(label) for level, label in zip(levels, labels, strict=True))


def _numbered_columns(splits: dict[str, list[_TextRow]]) -> Header | None:
    """Make up a header for a file that has none. The delimiter is the one that sets a date apart in the most rows."""
    dated = {mark: [row for row in rows if row.has_date and len(row.cells) > 1] for mark, rows in splits.items()}
    delimiter = max(dated, key=lambda mark: len(dated[mark]))
    if not dated[delimiter]:
        return None
    width = len(dated[delimiter][-1].cells)
    first = next(row for row in dated[delimiter] if len(row.cells) == width)
    return Header(first.line - 1, delimiter, [f"column {number + 1}" for number in range(width)], width)


def read_text(
    name: str, content: bytes, reading: ReadOptions, date_names: tuple[str, ...], symbol_names: tuple[str, ...] = ()
) -> Sheet:
    """Read the UTF-8 `content` as a sheet.

    Its columns are all text, unless `symbol_names` say which of them must be.
    """
    first_lines = _first_lines(content)
    header = find_header(name, first_lines, reading, date_names)
    delimiter = header.delimiter
    library = first_table(content, first_lines, header.last_line) if reading.joins_headers else None
    if library is not None:
        content = library.content
        if library.has_others:
            reading.tell(name, "only the first of the file's tables is read")
    lines = count_of("\n", content)
    require_size(name, lines or count_of("\r", content), header.width)
    headers = plain_headers(header.names + [""] * (header.width - len(header.names)))
    columns = None
    if symbol_names and reading.decimal != "comma" and header.upper_names is None:
        symbols = symbol_positions(headers, reading, symbol_names)
        columns = read_plain(content, first_lines, header.last_line, lines, delimiter, header.width, symbols)
    if columns is None:
        table, numbering = _read_cells(name, content, header)
        sheet = sheet_from(name, reading, table.rename_columns(headers), numbering, delimiter)
    else:
        first = header.last_line + 1
        numbering = pl.int_range(first, first + len(columns[0]), dtype=pl.UInt32, eager=True)
        sheet = tidied(Sheet(name, reading, headers, columns, numbering, delimiter))
    for surplus in sheet.columns[len(header.names) :]:
        if surplus.count():
            cause = f"there are more fields than headers: quote the values that hold a {delimiter!r}"
            raise sheet.error(cause, surplus.is_not_null().arg_true()[0])
    sheet = replace(sheet, is_in_percent=library is not None and library.is_in_percent)
    return sheet if header.upper_names is None else replace(sheet, upper_headers=header.upper_names)


def _first_lines(content: bytes) -> list[str]:
    """Return the lines among which a header is sought. No preamble has many long lines, which are slow to split."""
    lines = list(islice(TextIOWrapper(BytesIO(content), encoding="utf-8"), MAX_HEADER_LINES))
    long_ones = [number for number, line in enumerate(lines) if len(line) > _LONG_LINE]
    return lines[: long_ones[_MAX_LONG_LINES]] if len(long_ones) > _MAX_LONG_LINES else lines


def _read_cells(name: str, content: bytes, header: Header) -> tuple[pa.Table, pl.Series]:
    """Return every cell as text, and each row's line."""
    delimiter = header.delimiter
    blank_lines: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f'{delimiter}"').strip():
            ragged.append(row)
            return "error"
        blank_lines.append(row.number)
        return "skip"

    names = [str(position) for position in range(header.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                skip_rows=header.last_line, column_names=names, use_threads=False, block_size=1 << 24
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise GateRunnerError(
            f"{name}, line {row.number}: {row.actual_columns} fields where {row.expected_columns} are expected, in "
            f"{quoted(row.text)}: delete the line if it is not data, or quote the values that hold a {delimiter!r}"
        ) from None
    lines = np.arange(len(table) + len(blank_lines), dtype=np.uint32) + header.last_line + 1
    lines = np.delete(lines, np.array(blank_lines, dtype=np.int64) - header.last_line - 1)
    lines += _extra_lines_above(name, table, lines, delimiter)
    return table, pl.Series(lines)


def _extra_lines_above(name: str, table: pa.Table, lines: Integers, delimiter: str) -> Integers:
    """Return how many line breaks lie inside the values above each row. A quoted value may hold line breaks. If what
    follows one looks like a row, its quote has swallowed data.
    """
    breaks = np.zeros(len(table), dtype=np.uint32)
    for column in table.columns:
        counts = pc.count_substring(column, "\n").to_numpy()
        for row in np.flatnonzero(counts):
            if column[row].as_py().partition("\n")[2].count(delimiter) >= table.num_columns - 1:
                raise GateRunnerError(f"{name}, line {lines[row] + breaks[:row].sum()}: a quote is never closed")
        breaks += counts.astype(np.uint32)
    above: Integers = breaks.cumsum(dtype=np.uint32) - breaks
    return above
