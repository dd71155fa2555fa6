"""Projects: a tear sheet beside alphalens, and a ledger of 10,000 trials beside an empty one."""

import io
import tempfile
import warnings
from contextlib import redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from workloads import Rows, long_panel, median_seconds, random_closes

from gate_runner import Project
from gate_runner.analysis import audit
from gate_runner.markets.panel import weekdays

DATES, SYMBOLS, TRIALS = 2_520, 500, 10_000
HORIZONS = (1, 5, 10, 21, 63)
_SEALED_DATES = 20


def _project(folder: Path, symbols: int) -> Project:
    """With `DATES` open dates."""
    panel = long_panel(close=random_closes(DATES + _SEALED_DATES, symbols))
    return Project.create(folder, panel, holdout_from=str(panel["date"][DATES * symbols]))


def _alphalens(factor: Any, prices: Any) -> None:
    from alphalens import performance, utils

    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        clean = utils.get_clean_factor_and_forward_returns(factor, prices, periods=HORIZONS, filter_zscore=None)
        performance.factor_information_coefficient(clean)
        performance.mean_return_by_quantile(clean, by_date=True)
        for horizon in HORIZONS:
            performance.factor_rank_autocorrelation(clean, horizon)
            for quantile in (1, 5):
                performance.quantile_turnover(clean["factor_quantile"], quantile, horizon)


def tear_sheet() -> Rows:
    """Ours also opens the project, computes the signal and records the trial. Theirs is handed the factor."""
    import pandas as pd

    with tempfile.TemporaryDirectory() as folder:
        market = _project(Path(folder), SYMBOLS).market
        prices = pd.DataFrame(market.close, pd.DatetimeIndex(market.dates.astype("datetime64[ns]")), market.symbols)
        factor = prices.pct_change(21).stack().dropna()
        shifts = count()
        ours, theirs = median_seconds(
            3,
            lambda: Project.open(folder).study(f"ts_return(close, 21) + {next(shifts)}", lag=0, horizons=HORIZONS),
            lambda: _alphalens(factor, prices),
        )
    yield f"A tear sheet's tables, {DATES:,} × {SYMBOLS}", f"{ours:.2f} s", f"1/{theirs / ours:.0f} of alphalens' time"


def _returns(trials: int) -> pl.DataFrame:
    values = np.random.default_rng(0).normal(0, 0.01, (trials, DATES - 1))
    columns = {f"trial {number}": own for number, own in enumerate(values)}
    return pl.DataFrame({"date": weekdays("1990-01-01", DATES)[1:], **columns})


def large_ledger() -> Rows:
    """On a small panel, where the ledger's share of the time is largest."""
    with tempfile.TemporaryDirectory() as folder:
        empty, tenth, full = (_project(Path(folder, name), 20) for name in ("empty", "tenth", "full"))
        few, many = _returns(TRIALS // 10), _returns(TRIALS)
        tenth.add(few)
        full.add(many)
        status_few, status_many, audit_few, audit_many = median_seconds(
            3,
            tenth.status,
            full.status,
            lambda: audit(few, against="none", cash="none"),
            lambda: audit(many, against="none", cash="none"),
        )
        shifts = count()

        def study(project: Project) -> None:
            project.study(f"ts_return(close, 21) + {next(shifts)}")

        def backtest(project: Project) -> None:
            portfolio = {"method": "top_k", "k": 5, "direction": "long"}
            project.backtest([{"signal": f"ts_return(close, 21) + {next(shifts)}", "portfolio": portfolio}])

        for name, trial in (("study", study), ("backtest", backtest)):
            alone, after = median_seconds(15, partial(trial, empty), partial(trial, full))
            compared = f"{after / alone:.2f}× its time in a new project"
            yield f"A project's {name}, {DATES:,} × 20, after {TRIALS:,} trials", f"{1000 * after:.0f} ms", compared
    growth = f"{status_many / status_few:.1f}× its time on a tenth; an audit's grows {audit_many / audit_few:.1f}×"
    yield f"`project status` on {TRIALS:,} trials", f"{status_many:.1f} s", growth
