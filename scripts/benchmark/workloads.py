"""What the measures share: fresh random work, the tests' slow twin, a clock and a memory gauge."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl
import psutil
import pyarrow as pa

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.kernels import Floats
from gate_runner.benchmark import environment_of
from gate_runner.markets.panel import weekdays

DATASET = "ecb_fx_carry"
# A measure, its time or size, and how that compares.
Rows = Iterator[tuple[str, str, str]]
Result = TypeVar("Result")


class Workload:
    """No strategy is drawn twice, so a cache of results would gain nothing."""

    def __init__(self, **settings: Any) -> None:
        settings.setdefault("rules", "standard")
        self.benchmark = GateRunnerBenchmark(**settings)
        self._random = Random(0)
        self._cutoffs = environment_of(self.benchmark).dataset.cutoffs("train")

    def group(self, size: int = 8) -> tuple[list[str], int]:
        strategies = [environment_of(self.benchmark).engine.sample(self._random) for _ in range(size)]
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

        environment = environment_of(self.benchmark)
        twin = Twin(
            environment.dataset.locate(0)[0],
            environment.rules,
            environment.identity["windows"],
            environment.identity["window_days"],
        )

        def time_twin(size: int) -> float:
            completions, cutoff = self.group(size)
            return seconds(twin.score_group, list(map(json.loads, completions)), cutoff)

        return time_twin


def seconds(work: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def median_seconds(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a slow spell of the machine hits them all. A first round warms them up."""
    times = [[seconds(job) for job in jobs] for _ in range(1 + rounds)]
    return [median(own) for own in zip(*times[1:], strict=True)]


def random_closes(dates: int, symbols: int) -> Floats:
    random = np.random.default_rng(0)
    moves = random.normal(size=(dates, symbols)) * random.uniform(0.01, 0.02, symbols)
    closes: Floats = 100 * np.exp(moves.cumsum(axis=0))
    return closes


def long_panel(**grids: Floats) -> pl.DataFrame:
    dates, symbols = grids["close"].shape
    names = pl.Series([f"S{number:04d}" for number in range(symbols)]).gather(np.tile(np.arange(symbols), dates))
    keys = {"date": weekdays("1990-01-01", dates).repeat(symbols), "symbol": names}
    return pl.DataFrame(keys | {name: grid.ravel() for name, grid in grids.items()})


def megabytes(gauge: str = "VmHWM") -> float:
    """This process's peak resident memory, or with VmRSS its present one."""
    return int(re.findall(rf"{gauge}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def isolated(job: Callable[..., Result], *args: object) -> tuple[Result, float]:
    """Run a job in a new process, and return its result and that process's peak megabytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(job, *args).result(), process.submit(megabytes).result()


@dataclass(frozen=True)
class Metered(Generic[Result]):
    result: Result
    seconds: float
    cores: float  # How many the machine had busy, on average.
    megabytes: float  # The peak of a process and its descendants together. Pages that they share count once.


def _clocked(job: Callable[..., Result], *args: object) -> tuple[Result, float, float]:
    psutil.cpu_percent()
    start = time.perf_counter()
    result = job(*args)
    return result, time.perf_counter() - start, psutil.cpu_percent() / 100 * psutil.cpu_count()


def metered(job: Callable[..., Result], *args: object) -> Metered[Result]:
    """Run a job that starts processes in a new one, and read the memory of them all four times a second."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        root = psutil.Process(pool.submit(os.getpid).result())
        running, peak = pool.submit(_clocked, job, *args), 0
        while not wait([running], 0.25).done:
            peak = max(peak, sum(map(_proportional_bytes, [root, *root.children(recursive=True)])))
        return Metered(*running.result(), peak / 1e6)


def _proportional_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:  # It has just ended.
        return 0
