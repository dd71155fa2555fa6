"""Research episodes on `lab`: the time of a whole one, and the memory of many."""

import json
from collections import deque
from itertools import count
from random import Random
from typing import Any

from workloads import DATASET, Rows, Workload, isolated, median_seconds, megabytes

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.research.episode import Episode

OPEN_AT_ONCE = 256
IN_ALL = 10_000


class Lab:
    """Each episode has a market of its own, and no strategy is drawn twice."""

    def __init__(self) -> None:
        self._benchmark = GateRunnerBenchmark(dataset="lab", rules="research")
        self._tasks = count(environment_of(self._benchmark).dataset.cutoffs("train")[0])
        self._random = Random(0)

    def opened(self) -> Episode:
        episode = self._benchmark.episode(next(self._tasks))
        assert episode.question
        return episode

    def strategies(self, trials: int) -> list[dict[str, Any]]:
        by_signal: dict[str, dict[str, Any]] = {}
        while len(by_signal) < trials:
            strategy = environment_of(self._benchmark).engine.sample(self._random)
            by_signal[strategy["signal"]] = strategy
        return list(by_signal.values())

    def backtest(self, episode: Episode, trials: int, calls: int = 1) -> None:
        strategies = self.strategies(trials)
        for call in range(calls):
            reply = episode.call("backtest", json.dumps({"strategies": strategies[call::calls]}))
            assert '"error"' not in reply


def _time_beside_twin() -> list[float]:
    lab = Lab()
    time_twin = Workload(dataset=DATASET).twin_timer()
    return median_seconds(
        21, lambda: lab.backtest(lab.opened(), 64), lambda: lab.backtest(lab.opened(), 64, 8), lambda: time_twin(8)
    )


def whole_episode() -> Rows:
    (at_once, in_turns, twin), peak = isolated(_time_beside_twin)
    for name, took in (("one call", at_once), ("eight calls", in_turns)):
        measure = f"A new `lab` episode with 64 different backtests in {name}, from text to replies"
        size = f"{took * 1e3:.0f} ms; {peak:,.0f} MB"
        yield measure, size, f"{took / twin:.2f} × the time of plain Python ({twin * 1e3:.0f} ms)"


def _megabytes_along_the_way() -> list[float]:
    """The oldest open episode makes one more call whenever a new one takes its place."""
    lab = Lab()
    waiting: deque[Episode] = deque()
    readings = []
    for number in range(1, IN_ALL + 1):
        waiting.append(lab.opened())
        lab.backtest(waiting[-1], 2)
        if len(waiting) > OPEN_AT_ONCE:
            lab.backtest(waiting.popleft(), 2)
        if number in (IN_ALL // 10, IN_ALL):
            readings.append(megabytes("VmRSS"))
    return readings


def many_episodes() -> Rows:
    (early, late), peak = isolated(_megabytes_along_the_way)
    yield (
        f"{OPEN_AT_ONCE} episodes open at once, and {IN_ALL:,} in all",
        f"{peak:,.0f} MB",
        f"At the end, {late / early:.2f} × the memory after {IN_ALL // 10:,}",
    )
