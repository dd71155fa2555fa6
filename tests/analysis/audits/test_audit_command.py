"""The command and its page."""

import json
import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest
from analysis.audits.backtests import audited, noise, wide
from support import MOMENTUM, cli, refusal, run_python

HOSTILE = "<script>alert(1)</script>{{7*7}}\x1b[2J"


@pytest.fixture
def returns(tmp_path):
    values = noise(1, 6, 800)
    values[0] += 0.002
    wide(values).rename({"s0": HOSTILE, "s5": "market"}).write_csv(path := tmp_path / "returns.csv")
    return path


def test_the_command_shows_and_writes_what_python_gives(returns, tmp_path):
    shown = cli("audit", returns, "--trials", 40, "--against", "market", "--tables", tmp_path / "tables").output
    found = audited(returns, 40, "market")
    assert shown.startswith("Unlikely to be luck.") and "\x1b" not in shown and "cannot see" in shown
    assert pq.read_table(tmp_path / "tables/summary.parquet").to_pylist() == found.summary.to_pylist()
    assert len(pq.read_table(tmp_path / "tables/splits.parquet")) == 12_870


def test_a_grid_on_the_command_line(tmp_path):
    (path := tmp_path / "s.json").write_text(MOMENTUM.replace("120", '"$days"').replace('"top"', '"$side"'))
    options = ("audit", "--strategies", path, "--dataset", "synthetic", "--grid", "side=top,bottom")
    assert "days=60" in cli(*options, "--grid", "days=20:60:20", "--rules", "standard").stdout
    assert "three whole numbers" in refusal(*options, "--grid", "days=20:60:0")
    assert "once for each name" in refusal(*options, "--grid", "side=top")
    path.write_text(json.dumps([json.loads(MOMENTUM)])[:-1])
    assert "is not JSON" in refusal(*options)


def test_no_verdict_names_its_cause_and_option_on_the_first_line(returns):
    first = cli("audit", returns).stdout.splitlines()[0]
    assert first.startswith("No verdict: without a benchmark") and "--against none" in first
    assert cli("audit", returns, "--against", "none", "--cash", "usd").stdout.startswith("Unlikely to be luck.")


def test_the_figures_draw_the_tables(returns):
    found = audited(pl.read_csv(returns).rename({"market": r"$\bad$"}), against=r"$\bad$")
    figures = found.figures()
    assert list(figures) == ["equity", "drawdowns", "years", "sharpes", "halves", "winners"]
    market, best = figures["equity"].axes[0].lines
    assert best.get_ydata().tolist() == found.periods["equity"].to_pylist()
    assert market.get_ydata().tolist() == found.periods["benchmark_equity"].to_pylist()
    page = found.to_html()
    assert page.count('<img src="data:image/svg+xml') == 6 and "img-src data:;" in page and "<script" not in page


def test_no_input_is_overwritten(returns, tmp_path):
    assert "must end in .html" in refusal("audit", returns, "--output", returns)
    assert "is an input too" in refusal("audit", tmp_path / "strategies.parquet", "--tables", tmp_path)


def test_other_analyses_do_not_load_it():
    code = "import sys, gate_runner.analysis, gate_runner.cli; print(*sys.modules)"
    assert not {"arch", "gate_runner.analysis.audits"} & set(run_python(code).split())


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_in_a_browser(returns, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="the browser extra is not installed")
    cli("audit", returns, "--against", "market", "--output", path := tmp_path / "audit.html")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
        assert HOSTILE[:-4] in page.inner_text("body") and page.locator("script").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
