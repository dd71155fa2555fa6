"""Calendars, settings, features and groups under `factor`, and why a strategy holds nothing."""

import json
import math
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from languages.factor.making import CUTOFF, ragged, ragged_panel, sampled, under_factor, written
from support import SMALL_OPTIONS, cli, long_panel, on_panel, random_closes, rate_table, weekdays

from gate_runner import GateRunnerError, analysis


def panel_every(interval, rows):
    dates = pl.date_range(date(1990, 1, 1), date(2030, 1, 1), interval, eager=True)[:rows]
    return long_panel(random_closes(0, rows, 6)).with_columns(date=dates.to_numpy().repeat(6))


@pytest.mark.parametrize(("interval", "year", "warm_up"), [("1mo", 12, 12), ("1w", 52, 52), ("1d", 365, 260)])
def test_a_panel_keeps_its_own_calendar(interval, year, warm_up):
    benchmark = under_factor(panel_every(interval, warm_up + 200))
    assert benchmark.identity["periods_per_year"] == year
    explained = analysis.explain(benchmark, written("1"), warm_up)
    returns = explained.sessions["scored_return"].to_numpy()
    assert explained.result.score.raw_sharpe == pytest.approx(returns.mean() / returns.std(ddof=1) * math.sqrt(year))
    with pytest.raises(GateRunnerError, match="as_of_index"):
        benchmark.evaluate_group([written("1")], warm_up - 1)
    (task,) = benchmark.build_tasks(0, 1)[1]
    assert f"about {year} sessions a year" in task.question
    group = [task.question.splitlines()[-1], *sampled(benchmark, 40)]
    assert all(result.score.turnover > 0 for result in benchmark.evaluate_group(group, task.as_of_index)[:1])
    assert sum(result.score.turnover > 0 for result in benchmark.evaluate_group(group, warm_up)) > 35


def test_periods_per_year_scales_the_annual_figures_alone():
    usual, quarter = (
        benchmark.evaluate_group([written("value")], CUTOFF)[0].score.metrics()
        for benchmark in (ragged(), under_factor(ragged_panel(), periods_per_year=63))
    )
    annual = ("raw_sharpe", "realized_volatility", "residual_sharpe")
    assert quarter == pytest.approx(usual | {name: usual[name] / 2 for name in annual})


@pytest.mark.parametrize("spread", [0, 40])
def test_a_flat_spread_is_paid_on_every_trade(spread):
    ledger = under_factor(ragged_panel(), spread_bps=spread).backtest([written("value")], CUTOFF).collect()
    np.testing.assert_allclose(ledger["cost"], ledger["turnover"] * (10 + spread) / 10_000)


def test_a_feature_is_known_from_its_date_for_400_days(tmp_path):
    panel = tmp_path / "panel.parquet"
    features = tmp_path / "features.csv"
    long_panel(random_closes(0, 700, 3), list("ABC")).write_parquet(panel)
    features.write_text(
        "symbol,available_date,Book / Price,Sector\nB,2013-01-16,3,oil\nA,2012-06-02,1,oil\nC,2012-06-02,9,tech\n"
    )
    benchmark = under_factor(panel, features_path=features)
    frame = benchmark.signals({"value": "book_price", "within": "group_demean(book_price, sector)"}).collect()
    known = frame.filter(symbol="A").drop_nulls("value")["date"]
    assert (known[0], known[-1]) == (date(2012, 6, 4), date(2012, 6, 2) + timedelta(398))
    assert frame.filter(date=date(2013, 1, 15))["within"].to_list() == [0, None, 0]
    assert frame.filter(date=date(2013, 1, 16))["within"].to_list() == [-1, 1, 0]
    options = "--rules", "factor", "--data-path", panel, "--features-path", features, *SMALL_OPTIONS
    brief = json.loads(cli("tasks", "--examples", 1, *options).stdout)["question"]
    assert "book_price" in brief and "Groups: sector." in brief


def test_without_a_close_an_asset_earns_carry_alone():
    closes = random_closes(0, assets=2)
    closes[100:103, 1] = np.nan
    rates = rate_table(np.tile([3.65, 0, 0], (len(closes), 1)))
    benchmark = under_factor(long_panel(closes).drop_nans(), rates_path=rates)
    row = benchmark.signals({"returns": "returns", "carry": "carry"}, 102).collect().row(-1)
    days = int(np.diff(weekdays(102))[-1].astype(int))
    assert row[2:] == pytest.approx((days * 1e-4, 3.65))


def test_the_released_rules_refuse_a_hole_and_point_here():
    with pytest.raises(GateRunnerError, match="factor"):
        on_panel(ragged_panel(), rules="strict")


def idle_note(benchmark, strategy):
    (note,) = (note for note in analysis.explain(benchmark, strategy, CUTOFF).notes if "never traded" in note)
    return note


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (written("rank(ts_mean(close, 400))"), "'ts_mean(close, 400)' needs 400 rows of values, and its last"),
        (written("ts_ema(close, 100)", rebalance_days=999), "needs 300 rows of values, and its last rebalance has 269"),
        (written("ts_zscore(1, 5)"), "does not vary"),
        (written("1 + zscore(1)"), "'zscore(1)' is null on every rebalancing day: it needs at least two assets"),
        (written("rank(log(-close))"), "'log((-close))' is null"),
        (written("close * 1e999"), "'1e999' has no value"),
        (written("1", direction="market_neutral"), "the same for every asset"),
        (written("1", "top_k", "market_neutral", k=2), "the same for every asset"),
        (written("1 / (rank(close) == 1)", direction="market_neutral"), "at least two assets"),
        (written("-close", direction="long"), "never above 0"),
        (written("close", "direct", "short"), "never below 0"),
        (written("0"), "never other than 0"),
    ],
)
def test_an_idle_strategy_is_told_why(strategy, cause):
    assert cause in idle_note(ragged(), strategy)


def test_idle_for_want_of_a_field_or_of_a_close():
    closes = random_closes(0, assets=2) * [1, 1e6]
    closes[CUTOFF - 1, 1] = np.nan
    early = np.where(np.arange(len(closes))[:, None] < 50, closes, np.nan)
    benchmark = under_factor(long_panel(closes, early=early).drop_nans("close"))
    assert "'early' has no value" in idle_note(benchmark, written("rank(early)"))
    assert "had a close to trade at" in idle_note(benchmark, written("close", "top_k", "long", 999, k=1))
