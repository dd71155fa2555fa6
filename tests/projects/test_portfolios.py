"""What a portfolio's caps did reaches trials, verdicts, audits and agents."""

import json

import numpy as np
import polars as pl
import pytest
from project_checks import stock_panel
from support import cli

from gate_runner import Project
from gate_runner.analysis import audit
from gate_runner.projects.agents import AgentTools
from gate_runner.projects.backtests import backtests

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PANEL = stock_panel()
FIRST_LINE = "It held only 20% of the size that it asked for, chiefly because max_weight is 0.02"


def written(rebalance="monthly", **keys):
    portfolio = {"method": "proportional", "direction": "market_neutral"} | keys
    return {"signal": "ts_return(close, 20)", "portfolio": portfolio, "rebalance": rebalance}


CAPPED = written(max_weight=0.02)


def test_each_key_makes_another_trial(project):
    others = [written("weekly"), written(neutral=["beta"]), written(gross=2), written(max_turnover=0.1)]
    trials = project.backtest([written(), written(gross=1), *others])
    assert trials["trial"].to_pylist() == [1, 1, 2, 3, 4, 5]
    assert "ts_return(close, 20); proportional, market neutral, neutral to beta, monthly" in (
        project.status().ranking["description"].to_pylist()
    )
    # It counts from its first rebalance with half a year of returns for beta.
    assert 300 - 150 < trials["sessions"][3].as_py() <= 300 - 126


def test_the_first_line_says_that_a_cap_took_most_of_the_size(project, tmp_path):
    (path := tmp_path / "capped.json").write_text(json.dumps(CAPPED))
    assert cli("project", "backtest", project.folder, "--strategies", path).stdout.startswith(f"Trial 1: {FIRST_LINE}")
    project.state(cash="USD")
    (trial,) = project.trials().to_pylist()
    assert trial["size_kept"] == pytest.approx(0.2) and "binding at 100%" in trial["caps"]
    verdict = project.confirm(trial=1, claim=1)
    assert verdict.reason.startswith(FIRST_LINE) and verdict.caps in verdict.to_html()
    found = audit(strategies=CAPPED, data_path=PANEL, cash="none")
    assert found.reasons.startswith(FIRST_LINE) and "binding at 100%" in found.caps and found.caps in found.to_html()


def test_an_agent_is_told_of_the_keys_and_what_they_did(project):
    agent = AgentTools(project, blind=True)
    assert all(
        key in agent.brief() for key in ("neutral", "max_weight", "target_volatility", "max_turnover", "monthly")
    )
    capped, hedged = json.loads(agent.call("backtest", {"strategies": [CAPPED, written(neutral=["sector"])]}))[
        "results"
    ]
    assert capped["warning"].startswith(FIRST_LINE) and (capped["size_kept"], capped["max_weight_binding"]) == (0.2, 1)
    assert "warning" not in hedged and 0 < hedged["exposure_to_sector"] < 0.05


def test_a_loan_is_charged_in_projects_and_on_audited_weights(tmp_path):
    levered = {"signal": "1", "portfolio": {"method": "proportional", "direction": "long", "gross": 2}}
    weights = PANEL.select("date", "symbol", weight=0.2)
    free = {"cost_bps": 0, "spread_bps": 0, "cash": "none"}

    def in_project(bps):
        project = Project.create(tmp_path / str(bps), PANEL, financing_bps=bps, **free)
        project.backtest(levered)
        return pl.DataFrame(project.returns()).rename({"1": "return"}).drop_nulls()

    def in_audit(bps):
        return pl.DataFrame(audit(weights=weights, data_path=PANEL, financing_bps=bps, **free).periods)

    for run in (in_project, in_audit):
        unpaid, paid = run(0), run(365)
        days = paid["date"].diff().dt.total_days()
        np.testing.assert_allclose((unpaid["return"] - paid["return"])[1:-1], days[1:-1] * 1e-4, atol=1e-12)


def test_beta_is_hedged_to_the_benchmark_and_is_one_figure_everywhere(tmp_path):
    project = Project.create(tmp_path, PANEL, against=["S03", "S04"], cash="USD", closes="as-traded")
    assert project.study("ts_return(close, 20)").summary["beta"] == project.trials()["beta"]
    project.confirm(written(neutral=["beta"]), claim=1)
    project.state(against="S05")  # The strategy that was tested stays as it was.
    closes = PANEL["close"].to_numpy().reshape(-1, 10)[-253:]
    returns = closes[1:] / closes[:-1] - 1
    weights = pl.DataFrame(project.weights(1)).sort("symbol")["weight"].to_numpy()
    assert abs(np.cov(returns @ weights, returns[:, 3])[0, 1] / returns[:, 3].var()) < 1e-9


def test_the_run_that_reports_on_caps_is_the_engines_own(project):
    hedged = written(neutral=["beta"], max_weight=0.15, target_volatility=0.05)
    named = {"hedged": hedged, "plain": written(), "slow": written(max_weight=0.15, max_turnover=0.3)}
    reported, bare = (backtests(project.simulator, named, in_full=in_full) for in_full in (True, False))
    assert [bool(new.trial.caps) for new in reported] == [True, False, True]
    for new, other in zip(reported, bare, strict=True):
        assert new.trial.figures == other.trial.figures and np.count_nonzero(np.nan_to_num(new.returns)) > 100
        np.testing.assert_array_equal(new.returns, other.returns)
