"""What an owner says after `init`, what copies of a project share, and how a project of format 1 goes on."""

import shutil
import sqlite3
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from project_checks import OPEN_ROWS, stock_panel, strategy
from support import cli, no_garbage_collection

from gate_runner import GateRunnerError, Project
from gate_runner.projects import updates
from gate_runner.projects.agents import AgentTools
from gate_runner.projects.data import Data, Label, read_data, write_data
from gate_runner.projects.events import Update, events_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW = pl.col("date").rank("dense") - 1
FORMATS = Path(__file__).parents[1] / "formats"


def returns_until(rows):
    return stock_panel(rows).filter(symbol="S01").select("date", mine=pl.col("close").pct_change())


def bills(rows, rate=0.0002):
    return stock_panel(rows).filter(symbol="S01").select("date", bills=pl.lit(rate))


def try_each_kind(project):
    project.study("-returns", note="a study")
    project.backtest([strategy("ts_return(close, 5)", "long"), strategy("volume")])
    project.add(returns_until(200))
    return project


def assert_same_trials(project, other):
    for ours, theirs in zip(*(one.trials().drop_columns("time").to_pylist() for one in (project, other)), strict=True):
        assert ours == pytest.approx(theirs)
    np.testing.assert_allclose(*(pl.from_arrow(one.returns()).drop("date") for one in (project, other)), atol=1e-12)


def test_dates_that_were_seen_before_they_were_sealed_are_never_fresh(project):
    project.add(returns_until(800), sealed_dates="seen")
    project.update(stock_panel(780))
    with pytest.raises(GateRunnerError, match="no look"):
        project.confirm(strategy("close"), 1)
    project.update(stock_panel(1_000))
    assert project.holdout == project.status().holdout
    assert f"200 later rows, where it takes a Sharpe ratio of {project.holdout.detectable_sharpe:.2f}" in (
        AgentTools(project).brief()
    )
    verdict = project.confirm(strategy("close"), 1)
    assert verdict.holdout.sessions == len(verdict.periods) == 200
    assert project.holdout.sessions == project.status().holdout.sessions == 0


def test_format_1_kept_no_date_past_the_seal_so_all_that_could_have_been_seen_is(project):
    with project.ledger.reading() as view:
        first = {"kind": "init", "time": "", "dates": ["2013-01-02", "2013-01-03"], **vars(view.events()[0].terms)}
    seen = [{"kind": "seen", "time": "2013-02-01T10:00:00+00:00", "stop": stop, "author": ""} for stop in (1, 2)]
    assert [event.last_date for event in events_of([first, *seen])[1:]] == ["2013-01-02", "2013-02-01"]


@pytest.fixture
def copies(tmp_path, holdout_from):
    first = Project.create(tmp_path / "a", stock_panel(), holdout_from=holdout_from, sealed_path=tmp_path / "s.parquet")
    return first, Project.open(shutil.copytree(first.folder, tmp_path / "b"))


def test_copies_get_one_look_between_them_wherever_their_file_is_moved(copies, tmp_path):
    a, b = copies
    first = a.confirm(strategy("close"), 1)
    moved = {"sealed_path": (tmp_path / "s.parquet").rename(tmp_path / "moved.parquet")}
    with pytest.raises(GateRunnerError, match="a copy of this project has used them"):
        b.confirm(strategy("-close"), 1, **moved)
    assert "A copy of this project" in b.status().text
    b.update(stock_panel(900), **moved)
    assert b.confirm(strategy("-close"), 1, **moved).holdout.sessions == 200
    assert a.update(stock_panel(730), **moved) == 200
    assert a.holdout.sessions == 0
    assert a.confirm(look=1, **moved).p_value == first.p_value
    assert len(b.confirm(look=1, **moved).periods) == 200


def test_a_copy_cannot_replace_rows_that_another_has_looked_at(copies):
    a, b = copies
    first = a.confirm(strategy("close"), 1)
    other = stock_panel(730).with_columns(pl.col("close") * pl.when(ROW == 500).then(1.01).otherwise(1))
    with pytest.raises(GateRunnerError, match="changes the past"):
        b.update(other, replace="sealed")
    b.update(other, replace="all")
    assert a.confirm(look=1).p_value == first.p_value
    with pytest.raises(GateRunnerError, match="--replace all"):
        a.update(stock_panel(760))


@pytest.mark.parametrize("cash", ["usd", bills(700)], ids=["currency", "table"])
def test_cash_that_is_stated_later_gives_the_trials_and_the_verdict_of_init(project, tmp_path, holdout_from, cash):
    served = try_each_kind(Project.open(project.folder))
    project.state(cash=cash)
    stated = try_each_kind(Project.create(tmp_path / "stated", stock_panel(), holdout_from=holdout_from, cash=cash))
    assert_same_trials(try_each_kind(served), stated)
    assert served.terms.cash == stated.terms.cash
    assert served.confirm(trial=2, claim=1).sharpe == pytest.approx(stated.confirm(trial=2, claim=1).sharpe)


def test_an_answer_changes_no_earlier_verdict_and_is_fixed_once_it_is_used(tmp_path, holdout_from, unchanged):
    panel = stock_panel(900).with_columns(pl.col("close") / pl.when(ROW >= 800, symbol="S01").then(2).otherwise(1))
    project = Project.create(tmp_path / "p", panel.filter(ROW < 700), holdout_from=holdout_from)
    first = project.confirm(strategy("close", "long"), 1)
    project.update(panel)
    project.state(cash="EUR", closes="adjusted")
    project.state(cash=bills(900), closes="as-traded")
    assert "recorded" in cli("project", "state", project.folder, "--actions-path", "none").output
    again = project.confirm(look=1)
    assert (again.reason, again.sharpe, again.basis) == (first.reason, first.sharpe, first.basis)
    with project.seal.opened(None) as file:
        market = file.rows(project.seal.looks(), holdout_from)[0].data.market
        assert (len(file.data.market.jumps), market.jumps, market.is_as_traded) == (1, (), True)
    assert project.market.is_as_traded and project.confirm(strategy("volume"), 1).look == 2
    project.state(cash=bills(900), closes="as-traded")
    for answer in ({"cash": "none"}, {"cash": bills(900, 0.0001)}, {"closes": "adjusted"}):
        with unchanged(project.folder, "look 2 was made with"):
            project.state(**answer)
    with unchanged(project.folder, "made with --cash"):
        project.update(stock_panel(930))


def test_adjusted_closes_cannot_be_stated_to_be_as_traded(tmp_path, unchanged):
    project = Project.create(tmp_path / "p", stock_panel().rename({"close": "adj_close"}))
    with unchanged(project.folder, "gave adjusted closes"):
        project.state(closes="as-traded")


def test_data_that_is_supplied_again_keeps_trials_and_looks(project, tmp_path, holdout_from, monkeypatch):
    first = try_each_kind(project).confirm(trial=2, claim=1)
    right = stock_panel(730, seed=1).filter(ROW != 10)

    def killed(*_):
        raise KeyboardInterrupt

    before = project.market.content_hash()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(updates, "Update", killed)
        project.update(right, replace="all")
    assert Project.open(project.folder).market.content_hash() == before
    assert project.update(right, replace="all") == 30
    assert_same_trials(project, try_each_kind(Project.create(tmp_path / "right", right, holdout_from=holdout_from)))
    assert project.confirm(trial=2, claim=1).p_value == first.p_value
    assert (project.holdout.sessions, len(project.market.dates)) == (30, OPEN_ROWS - 1)


def test_a_trial_whose_field_is_gone_still_counts(project):
    try_each_kind(project).update(stock_panel().drop("volume"), replace="all")
    assert project.status().trials == 4
    assert [sharpe is None for sharpe in project.trials()["sharpe"].to_pylist()] == [False, False, True, False]


def test_format_1_keeps_its_rows_and_becomes_format_2_only_when_it_is_written(tmp_path):
    def stored():
        connection = sqlite3.connect(project.ledger.path)
        rows = [connection.execute(f"SELECT * FROM {table}").fetchall() for table in ("events", "trials", "returns")]
        return connection.execute("PRAGMA user_version").fetchone()[0], rows

    project = Project.open(shutil.copytree(FORMATS / "project-v1", tmp_path / "p"))
    project.status(), project.confirm(look=1)
    version, rows = stored()
    project.state(cash="USD")
    assert (version, stored()[0]) == (1, 2)
    assert [new[: len(old)] for old, new in zip(rows, stored()[1], strict=True)] == rows


def halted(market):
    market.close[100:110, 0], market.columns["volume"][100:110, 0] = market.close[99, 0], 0
    return market


def renamed(market):
    market.close[250:, 1:] = np.nan
    return market


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (halted, "sealed rows were misread"),
        (renamed, "renamed or dropped"),
        (lambda market: replace(market, dates=market.dates + 365 * (np.arange(260) >= 250)), "skipped some dates"),
    ],
)
def test_format_1_with_a_fault_gives_no_new_verdict_until_its_data_is_supplied_again(tmp_path, damage, words):
    project = Project.open(shutil.copytree(FORMATS / "project-v1", tmp_path / "p"))
    path, label = project.folder / "sealed.parquet", Label(f"{project.terms.identifier} sealed", format=1)
    market = damage(read_data(path, label.owner).market)
    write_data(Data(market), path, label)
    with project.ledger.writing() as ledger:
        ledger.add_event(Update(market.dates[250:].astype(str).tolist(), "owner", dropped=10))
    with pytest.raises(GateRunnerError, match=f"{words}.*--replace all"):
        project.confirm(strategy("volume"), 1)
    with pytest.raises(GateRunnerError, match="--replace all"):
        project.update(stock_panel(600, 5))
    assert project.confirm(look=1).look == 1
    project.update(stock_panel(600, 5), replace="all")
    assert project.confirm(strategy("volume"), 1).look == 2
    assert project.trials()["note"].to_pylist()[:3] == ["a study", "a backtest", "from elsewhere"]
    assert pq.read_table(project.folder / "open-0.parquet") == pq.read_table(FORMATS / "project-v1/open.parquet")


def test_a_projects_rows_are_freed_without_a_garbage_collection(project):
    project.backtest(strategy("ts_return(close, 5)"))  # Compiling keeps references of its own.
    with no_garbage_collection():
        opened = Project.open(project.folder)
        opened.backtest(strategy("ts_return(close, 6)"))
        market = weakref.ref(opened.market)
        del opened
        assert market() is None
