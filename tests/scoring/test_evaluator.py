"""A group's scores are the same, bit for bit, however and wherever it is scored."""

import json
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import current_thread

import polars as pl
import pyarrow as pa
import pytest
from support import DEMO_CUTOFF, METRICS, MOMENTUM, benchmark_for, no_garbage_collection, random_group, run_python

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.threads import in_parallel
from gate_runner.benchmark import environment_of


def groups_for(benchmark, count):
    rules, cutoffs = benchmark.identity["rules"], environment_of(benchmark).dataset.cutoffs("train")
    return [
        {"as_of_index": cutoffs[n], "completions": [*random_group(n, rules, n % 11, with_carry=True), "x"][: n % 9 + 1]}
        for n in range(count)
    ]


def metrics_of(benchmark, group):
    return [result.score.metrics() for result in benchmark.evaluate_group(**group)]


@pytest.mark.parametrize(
    "settings", [{}, {"rules": "legacy"}, {"rules": "strict"}, {"dataset": "planted", "rules": "strict"}], ids=str
)
def test_alone_in_a_batch_and_on_many_threads(settings):
    benchmark, groups = benchmark_for(**settings), groups_for(benchmark_for(**settings), 120)
    alone = [metrics_of(benchmark, group) for group in groups]
    assert benchmark.score(pa.Table.from_pylist(groups)).select(METRICS).to_pylist() == sum(alone, [])  # noqa: RUF017
    cold = GateRunnerBenchmark(**settings)
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(lambda group: metrics_of(cold, group), groups)) == alone


def test_on_one_thread_or_two_and_in_every_process(tmp_path):
    benchmark = benchmark_for(rules="strict")
    groups = [*groups_for(benchmark, 100), {"as_of_index": 900, "completions": random_group(0, "strict", 500)}]
    (job := tmp_path / "job.pickle").write_bytes(pickle.dumps((benchmark, pa.Table.from_pylist(groups))))
    code = "import pickle, sys; b, groups = pickle.load(open(sys.argv[1], 'rb')); print(b.score(groups).to_pydict())"
    outputs = {run_python(code, job, POLARS_MAX_THREADS=count, OPENBLAS_NUM_THREADS=count) for count in "12"}
    assert outputs == {f"{benchmark.score(pa.Table.from_pylist(groups)).to_pydict()}\n"}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_in_forked_daemon_workers_after_the_parent_has_scored():
    code = """
import multiprocessing, sys
from gate_runner import GateRunnerBenchmark
inherited = GateRunnerBenchmark()
def reward(dataset):
    benchmark = GateRunnerBenchmark(dataset=dataset) if dataset else inherited
    return benchmark.evaluate_group([sys.argv[1]], benchmark.build_tasks(0, 1)[1][0].as_of_index)[0].reward
jobs = [None, "ecb_fx_recent", None]
here = list(map(reward, jobs))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(reward, jobs).get(200) == here, here[0])
"""
    assert run_python(code, MOMENTUM) == f"True {benchmark_for().evaluate_group([MOMENTUM], DEMO_CUTOFF)[0].reward}\n"


def test_where_no_folder_can_hold_compiled_code():
    code = """
import tempfile
def refuse(*_, **__):
    raise PermissionError
tempfile.TemporaryFile = refuse
from gate_runner import GateRunnerBenchmark
print(GateRunnerBenchmark().tasks(examples=1)["question"][0].as_py(), end="")
"""
    assert run_python(code) == benchmark_for().tasks(examples=1)["question"][0].as_py()


def test_blas_is_held_to_one_thread_whichever_thread_asks():
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from gate_runner.grading.groups import one_blas_thread
def max_threads():
    with one_blas_thread():
        return max((found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"), default=1)
with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
    print([pool.submit(max_threads).result() for pool in (first, second, first)])
"""
    assert run_python(code, OPENBLAS_NUM_THREADS="2").strip() == "[1, 1, 1]"


def test_batches_reuse_their_threads():
    threads = {thread for _ in range(20) for thread in in_parallel(lambda _: current_thread(), range(4))}
    assert len(threads) <= pl.thread_pool_size() + 1


def test_bulk_scoring_builds_each_lab_market_once(monkeypatch):
    benchmark = GateRunnerBenchmark(dataset="lab", rules="research")
    dataset_type = type(environment_of(benchmark).dataset)
    locate = dataset_type.locate
    markets = set()

    def recording(dataset, as_of_index):
        place = locate(dataset, as_of_index)
        markets.add(place[0])
        return place

    monkeypatch.setattr(dataset_type, "locate", recording)
    groups = [{"as_of_index": 1_900_000 + number, "completions": ['{"abstain": true}']} for number in range(32)]
    benchmark.score(pa.Table.from_pylist(groups))
    assert len(markets) == len(groups)


def test_the_largest_group():
    results = benchmark_for().evaluate_group(random_group(0, size=64) * 64, DEMO_CUTOFF)
    assert results[:64] == results[-64:] and results[0].score.trial_count == 4096


def test_a_batchs_flat_panel_is_freed_without_a_garbage_collection():
    benchmark, group = GateRunnerBenchmark(dataset="planted", rules="strict"), random_group(0, "strict", 30)
    benchmark.evaluate_group(group, 2_000_000)  # Compiling keeps references of its own.
    with no_garbage_collection():
        benchmark.evaluate_group(group, 2_000_001)
        engine = environment_of(benchmark).engine
        flat_panel = weakref.ref(engine.flat_panel_for([engine.dataset.locate(2_000_001)])[0])
        benchmark.evaluate_group(group, 2_000_002)
        assert flat_panel() is None


def test_a_graded_market_is_freed_without_a_garbage_collection():
    benchmark = GateRunnerBenchmark(dataset="wild")
    group = [json.dumps(answer) for answer in environment_of(benchmark).engine.examples().values()]
    benchmark.evaluate_group(group, 2_000_000)
    with no_garbage_collection():
        closes = weakref.ref(environment_of(benchmark).dataset.locate(2_000_001)[0].close)
        for task in range(2_000_001, 2_000_020):
            benchmark.evaluate_group(group, task)
        assert closes() is None
