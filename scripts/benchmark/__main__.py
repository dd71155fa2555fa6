"""Measure speed and memory in one run, and print the tables of docs/performance.md. Linux only.

It needs the `bench` extra and the dataset ecb_fx_carry, and takes about half an hour on two cores.
"""

import argparse
import os
import platform
from importlib.metadata import version

import beside_vectorbt
import capacity
import latency

MEASURES = {
    "scoring": latency.scoring,
    "vectorbt": beside_vectorbt.backtests,
    "start": latency.start_up,
    "extremes": capacity.extreme_groups,
    "files": capacity.large_files,
    "panels": capacity.large_panels,
    "planted": capacity.many_planted_tasks,
    "soak": capacity.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    names = parser.parse_args().only
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "numba", "numpy", "vectorbt"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}\n")
    print("| Measure | Result |\n|---|---|")
    for name in names:
        for measure, result in MEASURES[name]():
            print(f"| {measure} | {result} |", flush=True)


if __name__ == "__main__":
    main()
