import os
import warnings

import pytest
from support import DEMO_CUTOFF, MOMENTUM, benchmark_for, long_panel, on_panel, random_closes, run_python

from gate_runner._runtime.forks import Delegate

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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_gives_its_parents_briefs_replies_and_scores_or_a_clear_error():
    code = """
import json, os, signal, sys
from gate_runner import GateRunnerBenchmark, GateRunnerError, analysis
from gate_runner._runtime import forks
strategy = json.loads(sys.argv[1])
answer = json.dumps(strategy | {"expected_sharpe": 0.5})

def build():
    return GateRunnerBenchmark(dataset="lab", rules="research"), GateRunnerBenchmark(rules="factor")

def play(research, factor):
    cutoff = research.build_tasks(0, 1)[1][0].as_of_index
    episode = research.episode(cutoff)
    replies = [episode.call("study", {"signals": ["x1"]}), episode.call("backtest", {"strategies": [strategy]})]
    assert all("results" in json.loads(reply) for reply in replies) and episode.trials_used == 2
    return episode.question, replies, research.evaluate_group([answer], cutoff), factor.build_tasks(1, 1)

research, factor = build()
expected = play(research, factor)
if os.fork() == 0:
    signal.alarm(200)
    print(play(*build()) == play(research, factor) == expected)
    forks._TRIAL_SECONDS = 0.2
    for lazy in (
        lambda: factor.signals({"a": "close"}),
        lambda: factor.backtest([strategy], 2305),
        lambda: analysis.explain(factor, strategy, 2305),
    ):
        try:
            lazy()
        except GateRunnerError as error:
            print("spawn" in str(error))
    sys.exit()
assert os.wait()[1] == 0
"""
    assert run_python(code, FACTOR).split() == ["True"] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_has_lazy_frames_if_its_parent_never_started_polars():
    code = """
import os, signal
import polars
if os.fork() == 0:
    signal.alarm(200)
    from gate_runner import GateRunnerBenchmark
    print(GateRunnerBenchmark(rules="factor").signals({"a": "close"}, 300).collect()["date"].n_unique())
else:
    assert os.wait()[1] == 0
"""
    assert run_python(code).split() == ["300"]


def test_a_helpers_warnings_are_raised_in_its_caller():
    with pytest.warns(UserWarning, match="a note"):
        Delegate(warnings.warn)("a note")
