"""Weights and strategies, run on a panel."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from analysis.audits.backtests import audited, summary
from support import MOMENTUM, long_panel, on_panel, random_closes, weekdays

from gate_runner import GateRunnerError

BACKTESTERS = Path(__file__).parent / "backtesters"
CLOSES = pd.DataFrame(random_closes(1, 500), pd.DatetimeIndex(weekdays(500)), list("ABCD"))
PANEL = long_panel(CLOSES.to_numpy(), list("ABCD"))
FREE = {"data_path": PANEL, "cost_bps": 0, "spread_bps": 0}
TREND = {"signal": "ts_return(close, $days)", "portfolio": {"method": "top_k", "k": "$k", "direction": "long"}}


def returns_of(found):
    return found.periods.to_pandas(date_as_object=False).set_index("date")["return"]


def test_bts_weights_give_bts_returns():
    found = audited(weights=BACKTESTERS / "bt_weights.csv", **FREE | {"data_path": BACKTESTERS / "closes.csv"})
    theirs = pd.read_csv(BACKTESTERS / "bt_prices.csv", index_col=0)["momentum 5"].pct_change().dropna()
    np.testing.assert_allclose(returns_of(found), theirs[theirs.ne(0).cummax()], atol=1e-12)
    assert "close of their own date" in found.basis


def test_weights_drift_and_pay_their_costs():
    saturday = CLOSES.index[3] + pd.Timedelta(days=1)
    weights = pd.DataFrame({"A": [0.5], "B": [0.5]}, [saturday])
    held = (CLOSES[["A", "B"]][4:] / CLOSES.iloc[4, :2]).mean(axis=1).pct_change().dropna()
    costs = np.zeros(len(held))
    costs[[0, -1]] = 0.0015
    found = audited(weights=weights, data_path=PANEL)
    np.testing.assert_allclose(returns_of(found), held - costs, atol=1e-12)
    shares = 1 / CLOSES.shift(2)  # Equal amounts are ordered a close before they fill.
    benchmark = (shares * CLOSES).sum(axis=1) / (shares * CLOSES.shift()).sum(axis=1) - 1
    np.testing.assert_allclose(found.periods["benchmark_return"], benchmark[5:], atol=1e-12)
    assert summary(weights=100 * weights, values="percent", data_path=PANEL) == found.summary.to_pylist()[0]
    headed = pl.DataFrame({"date": [saturday.date()] * 2, "symbol": ["A", "B"], "Weight (%)": [50, 50]})
    assert summary(weights=headed, data_path=PANEL) == found.summary.to_pylist()[0]


def test_a_sweep_on_a_cluster_gives_the_local_figures():
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    sweep = {"strategies": TREND, "grid": ["days=5:200:5", "k=1,2"], "data_path": PANEL}
    assert audited(workers=1, **sweep).strategies.equals(audited(**sweep).strategies)


def test_a_session_of_delay_exposes_look_ahead():
    tomorrow = CLOSES.pct_change().shift(-1).dropna()
    peeking = tomorrow.eq(tomorrow.max(axis=1), axis=0).astype(float)
    found = audited(weights={"peeking": peeking, "late start": peeking[::-1].set_axis(peeking.index)[100:]}, **FREE)
    row = found.summary.to_pylist()[0]
    assert found.verdict.startswith("No verdict: suspect look-ahead") and row["significant"] is None
    assert row["sharpe"] > 10 and abs(row["delayed_sharpe"]) < 2 and row["delayed_p_value"] > 0.05
    assert found.strategies["periods"].to_pylist() == [499, 399]
    late = audited(weights=peeking.stack(), delay=1, against="none", **FREE)
    expected = (peeking.reindex(CLOSES.index).shift(2) * CLOSES.pct_change()).sum(axis=1)[2:]
    np.testing.assert_allclose(returns_of(late), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("rules", "strategy"),
    [
        ("strict", json.loads(MOMENTUM)),
        ("factor", json.loads(json.dumps(TREND).replace("$days", "9").replace('"$k"', "2"))),
    ],
)
def test_a_strategy_earns_what_its_ledger_says(rules, strategy):
    """Windows end flat under `strict`, so the audit is of the first alone."""
    ledger = on_panel(PANEL, rules=rules, window_days=50).backtest([strategy], 270).collect()
    days = ledger.group_by("date").agg(pl.col("net_return").sum()).sort("date")
    last = weekdays(500)[319 if rules == "strict" else 469]
    found = audited(strategies=strategy, data_path=PANEL, start=weekdays(500)[270], end=last)
    assert f"rules {rules}" in found.basis
    returns = pl.DataFrame(found.periods).join(days, "date", how="left").fill_null(0)
    np.testing.assert_allclose(returns["return"], returns["net_return"], atol=1e-12)


def test_a_grid_is_each_of_its_strategies():
    found = audited(strategies=TREND, grid={"days": np.array([5, 60]), "k": range(1, 3)}, data_path=PANEL, against="A")
    sharpes = dict(found.strategies.select(["strategy", "sharpe"]).to_pandas().to_numpy())
    alone = {"signal": "ts_return(close, 60)", "portfolio": TREND["portfolio"] | {"k": 1}}
    row = summary(strategies={"mine": alone}, data_path=PANEL, against="A")
    assert sorted(sharpes) == ["days=5, k=1", "days=5, k=2", "days=60, k=1", "days=60, k=2"]
    assert (row["best"], row["sharpe"], row["periods"]) == ("mine", sharpes["days=60, k=1"], 438)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": CLOSES * 0 + 25}, "100 times the capital: pass --values percent"),
        ({"weights": CLOSES.rename(columns={"A": "Z"})}, "no prices for Z"),
        ({"weights": CLOSES * 0}, "nothing is held"),
        ({"weights": CLOSES, "data_path": None}, "weights need prices"),
        ({"weights": CLOSES, "grid": {}}, "grid does not apply"),
        ({"returns": CLOSES}, "data_path does not apply"),
        ({"returns": CLOSES, "weights": CLOSES}, "give one of"),
        ({"strategies": TREND, "grid": {"days": [5]}}, "the grid gives it no values"),
        ({"strategies": TREND, "grid": {"days": [5], "k": [1], "x": [1]}}, "does not use it"),
        ({"strategies": TREND, "grid": {"days": [5], "k": [0]}}, "'days=5, k=0' is invalid"),
        ({"strategies": TREND, "grid": {"days": range(999), "k": range(999)}}, "past the limit"),
        ({"strategies": TREND, "start": "2031-01-01"}, "0 sessions to trade"),
        ({"strategies": TREND, "end": "01/02/2013"}, "end must be a date"),
        ({"strategies": TREND, "data_path": None, "dataset": "lab"}, "a market for each task"),
        ({"strategies": []}, "must be a JSON object"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GateRunnerError, match=message):
        audited(**{"data_path": PANEL} | options)
