"""Measure speed and memory in one run, and print the rows of docs/performance.md. Linux only.

It needs a git checkout, the `bench` extra, a C++ compiler and the dataset ecb_fx_carry.
"""

import argparse
import os
import platform
import sys
import time
from importlib.metadata import version

import alphas
import beside_vectorbt
import capacity
import costliest
import desk_tasks
import episodes
import factor_sweep
import first_run
import formula_sweep
import latency
import loading
import planted_episodes
import portfolios
import programs
import projects

LIBRARIES = ("polars", "numba", "numpy", "KunQuant", "alpha101v", "vectorbt", "bt")
USUAL = {
    "episode": episodes.whole_episode,
    "planted-episode": planted_episodes.planted_episode,
    "bulk": latency.bulk_beside_release,
    "wild": latency.wild_in_bulk,
    "scoring": latency.scoring,
    "alphas": alphas.published_alphas,
    "loading": loading.beside_polars,
    "slowest": costliest.slowest,
    "sweep": formula_sweep.many_formulas,
    "wide": capacity.wide_factor,
    "memory": costliest.most_memory,
    "start": latency.start_up,
    "ridge": programs.ridge,
    "decision": programs.decisions,
    "desk": desk_tasks.task_and_grade,
}
LONG = {
    "momentum": factor_sweep.momentum_grid,
    "vectorbt": beside_vectorbt.backtests,
    "extremes": capacity.extreme_groups,
    "files": capacity.large_files,
    "slots": capacity.wide_slots,
    "episodes": episodes.many_episodes,
    "planted": capacity.many_planted_tasks,
    "tear-sheet": projects.tear_sheet,
    "ledger": projects.large_ledger,
    "program-sweep": programs.sweep,
    "hedged": portfolios.hedged_strategies,
    "desk-episodes": desk_tasks.many_episodes,
    "first-run": first_run.compiling,
    "soak": capacity.soak,
}
MEASURES = USUAL | LONG


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=MEASURES, help="run these measures")
    choice.add_argument("--long", action="store_true", help=f"run the slow ones instead: {', '.join(LONG)}")
    options = parser.parse_args()
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}\n")
    print("| Measure | Time or size | Compared |\n|---|---|---|")
    for name in options.only or (LONG if options.long else USUAL):
        start = time.perf_counter()
        for row in MEASURES[name]():
            print("|", " | ".join(row), "|", flush=True)
        print(f"{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
