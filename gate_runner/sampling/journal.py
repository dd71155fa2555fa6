"""Finished work, kept on disk beside the output until the output is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from gate_runner.errors import GateRunnerError
from gate_runner.records.groups import Record
from gate_runner.records.reading import Source
from gate_runner.records.writing import to_json


class Journal:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.source = Source(path, str(path), parquet=False)
        self._file = file
        self.is_needed = True
        # A kill in mid-write leaves a last line without its line feed.
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def append(self, record: Record) -> None:
        self._file.write(to_json(record).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def clear(self) -> None:
        self._file.truncate(0)


@contextmanager
def sole_writer(output: Path) -> Iterator[None]:
    lock = FileLock(output.with_name(f".{output.name}.lock"))
    if not output.parent.is_dir() or output.is_dir():
        raise GateRunnerError(f"cannot write {output}: give a file in a folder that exists")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise GateRunnerError(f"another run is sampling into {output}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_journal(output: Path, extension: str) -> Iterator[Journal]:
    """For the output's `sole_writer`."""
    path = output.with_name(f"{output.name}.{extension}")
    try:
        with path.open("a+b") as file:
            journal = Journal(path, file)
            yield journal
        if not journal.is_needed:
            path.unlink()
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()
