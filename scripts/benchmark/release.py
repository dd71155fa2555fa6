"""Timing `score` in this checkout and in release 1.0.0, each in a process of its own that runs this file."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import pyarrow as pa

RELEASE = "1501220"
CHECKOUT = Path(__file__).resolve().parents[2]

Groups = Sequence[Mapping[str, Any]]


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # The process's peak so far.
    sharpes: list[float]


class Scorer(NamedTuple):
    process: "subprocess.Popen[str]"

    def time(self, settings: Mapping[str, Any], groups: Groups) -> Timing:
        assert self.process.stdin and self.process.stdout
        print(json.dumps([settings, groups]), file=self.process.stdin, flush=True)
        return Timing(*json.loads(self.process.stdout.readline()))


@cache
def released(commit: str = RELEASE) -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder.name, filter="data")
    return folder


@contextmanager
def _scorer(root: Path) -> Iterator[Scorer]:
    command = [sys.executable, __file__, str(root)]
    environment = os.environ | {"PYTHONPATH": str(root)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield Scorer(process)


def beside_release(settings: Mapping[str, Any], jobs: Sequence[Sequence[Groups]]) -> list[tuple[Timing, Timing]]:
    """For each of `jobs`, the median timing of its rounds, here and in the release. The first round only warms up."""
    results = []
    with _scorer(CHECKOUT) as ours, _scorer(Path(released().name)) as theirs:
        for job in jobs:
            rounds = [(ours.time(settings, groups), theirs.time(settings, groups)) for groups in job]
            for new, old in rounds:
                assert all(abs(a - b) < 1e-9 for a, b in zip(new.sharpes, old.sharpes, strict=True))
            new, old = (
                side[-1]._replace(seconds=median(each.seconds for each in side))
                for side in zip(*rounds[1:], strict=True)
            )
            results.append((new, old))
    return results


def _serve(root: str) -> None:
    """It uses only what both versions offer."""
    import gate_runner

    assert Path(gate_runner.__file__).is_relative_to(root)
    benchmark = None
    for line in sys.stdin:
        settings, groups = json.loads(line)
        benchmark = benchmark or gate_runner.GateRunnerBenchmark(**settings)
        table = pa.Table.from_pylist(groups)
        start = time.perf_counter()
        results = benchmark.score(table)
        took = time.perf_counter() - start
        assert not any(results["error"].to_pylist())
        peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
        print(json.dumps([took, peak, results["raw_sharpe"].to_pylist()]), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
