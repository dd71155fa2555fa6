"""With no tradable edge, few are confirmed; with one, most are. scripts/verdict_evidence.py measures the rates."""

import numpy as np
import polars as pl
import pytest
from project_checks import strategy
from verdict_evidence import CASES, CONFIRMED, FREE, QUALITY, prices, top, weights_in_low_levels, with_interest

from gate_runner import Project
from gate_runner.analysis import audit
from gate_runner.backtesting.rebasing import rebased, without_tilt_to_low_prices
from gate_runner.ingest.market import user_market
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Market, market_from_panel, weekdays
from gate_runner.settings import Settings

SEEDS = 3


def long(**grids):
    rows, assets = next(iter(grids.values())).shape
    keys = {"date": weekdays("2012-01-03", rows).repeat(assets), "symbol": [f"S{n:02}" for n in range(assets)] * rows}
    return pl.DataFrame(keys | {name: np.broadcast_to(grid, (rows, assets)).ravel() for name, grid in grids.items()})


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_market_with_no_tradable_edge_is_rarely_confirmed(case):
    _, answered = case.outcomes(SEEDS)
    assert answered[CONFIRMED] <= 1


@pytest.mark.parametrize("case", [case for case in CASES if case.takes_edge], ids=lambda case: case.name)
def test_the_same_market_is_confirmed_with_a_strong_edge(case):
    assert case.outcomes(1, 4.0)[1][CONFIRMED] == 1


@pytest.mark.parametrize("case", [CASES[0], CASES[1], CASES[2], CASES[4], CASES[8]], ids=lambda case: case.name)
def test_an_audit_is_no_more_easily_fooled(case):
    worlds = [case.make(np.random.default_rng([case.number, seed]), 0.0) for seed in range(3)]
    found = [audit(strategies=world.strategy, data_path=long(**world.fields), **FREE) for world in worlds]
    assert sum(one.summary["significant"].to_pylist() == [True] for one in found) <= 1


def test_an_ordinary_neutral_edge_needs_no_option(tmp_path):
    # The stocks' drifts last, so a formula on prices finds them. A further column would need its owner's word.
    panel, chosen = long(close=prices(np.random.default_rng(0), 4)), top("ts_return(close, 750)", 10, "market_neutral")
    assert Project.create(tmp_path / "p", panel).confirm(chosen, 1).confirmed
    assert audit(strategies=chosen, data_path=panel).summary["significant"].to_pylist() == [True]


def test_a_table_of_low_beta_returns_is_asked_about_cash():
    close = with_interest(np.random.default_rng(0), 0, 0.12, "long").fields["close"]
    returns = close[1:] / close[:-1] - 1
    columns = {"low": returns[:, :12].mean(axis=1), "market": returns.mean(axis=1)}
    found = audit(pl.DataFrame({"date": weekdays("2012-01-03", len(returns)), **columns}), against="market")
    assert found.verdict.startswith("No verdict") and "--cash" in found.doubts[0]


def test_levels_are_trusted_only_where_they_are_as_traded(tmp_path):
    close = prices(np.random.default_rng(0), 3) * np.where(QUALITY > 0, 1e-3, 1e3)
    project = Project.create(tmp_path / "p", long(close=close), cash="none")
    verdict = project.confirm(top("-close", 20, "market_neutral"), 1)
    assert (verdict.outcome, verdict.look) == ("no verdict", None) and "--closes as-traded" in verdict.reason
    project.state(closes="as-traded")
    assert project.confirm(top("-close", 20, "market_neutral"), 1).confirmed


def forecasts(rows):
    values = long(forecast=np.random.default_rng(1).normal(size=(1_000, 40))).rename({"date": "available_date"})
    return values[rows.start * 40 : rows.stop * 40]


@pytest.mark.parametrize("rows", [slice(400, 1_000), slice(0, 200), slice(300, 400)])
def test_years_without_a_feature_are_not_counted(tmp_path, rows):
    options = {"features_path": forecasts(rows), "cash": "none"}
    panel = long(close=prices(np.random.default_rng(0))[:1_000])
    project = Project.create(tmp_path / "p", panel, **options)
    project.backtest([strategy("ts_mean(forecast, 5)", days=5)])
    audited = audit(strategies=strategy("ts_mean(forecast, 5)", days=5), data_path=panel, **options)
    for returns in (project.returns()["1"], audited.periods["return"]):
        assert len(returns.drop_null()) > 0 and returns.to_pylist().count(0) <= 5


@pytest.mark.parametrize("sealed_rows", [200, 500])
def test_a_feature_that_ends_at_the_seal_costs_no_look(tmp_path, sealed_rows):
    panel = long(close=prices(np.random.default_rng(0))[: 500 + sealed_rows])
    seal = str(weekdays("2012-01-03", 501)[-1])
    project = Project.create(tmp_path / "p", panel, holdout_from=seal, features_path=forecasts(slice(0, 500)))
    verdict = project.confirm(strategy("forecast"), 1)
    assert verdict.look is None and "forecast does not cover" in verdict.reason
    project.update(panel, features_path=forecasts(slice(0, 1_000)), replace="sealed")
    project.state(features="point-in-time")
    assert project.confirm(strategy("forecast"), 1).look == 1


def test_a_feature_that_ends_for_most_symbols_costs_no_look(tmp_path):
    features = pl.concat([forecasts(slice(0, 500)), forecasts(slice(500, 900)).filter(symbol="S00")])
    panel, seal = long(close=prices(np.random.default_rng(0))[:900]), str(weekdays("2012-01-03", 501)[-1])
    verdict = Project.create(tmp_path / "p", panel, holdout_from=seal, features_path=features).confirm(
        strategy("forecast"), 1
    )
    assert verdict.look is None and "forecast does not cover" in verdict.reason


def test_symbols_that_end_only_in_the_sealed_rows_cost_no_look(tmp_path):
    close = prices(np.random.default_rng(0), 3)
    close[2_200:, :12] = np.nan
    project = Project.create(tmp_path / "p", long(close=close, quality=QUALITY).drop_nans(), cash="none")
    verdict = project.confirm(top("quality", 20, "market_neutral"), 1)
    assert verdict.look is None and "delisting_return" in verdict.reason


def test_rebasing_keeps_every_ratio_and_every_field_that_is_no_price():
    random = np.random.default_rng(0)
    close = prices(random)[:300] * random.lognormal(0, 1, 40)
    noise = lambda: random.lognormal(0, 0.3, close.shape)  # noqa: E731
    fields = {
        "earnings": close * noise(),
        "adv": noise() / close,
        "implied_vol": noise(),
        "dollar_volume": close * noise(),
    }
    market = market_from_panel(long(close=close, **fields), any_panel=True)
    after = rebased(market)
    assert (after.close[0] == 1).all()
    for name, power in {"earnings": 1, "adv": -1, "implied_vol": 0, "dollar_volume": 0}.items():
        np.testing.assert_allclose(after.columns[name] / after.close**power, fields[name] / close**power)


def test_one_listed_split_does_not_make_adjusted_closes_as_traded():
    close = prices(np.random.default_rng(0))[:300]
    close[100:, 0] /= 3
    actions = pl.DataFrame({"date": weekdays("2012-01-03", 101)[-1:], "symbol": "S00", "split": 3.0})
    for closes, stated, expected in ((close, None, False), (close, "adjusted", False), (close.round(2), None, True)):
        settings = Settings(data_path=long(close=closes), actions_path=actions, closes=stated)
        with pytest.warns(UserWarning, match="splits are applied"):
            assert user_market(settings, any_panel=True).is_as_traded == expected


def test_nothing_is_left_of_weights_that_are_a_tilt_to_low_prices():
    world = weights_in_low_levels(np.random.default_rng(0), 0)
    close = world.fields["close"]
    fields = Fields(Market(weekdays("2012-01-03", len(close)), ("S",) * close.shape[1], close, np.ones(close.shape)))
    assert not without_tilt_to_low_prices(world.weights, fields).any()
    own = 1.5 * world.weights.std() * np.random.default_rng(1).normal(size=close.shape)
    assert np.corrcoef(without_tilt_to_low_prices(world.weights + own, fields).ravel(), own.ravel())[0, 1] > 0.99
