"""Measure how often the report's 95% intervals hold the true mean, over many independent synthetic markets.

The true mean of a policy is its mean over all the markets. Exits with 1 if an interval that is given covers under 88%.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from random import Random

import numpy as np
import pyarrow as pa
from statsmodels.api import OLS
from tqdm import trange

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.analysis.intervals import estimate_mean
from gate_runner.benchmark import environment_of
from gate_runner.languages.slot.grammar import EXAMPLES

MIN_COVERAGE = 0.88
HORIZON = 336
GROUP_SIZE = 4
TASK_COUNTS = (12, 24, 166)


def per_task_scores(seed: int) -> tuple[Integers, dict[str, Floats]]:
    """Two extremes, a policy that always gives one answer and one that answers at random, and the gap between them."""
    benchmark = GateRunnerBenchmark(seed=seed)
    random = Random(seed)
    cutoffs = list(environment_of(benchmark).dataset.cutoffs("eval"))
    engine = environment_of(benchmark).engine
    policies: dict[str, Callable[[], object]] = {
        "fixed": lambda: EXAMPLES["120-day momentum"],
        "random": lambda: engine.sample(random),
    }
    scores = {}
    for name, policy in policies.items():
        completions = [[json.dumps(policy()) for _ in range(GROUP_SIZE)] for _ in cutoffs]
        results = benchmark.score(pa.table({"as_of_index": cutoffs, "completions": completions}))
        for metric in ("reward", "passed"):
            scores[f"{name} {metric}"] = results[metric].to_numpy().reshape(-1, GROUP_SIZE).mean(axis=1)
    gaps = {
        f"gap in {metric}": scores[f"fixed {metric}"] - scores[f"random {metric}"] for metric in ("reward", "passed")
    }
    return np.array(cutoffs), scores | gaps


def intervals(name: str, values: Floats, cutoffs: Integers) -> dict[str, tuple[float | None, float | None]]:
    ours = estimate_mean(values, cutoffs, HORIZON, is_share=name.endswith("passed") and not name.startswith("gap"))
    model = OLS(values[cutoffs.argsort()], np.ones(len(values)))
    lags = round(len(values) * HORIZON / np.ptp(cutoffs))
    fits = {"naive": model.fit(), "newey-west": model.fit(cov_type="HAC", cov_kwds={"maxlags": lags})}
    return {"ours": (ours.low, ours.high)} | {method: tuple(fit.conf_int()[0]) for method, fit in fits.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=400)
    markets = [per_task_scores(seed) for seed in trange(parser.parse_args().markets, disable=None)]

    print("| Mean | Tasks | Ours | Given | Effective tasks | Naive t | Newey-West |\n|---|---|---|---|---|---|---|")
    worst = 1.0
    for name in markets[0][1]:
        truth = np.mean([scores[name] for _, scores in markets])
        for count in TASK_COUNTS:
            hits = defaultdict(list)
            samples = [(scores[name][:count], cutoffs[:count]) for cutoffs, scores in markets]
            for sample in samples:
                for method, (low, high) in intervals(name, *sample).items():
                    if low is not None and high is not None:
                        hits[method].append(low <= truth <= high)
            effective = np.median([estimate_mean(*sample, HORIZON).effective_tasks for sample in samples])
            ours, naive, newey_west = (float(np.mean(hits[method])) for method in ("ours", "naive", "newey-west"))
            given = len(hits["ours"]) / len(markets)
            worst = min(worst, ours)
            print(f"| {name} | {count} | {ours:.1%} | {given:.0%} | {effective:.1f} | {naive:.1%} | {newey_west:.1%} |")
    return int(worst < MIN_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
