"""What real panels bring: look-ahead, interest, splits, delistings and the cost of shorts and of size."""

import inspect
import json
from contextlib import suppress

import audit_evidence
import numpy as np
import pandas as pd
import polars as pl
import pytest
from analysis.audits.backtests import ALONE, audited, summary
from support import MOMENTUM, long_panel, random_closes, weekdays

from gate_runner import GateRunnerError
from gate_runner.analysis import audit
from gate_runner.datasets.interest import cash_returns

ROWS = 700
SYMBOLS = list("ABCD")
DATES = pd.DatetimeIndex(weekdays(ROWS))
CLOSES = random_closes(1, ROWS)
MOVES = CLOSES[1:] / CLOSES[:-1] - 1
PANEL = long_panel(CLOSES, SYMBOLS)
FREE = {"cost_bps": 0, "spread_bps": 0}
TREND = {"signal": "ts_return(close, 20)", "portfolio": {"method": "top_k", "k": 1, "direction": "market_neutral"}}


def always(**weights):
    return pd.DataFrame(weights, DATES)


def returns_of(**options):
    return audited(**{"data_path": PANEL} | options).periods["return"].to_numpy()


@pytest.mark.parametrize(("lead", "every"), [(1, 1), (2, 1), (21, 1), (21, 21), (63, 1), (63, 21), (63, 63)])
def test_weights_that_hold_the_winners_get_no_verdict(lead, every):
    later = CLOSES[lead:] / CLOSES[:-lead]
    weights = pd.DataFrame(1.0 * (later == later.max(axis=1, keepdims=True)), DATES[:-lead], SYMBOLS)[::every]
    found = audited(weights=weights, data_path=PANEL)
    assert found.summary["significant"].to_pylist() == [None] and "--look-ahead none" in found.doubts[0]
    assert summary(weights=weights, data_path=PANEL, look_ahead="none")["significant"] is True
    assert summary(weights=weights, data_path=PANEL, delay=lead)["significant"] is False


@pytest.mark.parametrize("case", audit_evidence.WEIGHTS_CASES, ids=lambda case: case.name)
def test_a_few_of_the_scripts_leads(case):
    assert {case.is_suspected(lead - 1) for lead in (3, 10, 30, 63)} == {case.bounds[0] > 0}


def test_an_honest_sharpe_of_two_gets_its_verdict():
    moves, signal = audit_evidence.honest(np.random.default_rng(2), 0)
    symbols, dates = list("ABCDEFGHIJ"), pd.DatetimeIndex(weekdays(len(moves)))
    panel = long_panel(100 * np.cumprod(1 + moves, axis=0), symbols)
    row = summary(weights=pd.DataFrame(signal / 10, dates, symbols), data_path=panel, **FREE)
    assert row["significant"] is True and row["sharpe"] == pytest.approx(2, abs=0.6)


def test_a_column_that_knows_the_future_gets_no_verdict():
    panel = long_panel(CLOSES, SYMBOLS, forecast=np.roll(CLOSES, -10, axis=0) / CLOSES)
    found = audited(strategies=TREND | {"signal": "forecast"}, data_path=panel)
    assert found.verdict.startswith("No verdict: suspect look-ahead") and "--delay" not in found.verdict


@pytest.mark.parametrize("weights", [{"A": 0.5}, {"A": 2.0}, {"A": 1.0, "B": -1.0}])
def test_cash_is_charged_on_the_net_weight(weights):
    rates = cash_returns("BRL", weekdays(ROWS)[:-1], weekdays(ROWS)[1:])
    held = np.array([weights.get(symbol, 0) for symbol in SYMBOLS])
    excess = MOVES @ held - held.sum() * rates
    found = audited(
        weights=always(**weights), data_path=PANEL, cash="BRL", against="none", borrow_bps=0, financing_bps=0, **FREE
    )
    np.testing.assert_allclose(found.periods["return"], excess + rates, atol=1e-12)
    assert found.summary["sharpe"][0].as_py() == pytest.approx(excess.mean() / excess.std(ddof=1) * 252**0.5)


def test_exchange_rates_need_their_interest():
    lira = {"weights": pd.DataFrame({"EURTRY": [1.0]}, pd.DatetimeIndex(["2020-01-02"])), "against": "none"}
    spot = audited(dataset="ecb_fx_recent_spot", **lira)
    assert spot.summary["significant"].to_pylist() == [None] and "--dataset ecb_fx_recent" in spot.doubts[0]
    paid = audited(dataset="ecb_fx_recent", **lira)
    assert not paid.doubts and paid.summary.equals(audited(dataset="ecb_fx_recent", cash="USD", **lira).summary)


def test_unadjusted_splits_give_both_figures_and_no_verdict():
    closes = CLOSES * np.exp(np.arange(ROWS)[:, None] * [0.0035, 0, 0, 0])
    splits = np.ones(closes.shape)
    splits[[100, 250, 400, 600], 0] = 2, 4, 2, 3
    splits[300, 1] = 2
    raw = closes / splits.cumprod(axis=0)
    options = {"weights": always(A=1.0), **ALONE}
    true = summary(data_path=long_panel(closes, SYMBOLS), **options)
    assert true["significant"]
    assert summary(data_path=long_panel(raw, SYMBOLS, split=splits), **options) == pytest.approx(true)
    found = audited(data_path=long_panel(raw, SYMBOLS), **options)
    assert found.summary["significant"].to_pylist() == [None] and "--actions-path" in found.doubts[0]
    assert found.events["date"].to_pylist() == list(DATES[[100, 250, 300, 400, 600]].date)
    assert found.events["weight"].to_pylist() == [1, 1, 0, 1, 1]
    assert found.alternatives["growth"].to_pylist() == pytest.approx([true["growth"]])
    assert f"grows {true['growth']:.1%} a year, not -" in found.verdict
    assert summary(data_path=long_panel(raw, SYMBOLS), actions_path="none", **options)["significant"] is False


def test_a_delisting_is_applied_and_named():
    closes, values = CLOSES.copy(), np.full(CLOSES.shape, np.nan)
    closes[400:, 0], values[399, 0] = np.nan, -0.6
    options = {"weights": always(A=0.5, B=0.5), **FREE}
    bare = audited(data_path=long_panel(closes, SYMBOLS).drop_nans("close"), **options)
    given = audited(data_path=long_panel(closes, SYMBOLS, delisting_return=values).drop_nans("close"), **options)
    lost = given.periods["return"].to_numpy() - bare.periods["return"].to_numpy()
    np.testing.assert_allclose(lost, np.where(np.arange(1, ROWS) == 400, -0.3, 0), atol=1e-12)
    assert given.events.select(["kind", "symbol", "return", "weight"]).to_pylist() == [
        {"kind": "delisting", "symbol": "A", "return": -0.6, "weight": 0.5}
    ]
    assert "when their prices ended" in bare.warnings[0] and f"A on {DATES[399].date()}" in bare.warnings[0]
    assert "lost a further 30%" in bare.verdict and "further" not in given.verdict


def test_an_asset_with_no_close_trades_at_its_next():
    closes = CLOSES.copy()
    closes[10, 0] = np.nan
    weights = pd.DataFrame({"A": [1.0]}, DATES[[10]])
    returns = returns_of(weights=weights, data_path=long_panel(closes, SYMBOLS).drop_nans(), **FREE)
    np.testing.assert_allclose(returns, [0, *MOVES[11:, 0]], atol=1e-12)


def test_shorts_pay_fifty_basis_points_a_year():
    days = np.diff(weekdays(ROWS)).astype(float)
    short = {"weights": always(A=-0.4, B=0.6), **FREE}
    np.testing.assert_allclose(returns_of(borrow_bps=0, **short) - returns_of(**short), 0.4 * 0.005 * days / 365)
    for strategy in (TREND, json.loads(MOMENTUM) | {"direction": "market_neutral"}):
        strategy["universe_filter" if "entry" in strategy else "portfolio"]["k"] = 2
        free, paying = (returns_of(strategies=strategy, borrow_bps=fee) for fee in (0, 365))
        assert np.max((free - paying) / days[-len(free) :]) == pytest.approx(0.5e-4, rel=0.2)


def test_a_thin_stock_pays_its_spread_and_its_impact():
    weights = pd.DataFrame({"A": [1.0]}, DATES[[100]])
    free = returns_of(weights=weights, **FREE)
    wide = long_panel(CLOSES, SYMBOLS, spread_bps=np.full(CLOSES.shape, 180.0))
    assert free[0] - returns_of(weights=weights, data_path=wide, cost_bps=0)[0] == pytest.approx(0.018)
    thin = long_panel(CLOSES, SYMBOLS, volume=1e6 / CLOSES)
    impact = np.sqrt(np.mean(MOVES[37:100, 0] ** 2) * 4e4 / 1e6)
    assert free[0] - returns_of(weights=weights, data_path=thin, capital=4e4, **FREE)[0] == pytest.approx(impact)
    found = audited(strategies=TREND, data_path=thin, capital=1e3)
    sharpes = dict(pl.DataFrame(found.capacity).select(pl.col("capital").round(), "sharpe").rows())
    assert sharpes[1e3] == pytest.approx(found.summary["sharpe"][0].as_py())
    assert sharpes[1e5] == pytest.approx(summary(strategies=TREND, data_path=thin, capital=1e5)["sharpe"])
    assert found.figures()["capacity"].axes[0].lines[0].get_ydata().tolist() == list(sharpes.values())
    with pytest.raises(GateRunnerError, match="needs volumes"):
        audited(strategies=TREND, data_path=PANEL, capital=1e6)


def test_a_short_panel_needs_only_the_lookbacks():
    grid = {"strategies": TREND | {"signal": "ts_return(close, $days)"}, "data_path": long_panel(CLOSES[:90], SYMBOLS)}
    found = audited(grid=["days=20:60:20"], **grid)
    assert found.strategies["periods"].to_pylist() == [28] * 3
    assert found.summary.equals(audited(grid={"days": [20, 40, 60]}, **grid).summary)


KEYWORDS = [name for name in inspect.signature(audit).parameters if name != "settings"]
KEYWORDS += ["data_path", "dataset", "rates_path", "features_path", "actions_path", "spread_bps", "rules", "typo"]
KEYWORDS += ["date_order", "decimal", "encoding", "columns", "periods_per_year"]


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_a_keyword_of_the_wrong_type_is_refused(keyword):
    small = long_panel(CLOSES[:60], SYMBOLS)
    calls = [
        {"returns": pd.DataFrame(MOVES[:60], DATES[:60])},
        {"weights": always(A=1.0)[:60], "data_path": small},
        {"strategies": TREND, "data_path": small},
    ]
    for call in calls:
        for value in (True, -1.5j, b"x", [[]], {1: object()}, {"a": 1}, np.zeros(3), object()):
            with suppress(GateRunnerError):
                audited(**call | {keyword: value})
                pytest.fail(f"{keyword}={value!r} was taken")
