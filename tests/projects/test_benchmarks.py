import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from project_checks import OPEN_ROWS, stock_panel

from gate_runner import GateRunnerError, Project
from gate_runner.projects.placebos import placebo_of
from gate_runner.projects.verdicts import examine

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PANEL = stock_panel(1100)
DATES = PANEL["date"].unique().sort()
FIRST = PANEL.filter(pl.col("date") < DATES[700])
MOVES = np.random.default_rng(5).normal(0, 0.007, (3, len(DATES)))
FACTORS = pl.DataFrame({"date": DATES, "Mkt-RF": MOVES[0], "SMB": MOVES[1], "HML": MOVES[2], "RF": 0.0001})


def trend(days, every=5, direction="long"):
    portfolio = {"method": "top_k", "k": 3, "direction": direction}
    return {"signal": f"ts_return(close, {days})", "portfolio": portfolio, "rebalance_days": every}


def made(folder, **options):
    return Project.create(folder / "p", FIRST, holdout_from=str(DATES[OPEN_ROWS]), closes="as-traded", **options)


def fitted(returns, columns):
    return sm.OLS(returns, sm.add_constant(np.transpose(columns)), missing="drop").fit(cov_type="HC1")


def test_factors_reach_trials_verdicts_and_updates(tmp_path, unchanged):
    project = made(tmp_path, against=FACTORS)
    assert project.terms.cash == "RF"
    (trial,) = project.backtest(trend(20)).to_pylist()
    fit = fitted(project.returns()["1"].to_numpy() - 0.0001, MOVES[:, :OPEN_ROWS])
    assert trial["beta"] == project.status().ranking["beta"][0].as_py() == pytest.approx(fit.params[1])
    assert "HML" not in " ".join(project.simulator.described(names=False))

    def check(verdict, rows):
        fit = fitted(verdict.periods["return"].to_numpy() - 0.0001, MOVES[:, rows])
        np.testing.assert_allclose(verdict.loadings["loading"], fit.params[1:], rtol=1e-7)
        np.testing.assert_allclose(verdict.loadings["t"], fit.tvalues[1:], rtol=1e-7)
        assert verdict.beta == verdict.loadings["loading"][0].as_py()
        assert "Loading on HML" in verdict.to_html()

    check(project.confirm(trial=1, claim=0.5), slice(OPEN_ROWS, 700))
    with unchanged(project.folder, "lacks 'SMB'"):
        project.update(PANEL, against=FACTORS.drop("SMB"))
    project.update(PANEL, against=FACTORS["date", "HML", "RF", "SMB", "Mkt-RF"])
    check(project.confirm(trend(30), 0.5), slice(700, None))
    project.update(PANEL, against=FACTORS, replace="all")
    check(project.confirm(look=1), slice(OPEN_ROWS, 700))


def test_new_benchmarks_restate_trials_and_leave_earlier_looks(tmp_path, unchanged):
    project = made(tmp_path, against=FACTORS["date", "SMB"], cash="USD", looks=2)
    before = project.backtest([trend(20), trend(25)])
    project.study("returns")
    project.confirm(trial=1, claim=0.5)
    with unchanged(project.folder, "a round of looks has begun"):
        project.state(against="trial:1")
    first = project.confirm(trial=2, claim=0.5)
    for against, words in (("trial:3", "no backtest"), ("trial:9", "none of the project's 3")):
        with unchanged(project.folder, words):
            project.state(against=against)
    with unchanged(project.folder, "unclear whether to charge cash to mine"):
        project.state(against=["S01", FACTORS.select("date", mine="HML")])

    project.state(against=["trial:1", "equal-weight", FACTORS["date", "HML"]])
    after = Project(project.folder).trials()
    assert after["residual_sharpe"][0].as_py() is None
    assert after["beta"][1].as_py() > 0.4 > before["beta"][1].as_py()
    project.update(PANEL, against=FACTORS["date", "HML"])
    again = project.confirm(look=2)
    assert (again.p_value, again.loadings, again.basis) == (first.p_value, first.loadings, first.basis)
    assert project.confirm(trial=1, claim=0.5, again=True).look is None
    project.confirm(trend(22), 0.5)
    assert project.confirm(trend(24), 0.5).loadings["benchmark"].to_pylist() == ["trial 1", "equal weight", "HML"]


def test_a_trial_is_run_on_the_same_rows_and_charged_cash_on_its_net_weight(tmp_path):
    project = made(tmp_path, cash=FACTORS["date", "RF"])
    hedged = trend(20, direction="market_neutral")
    project.backtest(hedged)
    project.state(against=["trial:1", "S02"])
    with project.seal.opened(None) as file:
        whole, row = file.rows(project.seal.looks(), str(DATES[OPEN_ROWS]))
    history = whole.compared(whole.backtest({"own": hedged}, row))
    np.testing.assert_allclose(history.benchmark_excess[0], history.returns[0] - history.cash.returns, atol=1e-15)
    assert project.confirm(trend(25), 0.5).loadings["is_charged_cash"].to_pylist() == [False, True]


def test_a_benchmarks_costs_are_no_edge(tmp_path):
    project = made(tmp_path, cash="none", cost_bps=100)
    project.backtest(trend(40, every=1))
    project.state(against="trial:1")
    with project.seal.opened(None) as file:
        whole, row = file.rows(project.seal.looks(), str(DATES[OPEN_ROWS]))
    result = examine(trend(40), 0.5, whole, row, 0.05)
    assert result.figures["residual_sharpe"] > 2
    assert result.outcome == "not confirmed"
    assert "before costs" in result.reason


def test_portfolios_get_the_first_benchmark_and_placebos_flip_them_all(tmp_path, project):
    assert project.simulator.panel.market.benchmark is None
    project.state(against=FACTORS)
    real, placebo = project.simulator, placebo_of(project.simulator, 0, 1)
    np.testing.assert_allclose(real.panel.market.benchmark[1:], MOVES[0, 1:OPEN_ROWS] + 0.0001)
    signs = np.sign(placebo.data.market.spot[1:, 0] * real.data.market.spot[1:, 0])
    np.testing.assert_allclose(placebo.panel.market.benchmark[1:], signs * real.panel.market.benchmark[1:])
    flipped = placebo.history(["none"], np.zeros((1, OPEN_ROWS))).benchmark_excess
    np.testing.assert_allclose(flipped[1:], signs * MOVES[1:, 1:OPEN_ROWS])


def test_sealed_values_of_a_benchmark_reach_nothing_open(tmp_path):
    later = pl.when(pl.col("date") >= DATES[OPEN_ROWS]).then(3).otherwise(1)
    seen = []
    for name, factors in (("a", FACTORS), ("b", FACTORS.with_columns(pl.col("HML") * later))):
        project = made(tmp_path / name)
        project.state(against=factors)
        seen.append((project.backtest(trend(20)).drop_columns("time"), project.simulator.described()))
        assert {len(values) for values in project.simulator.data.series.values()} == {OPEN_ROWS}
    assert seen[0] == seen[1]


def test_a_new_project_has_no_trial_to_name(tmp_path):
    with pytest.raises(GateRunnerError, match="project state --against"):
        made(tmp_path, against="trial:1")
