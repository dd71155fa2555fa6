"""A user's CSV file, Parquet file or frame, as headed columns that are not yet interpreted."""

import csv
import os
import re
import unicodedata
import warnings
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.market.user.dates import looks_like_date
from gate_runner.tables import as_arrow

MOST_CELLS = 50_000_000
MOST_BYTES = 4 * 1024**3
# A long file has a few columns for each price; one with many times the limit in all cannot be within it.
_MOST_FIELDS = 4 * MOST_CELLS
_TEXT_EXTENSIONS, _PARQUET_EXTENSIONS = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
_DELIMITERS = ",;\t|"
_HEADER_LINES = 100
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|^$")


@dataclass(frozen=True)
class Sheet:
    name: str
    headers: list[str]
    columns: list[pl.Series]
    numbering: pl.Series  # Each row's line in a text file, or its row number otherwise.
    delimiter: str | None = None

    def error(self, cause: str, row: int | None = None) -> GateRunnerError:
        return GateRunnerError(f"{self.name}{'' if row is None else ', ' + self.place(row)}: {cause}")

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.numbering[row]}"

    def note(self, message: str) -> None:
        warnings.warn(f"{self.name}: {message}", stacklevel=2)

    def without_cells(self) -> "Sheet":
        """Enough to word messages, once the cells have been read and their memory can go."""
        return replace(self, columns=[])

    def find(self, *names: str) -> int | None:
        """The position of the column with the first of these names that any has."""
        keys = [header_key(header) for header in self.headers]
        for name in names:
            if keys.count(name) > 1:
                raise self.error(f"more than one column is named {quoted(self.headers[keys.index(name)])}: keep one")
            if name in keys:
                return keys.index(name)
        return None


def header_key(header: str) -> str:
    """A header without its case, spaces, punctuation or a trailing unit in brackets."""
    return re.sub(r"\(.*\)\s*$|[\W_]", "", unicodedata.normalize("NFKC", header).casefold())


def read_sheet(source: object, argument: str, date_names: tuple[str, ...]) -> Sheet:
    if not isinstance(source, str | os.PathLike):
        return _sheet(argument, as_arrow(source, argument))
    path = Path(source)
    if path.suffix.lower() not in _TEXT_EXTENSIONS + _PARQUET_EXTENSIONS:
        raise GateRunnerError(f"{path}: save it as CSV or Parquet, with a name that ends in .csv or .parquet")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise GateRunnerError(f"{path}: the file is larger than the limit of 4 GiB")
        if path.suffix.lower() in _TEXT_EXTENSIONS:
            return _read_text(path, date_names)
        file = pq.ParquetFile(path)
        _require_size(path, file.metadata.num_rows, file.metadata.num_columns)
        return _sheet(str(path), file.read())
    except FileNotFoundError:
        raise GateRunnerError(f"{path}: no such file") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise GateRunnerError(f"{path} cannot be read: {str(error)[:200]}") from None


def _require_size(name: object, rows: int, columns: int) -> None:
    if rows > MOST_CELLS + _HEADER_LINES or (rows * columns > _MOST_FIELDS and columns > _HEADER_LINES):
        raise GateRunnerError(
            f"{name}: {rows:,} rows of {columns:,} columns are past the limit of {MOST_CELLS:,} prices"
        )


def _sheet(name: str, table: pa.Table, numbering: pl.Series | None = None, delimiter: str | None = None) -> Sheet:
    """Trim text, and drop empty rows."""
    _require_size(name, *table.shape)
    headers = ["" if _UNNAMED.fullmatch(header.strip()) else header.strip() for header in table.column_names]
    frame = pl.DataFrame(table.rename_columns([str(position) for position in range(len(headers))]))
    text = pl.col(pl.String).str.strip_chars()
    frame = frame.with_columns(pl.selectors.categorical().cast(pl.String), pl.selectors.enum().cast(pl.String))
    frame = frame.with_columns(pl.when(text != "").then(text))
    if numbering is None:
        numbering = pl.int_range(1, frame.height + 1, dtype=pl.UInt32, eager=True)
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series() if headers else pl.Series([False])
    if not filled.any():
        raise GateRunnerError(f"{name}: there are no rows of data")
    if not filled.all():
        frame, numbering = frame.filter(filled), numbering.filter(filled)
    return Sheet(name, headers, frame.get_columns(), numbering, delimiter)


def _read_text(path: Path, date_names: tuple[str, ...]) -> Sheet:
    try:
        with path.open(encoding="utf-8-sig") as file:
            first_lines = list(islice(file, _HEADER_LINES))
            line_count = len(first_lines) + sum(text.count("\n") for text in iter(lambda: file.read(1 << 24), ""))
    except UnicodeDecodeError:
        raise GateRunnerError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from None
    header_line, delimiter, headers, width = _find_header(path, first_lines, date_names)
    _require_size(path, line_count, width)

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
    numbering = pl.Series(np.delete(lines, np.array(blank_lines, dtype=np.int64) - header_line - 1))
    sheet = _sheet(str(path), table.rename_columns(headers + [""] * (width - len(headers))), numbering, delimiter)
    for surplus in sheet.columns[len(headers) :]:
        if surplus.count():
            cause = f"there are more fields than headers: quote the values that hold a {delimiter!r}"
            raise sheet.error(cause, surplus.is_not_null().arg_true()[0])
    return sheet


def _find_header(path: Path, lines: list[str], date_names: tuple[str, ...]) -> tuple[int, str, list[str], int]:
    """The header's line number, the delimiter, the headers, and the width of the rows below.

    The header is the first line that names a date column and holds no date; failing that, one just above a date.
    """
    candidates = []
    for delimiter in _DELIMITERS:
        split = ((number, next(csv.reader([line], delimiter=delimiter), [])) for number, line in enumerate(lines, 1))
        rows = [(number, cells) for number, cells in split if any(cell.strip() for cell in cells)]
        for (number, cells), (_, below) in pairwise(rows):
            named = any(header_key(cell) in map(header_key, date_names) for cell in cells)
            dated = len(cells) == len(below) and looks_like_date(below[0]) and not looks_like_date(cells[0])
            if len(cells) > 1 and len(below) > 1 and (named or dated) and not any(map(looks_like_date, cells)):
                candidates.append((not named, -len(cells), number, delimiter, cells, max(len(cells), len(below))))
    if not candidates:
        raise GateRunnerError(
            f"{path}: no header line with a {date_names[0]} column and rows of data below it was found"
        )
    return min(candidates)[2:]
