"""This module keeps the threads on which batches are scored."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import current_thread
from typing import TypeVar

import polars as pl
from more_itertools import spy

_THREAD_NAME = "gate-runner-worker"
_TASKS_AHEAD = 3  # For each core.

Item = TypeVar("Item")
Returned = TypeVar("Returned")


def in_parallel(work: Callable[[Item], Returned], items: Sequence[Item]) -> list[Returned]:
    """Return the result of `work` on each item, in parallel unless Polars has one thread (`POLARS_MAX_THREADS`)."""
    if len(items) <= 1 or not _can_share():
        return [work(item) for item in items]
    return list(_workers(os.getpid()).map(work, items))


def in_order(tasks: Iterable[Callable[[], Returned]]) -> Iterator[Returned]:
    """Yield the results of `tasks`, which run in parallel but only a few ahead, so that few wait in memory."""
    first, tasks = spy(tasks, 2)
    if len(first) <= 1 or not _can_share():
        yield from (task() for task in tasks)
        return
    under_way: deque[tuple[Callable[[], Returned], Future[Returned]]] = deque()
    for task in tasks:
        under_way.append((task, _workers(os.getpid()).submit(task)))
        if len(under_way) > _TASKS_AHEAD * pl.thread_pool_size():
            yield _finished(*under_way.popleft())
    while under_way:
        yield _finished(*under_way.popleft())


def _finished(task: Callable[[], Returned], future: Future[Returned]) -> Returned:
    """Return a task's result. Run it here if it has not begun, as every worker may be waiting for it."""
    return task() if future.cancel() else future.result()


def _can_share() -> bool:
    # A worker that waited for other workers could leave none to do the work.
    return pl.thread_pool_size() > 1 and not current_thread().name.startswith(_THREAD_NAME)


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """Return this process's one pool. New threads would wander among malloc's arenas, and leave tens of MB in each."""
    # The spare worker uses the core of one that is waiting for the GIL.
    return ThreadPoolExecutor(pl.thread_pool_size() + 1, _THREAD_NAME)
