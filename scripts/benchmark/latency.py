"""How long one group, a batch, the briefs and the command line take."""

import subprocess
import sys
from collections import defaultdict
from functools import partial
from statistics import median

from workloads import DATASET, Rows, Workload, seconds

ROUNDS = 7
DEPENDENCIES = "import jiter, numba, numpy, polars, pooch, pyarrow.parquet, pydantic, scipy.special, typer"


def scoring() -> Rows:
    """The rounds are interleaved, so that a slow spell of the machine hits every side of a ratio."""
    loads = {rules: Workload(dataset=DATASET, rules=rules) for rules in ("standard", "strict")}
    time_twin = loads["standard"].twin_timer()
    times: defaultdict[str, list[float]] = defaultdict(list)
    for load in loads.values():
        load.time_bulk(50)
    for _ in range(ROUNDS):
        times["twin"] += [time_twin(8) for _ in range(3)]
        times["briefs"].append(seconds(loads["standard"].benchmark.build_tasks, 400, 200))
        for rules, load in loads.items():
            times[f"{rules} group"] += [load.time_group() for _ in range(30)]
            times[f"{rules} bulk"].append(load.time_bulk(1_000))
    took = {name: median(samples) for name, samples in times.items()}
    twin = took["twin"]
    group = took["standard group"]
    bulk = took["standard bulk"]
    yield "The twin, one group of 8", f"{twin * 1e3:.0f} ms"
    yield "One warm group of 8, text to scores", f"{twin / group:.0f} × as fast as the twin ({group * 1e3:.1f} ms)"
    yield "Bulk, text to scores", f"{twin / bulk:.0f} × as fast as the twin ({bulk / 8 * 1e6:.0f} µs a completion)"
    slower = took["strict group"] / group, took["strict bulk"] / bulk
    yield "The same under `strict`", "{:.2f} × and {:.2f} × the time of `standard`".format(*slower)
    yield "600 briefs", f"{took['briefs'] / twin:.2f} × the time of one twin group ({took['briefs']:.2f} s)"


def start_up() -> Rows:
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    imported = run([sys.executable, "-X", "importtime", "-m", "gate_runner", "--help"]).stderr.split()
    heavy = [name for name in ("polars", "numba", "scipy") if name in imported]
    yield "`gate-runner --help`", f"imports {', '.join(heavy) or 'none of Polars, Numba and SciPy'}"
    commands = [sys.executable, "-m", "gate_runner", "demo"], [sys.executable, "-c", DEPENDENCIES]
    run(commands[0])
    demo, imports = map(median, zip(*([seconds(run, command) for command in commands] for _ in range(15)), strict=True))
    yield (
        "`gate-runner demo`, second run",
        f"{demo / imports:.2f} × the time of importing its dependencies ({demo:.2f} s)",
    )
