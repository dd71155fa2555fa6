"""The threads on which batches are scored."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import current_thread
from typing import TypeVar

import polars as pl

_THREAD_NAME = "gate-runner-worker"

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, in parallel unless Polars has one thread (`POLARS_MAX_THREADS`)."""
    # A worker that waited for other workers could leave none to do the work.
    if min(len(items), pl.thread_pool_size()) <= 1 or current_thread().name.startswith(_THREAD_NAME):
        return [work(item) for item in items]
    return list(_workers(os.getpid()).map(work, items))


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One pool for each process. New threads would wander among malloc's arenas, and leave tens of MB in each."""
    # The spare worker uses the core of one that is waiting for the GIL.
    return ThreadPoolExecutor(pl.thread_pool_size() + 1, _THREAD_NAME)
