"""How long one group, a batch, the briefs and the command line take."""

import subprocess
import sys
from collections import defaultdict
from functools import partial
from statistics import median

from release import RELEASE, beside_release
from workloads import DATASET, Rows, Workload, isolated, median_seconds, seconds

ROUNDS = 3
# The sides are in separate processes, whose times vary more.
ROUNDS_BESIDE_RELEASE = 9
DEPENDENCIES = "import jiter, numba, numpy, polars, pooch, pyarrow.parquet, pydantic, scipy.special, typer"
LOADS = (("planted", "strict"), (DATASET, "standard"), (DATASET, "strict"), (DATASET, "factor"))


def scoring() -> Rows:
    """The rounds are interleaved, so that a slow spell of the machine hits every side of a ratio."""
    loads = {f"`{dataset}` under `{rules}`": Workload(dataset=dataset, rules=rules) for dataset, rules in LOADS}
    real = Workload(dataset=DATASET)
    time_twin = real.twin_timer()
    times: defaultdict[str, list[float]] = defaultdict(list)
    for load in loads.values():
        load.time_bulk(50)
    for _ in range(ROUNDS):
        times["twin"] += [time_twin(8) for _ in range(3)]
        times["briefs"].append(seconds(real.benchmark.build_tasks, 400, 200))
        for name, load in loads.items():
            times[f"{name}: one group of 8"] += [load.time_group() for _ in range(30)]
            times[f"{name}: each group, in bulk"].append(load.time_bulk(500))
    took = {name: median(samples) for name, samples in times.items()}
    twin = took.pop("twin")
    briefs = took.pop("briefs")
    for name, group in took.items():
        yield name, f"{group * 1e3:.2f} ms", f"{twin / group:.0f} × as fast as plain Python ({twin * 1e3:.0f} ms)"
    yield (
        f"600 briefs of `{DATASET}`",
        f"{briefs:.2f} s",
        f"{briefs / twin:.1f} × the time of plain Python for one group",
    )


def bulk_beside_release() -> Rows:
    for dataset, rules, size in (("lab", "research", 100), (DATASET, "factor", 400)):
        load = Workload(dataset=dataset, rules=rules)
        rounds = [list(load.records(size)) for _ in range(1 + ROUNDS_BESIDE_RELEASE)]
        ((ours, theirs),) = beside_release({"dataset": dataset, "rules": rules}, [rounds])
        yield (
            f"`{dataset}` under `{rules}`: each group, in bulk",
            f"{ours.seconds / size * 1e3:.1f} ms; {ours.megabytes:,.0f} MB",
            f"{theirs.seconds / ours.seconds:.1f} × as fast as {RELEASE} "
            f"({theirs.seconds / size * 1e3:.1f} ms; {theirs.megabytes:,.0f} MB)",
        )


def _bulk_times(groups: int) -> list[float]:
    loads = [Workload(dataset=dataset, rules=None) for dataset in ("wild", "lab")]
    rounds = [[load.time_bulk(groups) for load in loads] for _ in range(1 + ROUNDS_BESIDE_RELEASE)]
    return [median(own) for own in zip(*rounds[1:], strict=True)]


def wild_in_bulk() -> Rows:
    (wild, lab), peak = isolated(_bulk_times, 60)
    yield "`wild`: each group, in bulk", f"{wild * 1e3:.1f} ms; {peak:,.0f} MB", f"{wild / lab:.2f} × the time on `lab`"


def start_up() -> Rows:
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    gate_runner = [sys.executable, "-m", "gate_runner"]
    commands = [*gate_runner, "--help"], [*gate_runner, "demo"], [sys.executable, "-c", DEPENDENCIES]
    *took, imports = median_seconds(5, *(partial(run, command) for command in commands))
    for name, own in zip(("`gate-runner --help`", "`gate-runner demo`, once compiled"), took, strict=True):
        yield name, f"{own:.2f} s", f"{own / imports:.2f} × the time of importing Polars, Numba and the other libraries"
