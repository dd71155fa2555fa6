"""Opening whatever a user gives as a table: a frame, a file, an archive or a folder."""

import csv
import gzip
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path, PurePath
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner.errors import GateRunnerError, printable
from gate_runner.markets.user.reading import Reading
from gate_runner.markets.user.sheet import Sheet, listing, require_size, sheet_from
from gate_runner.markets.user.text import read_text
from gate_runner.markets.user.workbook import worksheets_as_csv
from gate_runner.records.seals import check_seal
from gate_runner.tables import as_arrow

MOST_BYTES = 4 * 1024**3
_TEXT = (".csv", ".tsv", ".txt")
_PARQUET = (".parquet", ".pq")
_EXTENSIONS = (*_TEXT, *(f"{extension}.gz" for extension in _TEXT), *_PARQUET, ".xlsx")
_UNREADABLE = (
    *(OSError, EOFError, UnicodeError, NotImplementedError, csv.Error, zipfile.BadZipFile, zlib.error),
    *(pa.ArrowException, pl.exceptions.PolarsError),
)


def read_sheet(source: object, argument: str, reading: Reading, date_names: tuple[str, ...]) -> Sheet:
    """A source that must hold one table."""
    sheets = read_sheets(source, argument, reading, date_names)
    first = next(sheets)
    for second in sheets:
        raise GateRunnerError(f"{argument} must be one table, but there are {first.name} and {second.name}: keep one")
    return first


def read_sheets(source: object, argument: str, reading: Reading, date_names: tuple[str, ...]) -> Iterator[Sheet]:
    """Each table of a source, one at a time. There is at least one. `date_names` help to find a header."""
    if not isinstance(source, str | os.PathLike):
        with _naming_faults(argument):
            yield sheet_from(argument, reading, as_arrow(source, argument))
        return
    path = Path(source)
    with _naming_faults(str(path)):
        for name, file_name, open_file in _files(path, reading):
            with _naming_faults(name), open_file() as file:
                yield from _read_file(name, file_name, file, reading, date_names)


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise GateRunnerError(f"{name}: no such file") from None
    except _UNREADABLE as error:
        raise GateRunnerError(f"{name} cannot be read, and may be damaged: {printable(str(error)[:200])}") from None


def _files(path: Path, reading: Reading) -> Iterator[tuple[str, str, Callable[[], IO[bytes]]]]:
    """Each file's name for messages, its own name, and how to open it."""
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
        check_seal(path, str(path))


def _tables_among(path: Path, entries: list[str], reading: Reading) -> list[str]:
    # Systems and spreadsheets leave hidden files and locks beside a user's own.
    visible = [entry for entry in entries if not PurePath(entry).name.startswith((".", "~$"))]
    tables = [entry for entry in visible if entry.lower().endswith(_EXTENSIONS)]
    if not tables:
        raise GateRunnerError(f"{path} holds no .csv, .csv.gz, .xlsx or .parquet file")
    if others := sorted(set(visible) - set(tables)):
        reading.tell(str(path), f"what is not a table's file is skipped: {listing(others)}")
    return tables


def _read_file(
    name: str, file_name: str, file: IO[bytes], reading: Reading, date_names: tuple[str, ...]
) -> Iterator[Sheet]:
    extension = next(extension for extension in _EXTENSIONS if file_name.lower().endswith(extension))
    stem = file_name[: -len(extension)]
    if extension in _PARQUET:
        yield replace(sheet_from(name, reading, _read_parquet(name, file)), stem=stem)
    elif extension == ".xlsx":
        worksheets = worksheets_as_csv(name, BytesIO(file.read()), reading)
        for title, text in worksheets.items():
            sheet = read_text(f"{name}, sheet {printable(title)}", text, reading, date_names)
            yield replace(sheet, stem=title if len(worksheets) > 1 else stem)
    else:
        content = gzip.GzipFile(fileobj=file, mode="rb") if extension.endswith(".gz") else file
        yield replace(read_text(name, _as_utf8(name, content, reading), reading, date_names), stem=stem)


def _read_parquet(name: str, file: IO[bytes]) -> pa.Table:
    parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
    require_size(name, parquet.metadata.num_rows, parquet.metadata.num_columns)
    table = parquet.read(use_threads=False)
    table.validate(full=True)
    if len(table) != parquet.metadata.num_rows:
        raise OSError(f"it has {len(table):,} of its {parquet.metadata.num_rows:,} rows")
    return table


def _as_utf8(name: str, file: IO[bytes] | BufferedIOBase, reading: Reading) -> bytes:
    content = bytearray()
    while block := file.read(1 << 24):
        content += block
        _require_bytes(name, len(content))
    try:
        return content.decode(reading.encoding or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeError:
        raise GateRunnerError(
            f'{name} is not {reading.encoding or "UTF-8"} text: save it as "CSV UTF-8", or pass its encoding, '
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _require_bytes(name: object, size: int) -> None:
    if size > MOST_BYTES:
        raise GateRunnerError(f"{name}: the content is larger than the limit of 4 GiB")
