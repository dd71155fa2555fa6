"""A Parquet file's *seal*: a checksum of all its bytes.

Parquet's own checksums leave out the pages' headers and the footer, where one flipped bit can rename a column or drop
rows. The seal sits just before the footer. No reader looks there, so no tool copies it into a file that it rewrites.
"""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from gate_runner.errors import GateRunnerError

_MARK = b"gate-runner seal"
_CHECKSUM_BYTES = 4
_SEAL_BYTES = len(_MARK) + _CHECKSUM_BYTES
_ENDING_BYTES = 8  # A Parquet file ends with its footer's length, in four bytes, and then PAR1.
_BYTES_A_READ = 1 << 20


def seal(path: Path) -> None:
    """Add a seal to a finished Parquet file. The footer moves, but nothing that it points to."""
    with path.open("r+b") as file:
        start = _footer_start(file)
        file.seek(start)
        footer = file.read()
        checksum = _checksum(file, start, footer)
        file.seek(start)
        file.write(_MARK + checksum + footer)


def check_seal(path: Path, name: str) -> bool:
    """Whether a file has a seal. One that no longer matches it is refused."""
    with path.open("rb") as file:
        start = _footer_start(file) - _SEAL_BYTES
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
