"""This module writes files so that nobody sees half of one, checks Parquet files, and takes a caller's table.

Parquet's own checksums leave out the pages' headers and the footer, where one flipped bit can rename a column or drop
rows. Ours sits just before the footer. No reader looks there, so no tool copies it into a file that it rewrites.
"""

import errno
import glob
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import polars as pl
import pyarrow as pa

from gate_runner._runtime.forks import require_polars
from gate_runner.errors import GateRunnerError

if sys.platform != "win32":
    import fcntl

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TAG_LENGTH = 8
_TRIAL_BYTES = 65_536


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place only if the block ends without an error."""
    target = Path(path).resolve()
    if target.is_dir():
        raise GateRunnerError(f"cannot write {path}: it is a folder")
    prefix = f".{target.name[:100]}."
    _remove_abandoned(target.parent, prefix)
    draft = target.with_name(f"{prefix}{uuid4().hex[:_TAG_LENGTH]}.partial")
    try:
        claim = draft.open("xb")
    except OSError as error:
        raise GateRunnerError(f"cannot write {path}: {error.strerror}") from None
    try:
        with claim:
            with suppress(OSError):  # Some network file systems have no locks.
                _lock(claim)
            try:
                yield draft
            except Exception as error:
                if not isinstance(error, GateRunnerError):
                    _require_room(draft)
                raise
            # A network file system may report a full disk only now.
            os.fsync(claim.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _require_room(draft: Path) -> None:
    """After a failure, ask the disk itself: Polars can report a full one as a file that is out of specification."""
    with draft.open("ab") as file:
        file.write(bytes(_TRIAL_BYTES))


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove the drafts of killed runs. A live run holds a lock on its own."""
    for draft in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * _TAG_LENGTH}.partial"):
        with suppress(OSError):
            with draft.open("r+b") as file:
                _lock(file)
            draft.unlink()


def _lock(file: BinaryIO) -> None:
    """Lock a file until it is closed or its process dies. Windows needs none: it does not remove an open file."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


_MARK = b"gate-runner seal"
_CHECKSUM_BYTES = 4
_MARKED_BYTES = len(_MARK) + _CHECKSUM_BYTES
_ENDING_BYTES = 8  # A Parquet file ends with its footer's length, in four bytes, and then PAR1.
_BYTES_A_READ = 1 << 20


def add_checksum(path: Path) -> None:
    """Add a checksum of all its bytes to a finished Parquet file. The footer moves, but nothing that it points to."""
    with path.open("r+b") as file:
        start = _footer_start(file)
        file.seek(start)
        footer = file.read()
        checksum = _checksum(file, start, footer)
        file.seek(start)
        file.write(_MARK + checksum + footer)


def verify_checksum(path: Path, name: str) -> bool:
    """Return whether a file has a checksum, and refuse one that no longer matches it."""
    with path.open("rb") as file:
        start = _footer_start(file) - _MARKED_BYTES
        if start < 0:
            return False
        file.seek(start)
        if file.read(len(_MARK)) != _MARK:
            return False
        recorded = file.read(_CHECKSUM_BYTES)
        footer = file.read()
        if _checksum(file, start, footer) != recorded:
            raise GateRunnerError(f"{name} is damaged, as its checksum does not match: copy it or write it again")
    return True


def _footer_start(file: BinaryIO) -> int:
    ending = file.seek(0, os.SEEK_END) - _ENDING_BYTES
    file.seek(max(0, ending))
    return ending - int.from_bytes(file.read(4), "little")


def _checksum(file: BinaryIO, body_bytes: int, footer: bytes) -> bytes:
    file.seek(0)
    checksum = 0
    for start in range(0, body_bytes, _BYTES_A_READ):
        checksum = zlib.crc32(file.read(min(_BYTES_A_READ, body_bytes - start)), checksum)
    return zlib.crc32(footer, checksum).to_bytes(_CHECKSUM_BYTES, "little")


def write_parquet(table: pa.Table, path: Path) -> None:
    """Write a `table` with a checksum for each page and one for the file, so that a reader finds any damage."""
    import pyarrow.parquet as pq

    # To look for repeats among floats takes most of the time of writing them, and zstd finds those too.
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    pq.write_table(table, path, compression="zstd", write_page_checksum=True, use_dictionary=repeating)
    add_checksum(path)


def as_arrow(table: object, name: str) -> pa.Table:
    if isinstance(table, pl.LazyFrame):
        require_polars(f"a lazy frame of {name}")
        table = table.collect()
    if isinstance(table, pl.DataFrame):
        return table.to_arrow()
    if not hasattr(table, "__arrow_c_stream__"):
        raise GateRunnerError(f"{name} must be an Arrow table or a Polars or pandas frame, not {type(table).__name__}")
    try:
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise GateRunnerError(f"{name} cannot be read as a table: {error}") from None


def existing_paths(*sources: object) -> list[str]:
    """Return the absolute path of each of the `sources` that names a file or a folder. A source may be a list."""
    named = (one for source in sources for one in (source if isinstance(source, list | tuple) else [source]))
    return [os.path.realpath(one) for one in named if isinstance(one, str | os.PathLike) and os.path.lexists(one)]
