"""This module notices that the engine or a sandbox's libraries are being compiled, so a command can say why it waits.

It imports no library, as the command line loads it before it knows whether the engine is needed.
"""

from collections.abc import Callable
from threading import Event, Thread
from typing import Any

# `compiled` adds each kernel.
KERNELS: list[Any] = []
# It is set when the libraries of programs are compiled.
LIBRARIES_COMPILED = Event()
# Fewer kernels than this take under a second.
_NOTICEABLE = 3
_SECONDS_BETWEEN_LOOKS = 0.3


def when_compiling(announce: Callable[[], None]) -> None:
    """Call `announce` once, from another thread, if this process has to compile libraries, or several kernels."""

    # Numba counts what its cache lacks, but has no public hook for it.
    def watch() -> None:
        while sum(len(kernel.stats.cache_misses) for kernel in KERNELS) < _NOTICEABLE:
            if LIBRARIES_COMPILED.wait(_SECONDS_BETWEEN_LOOKS):
                break
        announce()

    Thread(target=watch, name="gate-runner-compiling", daemon=True).start()
