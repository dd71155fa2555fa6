"""This module opens whatever a user gives as a table: a frame, a file, a workbook, an archive or a folder."""

import csv
import gzip
import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from io import BufferedIOBase, BytesIO, StringIO
from pathlib import Path, PurePath
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import rstrip

from gate_runner._runtime.files import as_arrow, verify_checksum
from gate_runner.errors import GateRunnerError, printable, quoted
from gate_runner.ingest.sheet import (
    ACCEPTED,
    INCLUDES,
    ReadOptions,
    Sheet,
    listing,
    require_size,
    sheet_from,
    symbol_positions,
)
from gate_runner.ingest.text import read_text


def worksheets_as_csv(name: str, file: IO[bytes], reading: ReadOptions) -> dict[str, bytes]:
    """Return the visible worksheets that could hold a table, by title. A line's number is its row's."""
    import openpyxl

    try:
        # The warnings are about styles and other parts that hold no data.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                worksheets = {sheet.title: _rows(name, sheet) for sheet in book if sheet.sheet_state == "visible"}
    except GateRunnerError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        raise GateRunnerError(f"{name} cannot be read as a workbook: {printable(str(error)[:200])}") from None
    tables = {title: _as_csv(rows) for title, rows in worksheets.items() if sum(len(row) > 1 for row in rows) > 1}
    if not tables:
        raise GateRunnerError(f"{name}: no worksheet holds a table")
    for title, rows in worksheets.items():
        if title not in tables and any(rows):
            reading.tell(name, f"the sheet {quoted(title)} holds no table, and is skipped")
    return tables


def _rows(name: str, worksheet: Any) -> list[list[str]]:
    # Some programs state a wrong size, which would cut rows off.
    worksheet.reset_dimensions()
    rows: list[list[str]] = []
    for cells in worksheet.iter_rows():
        row = list(rstrip(map(_text, cells), lambda text: not text))
        rows.append(row)
        require_size(name, len(rows), len(row))
    return rows


def _text(cell: Any) -> str:
    """Return a cell as text.

    One that holds 0.0225 but shows 2.25% is written as it is shown, as a spreadsheet would.
    """
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return f"{Decimal(repr(cell.value)).scaleb(2):f}%"
    return "" if cell.value is None else " ".join(str(cell.value).splitlines())


def _as_csv(rows: list[list[str]]) -> bytes:
    width = max(map(len, rows))
    text = StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue().encode()


MAX_BYTES = 4 * 1024**3
_TEXT = (".csv", ".tsv", ".txt")
_PARQUET = (".parquet", ".pq")
_EXTENSIONS = (*_TEXT, *(f"{extension}.gz" for extension in _TEXT), *_PARQUET, ".xlsx")
# To skip one of these would lose a symbol.
_OTHER_TABLES = (".xls", ".xlsm", ".xlsb", ".ods", ".feather")
_UNREADABLE = (
    *(OSError, EOFError, UnicodeError, NotImplementedError, csv.Error, zipfile.BadZipFile, zlib.error),
    *(pa.ArrowException, pl.exceptions.PolarsError),
)


def read_sheet(source: object, argument: str, reading: ReadOptions, date_names: tuple[str, ...]) -> Sheet:
    """Read a source that must hold one table."""
    sheets = read_sheets(source, argument, reading, date_names)
    first = next(sheets)
    for second in sheets:
        raise GateRunnerError(f"{argument} must be one table, but there are {first.name} and {second.name}: keep one")
    return first


def read_sheets(
    source: object, argument: str, reading: ReadOptions, date_names: tuple[str, ...], symbol_names: tuple[str, ...] = ()
) -> Iterator[Sheet]:
    """Yield each table of a source, one at a time. There is at least one.

    `date_names` help to find a header. With `symbol_names`, a column under one of them may be an enum, and a text
    file's other columns may be dates or floats already.
    """
    if not isinstance(source, str | os.PathLike):
        with _naming_faults(argument):
            yield sheet_from(argument, reading, as_arrow(source, argument), symbol_names=symbol_names)
        return
    path = Path(source)
    with _naming_faults(str(path)):
        for name, file_name, open_file in _files(path, reading):
            with _naming_faults(name), open_file() as file:
                yield from _read_file(name, file_name, file, reading, date_names, symbol_names)


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise GateRunnerError(f"{name}: no such file") from None
    except _UNREADABLE as error:
        raise GateRunnerError(f"{name} cannot be read, and may be damaged: {printable(str(error)[:200])}") from None


def _files(path: Path, reading: ReadOptions) -> Iterator[tuple[str, str, Callable[[], IO[bytes]]]]:
    """Yield each file's name for messages, its own name, and how to open it."""
    if path.is_dir():
        entries = sorted(entry.name for entry in path.iterdir())
        for entry in _tables_among(path, entries, reading):
            _check_file(path / entry)
            yield str(path / entry), entry, partial(pa.OSFile, str(path / entry))
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
            _require_bytes(path, sum(member.file_size for member in members.values()))
            if list(members) == [path.stem] and not path.stem.lower().endswith(_EXTENSIONS):
                members = {f"{path.stem}.csv": members[path.stem]}  # As pandas writes `to_csv("prices.zip")`.
            for entry in _tables_among(path, sorted(members), reading):
                if members[entry].flag_bits & 1:
                    raise GateRunnerError(f"{path} has a password: unpack it first")
                yield f"{path}/{printable(entry)}", PurePath(entry).name, partial(archive.open, members[entry])
    else:
        _check_file(path)
        if not path.name.lower().endswith(_EXTENSIONS):
            raise GateRunnerError(f"{path}: save it with a name that ends in .csv, .csv.gz, .xlsx, .parquet or .zip")
        yield str(path), path.name, partial(pa.OSFile, str(path))


def _check_file(path: Path) -> None:
    _require_bytes(path, path.stat().st_size)
    if path.suffix.lower() in _PARQUET:
        verify_checksum(path, str(path))


def _tables_among(path: Path, entries: list[str], reading: ReadOptions) -> list[str]:
    # Systems and spreadsheets leave hidden files and locks beside a user's own.
    visible = [entry for entry in entries if not PurePath(entry).name.startswith((".", "~$"))]
    tables = [entry for entry in visible if entry.lower().endswith(_EXTENSIONS)]
    if not tables:
        raise GateRunnerError(f"{path} holds no .csv, .csv.gz, .xlsx or .parquet file")
    for entry in visible:
        if entry.lower().endswith(_OTHER_TABLES):
            raise GateRunnerError(f"{path}: {quoted(entry)} cannot be read: save it as .csv or .xlsx, or move it away")
    if others := sorted(set(visible) - set(tables)):
        reading.tell(str(path), f"what is not a table's file is skipped: {listing(others)}")
    return tables


def _read_file(
    name: str,
    file_name: str,
    file: IO[bytes],
    reading: ReadOptions,
    date_names: tuple[str, ...],
    symbol_names: tuple[str, ...],
) -> Iterator[Sheet]:
    extension = next(extension for extension in _EXTENSIONS if file_name.lower().endswith(extension))
    stem = file_name[: -len(extension)]
    if extension in _PARQUET:
        yield replace(_read_parquet(name, file, reading, symbol_names), stem=stem)
    elif extension == ".xlsx":
        worksheets = worksheets_as_csv(name, BytesIO(file.read()), reading)
        for title, text in worksheets.items():
            sheet = read_text(f"{name}, sheet {printable(title)}", text, reading, date_names)
            yield replace(sheet, stem=title if len(worksheets) > 1 else stem)
    else:
        content = gzip.GzipFile(fileobj=file, mode="rb") if extension.endswith(".gz") else file
        yield replace(read_text(name, _as_utf8(name, content, reading), reading, date_names, symbol_names), stem=stem)


def _read_parquet(name: str, file: IO[bytes], reading: ReadOptions, symbol_names: tuple[str, ...]) -> Sheet:
    metadata = pq.read_metadata(file)
    require_size(name, metadata.num_rows, metadata.num_columns)
    headers = metadata.schema.to_arrow_schema().names
    symbols = [headers[position] for position in symbol_positions(headers, reading, symbol_names)]
    parquet = pq.ParquetFile(
        file, metadata=metadata, read_dictionary=symbols, page_checksum_verification=True, pre_buffer=False
    )
    table = parquet.read(use_threads=pl.thread_pool_size() > 1)
    table.validate(full=True)
    if len(table) != parquet.metadata.num_rows:
        raise OSError(f"it has {len(table):,} of its {parquet.metadata.num_rows:,} rows")
    said = table.schema.metadata or {}
    includes, accepted = (tuple(said.get(key, b"").decode().split()) for key in (INCLUDES, ACCEPTED))
    # An import that says nothing of its closes must still be known as one.
    includes = includes or (("imported",) if INCLUDES in said else ())
    return replace(sheet_from(name, reading, table, symbol_names=symbol_names), includes=includes, accepted=accepted)


def _as_utf8(name: str, file: IO[bytes] | BufferedIOBase, reading: ReadOptions) -> bytes:
    if isinstance(file, pa.NativeFile):  # A plain file's size was checked before it was opened.
        content: bytes = file.read()
    else:
        unpacked = BytesIO()
        while unpacked.write(file.read(1 << 24)):
            _require_bytes(name, unpacked.tell())
        content = unpacked.getvalue()
    if reading.encoding is None and content.isascii():
        return content
    try:
        return content.decode(reading.encoding or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeError:
        raise GateRunnerError(
            f'{name} is not {reading.encoding or "UTF-8"} text: save it as "CSV UTF-8", or pass its encoding, '
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _require_bytes(name: object, size: int) -> None:
    if size > MAX_BYTES:
        raise GateRunnerError(f"{name}: the content is larger than the limit of 4 GiB")
