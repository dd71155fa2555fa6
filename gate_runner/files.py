"""Writing a file so that nobody ever sees half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from gate_runner.errors import GateRunnerError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place only if the block ends without an error."""
    target = Path(path).resolve()
    if target.is_dir():
        raise GateRunnerError(f"cannot write {path}: it is a folder")
    draft = target.with_name(f".{target.name[:100]}.{uuid4().hex[:8]}.partial")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise GateRunnerError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
