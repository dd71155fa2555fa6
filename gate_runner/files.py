"""Writing a file so that nobody ever sees half of it."""

import errno
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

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
