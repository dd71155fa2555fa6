"""This module tells whether the process was forked from one that had Polars. It is imported first, to see each fork."""

import os
import sys
from pathlib import Path

_STATUS = Path("/proc/self/stat")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags of proc_pid_stat(5).


def _began_as_a_fork() -> bool:
    """Return whether a fork came before this import. Linux records every one; elsewhere, `multiprocessing` does."""
    if sys.platform == "linux" and _STATUS.exists():
        flags = _STATUS.read_bytes().rpartition(b")")[2].split()[6]
        if int(flags) & _FORKED_WITHOUT_EXEC:
            return True
    processes = sys.modules.get("multiprocessing")
    return bool(processes and processes.parent_process() and processes.get_start_method(allow_none=True) == "fork")


def _note_fork() -> None:
    global _inherited_polars
    _inherited_polars = "polars" in sys.modules


_inherited_polars = "polars" in sys.modules and _began_as_a_fork()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)


def is_forked() -> bool:
    """Return whether Polars may have started its threads in a parent, so that a query here would never end."""
    return _inherited_polars
