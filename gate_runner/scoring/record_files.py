"""JSONL and Parquet are read one record at a time, and written. A file is replaced only once it is whole."""

import json
import shutil
import sys
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import consume, duplicates_everseen

from gate_runner._runtime.files import add_checksum, replacing, verify_checksum
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.scoring.replies import REPLY_FIELDS

STANDARD_STREAM = "-"
EXTENSIONS = (".jsonl", ".parquet")
UNFINISHED = "_UNFINISHED"  # Marks a folder of parts while some are missing.
MAX_LINE_BYTES = 512 * 1024**2
_ROWS_A_READ = 64
_ROWS_A_CHECK = 8_192
# Lists as JSON text, the same on each of a group's results. Read as dictionaries, they are held once.
_SHARED_TEXT = tuple(field for name, field in REPLY_FIELDS.items() if name != "completion")


def is_parquet(name: str | Path) -> bool:
    """Return whether a file is Parquet. Files go by their extension, and the standard streams are JSONL."""
    extension = Path(name).suffix.lower()
    if name != STANDARD_STREAM and extension not in EXTENSIONS:
        raise GateRunnerError(f"{name}: the name must end in .jsonl or .parquet")
    return extension == ".parquet"


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    parquet: bool
    has_checksum: bool = False

    def place(self, number: int) -> str:
        return f"{self.name}, {'row' if self.parquet else 'line'} {number}"

    def schema(self) -> pa.Schema:
        with self._parquet_file() as file:
            return file.schema_arrow

    def records(self, numbers: Sequence[int] | None = None) -> Iterator[tuple[int, dict[str, Any] | GateRunnerError]]:
        """Yield each record, or its fault, with its line or row number from 1. Any `numbers` choose the records."""
        wanted: Container[int] = range(sys.maxsize) if numbers is None else frozenset(numbers)
        first, last = (1, sys.maxsize) if numbers is None else (numbers[0], numbers[-1])
        if self.parquet:
            with self._parquet_file() as parquet:
                read = 0
                for batch in self._batches(parquet, _ROWS_A_READ):
                    if read + len(batch) >= first:
                        yield from (row for row in enumerate(batch.to_pylist(), read + 1) if row[0] in wanted)
                    if (read := read + len(batch)) >= last:
                        return
            return
        # Read as bytes, a line ends at a line feed alone, never at a U+2028 inside a string.
        with self.path.open("rb") as file:
            for number, line in enumerate(islice(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), last), 1):
                if len(line) > MAX_LINE_BYTES:
                    raise GateRunnerError(f"{self.place(number)}: the line is longer than 512 MiB")
                if number in wanted and (record := _decoded(line)) is not None:
                    yield number, record

    def whole_records(self, numbers: Sequence[int] | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the records with their numbers, and refuse a broken line."""
        for number, record in self.records(numbers):
            if isinstance(record, GateRunnerError):
                raise GateRunnerError(f"{self.place(number)}: {record}")
            yield number, record

    def columns(self, names: Sequence[str]) -> pa.Table:
        """Return those of these columns that a Parquet file has."""
        types = {field.name: field.type for field in self.schema()}
        shared = [name for name in _SHARED_TEXT if types.get(name) in (pa.string(), pa.large_string())]
        with self._parquet_file(shared) as file:
            table = file.read([name for name in names if name in types])
            table.validate(full=True)
            self._require_all_rows(file, len(table))
            return table

    def check_pages(self) -> None:
        """Refuse a damaged Parquet file, ahead of a reader that verifies no checksums. Ours covers every byte."""
        if not self.has_checksum:
            with self._parquet_file() as file:
                consume(self._batches(file, _ROWS_A_CHECK))

    def _batches(self, file: pq.ParquetFile, rows: int) -> Iterator[pa.RecordBatch]:
        read = 0
        for batch in file.iter_batches(rows, use_threads=False):
            batch.validate(full=True)
            read += len(batch)
            yield batch
        self._require_all_rows(file, read)

    def _require_all_rows(self, file: pq.ParquetFile, read: int) -> None:
        if read != file.metadata.num_rows:
            raise self._not_whole(f"it has {read:,} of its {file.metadata.num_rows:,} rows")

    def _not_whole(self, cause: object) -> GateRunnerError:
        return GateRunnerError(
            f"{self.name} is not a whole Parquet file ({str(cause).strip()[:200]}): copy it or write it again"
        )

    @contextmanager
    def _parquet_file(self, shared: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        with self.path.open("rb") as file:
            try:
                yield pq.ParquetFile(
                    file, read_dictionary=shared, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                raise self._not_whole(error) from None
            except OverflowError as error:
                raise GateRunnerError(f"{self.name} has a value that cannot be read: {error}") from None


def file_sources(name: str | Path) -> list[Source]:
    """Return a file, or the JSONL and Parquet files in a folder, in order of name."""
    path = Path(name)
    if not path.exists():
        raise GateRunnerError(f"{name}: no such file")
    if not path.is_dir():
        return [_checked_source(path, str(name))]
    if (path / UNFINISHED).exists():
        raise GateRunnerError(f"{name} is from a cluster run that has not finished: run its command again")
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in EXTENSIONS and file.name[0] not in "._"]
    if not files:
        raise GateRunnerError(f"{name}: the folder has no .jsonl or .parquet file")
    return [_checked_source(file, str(file)) for file in files]


def _checked_source(path: Path, name: str) -> Source:
    parquet = is_parquet(path)
    return Source(path.absolute(), name, parquet, has_checksum=parquet and verify_checksum(path, name))


@contextmanager
def open_sources(names: list[str]) -> Iterator[list[Source]]:
    """Open sources that can be read twice: standard input is first copied to a temporary file."""
    with tempfile.TemporaryDirectory() as scratch:
        sources = []
        for name in names:
            if name == STANDARD_STREAM:
                with (copy := Path(scratch) / "input").open("ab") as file:
                    shutil.copyfileobj(sys.stdin.buffer, file)
                sources.append(Source(copy, "standard input", parquet=False))
            else:
                sources += file_sources(name)
        yield sources


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = next(duplicates_everseen(name for name, _ in pairs))
        raise GateRunnerError(f"the key {quoted(repeated)} is repeated")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _decoded(line: bytes) -> dict[str, Any] | GateRunnerError | None:
    try:
        text = line.decode("utf-8-sig").rstrip()
        if not text:
            return None
        record = _DECODER.decode(text)
    except GateRunnerError as error:
        return error
    except UnicodeDecodeError:
        return GateRunnerError("the line is not UTF-8 text: save the file as UTF-8")
    except json.JSONDecodeError as error:
        return GateRunnerError(f"the line is not one whole JSON object ({error.msg}, column {error.colno})")
    except RecursionError:
        return GateRunnerError("the line's JSON is nested too deeply")
    except ValueError:
        return GateRunnerError("the line has a number with too many digits")
    return record if isinstance(record, dict) else GateRunnerError("the line must be a JSON object")


# ASCII output survives any reader: it has no raw U+2028, no lone surrogate and nothing that a terminal obeys.
to_json = json.JSONEncoder(default=str, check_circular=False).encode


def write_jsonl(name: str | Path, records: Iterable[Mapping[str, Any]]) -> None:
    with ExitStack() as stack:
        stream = sys.stdout
        if name != STANDARD_STREAM:
            stream = stack.enter_context(stack.enter_context(replacing(name)).open("w", encoding="ascii", newline="\n"))
        for record in records:
            stream.write(to_json(record) + "\n")
        stream.flush()


def write_parquet(name: str | Path, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables with the same columns."""
    with replacing(name) as draft:
        remaining = iter(tables)
        first = next(remaining)
        with pq.ParquetWriter(draft, first.schema, compression="zstd", write_page_checksum=True) as writer:
            for table in chain([first], remaining):
                writer.write_table(table)
        add_checksum(draft)


def text_column(values: Sequence[object]) -> pa.Array:
    """Return text as Arrow can hold it: a lone surrogate is written as its escape, and what is not text is null."""
    encoded = [value.encode(errors="backslashreplace") if isinstance(value, str) else None for value in values]
    return pa.array(encoded, pa.large_string())


def as_text(values: Iterable[object]) -> pa.Array:
    """Return a `text_column` in which what is not text or null becomes JSON text."""
    return text_column([value if isinstance(value, str | None) else to_json(value) for value in values])
