"""`desk`: making a task, grading a program, and many episodes at once."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psutil
from workloads import DATASET, Rows, Workload, isolated, median_seconds, metered

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.desk.episode import DeskEpisode
from gate_runner.desk.language import DeskEngine
from gate_runner.languages.program.interpreter import ONE_THREAD

OPEN_AT_ONCE = 32
IDLE_SECONDS = 5
IMPORTS = "import numpy as np, pandas as pd, polars as pl"
# It sells the companies whose prices rose in the last week.
_REVERSAL = """
{imports}

def predict(past, model):
    recent = past[{file!r}].tail(600)
    closes = pd.Series(np.abs(recent[{close!r}].to_numpy()), recent[{company!r}].to_list()).groupby(level=0)
    securities = past[{securities!r}]
    identifiers = dict(zip(securities[{listed_as!r}], securities[{identifier!r}]))
    falls = closes.first() / closes.last()
    return {{identifiers[name]: fall for name, fall in falls.items() if name in identifiers}}
"""
_READ_ALL = """
import pandas as pd, polars as pl
from sklearn.linear_model import Ridge
frames = [eval(reader, {{"pl": pl, "path": "data/" + name}}).to_pandas() for name, reader in {readers}.items()]
print(sum(map(len, frames)), "rows")
"""


class Desk:
    """No task is used twice."""

    def __init__(self) -> None:
        self.benchmark = GateRunnerBenchmark(dataset="desk")
        environment = environment_of(self.benchmark)
        assert isinstance(environment.engine, DeskEngine)
        self.engine = environment.engine
        self.tasks: Iterator[int] = count(environment.dataset.cutoffs("train")[0])

    def opened(self) -> DeskEpisode:
        episode = self.benchmark.episode(next(self.tasks))
        assert isinstance(episode, DeskEpisode) and episode.question
        return episode

    def make_task(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            episode = self.opened()
            episode.runner.write_files(episode.as_of_index, Path(folder, "data"))

    def grade(self) -> None:
        """The time includes making the task's market, its vendors' rows and the informed player's answer."""
        task = next(self.tasks)
        layouts = self.engine.design(task).layouts
        prices, securities = layouts["prices"], layouts["securities"]
        source = _REVERSAL.format(
            imports=IMPORTS,
            file=prices.file_name,
            close=prices.headers["close"],
            company=prices.headers["key"],
            securities=securities.file_name,
            listed_as=securities.headers[prices.identifier],
            identifier=securities.headers["id"],
        )
        (result,) = self.benchmark.evaluate_group([json.dumps({"source": source, "expected_sharpe": 0.5})], task)
        assert not result.error and not result.score.metrics()["crashed"], result.error

    def read_all(self, episode: DeskEpisode) -> None:
        layouts = self.engine.design(episode.as_of_index).layouts.values()
        code = _READ_ALL.format(readers={layout.file_name: layout.reader for layout in layouts})
        assert json.loads(episode.call("python", {"code": code}))["printed"].endswith(" rows\n")


def _making_times() -> list[float]:
    time_twin = Workload(dataset=DATASET).twin_timer()
    return median_seconds(21, Desk().make_task, lambda: time_twin(8))


def _grading_times() -> list[float]:
    return median_seconds(
        15, Desk().grade, lambda: subprocess.run([sys.executable, "-c", IMPORTS], check=True, env=ONE_THREAD)
    )


def task_and_grade() -> Rows:
    (making, twin), peak = isolated(_making_times)
    yield (
        "Making a `desk` task, with its brief and its files",
        f"{making:.2f} s; {peak:,.0f} MB",
        f"{making / twin:.1f} × the time of plain Python ({twin * 1e3:.0f} ms)",
    )
    run = metered(_grading_times)
    grading, imports = run.result
    yield (
        "Grading a simple program on a new `desk` task",
        f"{grading:.2f} s; {run.megabytes:,.0f} MB",
        f"{grading / imports:.1f} × the time of importing its libraries ({imports:.2f} s)",
    )


def _play_at_once(count: int) -> tuple[float, int]:
    """Every episode runs a script at the same moment. Return the processor time and the processes while they idle."""
    desk = Desk()
    episodes = [desk.opened() for _ in range(count)]
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(desk.read_all, episodes))
    before = time.process_time()
    time.sleep(IDLE_SECONDS)
    return time.process_time() - before, len(psutil.Process().children())


def many_episodes() -> Rows:
    one, many = metered(_play_at_once, 1), metered(_play_at_once, OPEN_AT_ONCE)
    seconds, processes = many.result
    yield (
        f"{OPEN_AT_ONCE} `desk` episodes, which all run a script at once",
        f"{many.seconds - IDLE_SECONDS:.0f} s; {many.megabytes:,.0f} MB",
        f"{many.megabytes / one.megabytes:.1f} × the memory of one. Idle, they have {processes} processes, and use "
        f"{seconds / IDLE_SECONDS:.1%} of a core",
    )
