"""Opening whatever a user gives as a panel or as rates."""

import csv
import os
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner.errors import GateRunnerError
from gate_runner.markets.user.sheet import Sheet, require_size, sheet_from
from gate_runner.markets.user.text import read_text
from gate_runner.tables import as_arrow

MOST_BYTES = 4 * 1024**3
_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt")
_PARQUET_EXTENSIONS = (".parquet", ".pq")


def read_sheet(source: object, argument: str, date_names: tuple[str, ...], notes: list[str]) -> Sheet:
    """Doubts about the sheet are added to `notes`."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        sheet = sheet_from(argument, as_arrow(source, argument)) if path is None else _read_file(path, date_names)
    except FileNotFoundError:
        raise GateRunnerError(f"{path}: no such file") from None
    except (OSError, csv.Error, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise GateRunnerError(f"{path or argument} cannot be read: {str(error)[:200]}") from None
    return replace(sheet, notes=notes)


def _read_file(path: Path, date_names: tuple[str, ...]) -> Sheet:
    if path.suffix.lower() not in _TEXT_EXTENSIONS + _PARQUET_EXTENSIONS:
        raise GateRunnerError(f"{path}: save it as CSV or Parquet, with a name that ends in .csv or .parquet")
    if path.stat().st_size > MOST_BYTES:
        raise GateRunnerError(f"{path}: the file is larger than the limit of 4 GiB")
    if path.suffix.lower() in _TEXT_EXTENSIONS:
        return read_text(path, date_names)
    file = pq.ParquetFile(path)
    require_size(path, file.metadata.num_rows, file.metadata.num_columns)
    return sheet_from(str(path), file.read())
