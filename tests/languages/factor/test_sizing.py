"""Hedges, caps, leverage and calendars, against plain sums and a general solver."""

import json
import pickle
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import polars as pl
import portfolio_evidence as evidence
import pytest
from languages.factor.making import CUTOFF, OPERATORS, RELEASED, call, ragged, ragged_panel
from portfolio_evidence import FIRST_ROW, MOMENTUM, free_panel, prepared, targets_of, written
from project_checks import stock_panel
from scipy.optimize import minimize
from support import long_panel, random_closes

from gate_runner.backtesting.backtests import Targets
from gate_runner.backtesting.caps import cap_report
from gate_runner.backtesting.history import Benchmark
from gate_runner.backtesting.rules import OWN_DATA_LANGUAGE
from gate_runner.backtesting.strategies import history_of_strategies, holdings_of_strategy
from gate_runner.backtesting.weights import history_of_weights
from gate_runner.languages.factor import plan
from gate_runner.languages.factor.backtest import last_targets
from gate_runner.languages.factor.brief import language_section
from gate_runner.languages.factor.sizing_kernels import Bounds, sized_targets
from gate_runner.markets.fields import Fields
from gate_runner.tools.tool import strategy_schema

NEW_OPERATORS = [call(name, ["returns", "value", "close"], days=7) for name in OPERATORS if name not in RELEASED]
STRATEGIES = {
    "hedged": written("value", 3, neutral=["beta", "ts_mean(value, 9)"], max_weight=0.4, gross=1.5),
    "sectors": written("value", "weekly", neutral=["sector"], target_volatility=0.2, gross=5, max_weight=0.7),
    "patient": written("value", "monthly", method="top_k", k=2, direction="long", max_turnover=0.3, gross=2),
    "direct": written("value", "quarterly", method="direct", direction="both", gross=3),
    "plain": written("value", 4),
} | {text: written(text, "weekly", direction="both") for text in NEW_OPERATORS}


@pytest.fixture(scope="module")
def panel():
    return free_panel(stock_panel(500))


def report(panel, strategy):
    return cap_report(*prepared(panel, strategy))


@pytest.mark.parametrize("cap", [{}, {"max_weight": 0.25}, {"max_weight": 0.01}])
def test_neutral_targets_have_no_exposure(panel, cap):
    assert evidence.largest_exposure(panel, gross=2, **cap) < 1e-9


def sized(wanted, groups, values, bounds):
    wanted.setflags(write=False)
    eligible, rows = np.ones(wanted.shape, bool), np.arange(len(wanted))
    return sized_targets(wanted, eligible, groups, values, np.empty((0, 0)), rows, bounds)[0]


@pytest.mark.parametrize("assets", [3, 12, 200])
@pytest.mark.parametrize("cap", [np.inf, 3, 1.3, 0.5])
def test_awkward_exposures_are_removed(assets, cap):
    """Groups cross, one exposure nearly repeats another, and others are huge, constant or heavy-tailed."""
    random = np.random.default_rng(assets)
    wanted, x, noise = random.standard_t(2, size=(3, 60, assets))
    groups = random.integers(1 + assets // 6, size=(2, 60, assets)).astype(float)
    values = np.array([x, x + 1e-8 * noise, 1e12 * np.exp(x.clip(max=9)), 0 * x + 7])
    targets = sized(wanted, groups, values, Bounds(2.0, 2 * cap / assets, np.inf, 2, False))
    assert np.abs((targets * values).sum(axis=2) / np.abs(values).max(axis=2)).max() < 1e-10
    assert max(np.abs((targets * (groups == label)).sum(axis=2)).max() for label in np.unique(groups)) < 1e-10
    gross = np.abs(targets).sum(axis=1)
    assert np.abs(targets).max() <= 2 * cap / assets and gross.max() <= 2 + 1e-12
    if assets == 200:
        assert gross.min() > (2 - 1e-9 if cap > 1 else 0.7)


def test_capped_targets_are_the_nearest_that_are_allowed():
    random = np.random.default_rng(0)
    wanted, x = random.normal(size=(2, 5, 12))
    groups = np.tile(np.arange(12.0) % 3, (1, 5, 1))
    targets = sized(wanted, groups, x[None], Bounds(100.0, 0.6, np.inf, 2, True))
    for asked, exposure, found in zip(wanted, x, targets, strict=True):
        matrix = np.array([exposure, *(groups[0, 0] == label for label in range(3))])
        neutral = {"type": "eq", "fun": matrix.dot}
        best = minimize(
            lambda w, v: (w - v) @ (w - v),
            0 * asked,
            (asked,),
            bounds=[(-0.6, 0.6)] * 12,
            constraints=neutral,
            tol=1e-13,
        )
        np.testing.assert_allclose(found, best.x, atol=1e-5)


def test_a_signal_that_is_all_exposure_holds_nothing(panel):
    assert not targets_of(panel, written(f"3 * {MOMENTUM} + 1", neutral=[MOMENTUM], gross=10))[1].any()


def test_beta_is_to_the_markets_benchmark_where_that_is_known(panel):
    returns = panel.fields.grid("returns")
    benchmark = np.where(np.arange(500) % 9, returns[:, 0], np.nan)
    against = panel.on(replace(panel.market, benchmark=benchmark))
    rows, targets = targets_of(against, written(MOMENTUM, 50, neutral=["beta"]))
    for row, weights in zip(rows, targets, strict=True):
        known = [each for each in range(row - 251, row + 1) if each % 9]
        assert abs(np.polyfit(benchmark[known], returns[known] @ weights, 1)[0]) < 1e-12 < np.abs(weights).sum()


@pytest.mark.parametrize(("cap", "days"), [({}, 5), ({}, 130), ({"max_weight": 0.3}, 1), ({"max_weight": 0.3}, 5)])
def test_targets_would_have_had_the_volatility_that_was_asked_for(panel, cap, days):
    rows, targets = targets_of(panel, written(MOMENTUM, days, target_volatility=0.13, gross=10, **cap))
    past = [panel.fields.spot[row - 125 : row + 1] @ weights for row, weights in zip(rows, targets, strict=True)]
    np.testing.assert_allclose(np.std(past, axis=1, ddof=1) * 252**0.5, 0.13, rtol=1e-9)
    assert np.abs(targets).max() == 0.3 if cap else np.abs(targets).max() > 0.3


@pytest.mark.filterwarnings("ignore:data_path")
@pytest.mark.skipif(not find_spec("skfolio"), reason="the peers extra is not installed")
def test_real_stocks_realise_their_target_volatility():
    stocks = evidence.stocks_with_sectors()
    assert all(abs(ratio - 1) < 0.2 for ratio in evidence.volatility_ratios(free_panel(stocks)).values())


@pytest.mark.parametrize("direction", ["long", "market_neutral"])
def test_levered_returns_are_those_of_shares_and_cash(panel, direction):
    assert evidence.gap_to_share_counts(panel, written("rank(close)", "monthly", direction=direction, gross=4)) < 1e-12


def test_audited_weights_pay_for_their_loan(panel):
    rows = np.arange(300, 400)
    history = history_of_weights({"levered": Targets(rows, np.full((100, 10), 0.3))}, panel)
    days = np.diff(panel.market.dates)[rows].astype(int)
    np.testing.assert_allclose(history.returns[0], 0.3 * panel.fields.spot[rows + 1].sum(axis=1) - 0.01 * days / 365)


def test_a_limit_on_turnover_goes_that_far_towards_the_target(panel):
    strategy = written("-returns", 7, max_turnover=0.4)
    targets = dict(zip(*targets_of(panel, strategy), strict=True))
    weights, spot, held = holdings_of_strategy(strategy, panel).weights, panel.fields.spot, np.zeros(10)
    for row in range(FIRST_ROW, 500):
        if row - 2 in targets:
            gap = targets[row - 2] - held
            expected = held + gap * min(1, 0.4 / np.abs(gap).sum())
            found = last_targets(Fields(panel.market.before(row - 1)), prepared(panel, strategy)[1], held)
            np.testing.assert_allclose(found, held := expected, atol=1e-14)
        np.testing.assert_allclose(weights[row], held, atol=1e-14)
        held = held * (1 + spot[row]) / (1 + held @ spot[row])


@pytest.mark.parametrize(("calendar", "period"), [("weekly", "1w"), ("monthly", "1mo"), ("quarterly", "1q")])
def test_a_calendar_trades_at_the_first_close_of_each_period(calendar, period):
    gappy = free_panel(stock_panel(500).filter(pl.col("date").rank("dense") % 11 != 0))
    backtest, strategy = prepared(gappy, written("returns", calendar))
    firsts = np.flatnonzero(pl.Series(gappy.market.dates).dt.truncate(period).is_first_distinct())
    fills = [FIRST_ROW - 1, *(row for row in firsts if FIRST_ROW <= row < gappy.fields.rows - 1)]
    (holdings,) = backtest.each_holdings([strategy])
    assert list(np.flatnonzero(holdings.traded.any(axis=1)) + FIRST_ROW - 1) == fills
    assert list(backtest.decided_rows(strategy) + 1) == fills


@pytest.mark.filterwarnings("ignore:data_path")
@pytest.mark.parametrize("seed", range(3))
def test_nothing_depends_on_later_rows_on_company_or_on_spans(seed, monkeypatch):
    whole = free_panel(ragged_panel(seed))
    backtest = prepared(whole, STRATEGIES["plain"])[0]
    parsed = [prepared(whole, strategy)[1] for strategy in STRATEGIES.values()]
    returns = backtest.track(parsed).returns
    assert np.isfinite(returns).all() and returns.any(axis=1).all()

    # The shorter panel lacks the symbol that lists last.
    stop = int(np.random.default_rng(seed).integers(320, 370))
    short = free_panel(ragged_panel(seed).filter(pl.col("date") < whole.market.dates[stop].item()))
    for strategy in STRATEGIES.values():
        (rows, targets), (early_rows, early) = targets_of(whole, strategy), targets_of(short, strategy)
        np.testing.assert_array_equal(early_rows, rows[rows < stop - 2])
        np.testing.assert_array_equal(early, targets[: len(early), :6])
        at_the_end = last_targets(Fields(whole.market.before(rows[-1] + 1)), prepared(whole, strategy)[1])
        np.testing.assert_array_equal(at_the_end, targets[-1])

    monkeypatch.setattr(plan, "_CELLS_A_SPAN", 7 * 13)
    for strategy, expected in zip(pickle.loads(pickle.dumps(parsed)), returns, strict=True):
        np.testing.assert_array_equal(replace(backtest).track([strategy]).returns[0], expected)


def test_a_ruined_account_ends(monkeypatch):
    closes = random_closes(0, 400, 2)
    closes[300:330] *= 0.8
    crashed = free_panel(long_panel(closes))
    strategy = written("1", 1, direction="long", gross=10)
    monkeypatch.setattr(plan, "_CELLS_A_SPAN", 50)
    history = history_of_strategies({"levered": strategy}, crashed)
    assert history.returns[0, 40] == -1 and history.returns[0, :40].all() and not history.returns[0, 41:].any()
    assert history.with_cash(Benchmark("cash", np.full(140, 1e-4))).returns[0, 40] == -1
    assert not holdings_of_strategy(strategy, crashed).weights[301:].any()
    assert "lost everything in session 41" in report(crashed, strategy).first_line


def test_results_say_what_caps_took(panel):
    assert report(panel, written(MOMENTUM)) is None
    levered = report(panel, written("0.3", method="direct", direction="long"))
    assert levered.figures == pytest.approx({"gross_binding": 1, "size_kept": 1 / 3})
    assert "33% of the size" in levered.first_line and "gross is 1" in levered.first_line
    allowed = report(panel, written("0.3", method="direct", direction="long", gross=3))
    assert allowed.first_line is None and allowed.sentences == ["The cap gross of 3 was never binding."]
    capped = report(panel, written("1", direction="long", max_weight=0.04))
    assert capped.figures == pytest.approx({"max_weight_binding": 1, "size_kept": 0.4})
    assert "gross is 1" in report(panel, written(MOMENTUM, target_volatility=0.5)).first_line
    assert "max_turnover is 0.01" in report(panel, written("returns", max_turnover=0.01)).first_line


def test_results_give_the_exposure_that_is_left(panel):
    daily, monthly = (written(MOMENTUM, days, neutral=["beta", "sector", "log(volume)"]) for days in (1, 21))
    assert all(left.largest < 1e-12 for left in report(panel, daily).exposures)
    nets = holdings_of_strategy(monthly, panel).weights[FIRST_ROW:].reshape(-1, 5, 2).sum(axis=1)
    assert report(panel, monthly).figures["exposure_to_sector"] == pytest.approx(np.abs(nets).max(axis=1).mean())


def test_keys_words_and_what_is_read(panel):
    def parsed(rebalance=5, **keys):
        return prepared(panel, written("returns", rebalance, **keys))[1]

    today = ("returns", '{"method":"proportional","direction":"market_neutral"}', "5")
    assert parsed().key_parts == parsed(gross=1, neutral=[]).key_parts == today
    hedged = parsed("monthly", neutral=["sector", "log( volume )", "beta"], gross=2)
    assert hedged.key_parts == parsed("monthly", gross=2.0, neutral=["beta", "(log(volume))", "sector"]).key_parts
    assert [part.text for part in hedged.formulas] == ["returns", "log(volume)", "sector"] and hedged.lookback == 126
    others = [parsed(**{key: 0.5}) for key in ("gross", "max_weight", "target_volatility", "max_turnover")]
    assert len({each.key_parts for each in (*others, parsed(), parsed("weekly"), hedged)}) == 7


@pytest.mark.parametrize(
    ("strategy", "error"),
    [
        (written("close", gross=11), "gross should be less than or equal to 10"),
        (written("close", target_volatility=10), "target_volatility should be less"),
        (written("close", max_weight=None), "max_weight should not be null"),
        (written("close", max_weight=float("inf")), "max_weight should be a finite"),
        (written("close", max_turnover=0), "max_turnover should be greater"),
        (written("close", neutral="beta"), "neutral should be a valid list"),
        (written("close", neutral=["volum"]), "the nearest is volume"),
        (written("close", "yearly"), "'weekly', 'monthly' or 'quarterly'"),
        (written("close", "weekly") | {"rebalance_days": 1}, "not both"),
        (written("winsorize(close, 4)"), "from 0 to 0.5"),
    ],
)
def test_a_bad_key_is_named(panel, strategy, error):
    with pytest.raises(ValueError, match=error):
        prepared(panel, strategy)


def test_released_rule_sets_refuse_what_agents_in_projects_are_told(panel):
    refused = [json.dumps(strategy) for name, strategy in STRATEGIES.items() if name != "plain"]
    refused += [json.dumps(written(text)) for text in NEW_OPERATORS]
    assert len(NEW_OPERATORS) == 10 and all(result.error for result in ragged().evaluate_group(refused, CUTOFF))
    brief = language_section(OWN_DATA_LANGUAGE.engine(panel.dataset, panel.rules.execution, 1).vocabulary)
    schema = json.dumps(strategy_schema(OWN_DATA_LANGUAGE.portfolios), allow_nan=False)
    keys = ("neutral", "max_weight", "gross", "target_volatility", "max_turnover", "rebalance")
    assert all(f'"{key}"' in brief and f'"{key}"' in schema for key in keys)


def test_a_search_that_rounding_stalls_still_fills_the_gross_weight():
    random = np.random.default_rng(1)
    wanted, x, noise = random.standard_t(2, size=(3, 1_500, 200))
    groups = random.integers(34, size=(2, 1_500, 200)).astype(float)
    values = np.array([x, x + 1e-8 * noise, 1e12 * np.exp(x.clip(max=9)), 0 * x + 7])
    rows = slice(762, 763)
    targets = sized(wanted[rows], groups[:, rows].copy(), values[:, rows].copy(), Bounds(2.0, 0.013, np.inf, 2, False))
    assert np.abs(targets).sum() == pytest.approx(2, abs=1e-9)
