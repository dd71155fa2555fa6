"""This module notices that Numba is compiling the engine, so that a command can say why it waits.

It imports no library, as the command line loads it before it knows whether the engine is needed.
"""

import time
from collections.abc import Callable
from threading import Thread
from typing import Any

# `compiled` adds each kernel.
KERNELS: list[Any] = []
# Fewer kernels than this take under a second.
_NOTICEABLE = 3
_SECONDS_BETWEEN_LOOKS = 0.3


def when_compiling(announce: Callable[[], None]) -> None:
    """Call `announce` once, from another thread, if this process has to compile several kernels."""

    # Numba counts what its cache lacks, but has no public hook for it.
    def watch() -> None:
        while sum(len(kernel.stats.cache_misses) for kernel in KERNELS) < _NOTICEABLE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        announce()

    Thread(target=watch, name="gate-runner-compiling", daemon=True).start()
