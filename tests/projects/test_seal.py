"""Nothing but `confirm` depends on a sealed number, and looks are counted."""

import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from project_checks import OPEN_ROWS, SEALED_CHANGES, open_outputs, stock_panel, strategy
from project_evidence import noise, project_on, stopping_rule
from support import cli

from gate_runner import GateRunnerError, Project
from gate_runner.analysis import audit
from gate_runner.projects.agents import AgentTools
from gate_runner.projects.events import Outcome

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FREE = {"cost_bps": 0, "spread_bps": 0, "borrow_bps": 0, "cash": "none"}


def with_edge(rows=700, strength=0.0007, lead=2):
    """The field x foretells the return `lead` rows later."""
    panel = stock_panel(rows)
    x = np.random.default_rng(5).normal(size=(rows, 10))
    gains = np.exp((strength * np.roll(x, lead, axis=0)).cumsum(axis=0))
    return panel.with_columns(close=panel["close"] * gains.ravel(), x=x.ravel())


def test_projects_that_differ_in_their_sealed_rows_give_the_same_bytes(tmp_path):
    plain = open_outputs(tmp_path / "plain", (), pages=False)
    assert open_outputs(tmp_path / "other", SEALED_CHANGES, pages=False) == plain
    assert b"is read as prices" in plain["0 init"][1]
    verdicts = [Project.open(tmp_path / name / "p").confirm(proposal=1) for name in ("plain", "other")]
    assert verdicts[0].sharpe != verdicts[1].sharpe


def test_only_confirm_and_update_need_the_sealed_file(tmp_path, holdout_from, unchanged):
    (tmp_path / "vault").mkdir()
    project = Project.create(tmp_path / "p", stock_panel(), holdout_from=holdout_from, sealed_path=tmp_path / "vault")
    assert sorted(path.name for path in project.folder.iterdir()) == ["ledger.sqlite", "open.parquet"]
    assert str(pl.read_parquet(project.folder / "open.parquet")["date"].max()) < holdout_from
    moved = (tmp_path / "vault/p.sealed.parquet").rename(tmp_path / "moved.parquet")
    project.study("returns")
    assert project.status().trials == 1
    with unchanged(tmp_path, "sealed file .* is missing"):
        project.confirm(strategy("close"), 1)
    with unchanged(tmp_path, "not this project's"):
        project.confirm(strategy("close"), 1, sealed_path=project.folder / "open.parquet")
    assert project.confirm(strategy("close"), 1, sealed_path=moved).look == 1


@pytest.mark.parametrize(("row", "is_shown"), [(100, True), (500, False)])
def test_a_refusal_quotes_no_sealed_number(tmp_path, row, is_shown):
    panel = stock_panel()
    panel[10 * row, "close"] = -123.25
    with pytest.raises(GateRunnerError) as caught:
        Project.create(tmp_path / "p", panel, holdout_from="2013-06-03")
    assert ("123.25" in str(caught.value), "S00" in str(caught.value)) == (is_shown, is_shown)
    assert not (tmp_path / "p").exists()


def test_a_verdict_is_the_audits_on_the_sealed_dates(project, holdout_from):
    written = strategy("-ts_return(close, 20)", days=5)
    verdict = project.confirm(written, 0.6)
    (summary,) = audit(strategies=written, data_path=stock_panel(), start=holdout_from).summary.to_pylist()
    assert (verdict.p_value, verdict.beta) == pytest.approx((summary["p_value"], summary["beta"]))
    returns = verdict.periods["return"].to_numpy()
    assert len(returns) == 400
    assert verdict.sharpe == pytest.approx(returns.mean() / returns.std(ddof=1) * 252**0.5)
    assert verdict.growth == pytest.approx(0.6 * verdict.sharpe - 0.18)
    assert verdict.outcome == "not confirmed" and "equity" in verdict.figures()


def test_a_repeat_spends_no_look_and_changes_no_claim(project):
    first = project.confirm(strategy("ts_return(close, 20)"), 0.6)
    again = project.confirm(strategy("(ts_return( close,20 ))"), 0.1)
    assert (again.look, again.claim, again.p_value) == (1, 0.6, first.p_value)
    assert "claim of 0.6 stands" in again.warnings[0]
    assert project.confirm(look=1).p_value == project.confirm(trial=1, claim=0.6).p_value == first.p_value
    with pytest.raises(GateRunnerError, match="no look"):
        project.confirm(strategy("ts_return(close, 21)"), 0.6)


def test_a_look_is_spent_before_its_strategy_is_tested(project, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("gate_runner.projects.verdicts.examine", killed)
        project.confirm(strategy("close"), 1)
    with pytest.raises(GateRunnerError, match="no look"):
        project.confirm(strategy("-close"), 1)
    assert project.confirm(strategy("close"), 1).look == 1


def test_a_look_says_one_thing_until_its_round_ends(tmp_path, holdout_from):
    """A strategy can turn any fact of the sealed rows into not trading there, so that must not show either."""
    panel = with_edge(strength=0.0015).with_columns(gate=(pl.col("date") < pl.lit(holdout_from).str.to_date()) * 1.0)
    panel = panel.with_columns(gate=pl.when(pl.col("date").rank("dense") > OPEN_ROWS - 5).then(0.0).otherwise("gate"))
    project = Project.create(tmp_path / "p", panel, holdout_from=holdout_from, looks=4, **FREE)
    project.state(features="point-in-time")
    early = [project.confirm(strategy(signal), 1) for signal in ("-x", "close * gate")]
    assert [(verdict.outcome, verdict.p_value, verdict.periods) for verdict in early] == [
        ("not confirmed", None, None)
    ] * 2
    assert "withheld" in early[0].to_html() and "<img" not in early[0].to_html()
    assert {*vars(project.seal.looks().of_kind(Outcome)[0])} == {"time", "look", "confirmed"}
    last = project.confirm(strategy("x"), 1)
    assert last.confirmed and last.p_value < last.holdout.level == 0.0125
    assert project.confirm(look=1).sharpe < -1
    assert project.confirm(look=2).outcome == "too little data to tell"
    with pytest.raises(GateRunnerError, match="no look"):
        project.confirm(strategy("x + close"), 1)


def test_an_outcome_shows_in_no_other_output(tmp_path, holdout_from):
    outputs = []
    for name, sign in (("edge", 1), ("none", -1)):
        panel = with_edge(strength=0.001)
        panel = panel.with_columns(
            pl.col("x") * pl.when(pl.col("date").rank("dense") > OPEN_ROWS).then(sign).otherwise(1)
        )
        project = Project.create(tmp_path / name, panel, holdout_from=holdout_from, looks=2, **FREE)
        project.state(features="point-in-time")
        assert project.confirm(strategy("x"), 1).confirmed == (sign > 0)
        agent = AgentTools(project)
        outputs.append((cli("project", "status", project.folder).output, agent.brief(), agent.call("trials", {})))
    assert outputs[0] == outputs[1]


def test_only_rows_that_no_look_has_used_can_be_looked_at_afresh(project):
    first = project.confirm(strategy("close"), 1)
    project.update(stock_panel(730))
    few = project.confirm(strategy("-close"), 1)
    assert (few.outcome, few.look, few.sharpe) == ("too little data to tell", None, None)
    project.update(stock_panel(900))
    repeat = project.confirm(strategy("close"), 1)
    assert (repeat.look, repeat.p_value) == (1, first.p_value) and "--again" in repeat.warnings[-1]
    fresh = project.confirm(strategy("close"), 1, again=True)
    assert project.confirm(strategy("close"), 1, again=True).look == 2
    assert (fresh.look, len(fresh.periods), fresh.holdout.sessions) == (2, 200, 200)
    assert timedelta(0) < fresh.holdout.first_date - first.holdout.last_date <= timedelta(3)
    assert "round 2" in fresh.warnings[0]
    assert project.confirm(look=1).p_value == first.p_value


def test_an_old_sealed_file_costs_no_look(project, tmp_path):
    old = shutil.copy(project.folder / "sealed.parquet", tmp_path)
    project.update(stock_panel(730))
    with pytest.raises(GateRunnerError, match="before the project's last update"):
        project.confirm(strategy("close"), 1, sealed_path=old)
    assert not project.status().looks


def test_returns_that_run_into_the_seal_give_up_its_dates_or_are_vouched_for(project, new_folder, tmp_path, unchanged):
    returns = stock_panel(450).filter(symbol="S01").select("date", mine=pl.col("close").pct_change())
    with unchanged(project.folder, "--sealed-dates seen"):
        project.add(returns)
    assert project.add(returns, sealed_dates="seen")["sessions"].to_pylist() == [OPEN_ROWS - 1]
    assert project.confirm(strategy("close"), 1).holdout.sessions == 250
    other = Project.open(shutil.copytree(new_folder, tmp_path / "other"))
    other.add(returns, sealed_dates="unseen")
    verdict = other.confirm(strategy("close"), 1)
    assert verdict.holdout.sessions == 400 and "nobody looked" in verdict.warnings[0]


def test_a_split_that_hides_in_the_sealed_rows_costs_no_look(tmp_path, holdout_from):
    panel = stock_panel()
    steps = (pl.col("date").rank("dense").cast(int) - OPEN_ROWS).clip(0) // 20
    panel = panel.with_columns(pl.col("close") * pl.when(symbol="S00").then(0.5**steps).otherwise(1))
    panel = panel.with_columns(first=(pl.col("symbol") == "S00") * -1.0)
    project = Project.create(tmp_path / "p", panel, holdout_from=holdout_from, cash="none")
    project.state(features="point-in-time")
    verdict = project.confirm(strategy("first"), 1)
    assert (verdict.outcome, verdict.look, verdict.p_value) == ("no verdict", None, None)
    assert "looks like a split" in verdict.reason and "S00" not in verdict.reason
    # The question must not tell what a strategy holds on the sealed dates.
    assert project.confirm(strategy("ts_return(close, 5)"), 1).reason == verdict.reason
    project.state(actions_path="none")
    assert project.confirm(strategy("first"), 1).look == 1


def test_a_field_that_knows_the_future_costs_no_look(tmp_path, holdout_from):
    project = Project.create(tmp_path / "p", with_edge(strength=0.02), holdout_from=holdout_from, **FREE)
    verdict = project.confirm(strategy("x"), 1)
    assert (verdict.confirmed, verdict.look) == (False, None) and "--look-ahead none" in verdict.reason
    assert project.confirm(strategy("x"), 1, look_ahead="none").confirmed


def test_holding_a_rising_market_is_no_edge(tmp_path, holdout_from):
    panel = stock_panel().with_columns(pl.col("close") * 1.002 ** pl.col("date").rank("dense"))
    common = np.exp(np.random.default_rng(3).normal(0, 0.01, 700).cumsum()).repeat(10)
    project = Project.create(
        tmp_path / "p", panel.with_columns(pl.col("close") * common), holdout_from=holdout_from, **FREE
    )
    verdict = project.confirm(strategy("rank(ts_return(close, 20))", "long", 5), 1)
    assert verdict.sharpe > 2 and not verdict.confirmed


def test_a_strategy_that_never_trades_costs_no_look(project):
    verdict = project.confirm(strategy("ts_delay(close, 500)"), 1)
    assert (verdict.outcome, verdict.look) == ("too little data to tell", None)
    assert not project.status().looks


def test_a_formula_that_stops_once_it_is_ahead_is_not_confirmed_by_its_p_value(tmp_path):
    verdict = project_on(tmp_path, noise(15, 1_008)).confirm(stopping_rule(), 1)
    assert verdict.p_value < 0.05
    assert not verdict.confirmed
    assert "placebos" in verdict.reason
