"""What every dataset promises."""

import json
import pickle
from random import Random

import numpy as np

from gate_runner import GateRunnerBenchmark
from gate_runner.analysis import explain
from gate_runner.benchmark import environment_of
from gate_runner.datasets.catalog import generator_of


def assert_keeps_the_contract(name):
    benchmark = GateRunnerBenchmark(dataset=name)
    environment = environment_of(benchmark)
    dataset = environment.dataset
    train, held_out = benchmark.build_tasks(3, 3)
    assert benchmark.build_tasks(2, 0)[0] == train[:2]
    assert dataset.has_independent_tasks == (generator_of(name) is not None)

    places = [dataset.locate(task.as_of_index) for task in (*train, *held_out)]
    for task, (market, cutoff) in zip((*train, *held_out), places, strict=True):
        assert market.first_cutoff <= cutoff <= len(market.dates) - dataset.horizon
        assert str(market.dates[cutoff]) == task.as_of_date and task.as_of_date not in task.question
        assert (np.diff(market.dates).astype(int) > 0).all() and not (market.close <= 0).any()
        assert (market.rates is not None) == dataset.has_rates
    if dataset.has_independent_tasks:
        assert len({market.close.tobytes() for market, _ in places}) == len(places)
        assert dataset.truth([task.as_of_index for task in held_out])["edge"].null_count == 0
    else:
        assert max(dataset.cutoffs("train")) + dataset.horizon <= min(dataset.cutoffs("eval"))
        assert dataset.truth([held_out[0].as_of_index]) is None

    random = Random(0)
    # Programs need a sandbox, and have tests of their own.
    group = (
        ['{"abstain": true}']
        if dataset.has_files
        else [json.dumps(environment.engine.sample(random)) for _ in range(4)]
    )
    results = benchmark.evaluate_group(group, held_out[0].as_of_index)
    assert not any(result.error for result in results)
    assert pickle.loads(pickle.dumps(benchmark)).evaluate_group(group, held_out[0].as_of_index) == results
    explained = explain(benchmark, group, held_out[0].as_of_index)
    assert explained.result == results[0] and (explained.episode is not None) == bool(environment.tools)
