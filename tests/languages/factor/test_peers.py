"""Agreement with other people's packages, which the `peers` extra installs."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest
from benchmark.published_alphas import ALPHAS
from languages.factor.making import pivoted, under_factor, written
from support import benchmark_for, fx_symbols, long_panel, random_closes, weekdays

from gate_runner import GateRunnerBenchmark, analysis

ROWS = 400
ASSETS = 12


@cache
def bars():
    random = np.random.default_rng(1)
    close = random_closes(0, ROWS, ASSETS) / 20
    opening = close * np.exp(random.normal(0, 0.01, close.shape))
    return {
        "open": opening,
        "high": np.maximum(opening, close) * (1 + random.uniform(0.001, 0.02, close.shape)),
        "low": np.minimum(opening, close) * (1 - random.uniform(0.001, 0.02, close.shape)),
        "close": close,
        "volume": random.lognormal(12, 0.5, close.shape).round(),
    }


@cache
def our_alphas():
    benchmark = under_factor(long_panel(bars()["close"], **bars()))
    return benchmark.signals({str(number): text for number, text in ALPHAS.items()}).collect()


@pytest.mark.parametrize("number", ALPHAS)
def test_a_published_alpha_agrees_with_alpha101v_in_every_cell(number):
    alpha101v = pytest.importorskip("alpha101v", reason="the peers extra is not installed")
    frames = {name: pd.DataFrame(grid, pd.DatetimeIndex(weekdays(ROWS))) for name, grid in bars().items()}
    frames["returns"] = frames["close"].pct_change()
    alpha = getattr(alpha101v.factors, f"alpha{number}")
    theirs = alpha(*(frames[name.lower()] for name in inspect.signature(alpha).parameters)).to_numpy()
    ours = pivoted(our_alphas(), str(number), ROWS, fx_symbols(ASSETS))
    assert np.isfinite(ours).mean() > 0.3
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_monthly_momentum_agrees_with_bt():
    """Aligned: no costs, fractional shares, a rebalance every 21 rows, and a row between decision and fill."""
    bt = pytest.importorskip("bt", reason="the peers extra is not installed")
    cutoff = 1_000
    horizon = 20 * 126
    closes = benchmark_for(dataset="ecb_fx_recent_spot", rules="factor").signals({"close": "close"}).collect()
    prices = closes.to_pandas().pivot(index="date", columns="symbol", values="close")
    momentum = (prices.shift(21) / prices.shift(252) - 1).shift(1)
    run = prices.iloc[cutoff - 1 : cutoff + horizon]
    steps = [
        bt.algos.RunOnDate(*run.index[:-1:21]),
        bt.algos.SetStat(momentum),
        bt.algos.SelectN(5),
        bt.algos.WeighEqually(),
        bt.algos.Rebalance(),
    ]
    theirs = bt.Backtest(bt.Strategy("momentum", steps), run, integer_positions=False)
    theirs.run()

    free = {"base": "factor", "cost_bps": 0}
    benchmark = GateRunnerBenchmark(dataset="ecb_fx_recent_spot", rules=free, spread_bps=0, windows=20, window_days=126)
    strategy = written("ts_delay(ts_return(close, 231), 21)", "top_k", "long", rebalance_days=21, k=5)
    ours = analysis.explain(benchmark, strategy, cutoff)
    returns = theirs.strategy.prices.pct_change().iloc[-horizon:]
    np.testing.assert_allclose(ours.sessions["scored_return"], returns, rtol=0, atol=1e-12)
    bought_and_sold = theirs.strategy.outlays.abs().sum(axis=1) / theirs.strategy.values
    assert ours.result.score.turnover == pytest.approx(bought_and_sold.sum() + 1, rel=1e-9)  # We also close.
