"""Trials are counted once and never lost, and bad input changes nothing."""

import json
import os
import sqlite3

import numpy as np
import polars as pl
import pytest
from project_checks import full_disk, killed_workers, room_for, stock_panel, strategy
from support import cli, refusal

from gate_runner import GateRunnerError, Project
from gate_runner.analysis import audit
from gate_runner.markets.panel import weekdays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals and limits on files")
EARLIER_RETURNS = pl.DataFrame({"date": weekdays("2003-01-06", 30), "r": np.sin(np.arange(30.0) ** 2) / 99})


def test_a_trial_is_kept_with_its_author_and_note_and_a_repeat_counts_once(project):
    ada = Project.open(project.folder, author="ada")
    first = ada.backtest({"trend": strategy("ts_return(close, 20)")}, note="why not")
    respelled = {"portfolio": strategy("")["portfolio"], "signal": "(ts_return(close,20))"}
    numbers = project.backtest([respelled, strategy("returns"), strategy("returns")])["trial"].to_pylist()
    assert numbers == [1, 2, 2]
    project.study(["returns", "(returns)"])
    project.study("returns", lag=0)
    trials = project.trials()
    assert trials[:1] == first
    assert trials["kind"].to_pylist() == ["backtest", "backtest", "study", "study"]
    assert (trials["author"][0].as_py(), trials["note"][0].as_py(), trials["name"][0].as_py()) == (
        "ada",
        "why not",
        "trend",
    )
    assert project.strategies() == {1: strategy("ts_return(close, 20)"), 2: strategy("returns")}
    with pytest.raises(sqlite3.IntegrityError, match="only grows"):
        sqlite3.connect(project.ledger.path).execute("DELETE FROM trials")


def test_a_backtest_is_the_audits_from_its_own_lookback(project):
    written = strategy("ts_return(close, 20)", days=5)
    (row, _) = project.backtest([written, strategy("ts_return(close, 200)")]).to_pylist()
    found = audit(strategies=written, data_path=stock_panel(300), start=str(project.market.dates[22]))
    assert project.returns([1])["1"].drop_null().to_numpy() == pytest.approx(found.periods["return"].to_numpy())
    assert row["sessions"] == 278 and row["beta"] == pytest.approx(found.summary["beta"][0].as_py())


def test_a_short_panel_needs_only_its_signals_lookbacks(tmp_path):
    project = Project.create(tmp_path / "p", stock_panel(80))
    assert project.backtest(strategy("ts_return(close, $d)"), {"d": [5, 10]})["sessions"].to_pylist() == [53, 48]
    assert project.study("returns").horizons["horizon"].to_pylist() == [1, 5, 10]


def test_added_returns_are_put_on_the_projects_dates(project):
    days = np.arange(project.market.dates[0] + 1, project.market.dates[-1] + 1)
    daily = np.random.default_rng(0).normal(0, 0.01, len(days))
    project.add(pl.DataFrame({"date": days, "coin": daily}))
    assert (1 + project.returns()["1"].drop_null().to_numpy()).prod() == pytest.approx((1 + daily).prod())
    (weekly,) = project.add(pl.DataFrame({"date": days[::7], "slow": daily[::7]})).to_pylist()
    status = project.status()
    assert (weekly["sharpe"], status.trials, status.ranking["trial"].to_pylist()) == (None, 2, [1])


def test_luck_grows_with_the_search_and_nothing_is_called_proven(project):
    returns = np.random.default_rng(0).normal(0, 0.01, (200, 299))
    table = pl.DataFrame({"date": project.market.dates[1:], **{f"t{n}": own for n, own in enumerate(returns)}})
    project.add(table[:, :6])
    few = project.status().luck_sharpe
    project.add(table)
    status = project.status()
    assert status.trials == 200 and few < 1.3 < 2.3 < status.luck_sharpe < 2.7
    assert status.ranking["name"][0].as_py() == f"t{(returns.mean(axis=1) / returns.std(axis=1)).argmax()}"
    assert "Only the sealed dates can confirm" in status.text


def test_the_likest_of_many_trials_is_found_with_its_exact_correlation(project):
    project.study("returns")
    own = np.nan_to_num(project.returns()["1"].to_numpy()[1:])
    returns = np.random.default_rng(0).normal(0, own.std(), (300, 299))
    returns[123] -= own
    project.add(pl.DataFrame({"date": project.market.dates[1:], **{f"t{n}": row for n, row in enumerate(returns)}}))
    alike = project.study("2 * returns").correlations.to_pylist()
    assert [row["other"] for row in alike[:2]] == ["returns", "t123"]
    assert [row["correlation"] for row in alike[:2]] == pytest.approx([1, np.corrcoef(own[2:], returns[123, 2:])[0, 1]])


def test_a_cluster_gives_the_same_trials(project, tmp_path, holdout_from):
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    sweep = strategy("ts_return(close, $d)"), {"d": [5, 10]}
    here = Project.create(tmp_path / "here", stock_panel(), holdout_from=holdout_from).backtest(*sweep)
    assert project.backtest(*sweep, workers=1).drop_columns("time") == here.drop_columns("time")


@posix
def test_four_processes_that_are_killed_lose_nothing(tmp_path):
    counts = killed_workers(tmp_path / "p", rounds=1, workers=4, looks=3)
    assert counts["trials shown"] > 4 and counts["looks shown"]
    assert (counts["trials lost"], counts["looks given back"]) == (0, 0)


@posix
def test_a_full_disk_loses_nothing(tmp_path):
    counts = full_disk(tmp_path / "p", 6)
    assert counts["refused"] and counts["trials shown"] > 1
    assert (counts["trials lost"], counts["looks given back"]) == (0, 0)


@posix
def test_a_full_disk_leaves_no_half_of_a_project_or_of_an_update(tmp_path, project):
    sealed = (project.folder / "sealed.parquet").read_bytes()
    with room_for(len(sealed) - 1000):
        with pytest.raises(OSError, match="too large"):
            Project.create(tmp_path / "new", stock_panel())
        with pytest.raises(OSError, match="too large"):
            project.update(stock_panel(730))
    assert not (tmp_path / "new").exists()
    assert (project.folder / "sealed.parquet").read_bytes() == sealed and project.holdout.sessions == 400


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda p: p.study(["returns", "ts_mean(clos, 5)"]), "at character 9.*nearest is close"),
        (lambda p: p.study(["returns", "1"]), "tells assets apart on 0"),
        (lambda p: p.study("returns", horizons=[0]), "a horizon must be"),
        (lambda p: p.study("returns", note="x" * 2001), "at most 2,000"),
        (lambda p: p.study("returns", lags=1), "'lags' is not an option"),
        (lambda p: p.study([]), "1 to 1,000 signals"),
        (lambda p: p.backtest([strategy("returns"), strategy("returns +")]), "'strategy 2' is invalid"),
        (lambda p: p.backtest([{"entry": {}}]), "slot language"),
        (lambda p: p.backtest([strategy("returns") | {"role": "user"}]), "unknown key"),
        (lambda p: p.confirm(strategy("returns +"), 1), "is invalid"),
        (lambda p: p.confirm(strategy("returns")), "give a claim"),
        (lambda p: p.confirm(strategy("returns"), float("nan")), "claim must be a number from 0 to 4"),
        (lambda p: p.confirm([strategy("returns")] * 2, 1), "give one strategy"),
        (lambda p: p.confirm(trial=1, claim=1), "no trial yet"),
        (lambda p: p.confirm(), "give one of"),
        (lambda p: p.add(EARLIER_RETURNS), "no return in"),
        (lambda p: Project.create(p.folder, stock_panel()), "a project already"),
        (lambda p: Project.create(p.folder / "new", stock_panel(), sealed_path=p.ledger.path), "is taken"),
        (lambda p: Project.create(p.folder / "new", stock_panel(), holdout_from="2091-01-01"), "0 sealed"),
        (lambda p: Project.create(p.folder / "new", stock_panel(), looks=0), "looks must be"),
        (lambda p: Project.create(p.folder / "new", stock_panel().drop("volume"), capital=1e6), "needs volumes"),
        (lambda p: Project.create(p.folder / "new", dataset="lab"), "a market for each task"),
        (lambda p: Project.create(p.folder / "new"), "give either"),
        (lambda p: Project.open(p.folder.parent), "is not a project"),
    ],
)  # fmt: skip
def test_bad_input_changes_nothing(project, unchanged, act, words):
    with unchanged(project.folder, words):
        act(project)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("ledger.sqlite", lambda content: b""),
        ("ledger.sqlite", lambda content: b"not a database" * 99),
        ("ledger.sqlite", lambda content: content[: len(content) // 2]),
        ("ledger.sqlite", lambda content: content.replace(b'"looks": 1', b'"looks": 9')),
        ("ledger.sqlite", lambda content: content.replace(b'"sessions": 2', b'"sessions": 3')),
        ("open.parquet", lambda content: flipped(content, 999)),
        ("open.parquet", lambda content: content[:3]),
        ("sealed.parquet", lambda content: flipped(content, 999)),
        ("sealed.parquet", lambda content: content[:-99]),
    ],
)
def test_a_damaged_file_is_refused_and_left_as_it_is(project, unchanged, name, damage):
    project.backtest([strategy("returns")])
    path = project.folder / name
    path.write_bytes(damage(path.read_bytes()))
    with unchanged(project.folder, f"{name} is damaged"):
        Project.open(project.folder).confirm(trial=1, claim=1)


def test_a_later_format_is_refused(project):
    sqlite3.connect(project.ledger.path).execute("PRAGMA user_version = 99")
    with pytest.raises(GateRunnerError, match=r"format 99.*upgrade"):
        Project.open(project.folder)


def test_from_a_file_to_a_verdict_at_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stock_panel().write_csv("prices.csv")
    (tmp_path / "s.json").write_text(json.dumps({"<b>\x1b": strategy("-ts_return(close, 5)")}))
    assert "175 dates are sealed" in cli("project", "init", "p", "--data-path", "prices.csv").output
    assert "no option --ouput" in refusal("project", "study", "p", "-returns", "--ouput", "x.html")
    assert "give a table as --values" in refusal("project", "study", "p", "prices.csv")
    assert "is an input too" in refusal("project", "status", "p", "--output", "p/sealed.parquet")
    assert "<b>\\x1b" in cli("project", "backtest", "p", "--strategies", "s.json").output
    confirm = ("project", "confirm", "p", "--trial", 1, "--claim", 0.5, "--output")
    assert "must end in .html" in refusal(*confirm, "verdict.txt")
    assert "no folder" in refusal(*confirm, "nowhere/verdict.html")
    assert "spent" not in cli("project", "status", "p").output
    assert cli(*confirm, "verdict.html").output.startswith("Not confirmed.")
    assert "<img" in (tmp_path / "verdict.html").read_text()
    assert "1 look has been spent" in " ".join(cli("project", "status", "p", "--output", "all.parquet").output.split())
    assert pl.read_parquet("all.parquet")["trial"].to_list() == [1]
