"""Where no rules are named, they follow the dataset, or the language of a user's strategy."""

import json

import pytest
from support import MOMENTUM, SMALL, benchmark_for, cli, long_panel, on_panel, random_closes, refusal, write_jsonl

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.analysis import explain

TREND = {"signal": "ts_return(close, 20)", "portfolio": {"method": "top_k", "k": 2, "direction": "long"}}
PANEL = long_panel(random_closes(0))


@pytest.mark.parametrize(
    ("dataset", "rules"),
    [
        ("synthetic", "standard"),
        ("lab", "research"),
        ("planted", "strict"),
        ("ecb_fx_recent", "strict"),
        ("ecb_fx_recent_spot", "strict"),
    ],
)
def test_each_dataset_has_its_own(dataset, rules):
    assert benchmark_for(dataset=dataset).identity["rules"] == rules
    assert json.loads(cli("schema", "--dataset", dataset).stdout) == benchmark_for(dataset=dataset).schema()


def test_a_users_strategy_is_run_in_its_own_language():
    unnamed, factor = on_panel(PANEL), on_panel(PANEL, rules="factor")
    assert unnamed.identity["rules"] == explain(unnamed, MOMENTUM, 270).identity["rules"] == "strict"
    assert explain(unnamed, TREND, 270).result == explain(factor, TREND, 270).result
    assert explain(unnamed, TREND | {"expected_sharpe": 1}, 270).identity["rules"] == "research"
    assert unnamed.backtest([TREND], 270).collect().equals(factor.backtest([TREND], 270).collect())
    assert unnamed.signals({"r": "returns"}).collect().equals(factor.signals({"r": "returns"}).collect())


def test_a_model_cannot_choose_its_rules_by_its_answer():
    (result,) = on_panel(PANEL).evaluate_group([json.dumps(TREND)], 270)
    assert result.error and result.reward == 0


def test_explain_takes_a_factor_strategy_or_names_the_rules_for_it(tmp_path):
    (path := tmp_path / "trend.json").write_text(json.dumps(TREND))
    PANEL.slice(1).write_parquet(holed := tmp_path / "holed.parquet")
    command = ("explain", "--strategy", path, "--cutoff", 270, "--windows", 4, "--window-days", 20)
    assert "synthetic, factor rules" in cli(*command).stdout
    assert "custom, factor rules" in cli(*command, "--data-path", holed).stdout
    assert "written for the rules factor, not strict" in refusal(*command, "--rules", "strict")


def test_score_takes_the_rules_that_made_the_tasks(tmp_path):
    (task,) = GateRunnerBenchmark(dataset="planted", rules={"base": "standard", "cost_bps": 3}).build_tasks(0, 1)[1]
    groups = write_jsonl(tmp_path / "in.jsonl", [task.to_dict() | {"completions": [MOMENTUM]}])
    scored = json.loads(cli("score", "--dataset", "planted", "--input", groups).stdout)
    assert scored["info"]["benchmark"] == task.benchmark
    assert "made with rules" in refusal("score", "--dataset", "planted", "--rules", "strict", "--input", groups)


def test_only_a_task_needs_a_long_panel():
    short = GateRunnerBenchmark(data_path=long_panel(random_closes(0, rows=60)), rules="factor", **SMALL)
    assert short.signals({"trend": "ts_return(close, 20)"}).collect()["trend"].count() == 40 * 4
    for building in (
        short.tasks,
        lambda: short.evaluate_group(["{}"], 30),
        lambda: explain(short, TREND, "2012-02-01"),
    ):
        with pytest.raises(GateRunnerError, match="has 60 dates, but these windows need 340"):
            building()
