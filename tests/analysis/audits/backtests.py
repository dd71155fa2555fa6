"""Made-up backtests, and short ways to audit them."""

import warnings

import numpy as np
import polars as pl
from support import weekdays

from gate_runner.analysis import audit
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.verdicts.significance import judge

# Neither a benchmark nor cash is needed.
ALONE = {"against": "none", "cash": "none"}


def noise(seed, strategies=5, periods=300):
    return np.random.default_rng(seed).normal(0, 0.01, (strategies, periods))


def with_sharpe(returns, sharpe, periods_per_year=252):
    """Moved so that its measured Sharpe is exactly this."""
    return returns - returns.mean() + returns.std(ddof=1) * sharpe / np.sqrt(periods_per_year)


def wide(returns, dates=None, **others):
    columns = {f"s{number}": row for number, row in enumerate(returns)}
    return pl.DataFrame({"date": weekdays(len(returns[0])) if dates is None else dates} | columns | others)


def audited(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        return audit(*arguments, **options)


def summary(*arguments, **options):
    (row,) = audited(*arguments, **options).summary.to_pylist()
    return row


def history(returns, market=None):
    returns = np.asarray(returns)
    names = [f"s{number}" for number in range(len(returns))]
    benchmark = None if market is None else Benchmark("market", market)
    return History(weekdays(returns.shape[1]), names, returns, 252, "", benchmark)


def judged(returns, trials=None, market=None):
    return judge(history(returns, market), trials)
