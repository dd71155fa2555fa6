"""Write this folder's files again, from made-up prices. They were written by vectorbt 1.2.2 and bt 1.4.1."""

from pathlib import Path

import bt
import numpy as np
import pandas as pd
import vectorbt as vbt

HERE = Path(__file__).parent
moves = np.random.default_rng(5).normal(0.0005, 0.015, (90, 3))
dates = pd.bdate_range("2020-01-01", periods=90)
closes = pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), dates, ["AAA", "BBB", "CCC"]).round(2)
closes.to_csv(HERE / "closes.csv")


def crossovers(prices):
    fast, slow = vbt.MA.run_combs(prices, window=[3, 5, 10], r=2, short_names=["fast", "slow"])
    entries = fast.ma_crossed_above(slow)
    return vbt.Portfolio.from_signals(prices, entries, fast.ma_crossed_below(slow), fees=0.001, freq="1D")


one = crossovers(closes["AAA"])
one.returns().to_csv(HERE / "vectorbt_returns.csv")
one.value().to_csv(HERE / "vectorbt_value.csv")
one.cumulative_returns().to_csv(HERE / "vectorbt_cumulative.csv")
two = crossovers(closes[["AAA", "BBB"]])
two.returns().to_csv(HERE / "vectorbt_three_levels.csv")
two.returns().to_parquet(HERE / "vectorbt_three_levels.parquet")
print(two.sharpe_ratio(year_freq="252 days"))


def weekly(name, warm_up=(), choice=()):
    algos = bt.algos
    steps = [*warm_up, algos.RunWeekly(), algos.SelectAll(), *choice, algos.WeighEqually(), algos.Rebalance()]
    return bt.Backtest(bt.Strategy(name, steps), closes, integer_positions=False)


def momentum(days):
    choice = bt.algos.SelectMomentum(1, pd.DateOffset(days=days))
    return weekly(f"momentum {days}", [bt.algos.RunAfterDays(days)], [choice])


result = bt.run(momentum(5), momentum(20), weekly("equal"))
# `result.prices` keeps only the dates that all share.
pd.DataFrame({name: stats.prices for name, stats in result.items()}).to_csv(HERE / "bt_prices.csv")
result.get_security_weights("momentum 5").to_csv(HERE / "bt_weights.csv")
print(result.stats.loc[["daily_sharpe", "max_drawdown"]])
