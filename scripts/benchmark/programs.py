"""Programs in the sandbox: a ridge beside a plain loop, our own time for a decision, and a sweep."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import polars as pl
from workloads import Rows, long_panel, median_seconds, metered, random_closes

from gate_runner import Project
from gate_runner._runtime.kernels import Floats
from gate_runner.languages.program.feed import Feed
from gate_runner.languages.program.sandbox import Sandbox
from gate_runner.languages.program.strategy import ProgramStrategy
from gate_runner.languages.program.walk import walk
from gate_runner.markets.panel import YEAR
from gate_runner.projects.backtests import parsed_strategy

DATES, SYMBOLS, SEALED_DATES, WEEK = 2_520, 500, 20, 5
RETURN_DAYS, RISK_DAYS, MEAN_DAYS = (5, 21, 63, 126, 252), (21, 63, 252), (50, 200)
COLUMNS = (
    {f"return_{days}": f"ts_return(close, {days})" for days in RETURN_DAYS}
    | {f"risk_{days}": f"ts_std_dev(returns, {days})" for days in RISK_DAYS}
    | {f"trend_{days}": f"close / ts_mean(close, {days}) - 1" for days in MEAN_DAYS}
)
RIDGE = f"""
from sklearn.linear_model import Ridge

COLUMNS = {list(COLUMNS)}

def fit(past, alpha):
    rows = past["panel"].select(*COLUMNS, "target").drop_nulls()
    return Ridge(alpha).fit(rows[COLUMNS].to_numpy(), rows["target"].to_numpy())

def predict(past, model):
    today = past["today"]
    return dict(zip(today["symbol"], model.predict(today[COLUMNS].to_numpy())))
"""
STRATEGY: dict[str, Any] = {
    "source": RIDGE,
    "columns": COLUMNS,
    "parameters": {"alpha": 1.0},
    "horizon": WEEK,
    "portfolio": {"method": "proportional", "direction": "market_neutral"},
    "rebalance_days": WEEK,
}
COST_BPS = 10


def _project(folder: str, panel: pl.DataFrame) -> Project:
    sealed = str(panel["date"][-SEALED_DATES * SYMBOLS])
    terms: dict[str, Any] = {"cost_bps": COST_BPS, "spread_bps": 0, "borrow_bps": 0, "cash": "none"}
    return Project.create(folder, panel, holdout_from=sealed, **terms)


def _panel(dates: int = DATES) -> pl.DataFrame:
    return long_panel(close=random_closes(dates + SEALED_DATES, SYMBOLS))


def _plain_loop(prices: Any) -> float:
    """Return the Sharpe ratio of `STRATEGY`. The features are computed once, and the loop touches only arrays."""
    from sklearn.linear_model import Ridge

    returns = prices.pct_change()
    frames = [prices.pct_change(days) for days in RETURN_DAYS]
    frames += [returns.rolling(days).std(ddof=0) for days in RISK_DAYS]
    frames += [prices / prices.rolling(days).mean() - 1 for days in MEAN_DAYS]
    features, moves = np.stack(frames, axis=-1), returns.to_numpy()
    targets = (prices.shift(-WEEK - 1) / prices.shift(-1) - 1).to_numpy()
    weights, earned, next_fit = np.zeros(SYMBOLS), [], 0
    for row in range(WEEK * -(-(2 * YEAR - 1) // WEEK), len(prices) - 2):
        traded = 0.0
        if row % WEEK == 0:
            if row >= next_fit:
                known, next_fit = slice(YEAR, row - WEEK), row + YEAR
                model = Ridge(1.0).fit(features[known].reshape(-1, len(frames)), targets[known].ravel())
            forecasts = model.predict(features[row])
            forecasts -= forecasts.mean()
            forecasts /= np.abs(forecasts).sum()
            weights, traded = forecasts, np.abs(forecasts - weights).sum()
        gain = weights @ moves[row + 2]
        earned.append(gain - traded * COST_BPS / 10_000)
        weights = weights * (1 + moves[row + 2]) / (1 + gain)
    earned[-1] -= np.abs(weights).sum() * COST_BPS / 10_000
    return float(np.mean(earned) / np.std(earned, ddof=1) * YEAR**0.5)


def _sharpes(panel: pl.DataFrame, alphas: list[float], **cluster: Any) -> list[float]:
    """Each call makes a new project, so nothing is kept from the last."""
    with tempfile.TemporaryDirectory() as folder:
        strategy = STRATEGY | {"parameters": {"alpha": "$alpha"}}
        sharpes: list[float] = (
            _project(folder, panel).backtest(strategy, {"alpha": alphas}, **cluster)["sharpe"].to_pylist()
        )
        return sharpes


def _ours_alone() -> None:
    _sharpes(_panel(), [1.0])


def ridge() -> Rows:
    """Ours includes checking the prices, making a project, and starting Python with scikit-learn in the sandbox."""
    import pandas as pd

    panel = _panel()
    prices = pd.DataFrame(random_closes(DATES + SEALED_DATES, SYMBOLS)[:DATES])
    assert abs(_sharpes(panel, [1.0])[0] - _plain_loop(prices)) < 1e-6
    imports = partial(subprocess.run, [sys.executable, "-c", "import pandas, sklearn.linear_model"], check=True)
    ours, loop, starting = median_seconds(5, lambda: _sharpes(panel, [1.0]), lambda: _plain_loop(prices), imports)
    yield (
        f"A ridge on {len(COLUMNS)} formulas, refitted yearly and traded weekly on {DATES:,} × {SYMBOLS}",
        f"{ours:.1f} s; {metered(_ours_alone).megabytes:,.0f} MB",
        f"{ours / (starting + loop):.1f} × the time of a pandas and scikit-learn script ({starting + loop:.1f} s), and "
        f"{ours / loop:.1f} × that of its loop without its imports",
    )


# The least that the same `predict` needs in another process: to be sent a date's rows, and to send its values back.
_BARE_RIDGE = f"""{RIDGE}
import array, numpy as np, polars as pl

def main(receive, send):
    model = Ridge().fit(np.eye({len(COLUMNS)}), np.arange({len(COLUMNS)}))
    while message := receive():
        send(array.array("d", predict({{"today": pl.read_ipc_stream(message)}}, model).values()).tobytes())
"""
_DECISIONS = 500


class _TimedFeed(Feed):
    """It notes when each decision starts."""

    starts: list[float]

    def message(self, start: int, stop: int) -> tuple[list[bytes], dict[str, object]]:
        self.starts.append(time.perf_counter())
        return super().message(start, stop)


def _bare_seconds() -> float:
    values = np.random.default_rng(0).normal(size=(SYMBOLS, len(COLUMNS)))
    today = pl.DataFrame(values, list(COLUMNS), orient="row").with_columns(symbol=_panel(0)["symbol"][:SYMBOLS])
    starts = []
    with Sandbox().start(_BARE_RIDGE) as child:
        for _ in range(_DECISIONS + 2):
            starts.append(time.perf_counter())
            np.frombuffer(child.exchange(today.write_ipc_stream(None).getvalue()))
    return float(np.median(np.diff(starts)))


def _decision_timer(folder: str, dates: int) -> Callable[[], float]:
    """Return what times the last daily decisions on so many `dates`. The ridge is fitted once, before them."""
    simulator = _project(folder, _panel(dates)).simulator
    strategy = parsed_strategy("ridge", STRATEGY | {"train_days": 300, "refit_days": 10_000}, simulator)
    assert isinstance(strategy, ProgramStrategy)

    def seconds() -> float:
        feed = _TimedFeed(simulator.panel.fields, strategy.program.columns, None)
        feed.starts = []
        walk(strategy.program, lambda: (feed, range(dates - _DECISIONS - 2, dates)), Sandbox(), is_sealed=False)
        return float(np.median(np.diff(feed.starts)[-_DECISIONS:]))

    return seconds


def _decisions_alone(dates: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _decision_timer(folder, dates)()


def decisions() -> Rows:
    short, long = 1_000, 5_000
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        timers = _decision_timer(first, short), _decision_timer(second, long), _bare_seconds
        rounds: Floats = np.array([[timer() for timer in timers] for _ in range(5)])
    early, late, bare = np.median(rounds, axis=0)
    yield (
        f"One decision of that ridge, after {long:,} dates",
        f"{late * 1e3:.2f} ms; {metered(_decisions_alone, long).megabytes:,.0f} MB",
        f"{late / early:.2f} × its time after {short:,}. Our own part is {late / bare - 1:.2f} × the time of a bare "
        f"prediction with its round trip ({bare * 1e3:.2f} ms)",
    )


_SWEPT = 20


def _sweep(alphas: int, workers: int | None = None) -> int:
    """Return how many times this process computed the columns."""
    feeds, make = count(), Feed.__init__

    def counted(*arguments: Any) -> None:
        next(feeds)
        make(*arguments)

    Feed.__init__ = counted  # type: ignore[assignment, method-assign]
    _sharpes(_panel(), [2.0**power for power in range(alphas)], workers=workers)
    return next(feeds)


def sweep() -> Rows:
    one, here, on_dask = (metered(_sweep, *job) for job in ((1,), (_SWEPT,), (_SWEPT, 2)))
    assert here.result == 1
    for place, run in (("", here), (", on two Dask workers", on_dask)):
        yield (
            f"A sweep of {_SWEPT} penalties of that ridge{place}",
            f"{run.seconds:.0f} s; {run.megabytes:,.0f} MB",
            f"{run.seconds / one.seconds:.1f} × the time of one, with {run.cores:.1f} cores busy",
        )
