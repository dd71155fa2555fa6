import os

import pytest
from support import DEMO_CUTOFF, MOMENTUM, benchmark_for, long_panel, on_panel, random_closes, run_python

from gate_runner.forks import Delegate

FACTOR = '{"signal": "returns", "portfolio": {"method": "top_k", "k": 1, "direction": "long"}, "rebalance_days": 5}'


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_builds_its_own_benchmark_after_its_parent_ran_polars(tmp_path):
    (panel := long_panel(random_closes(0))).write_parquet(path := tmp_path / "panel.parquet")
    code = """
import os, signal, sys
import polars as pl
panel = pl.read_parquet(sys.argv[3])
panel.group_by("symbol").len().sort("symbol")
groups = pl.DataFrame({"as_of_index": [2305], "completions": [[sys.argv[1]]]})

def in_a_child(work):
    if os.fork() == 0:
        signal.alarm(200)
        from gate_runner import GateRunnerBenchmark
        print(work(GateRunnerBenchmark), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0

def on_a_frame(build):
    benchmark = build(data_path=panel, rules="factor", windows=4, window_days=20)
    return benchmark.evaluate_group([sys.argv[2]], 270)[0].reward

in_a_child(lambda build: build().score(groups)["reward"][0])
import gate_runner
in_a_child(on_a_frame)
"""
    expected = [
        benchmark_for().evaluate_group([MOMENTUM], DEMO_CUTOFF)[0].reward,
        on_panel(panel, rules="factor").evaluate_group([FACTOR], 270)[0].reward,
    ]
    assert all(expected) and list(map(float, run_python(code, MOMENTUM, FACTOR, path).split())) == expected


def test_a_helper_interpreter_that_dies_is_named():
    with pytest.raises(ChildProcessError, match="ended with status 3"):
        Delegate(os._exit)(3)
