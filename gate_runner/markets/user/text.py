"""A delimited text file: finding its header, and keeping each row's true line number."""

import csv
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gate_runner.arrays import Integers
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.markets.user.dates import looks_like_date
from gate_runner.markets.user.sheet import MOST_HEADER_LINES, Sheet, header_key, require_size, sheet_from

_DELIMITERS = ",;\t|"


def read_text(path: Path, date_names: tuple[str, ...]) -> Sheet:
    try:
        with path.open(encoding="utf-8-sig") as file:
            first_lines = list(islice(file, MOST_HEADER_LINES))
            line_count = len(first_lines) + sum(text.count("\n") for text in iter(lambda: file.read(1 << 24), ""))
    except UnicodeDecodeError:
        raise GateRunnerError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from None
    header_line, delimiter, headers, width = _find_header(path, first_lines, date_names)
    require_size(path, line_count, width)

    blank_lines: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f'{delimiter}"').strip():
            ragged.append(row)
            return "error"
        blank_lines.append(row.number)
        return "skip"

    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=header_line, column_names=names, use_threads=False, block_size=1 << 24),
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
            f"{path}, line {row.number}: {row.actual_columns} fields where {row.expected_columns} are expected, in "
            f"{quoted(row.text)}: delete the line if it is not data, or quote the values that hold a {delimiter!r}"
        ) from None
    lines = np.arange(len(table) + len(blank_lines), dtype=np.uint32) + header_line + 1
    lines = np.delete(lines, np.array(blank_lines, dtype=np.int64) - header_line - 1)
    lines += _extra_lines_above(path, table, lines, delimiter)
    numbering = pl.Series(lines)
    sheet = sheet_from(str(path), table.rename_columns(headers + [""] * (width - len(headers))), numbering, delimiter)
    for surplus in sheet.columns[len(headers) :]:
        if surplus.count():
            cause = f"there are more fields than headers: quote the values that hold a {delimiter!r}"
            raise sheet.error(cause, surplus.is_not_null().arg_true()[0])
    return sheet


def _extra_lines_above(path: Path, table: pa.Table, lines: Integers, delimiter: str) -> Integers:
    """A quoted value may hold line breaks. If what follows one looks like a row, its quote has swallowed data."""
    breaks = np.zeros(len(table), dtype=np.uint32)
    for column in table.columns:
        counts = pc.count_substring(column, "\n").to_numpy()
        for row in np.flatnonzero(counts):
            if column[row].as_py().partition("\n")[2].count(delimiter) >= table.num_columns - 1:
                raise GateRunnerError(f"{path}, line {lines[row] + breaks[:row].sum()}: a quote is never closed")
        breaks += counts.astype(np.uint32)
    above: Integers = breaks.cumsum(dtype=np.uint32) - breaks
    return above


def _find_header(path: Path, lines: list[str], date_names: tuple[str, ...]) -> tuple[int, str, list[str], int]:
    """The header's line number, the delimiter, the headers, and the width of the rows below.

    A header holds no date. One that names a date column is preferred, then one just above a date, then the widest.
    """
    candidates = []
    for delimiter in _DELIMITERS:
        split = ((number, next(csv.reader([line], delimiter=delimiter), [])) for number, line in enumerate(lines, 1))
        rows = [(number, cells) for number, cells in split if any(cell.strip() for cell in cells)]
        for (number, cells), (_, below) in pairwise(rows):
            named = any(header_key(cell) in map(header_key, date_names) for cell in cells)
            above_date = any(map(looks_like_date, below))
            could_head = len(cells) > 1 and len(below) > 1 and not any(map(looks_like_date, cells))
            if could_head and (named or (above_date and len(cells) == len(below))):
                rank = not named, not above_date, -len(cells)
                candidates.append((rank, number, delimiter, cells, max(len(cells), len(below))))
    if not candidates:
        raise GateRunnerError(
            f"{path}: no header line was found that names {date_names[0]} and has rows of data below it"
        )
    return min(candidates)[1:]
