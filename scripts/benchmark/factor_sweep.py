"""A grid of monthly momentum strategies over a whole history, from prices in memory to Sharpe ratios."""

import json
import math
import warnings
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from workloads import Rows, long_panel, median_seconds, random_closes, seconds

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.kernels import Floats
from gate_runner.benchmark import environment_of
from gate_runner.grading.sharpe import shape_of
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import YEAR

DATES = 8_000
SYMBOLS = 20
FIRST_SESSION = 260
REBALANCE_DAYS = 21
FEE_BPS = 10
LOOKBACKS = range(50, 250, 2)
HOLDINGS = range(1, 6)
GRID = list(product(LOOKBACKS, HOLDINGS))
# bt takes a strategy at a time, so it runs an even sample of the grid, and its time is scaled up.
BT_SAMPLE = slice(None, None, 101)


def with_gate_runner(benchmark: GateRunnerBenchmark) -> Floats:
    texts = [
        json.dumps(
            {
                "signal": f"ts_return(close, {lookback})",
                "portfolio": {"method": "top_k", "k": k, "direction": "long"},
                "rebalance_days": REBALANCE_DAYS,
            }
        )
        for lookback, k in GRID
    ]
    environment = environment_of(benchmark)
    backtest = Backtest(
        Fields(environment.dataset.any_market()),
        FIRST_SESSION,
        DATES,
        replace(environment.rules.execution, cost_bps=FEE_BPS),
    )
    strategies: list[Any] = environment.valid_strategies(texts)
    return shape_of(backtest.track(strategies).returns).sharpe * math.sqrt(YEAR)


def with_vectorbt(close: Floats) -> Floats:
    """Signals are computed in NumPy, once for each lookback and only on the days that need them."""
    import vectorbt

    fills = close[FIRST_SESSION - 1 :]
    decisions = np.arange(FIRST_SESSION - 2, DATES - 2, REBALANCE_DAYS)
    places = {days: (-close[decisions] / close[decisions - days]).argsort().argsort() for days in LOOKBACKS}
    targets = np.full((len(fills), len(GRID) * SYMBOLS), np.nan)
    targets[decisions - decisions[0]] = np.hstack([(places[lookback] < k) / k for lookback, k in GRID])
    portfolio = vectorbt.Portfolio.from_orders(
        np.tile(fills, len(GRID)),
        targets,
        size_type="targetpercent",
        fees=FEE_BPS / 10_000,
        group_by=np.arange(len(GRID)).repeat(SYMBOLS),
        cash_sharing=True,
        call_seq="auto",
        freq="D",
    )
    sharpes: Floats = portfolio.sharpe_ratio(year_freq=f"{YEAR}D").to_numpy()
    return sharpes


def with_bt(close: Floats) -> Floats:
    import bt
    import pandas as pd

    prices = pd.DataFrame(close, pd.bdate_range("1990-01-01", periods=DATES)).rename(columns=str)
    fills = prices.iloc[FIRST_SESSION - 1 :]
    returns = []
    for lookback, k in GRID[BT_SAMPLE]:
        steps = [
            bt.algos.RunOnDate(*fills.index[:-1:REBALANCE_DAYS]),
            bt.algos.SetStat(prices.pct_change(lookback).shift(1)),
            bt.algos.SelectN(k),
            bt.algos.WeighEqually(),
            bt.algos.Rebalance(),
        ]
        backtest = bt.Backtest(
            bt.Strategy("momentum", steps),
            fills,
            integer_positions=False,
            commissions=lambda shares, price: abs(shares) * price * FEE_BPS / 10_000,
        )
        with warnings.catch_warnings(action="ignore"):
            backtest.run()
        returns.append(backtest.strategy.prices.pct_change().to_numpy()[2:])
    return shape_of(np.array(returns)).sharpe * math.sqrt(YEAR)


def momentum_grid() -> Rows:
    close = random_closes(DATES, SYMBOLS)
    benchmark = GateRunnerBenchmark(data_path=long_panel(close=close), rules="factor", spread_bps=0)
    sharpes = with_gate_runner(benchmark)
    gap = max(np.abs(with_vectorbt(close) - sharpes).max(), np.abs(with_bt(close) - sharpes[BT_SAMPLE]).max())
    (ours,) = median_seconds(5, lambda: with_gate_runner(benchmark))
    vectorbt, bt = seconds(with_vectorbt, close), seconds(with_bt, close)
    bt *= len(GRID) / len(GRID[BT_SAMPLE])
    yield (
        f"{len(GRID)} factor strategies on {DATES:,} dates × {SYMBOLS} symbols",
        f"{ours:.2f} s",
        f"{vectorbt / ours:.1f} × as fast as vectorbt ({vectorbt:.1f} s), and {bt / ours:,.0f} × as fast as bt "
        f"({bt:,.0f} s). No Sharpe ratio differs by more than {gap:.3f}",
    )
