"""Measure speed and memory in one run, and print the tables of docs/performance.md. Linux only.

It needs the `bench` extra, a C++ compiler and the dataset ecb_fx_carry, and takes about half an hour on two cores.
"""

import argparse
import os
import platform
from importlib.metadata import version

import alphas
import beside_vectorbt
import capacity
import costliest
import episodes
import factor_sweep
import latency

LIBRARIES = ("polars", "numba", "numpy", "KunQuant", "alpha101v", "vectorbt", "bt")
MEASURES = {
    "scoring": latency.scoring,
    "episode": episodes.whole_episode,
    "alphas": alphas.published_alphas,
    "sweep": factor_sweep.momentum_grid,
    "vectorbt": beside_vectorbt.backtests,
    "start": latency.start_up,
    "extremes": capacity.extreme_groups,
    "costliest": costliest.expressions,
    "files": capacity.large_files,
    "panels": capacity.large_panels,
    "wide": capacity.wide_factor,
    "episodes": episodes.many_episodes,
    "planted": capacity.many_planted_tasks,
    "soak": capacity.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    names = parser.parse_args().only
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}\n")
    print("| Measure | Time or size | Compared |\n|---|---|---|")
    for name in names:
        for row in MEASURES[name]():
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
