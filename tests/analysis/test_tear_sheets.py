import shutil
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from project_checks import gaps_to_alphalens, stock_panel
from scipy.stats import rankdata, spearmanr

from gate_runner import GateRunnerError, Project
from gate_runner.analysis.tear_sheets.tables import t_value

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW = pl.col("date").rank("dense") - 1


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("project"), stock_panel(200, 20))


def table(project, values, rows=slice(None)):
    market = project.market
    return pl.DataFrame({"date": market.dates[rows], **dict(zip(market.symbols, values[rows].T, strict=True))})


@pytest.mark.skipif(not (find_spec("alphalens") and find_spec("skfolio")), reason="the peers extra is not installed")
def test_it_agrees_with_alphalens_on_real_stocks_with_ties_holes_and_delistings(tmp_path):
    gaps = gaps_to_alphalens(tmp_path / "p", 150, (1, 5))
    assert all(count > 150 and gap < 1e-12 for count, gap in gaps.values())


def test_every_figure_uses_the_fill_lag(project):
    close = project.market.close
    next_returns = np.roll(close, -1, axis=0) / close
    assert project.study(table(project, next_returns), lag=0).summary["ic"][0].as_py() == pytest.approx(1)
    assert abs(project.study(table(project, next_returns)).summary["ic"][0].as_py()) < 0.05
    (summary,) = project.study(table(project, np.roll(next_returns, -1, axis=0))).summary.to_pylist()
    assert summary["ic"] == pytest.approx(1) and summary["gross_sharpe"] > 30


def test_groups_and_the_ranked_portfolio_are_worked_out_again(project):
    sheet = project.study("volume", horizons=[3])
    close, volume = project.market.close, project.market.columns["volume"]
    later = close[4:] / close[1:-3] - 1
    for group, row in enumerate(sheet.groups.to_pylist()):
        signal, returns = volume[:-4, group::2], later[:, group::2]
        top = np.take_along_axis(returns, signal.argsort(axis=1)[:, -2:], axis=1)
        assert (row["group"], row["assets"]) == (("Mining", "Retail")[group], 10)
        assert row["ic"] == pytest.approx(np.mean([spearmanr(*pair)[0] for pair in zip(signal, returns, strict=True)]))
        assert row["q5"] == pytest.approx(top.mean() - returns.mean())
    weights = (rankdata(volume[:-2], axis=1) - 10.5) / 100
    earned = (weights * project.market.spot[2:]).sum(axis=1)
    assert project.returns(sheet.summary["trial"].to_pylist())[1].to_numpy()[2:] == pytest.approx(earned)
    assert sheet.summary["beta"][0].as_py() == pytest.approx(
        np.polyfit(project.simulator.benchmark.returns[2:], earned, 1)[0]
    )
    assert sheet.years["ic"].to_pylist() == pytest.approx(sheet.horizons["ic"].to_pylist())


def test_a_signal_of_two_values_has_a_spread(project):
    dates = pl.DataFrame(project.study("returns > 0", horizons=[1]).dates)
    rose, later = project.market.spot[1] > 0, project.market.spot[3]
    assert dates["spread"][0] == pytest.approx(later[rose].mean() - later[~rose].mean())


def test_a_delisting_is_earned_and_a_halted_asset_is_not_bought(tmp_path):
    panel = stock_panel(100).filter((pl.col("symbol") != "S00") | (ROW <= 30))
    panel = panel.with_columns(delisting_return=pl.when(ROW == 30, symbol="S00").then(-1.0))
    project = Project.create(tmp_path / "p", panel.with_columns(place=pl.col("symbol").str.slice(1).cast(float)))
    dates = pl.DataFrame(project.study("place", horizons=[1]).dates)
    assert dates["assets"][28:32].to_list() == [10, 10, 9, 9]
    assert dates["q1"].arg_min() == 29 and dates["q1"][29] == pytest.approx(-0.4, abs=0.03)


def test_values_on_a_few_dates_are_held_between_them(project):
    sheet = project.study(table(project, project.market.columns["volume"], slice(0, None, 10)), horizons=[10])
    assert len(sheet.dates) == 14 and 0.6 < sheet.summary["top_turnover"][0].as_py() < 1
    assert np.count_nonzero(project.returns(sheet.summary["trial"].to_pylist())[1].drop_null()) == 148
    with pytest.raises(GateRunnerError, match="but the panel has S00"):
        project.study(pl.DataFrame({"date": project.market.dates, "AAPL": project.market.close[:, 0]}))


@pytest.mark.parametrize("overlap", [1, 21, 63])
def test_t_allows_for_overlap(overlap):
    sums = np.random.default_rng(0).normal(size=(1500, 1000 + overlap)).cumsum(axis=1)
    values = [t_value(series, overlap) for series in sums[:, overlap:] - sums[:, :-overlap]]
    assert 0.035 < np.mean(np.abs(values) > 1.96) < 0.07


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_draws_offline_and_text_stays_text(project, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="the browser extra is not installed")
    name = "<script>alert(1)</script> $x^$"
    sheet = project.study({name: "-volume"})
    assert [len(figure.axes) for figure in sheet.figures(name).values()] == [1] * 5
    (tmp_path / "page.html").write_text(sheet.to_html(), encoding="utf-8")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.goto((tmp_path / "page.html").as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert name in page.inner_text("h2") and not page.query_selector("script")
