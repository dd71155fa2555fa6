import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from analysis.audits.backtests import audited
from project_checks import stock_panel
from support import weekdays
from typer.testing import CliRunner

from gate_runner import GateRunnerError
from gate_runner.analysis.audits import entry
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.cli import app
from gate_runner.verdicts.evidence import weigh
from gate_runner.verdicts.significance import judge

DAYS = 1500
DATES = weekdays(DAYS)
CASH = np.full(DAYS, 0.0002)


def world(seed=0, alpha=0.0):
    """The fund is the market and half of a value factor."""
    random = np.random.default_rng(seed)
    market, value, size = random.normal([[0.0003], [0.0009], [0]], [[0.01], [0.005], [0.004]], (3, DAYS))
    value -= 0.1 * market
    fund = CASH + market + value / 2 + alpha + random.normal(0, 0.002, DAYS)
    return pl.DataFrame({"date": DATES, "fund": fund, "market": market + CASH, "value": value, "size": size, "b": CASH})


def regression(table, names):
    columns = [table[name].to_numpy() - CASH * (name == "market") for name in names]
    return sm.OLS(table["fund"].to_numpy() - CASH, sm.add_constant(np.transpose(columns))).fit(cov_type="HC1")


def assert_matches(found, fit):
    np.testing.assert_allclose(found.loadings["loading"], fit.params[1:], rtol=1e-7)
    np.testing.assert_allclose(found.loadings["t"], fit.tvalues[1:], rtol=1e-7)
    assert found.summary["alpha"][0].as_py() == pytest.approx(252 * fit.params[0], abs=1e-9)
    assert found.summary["beta"][0] == found.strategies["beta"][0] == found.loadings["loading"][0]


def test_loadings_match_statsmodels_and_a_factor_is_no_skill():
    table = world()
    one = audited(table.drop("value", "size"), against="market", cash="b")
    assert_matches(one, regression(table, ["market"]))
    several = audited(table, against=["market", "excess:value", "excess:size"], cash="b")
    assert_matches(several, regression(table, ["market", "value", "size"]))
    assert one.verdict.startswith("Unlikely to be luck")
    assert several.verdict.startswith("Could be luck")
    assert "Loading on value" in several.to_html()


def test_the_market_and_half_a_factor_is_significant_as_rarely_as_noise_and_an_edge_is_found():
    def rate(alpha, count, seeds):
        found = []
        for seed in range(seeds):
            table = world(seed, alpha)
            both = [Benchmark("market", table["market"].to_numpy()), Benchmark("value", table["value"].to_numpy(), 0.0)]
            history = History(DATES, ["fund"], table["fund"].to_numpy()[None], 252, "", cash=Benchmark("b", CASH))
            found.append(weigh(history.with_benchmarks(both[:count])).score[0] > 1.645)
        assert judge(history.with_benchmarks(both[:count])).significant == found[-1]
        return np.mean(found)

    rates = rate(0, 1, 30), rate(0, 2, 400), rate(1.5 * 0.002 / 252**0.5, 2, 50)
    print(rates)
    assert rates[0] > 0.9
    assert rates[1] <= 0.05 + 2 * (0.05 * 0.95 / 400) ** 0.5
    assert rates[2] > 0.9


def test_stale_exposure_to_a_later_benchmark_is_no_alpha():
    table = world().with_columns(fund=pl.col("fund") + pl.col("value").shift(1, fill_value=0))
    found = audited(table.drop("size"), against=["market", "excess:value"], cash="b")
    assert found.loadings["loading"].to_pylist() == pytest.approx([1, 1.5], abs=0.06)
    assert found.verdict.startswith("Could be luck")


def test_frenchs_file_gives_its_factors_and_cash(tmp_path):
    table = world()
    rows = [
        f"{day:%Y%m%d},{100 * (market - cash):.10f},{100 * size:.10f},{100 * value:.10f},{100 * cash:.10f}"
        for day, _, market, value, size, cash in table.rows()
    ]
    path = tmp_path / "factors.csv"
    path.write_text("\r\n".join(["Made using the 202401 CRSP database.", "", ",Mkt-RF,SMB,HML,RF", *rows, ""]))
    fit = regression(table, ["market", "size", "value"])
    found = audited(table["date", "fund"], against=path)
    assert_matches(found, fit)
    assert found.loadings["is_charged_cash"].to_pylist() == [True, False, False]
    beside = table.with_columns(pl.col("market") - CASH).rename({"market": "Mkt-RF", "value": "HML", "size": "SMB"})
    assert_matches(audited(beside.rename({"b": "RF"}), against=["Mkt-RF", "SMB", "HML"]), fit)

    table.write_csv(tmp_path / "all.csv")
    against = [word for name in ("market", "excess:value", "excess:size") for word in ("--against", name)]
    result = CliRunner().invoke(app, ["audit", str(tmp_path / "all.csv"), *against, "--cash", "b"])
    assert "Loading on size" in result.output


def test_an_unclear_benchmark_is_asked_about_only_where_it_decides():
    table = world().drop("size")
    assert "excess:NAME" in audited(table, against=["market", "value"], cash="b").doubts[0]
    assert audited(table, against=["market", "total:value"], cash="b").verdict.startswith("Unlikely")
    strong = world(alpha=0.001).drop("size")
    assert audited(strong, against=["market", "value"], cash="b").verdict.startswith("Unlikely")


@pytest.mark.parametrize("against", [["market", "excess:value"], ["excess:value", "market"]])
def test_a_factor_does_not_pay_for_unstated_cash(against):
    # Its loadings sum to 1, but half of its capital earns interest.
    table = world().with_columns(fund=pl.col("fund") - (pl.col("market") - CASH) / 2).drop("size", "b")
    found = audited(table, against=against)
    assert found.summary["p_value"][0].as_py() < 0.05
    assert "--cash" in found.doubts[0]


@pytest.mark.parametrize(
    ("against", "words"),
    [
        (["market", "market"], "given twice"),
        (["market", "value", "sum"], "'sum' only repeats"),
        (["market", "none"], "cannot stand beside"),
        ([], "empty list"),
        ("trial:3", "only a project has"),
    ],
)
def test_benchmarks_that_cannot_be_used_are_refused(against, words):
    with pytest.raises(GateRunnerError, match=words):
        audited(world().drop("b").with_columns(sum=pl.col("market") + pl.col("value")), against=against, cash="none")


def test_strategies_run_on_a_panel_that_has_the_first_benchmark(monkeypatch):
    panels, run = [], entry.history_of_strategies
    monkeypatch.setattr(entry, "history_of_strategies", lambda n, p, **o: panels.append(p) or run(n, p, **o))
    trend = {"signal": "ts_return(close, 20)", "portfolio": {"method": "top_k", "k": 3, "direction": "long"}}
    found = audited(strategies=trend, data_path=stock_panel(), against=["S03", "equal-weight"], cash="none")
    assert found.loadings["benchmark"].to_pylist() == ["S03", "equal weight"]
    np.testing.assert_allclose(panels[0].market.benchmark[1:], panels[0].market.spot[1:, 3], atol=1e-12)
