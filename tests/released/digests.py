"""Digests of what the release shows a model. `digests.json` is this script's output at commit bf8b89e.

What a released name shows never changes, so that file is never rewritten from a later commit.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import polars as pl
from release import DATASETS, RULE_SETS

from gate_runner import GateRunnerBenchmark, analysis


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def briefs(benchmark):
    train, held_out = benchmark.build_tasks(3, 3)
    return [[task.task_id, task.as_of_index, task.as_of_date, task.question] for task in train + held_out]


def sampled_strategies(benchmark):
    with tempfile.TemporaryDirectory() as folder:
        sweep = Path(folder) / "sweep.parquet"
        analysis.baselines(benchmark, strategies=96, train_examples=1, eval_examples=1, output=sweep)
        return pl.read_parquet(sweep)["completion"].to_list()


def digests_of(dataset, rules):
    benchmark = GateRunnerBenchmark(dataset=dataset, rules=rules)
    other = GateRunnerBenchmark(dataset=dataset, rules={"base": rules, "cost_bps": 2.5}, seed=3, windows=4)
    return {
        "briefs": digest(briefs(benchmark)),
        "blind briefs": digest(briefs(GateRunnerBenchmark(dataset=dataset, rules=rules, blind=True))),
        "briefs with other settings": digest(briefs(other)),
        "schema": digest(benchmark.schema()),
        "sampled strategies": digest(sampled_strategies(benchmark)),
    }


if __name__ == "__main__":
    print(json.dumps({name: {rules: digests_of(name, rules) for rules in RULE_SETS} for name in DATASETS}, indent=2))
