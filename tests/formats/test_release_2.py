"""What release 2.0.0 stored opens whole, field by field. Its own code wrote these files, so never rewrite them.

`project-v1-full.json` holds what that release showed of the project beside it.
"""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from research_script import ANSWER, GOOD, tool_calls
from stored_inputs import SYMBOLS, tables
from support import cli, read_jsonl

from gate_runner import Project
from gate_runner.analysis import read_results
from gate_runner.ingest.market import user_market
from gate_runner.projects.data import BENCHMARK, CASH, read_data
from gate_runner.settings import Settings

HERE = Path(__file__).parent
LAB = ("--dataset", "lab", "--rules", "research", "--answer-format", "final")
SHOWN = json.loads((HERE / "project-v1-full.json").read_text())


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_episodes_open_with_their_transcripts_and_score_as_they_did(tmp_path, extension):
    stored, fresh = HERE / f"v3/episode-results.{extension}", tmp_path / f"results.{extension}"
    cli("score", *LAB, "--input", HERE / f"v3/episodes.{extension}", "--output", fresh)
    (record,) = read_jsonl(HERE / "v3/episode-results.jsonl")
    rows = read_results(stored).to_pylist()
    for old, new, result in zip(rows, read_results(fresh).to_pylist(), record["results"], strict=True):
        assert (old["model"], old["completion"], old["trials_used"], old["calls_used"]) == ("stub", ANSWER, 3, 1)
        assert (old["prompt_tokens"], old["completion_tokens"], old["reward"]) == (5_400, 180, result["reward"])
        assert {name: old[name] for name in result["metrics"]} == result["metrics"]
        assert old.pop("benchmark").items() >= record["info"]["benchmark"].items()
        for name, value in old.items():
            assert new[name] == (pytest.approx(value, abs=1e-9) if isinstance(value, float) else value), name
    assert record["transcripts"][0][0]["tool_calls"] == tool_calls(GOOD, 0)
    assert "no_such_field" in cli("explain", "--results", stored).stdout
    assert "lab, research rules" in cli("report", stored).stdout


def grid_of(table, name):
    return table.pivot("symbol", index=table.columns[0], values=name).select(SYMBOLS).to_numpy().astype(float)


def assert_is_the_panel(market, rows):
    """The split and the dividend count once each, and the delisting is kept."""
    panel = tables(rows)["panel"]
    traded, volume = grid_of(panel, "close"), grid_of(panel, "volume")
    growth = traded[1:] / traded[:-1]
    growth[39, 0] *= 2
    growth[59, 1] += 0.5 / traded[59, 1]
    assert market.symbols == tuple(SYMBOLS)
    assert market.dates.tolist() == panel["date"].unique().sort().to_list()
    np.testing.assert_allclose(market.close[1:] / market.close[:-1], growth)
    np.testing.assert_allclose(market.close * market.columns["volume"], traded * volume)
    np.testing.assert_array_equal(market.columns["unadjusted_close"], traded)
    assert market.delistings == ((91, 3, -0.3),)


def test_an_imported_panel_keeps_its_actions():
    settings = Settings(data_path=HERE / "v3/actions-panel.parquet")
    assert_is_the_panel(user_market(settings, any_panel=True), 120)


@pytest.fixture
def project(tmp_path):
    return Project.open(shutil.copytree(HERE / "project-v1-full", tmp_path / "p"))


def assert_rows(table, stored):
    for row, old in zip(json.loads(json.dumps(table.to_pylist(), default=str)), stored, strict=True):
        assert {name: row[name] for name in old} == old


def test_a_project_keeps_its_terms_trials_proposals_and_looks(project):
    terms, status = project.terms, project.status()
    assert (terms.looks, terms.periods_per_year, terms.cost_bps, terms.borrow_bps) == (2, 252, 5, 30)
    assert (terms.capital, terms.against, terms.cash) == (1e6, "index", "bills")
    assert_rows(project.trials(), SHOWN["trials"])
    assert_rows(status.proposals, SHOWN["proposals"])
    assert_rows(status.looks, SHOWN["looks"])
    for trial, returns in SHOWN["returns"].items():
        assert project.returns()[trial].to_pylist() == pytest.approx(returns, abs=1e-10)
    assert "2012-07-16 were seen" in status.text
    assert status.holdout.last_date == date(2013, 9, 9)
    assert project.study("eps").summary["trial"].to_pylist() == [1]


@pytest.mark.parametrize(("part", "rows"), [("open", 120), ("sealed", 440)])
def test_a_project_keeps_its_panel_features_benchmark_and_cash(project, part, rows):
    data, given = read_data(project.folder / f"{part}.parquet", f"{project.terms.identifier} {part}"), tables(rows)
    assert_is_the_panel(data.market, rows)
    np.testing.assert_array_equal(data.market.features["eps"], grid_of(given["features"], "eps").repeat(20, axis=0))
    assert [data.market.group_labels["sector"][int(n)] for n in data.market.features["sector"][0]] == [
        "Oil",
        "Food",
    ] * 2
    np.testing.assert_allclose(data.series[BENCHMARK][1:], given["index"]["index"][1:], atol=1e-12)
    np.testing.assert_allclose(data.series[CASH][1:], 0.0001)


@pytest.mark.parametrize("stored", SHOWN["verdicts"], ids=lambda stored: f"look {stored['look']}")
def test_a_project_shows_its_verdicts_again(project, stored):
    verdict = project.confirm(look=stored["look"])
    assert {name: getattr(verdict, name) for name in stored} == pytest.approx(stored)
