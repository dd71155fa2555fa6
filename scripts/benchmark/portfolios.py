"""Strategies that are hedged, capped and scaled to a volatility, beside plain ones."""

import tempfile
from typing import Any

import numpy as np
import polars as pl
from workloads import Rows, isolated, long_panel, median_seconds, random_closes

from gate_runner import Project

DATES, SYMBOLS, SECTORS, STRATEGIES = 2_520, 500, 10, 500
PLAIN = {"method": "proportional", "direction": "market_neutral"}
HEDGED = PLAIN | {"neutral": ["beta", "sector"], "max_weight": 0.02, "target_volatility": 0.05, "gross": 4}


def _panel() -> pl.DataFrame:
    sectors = pl.Series([f"sector {number}" for number in range(SECTORS)])
    closes = random_closes(DATES + 20, SYMBOLS)
    return long_panel(close=closes).with_columns(sector=sectors.gather(np.arange(closes.size) % SECTORS))


def _backtest(panel: pl.DataFrame, portfolio: dict[str, Any]) -> None:
    """Each call makes a new project, so nothing is kept from the last."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project.create(folder, panel, holdout_from=str(panel["date"][DATES * SYMBOLS]))
        strategy = {"signal": "ts_return(close, $days)", "portfolio": portfolio, "rebalance_days": 5}
        assert project.backtest(strategy, {"days": list(range(5, 5 + STRATEGIES))})["sharpe"].null_count == 0


def _times() -> list[float]:
    panel = _panel()
    return median_seconds(2, lambda: _backtest(panel, HEDGED), lambda: _backtest(panel, PLAIN))


def hedged_strategies() -> Rows:
    (hedged, plain), peak = isolated(_times)
    yield (
        f"{STRATEGIES} weekly strategies on {DATES:,} × {SYMBOLS}, neutral to beta and sector, capped and scaled",
        f"{hedged:.1f} s; {peak:,.0f} MB",
        f"{hedged / plain:.1f} × the time of plain ones ({plain:.1f} s)",
    )
