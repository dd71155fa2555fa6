"""What the measures share: fresh random work, the tests' slow twin, a clock and a memory gauge."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any, TypeVar

import pyarrow as pa

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import arena_of

DATASET = "ecb_fx_carry"
Rows = Iterator[tuple[str, str]]
Result = TypeVar("Result")


class Workload:
    """No strategy is drawn twice, so a cache of results would gain nothing."""

    def __init__(self, **settings: Any) -> None:
        self.benchmark = GateRunnerBenchmark(**settings)
        self._random = Random(0)
        self._cutoffs = arena_of(self.benchmark).dataset.cutoffs("train")

    def group(self, size: int = 8) -> tuple[list[str], int]:
        strategies = [arena_of(self.benchmark).engine.sample(self._random) for _ in range(size)]
        return list(map(json.dumps, strategies)), self._random.choice(self._cutoffs)

    def records(self, count: int) -> Iterator[dict[str, Any]]:
        for number in range(count):
            completions, cutoff = self.group()
            yield {"task_id": str(number), "as_of_index": cutoff, "completions": completions}

    def time_group(self, size: int = 8) -> float:
        return seconds(self.benchmark.evaluate_group, *self.group(size))

    def time_bulk(self, groups: int) -> float:
        """Seconds a group."""
        return seconds(self.benchmark.score, pa.Table.from_pylist(list(self.records(groups)))) / groups

    def twin_timer(self) -> Callable[[int], float]:
        sys.path.append(str(Path(__file__).parents[2] / "tests"))
        from twin import Twin

        arena = arena_of(self.benchmark)
        twin = Twin(arena.dataset.locate(0)[0], arena.rules, arena.identity["windows"], arena.identity["window_days"])

        def time_twin(size: int) -> float:
            completions, cutoff = self.group(size)
            return seconds(twin.score_group, list(map(json.loads, completions)), cutoff)

        return time_twin


def seconds(work: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def megabytes(gauge: str = "VmHWM") -> float:
    """This process's peak resident memory, or with VmRSS its present one."""
    return int(re.findall(rf"{gauge}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def isolated(job: Callable[..., Result], *args: object) -> tuple[Result, float]:
    """Run a job in a new process, and return its result and that process's peak megabytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(job, *args).result(), process.submit(megabytes).result()
