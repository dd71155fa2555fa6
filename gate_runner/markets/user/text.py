"""A delimited text file, with each row's true line number."""

from dataclasses import replace
from io import BytesIO, TextIOWrapper
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gate_runner.arrays import Integers
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.markets.user.header import find_header
from gate_runner.markets.user.reading import Reading
from gate_runner.markets.user.sheet import MOST_HEADER_LINES, Sheet, require_size, sheet_from


def read_text(name: str, content: bytes, reading: Reading, date_names: tuple[str, ...]) -> Sheet:
    """`content` is UTF-8."""
    first_lines = list(islice(TextIOWrapper(BytesIO(content), encoding="utf-8"), MOST_HEADER_LINES))
    header = find_header(name, first_lines, reading, date_names)
    delimiter = header.delimiter
    require_size(name, max(content.count(b"\n"), content.count(b"\r")), header.width)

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
    numbering = pl.Series(lines)
    headers = header.names + [""] * (header.width - len(header.names))
    sheet = sheet_from(name, reading, table.rename_columns(headers), numbering, delimiter)
    for surplus in sheet.columns[len(header.names) :]:
        if surplus.count():
            cause = f"there are more fields than headers: quote the values that hold a {delimiter!r}"
            raise sheet.error(cause, surplus.is_not_null().arg_true()[0])
    return sheet if header.upper_names is None else replace(sheet, upper_headers=header.upper_names)


def _extra_lines_above(name: str, table: pa.Table, lines: Integers, delimiter: str) -> Integers:
    """A quoted value may hold line breaks. If what follows one looks like a row, its quote has swallowed data."""
    breaks = np.zeros(len(table), dtype=np.uint32)
    for column in table.columns:
        counts = pc.count_substring(column, "\n").to_numpy()
        for row in np.flatnonzero(counts):
            if column[row].as_py().partition("\n")[2].count(delimiter) >= table.num_columns - 1:
                raise GateRunnerError(f"{name}, line {lines[row] + breaks[:row].sum()}: a quote is never closed")
        breaks += counts.astype(np.uint32)
    above: Integers = breaks.cumsum(dtype=np.uint32) - breaks
    return above
