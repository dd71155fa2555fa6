"""Trades, the live record and the report follow a verdict, and show no date that a look could still use."""

import shutil

import numpy as np
import polars as pl
import pytest
from monitor_evidence import NOISES, years_until_short
from project_checks import OPEN_ROWS, stock_panel, strategy
from support import cli, needs_sandbox

from gate_runner import GateRunnerError, Project
from gate_runner.verdicts.shortfall import evidence_of_shortfall

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PANEL = stock_panel(1000)
DATES = PANEL["date"].unique().sort()
CLOSES = PANEL["close"].to_numpy().reshape(-1, 10)
TOP = {
    "signal": "ts_return(close, 20)",
    "portfolio": {"method": "top_k", "k": 2, "direction": "market_neutral"},
    "rebalance_days": 7,
}
SCORES = PANEL.select("symbol", available_date="date", score=np.random.default_rng(1).normal(size=len(PANEL)))


def until(rows, panel=PANEL):
    return panel.filter(pl.col("date") <= DATES[rows - 1])


def made(folder, rows=700, **options):
    options = {"closes": "as-traded", "cash": "none", "spread_bps": 5} | options
    return Project.create(folder, until(rows), holdout_from=str(DATES[OPEN_ROWS]), **options)


@pytest.fixture(scope="module")
def looked_folder(tmp_path_factory):
    project = made(tmp_path_factory.mktemp("looked"))
    project.confirm(TOP, claim=4)
    return project.folder


@pytest.fixture
def looked(tmp_path, looked_folder):
    """A project whose one look is spent."""
    return Project.open(shutil.copytree(looked_folder, tmp_path / "p"))


def test_trades_lead_from_the_holdings_to_the_targets(looked):
    order = (CLOSES[699] / CLOSES[679]).argsort()
    weights = np.zeros(10)
    weights[order[:2]], weights[order[-2:]] = -0.25, 0.25
    held = np.zeros(10)
    held[order[4]] = 30
    lots = pl.DataFrame({"Ticker": [f"s{order[4]:02d}"] * 2 + ["Cash"], "Quantity": [10, 20, 5_000]})
    found = looked.weights(1, holdings=lots, capital=100_000)
    table, listed = pl.DataFrame(found).sort("symbol"), (weights != 0) | (held != 0)
    trades = np.trunc(weights * 100_000 / CLOSES[699]) - held
    assert table["weight"].to_list() == weights[listed].tolist()
    assert table["trade"].to_list() == trades[listed].tolist()
    assert found.cost == pytest.approx(np.abs(trades * CLOSES[699]).sum() * 15e-4)
    assert found.date == DATES[699] and found.warnings == ("look 1 did not confirm this strategy",)
    # It decided on row 298, and on each seventh after that.
    assert found.is_due is False and "next decides in 5" in found.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"holdings": pl.DataFrame({"symbol": ["S00"], "shares": [1]})}, "need --capital"),
        ({"holdings": pl.DataFrame({"symbol": ["IBM"], "shares": [1]}), "capital": 1e5}, "no prices for"),
        ({"holdings": pl.DataFrame({"symbol": ["S00"], "worth": [1]}), "capital": 1e5}, "one of shares"),
        ({"prices": pl.DataFrame({"symbol": ["S00"], "close": [-1.0]}), "capital": 1e5}, "above 0"),
    ],
)
def test_bad_input_gives_up_no_date(looked, unchanged, options, words):
    looked.update(until(720))
    with unchanged(looked.folder, words):
        looked.weights(1, sealed_dates="seen", **options)


def test_an_error_that_names_the_targets_gives_the_dates_up(looked):
    looked.update(until(720))
    with pytest.raises(GateRunnerError, match="no recent price"):
        looked.weights(1, sealed_dates="seen", capital=1e5, prices=pl.DataFrame({"symbol": ["S00"], "close": [1.0]}))
    assert looked.holdout.sessions == 0


def test_nothing_is_shown_before_the_round_ends(tmp_path, unchanged):
    project = made(tmp_path, looks=2)
    project.confirm(TOP, claim=1)
    for ask in (project.weights, project.monitor):
        with unchanged(project.folder, "1 of the 2 looks"):
            ask(1, sealed_dates="seen")
    with unchanged(project.folder, "no sealed date is spent"):
        project.unseal()
    (part,) = (report := project.report()).looks
    assert (part.years, part.data_hash, part.verdict.sharpe, part.verdict.caps) == (None, None, None, "")
    assert "withheld" in report.to_html() and "<img" not in report.to_html()


def test_fresh_dates_are_given_up_only_with_consent(looked, unchanged):
    before = looked.report().to_html()
    looked.update(PANEL)
    for ask in (looked.weights, looked.monitor):
        with unchanged(looked.folder, "300 sealed dates"):
            ask(1)
    assert looked.report().to_html() == before and looked.holdout.sessions == 300
    looked.weights(1, sealed_dates="seen")
    assert looked.holdout.sessions == 0
    assert looked.monitor(1).sessions == looked.report().looks[0].record.sessions == 300


def test_the_record_continues_the_look(looked, tmp_path):
    looked.update(until(850))
    early = looked.monitor(1, sealed_dates="seen").periods
    looked.update(PANEL)
    record = looked.monitor(1, sealed_dates="seen")
    whole = made(tmp_path / "whole", 1000).confirm(TOP, claim=4).periods["return"].to_numpy()
    # Only the verdict pays to close its positions at the end.
    np.testing.assert_allclose(record.periods["return"][:-1], whole[400:-1], atol=1e-15)
    for name in ("return", "shortfall"):
        np.testing.assert_allclose(early[name], record.periods[name][:150], atol=1e-12)
    assert record.has_fallen_short and record.text.startswith("Fallen short")
    assert "fallen short" in looked.report().headline


def test_the_record_keeps_dates_that_a_benchmark_lacks(tmp_path):
    index = pl.DataFrame({"date": DATES, "index": CLOSES.mean(axis=1)})
    project = made(tmp_path, against=index, against_values="equity")
    project.confirm(TOP, claim=1)
    project.update(PANEL, against=index[:-10])
    assert project.monitor(1, sealed_dates="seen").sessions == 300


def test_trades_keep_to_max_turnover(tmp_path):
    project = made(tmp_path)
    project.confirm(TOP | {"portfolio": TOP["portfolio"] | {"max_turnover": 0.4}}, claim=1)
    found = project.weights(1, capital=1e6)
    assert np.abs(found.table["weight"]).tolist() == pytest.approx([0.1] * 4) and "max_turnover of 0.4" in found.text


def test_a_true_claim_is_seldom_short_and_a_dead_one_is_caught():
    for draw in list(NOISES.values())[:2]:
        noise = draw(np.random.default_rng(9), 600)
        assert np.isfinite(years_until_short(noise, 1.5, 1.5)).mean() <= 0.05
        assert np.isfinite(years_until_short(noise, 0, 1.5)).mean() >= 0.75
    assert np.isfinite(evidence_of_shortfall(np.zeros(100), 0, 252)).all()


@needs_sandbox
def test_a_program_has_the_trades_and_the_record_of_its_formula(tmp_path):
    hedged = {"method": "proportional", "direction": "market_neutral", "neutral": ["beta", "sector"], "gross": 3}
    trading = {"portfolio": hedged | {"max_weight": 0.5}, "rebalance": "quarterly"}
    source = 'def predict(past, model):\n    return past["today"].select("symbol", "value")\n'
    project = made(tmp_path, looks=2)
    project.confirm({"signal": TOP["signal"]} | trading, claim=1)
    project.confirm({"source": source, "columns": {"value": TOP["signal"]}} | trading, claim=1)
    project.update(until(800))
    formula, program = (pl.DataFrame(project.weights(look, sealed_dates="seen")) for look in (1, 2))
    assert formula.equals(program) and formula["weight"].abs().sum() == pytest.approx(3)
    assert abs(formula.filter(pl.col("symbol").str.contains("[02468]$"))["weight"].sum()) < 1e-9
    assert project.monitor(1).periods == project.monitor(2).periods
    assert len(set(project.trials()["caps"].to_pylist())) == 1
    one, other = project.report().looks
    assert one.years == other.years and one.verdict.caps == other.verdict.caps != ""


def test_spent_dates_open_to_research(looked, tmp_path):
    verdict = looked.confirm(look=1)
    looked.update(PANEL)
    assert looked.unseal() == 400
    longer = Project.create(tmp_path / "q", PANEL, holdout_from=str(DATES[700]), cash="none", spread_bps=5)
    longer.backtest(TOP)
    assert looked.returns() == longer.returns() and looked.holdout == longer.holdout
    assert looked.report().data["Hash of the open rows"] == longer.report().data["Hash of the open rows"]
    assert looked.confirm(look=1).periods == verdict.periods
    assert looked.confirm(strategy("returns"), claim=1).holdout.first_date == DATES[700]


def test_new_features_forget_no_trial_and_return_no_look(looked, unchanged):
    trials, verdict, old_hash = looked.trials(), looked.confirm(look=1), looked.report().looks[0].data_hash
    assert looked.update(features_path=SCORES) == 0
    assert looked.trials() == trials and looked.holdout.sessions == 0
    assert looked.confirm(look=1).periods == verdict.periods and looked.report().looks[0].data_hash == old_hash
    assert looked.backtest(strategy("score"))["trial"].to_pylist() == [2]
    with unchanged(looked.folder, "with other values"):
        looked.update(features_path=SCORES.with_columns(pl.col("score") + 1))
    looked.update(PANEL, features_path=SCORES)
    assert "state --features" in looked.confirm(trial=2, claim=1).reason


def test_a_report_adds_up(looked):
    Project.open(looked.folder, author="<script>x</script>").study(["returns", "close"])
    report = looked.report()
    assert report.authors["trials"].to_pylist() == [1, 2]
    (part,) = report.looks
    years, periods = pl.DataFrame(part.years), pl.DataFrame(part.verdict.periods)
    for kind, returns in (("open", pl.DataFrame(looked.returns([1]))["1"]), ("sealed", periods["return"])):
        assert (years.filter(dates=kind)["return"] + 1).product() == pytest.approx((returns + 1).product())
    assert years.filter(dates="sealed")["drawdown"].max() == pytest.approx(part.verdict.max_drawdown)
    free = made(looked.folder.parent / "free", cost_bps=0, spread_bps=0, borrow_bps=0).confirm(TOP, claim=1)
    np.testing.assert_allclose(periods["return"] + periods["cost"], free.periods["return"], atol=1e-15)
    page = report.to_html()
    assert "<script" not in page and page.count("<img") == 3 and str(looked.folder.parent) not in page


def test_the_commands(looked, tmp_path):
    (held := tmp_path / "held.csv").write_text("symbol,shares\nS00,10\n")
    trades, page = tmp_path / "trades.csv", tmp_path / "report.html"
    cli("project", "weights", looked.folder, "--look", 1, "--holdings", held, "--capital", 1e6, "--output", trades)
    assert pl.read_csv(trades).filter(symbol="S00")["held"].to_list() == [10]
    cli("project", "weights", looked.folder, "--look", 1, "--holdings", held, "--output", held, status=2)
    cli("project", "monitor", looked.folder, "--look", 1)
    cli("project", "report", looked.folder, "--output", page)
    cli("project", "unseal", looked.folder)
    assert "no date is sealed" in cli("data", "check", "--project", looked.folder).stdout
    assert "Look 1: not confirmed" in page.read_text() and len(Project(looked.folder).market.dates) == 700


def test_a_timing_signal_is_studied_on_one_asset(tmp_path):
    random = np.random.default_rng(3)
    moves = random.normal(0, 0.01, 1000)
    prices = pl.DataFrame(
        {"date": DATES, "symbol": "A", "close": 100 * np.cumprod(1 + moves), "tip": np.roll(moves, -2)}
    )
    project = Project.create(tmp_path, prices, cash="none")
    tip, level = project.study(["tip", "close"], horizons=[1]).summary.to_pylist()
    assert tip["ic"] > 0.95 and abs(level["ic_t"]) < 2.5
    with pytest.raises(GateRunnerError, match="must change over time"):
        project.study("1")
