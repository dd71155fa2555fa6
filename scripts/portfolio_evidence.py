"""Measure whether portfolios are as neutral, as volatile and as levered as they are asked to be.

The stocks are the 20 that the package skfolio ships. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from project_checks import real_stocks, stock_panel

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.panel import Panel
from gate_runner.backtesting.rules import OWN_DATA_LANGUAGE, OWN_DATA_RULES, Costs, with_costs
from gate_runner.backtesting.strategies import history_of_strategies
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.settings import Settings

FIRST_ROW = 260
FINANCING_BPS = 50
MOMENTUM = "ts_return(close, 126)"


def free_panel(prices: Any) -> Panel:
    """Return a panel on which nothing but a loan has a cost."""
    rules = with_costs(OWN_DATA_RULES, Costs(0, 0, None, FINANCING_BPS), is_own_panel=True)
    panel = Panel.open(Settings(data_path=prices, spread_bps=0), rules, None, None)
    return replace(panel, start=panel.market.dates[FIRST_ROW])


def written(signal: str, rebalance: int | str = 5, **portfolio: Any) -> dict[str, Any]:
    portfolio = {"method": "proportional", "direction": "market_neutral"} | portfolio
    return {
        "signal": signal,
        "portfolio": portfolio,
        "rebalance_days" if isinstance(rebalance, int) else "rebalance": rebalance,
    }


def prepared(panel: Panel, strategy: dict[str, Any]) -> tuple[Backtest, Strategy]:
    parsed = OWN_DATA_LANGUAGE.engine(panel.dataset, panel.rules.execution, 1).parse(json.dumps(strategy))
    if isinstance(parsed, str):
        raise ValueError(parsed)
    return Backtest(panel.fields, FIRST_ROW, panel.fields.rows, panel.rules.execution), parsed


def targets_of(panel: Panel, strategy: dict[str, Any]) -> tuple[Any, Floats]:
    """Return the rows at which a `strategy` decides, and its targets there."""
    backtest, parsed = prepared(panel, strategy)
    rows = backtest.decided_rows(parsed)
    return rows, parsed.targets(backtest.risks, rows, backtest.risks.values(parsed.signal, rows))


def largest_exposure(panel: Panel, **portfolio: Any) -> float:
    """Return the targets' largest exposure to beta, a sector or last month's return, each worked out plainly."""
    neutral = ["beta", "sector", "ts_return(close, 21)"]
    rows, targets = targets_of(panel, written(MOMENTUM, 21, neutral=neutral, **portfolio))
    if not targets.any(axis=1).all() or np.abs(targets).max() > portfolio.get("max_weight", np.inf):
        return np.inf
    close, returns, sectors = (panel.fields.grid(name) for name in ("close", "returns", "sector"))
    largest = 0.0
    for row, weights in zip(rows, targets, strict=True):
        year = slice(row - 251, row + 1)
        betas = np.polyfit(panel.equal_weight[year], returns[year], 1)[0]
        in_sectors = (sectors[row] == sector for sector in np.unique(sectors[row]))
        largest = max(largest, *(abs(weights @ x) for x in (betas, close[row] / close[row - 21] - 1, *in_sectors)))
    return largest


def volatility_ratios(panel: Panel, target: float = 0.1) -> dict[str, float]:
    """Return the realised volatility of several strategies, over their `target`."""
    sized = {"target_volatility": target, "gross": 10}
    strategies = {
        "equal weights, monthly": written("1", "monthly", direction="long", **sized),
        "top 5, monthly": written(MOMENTUM, "monthly", method="top_k", k=5, direction="long", **sized),
        "momentum, weekly": written(MOMENTUM, "weekly", **sized),
        "reversal, daily": written("-ts_return(close, 5)", 1, **sized),
        "hedged and capped, monthly": written(
            MOMENTUM, "monthly", neutral=["beta", "sector"], max_weight=0.15, **sized
        ),
    }
    history = history_of_strategies(strategies, panel)
    ratios = history.returns.std(axis=1, ddof=1) * np.sqrt(history.periods_per_year) / target
    return dict(zip(strategies, ratios.tolist(), strict=True))


def gap_to_share_counts(panel: Panel, strategy: dict[str, Any]) -> float:
    """Return the largest gap between a session's return and that of an account which holds shares and cash."""
    rows, targets = targets_of(panel, strategy)
    fills = dict(zip(rows + 1, targets, strict=True))
    close, dates = panel.market.close, panel.market.dates
    shares, cash, returns = np.zeros(close.shape[1]), 1.0, []
    for row in range(FIRST_ROW - 1, len(close) - 1):
        equity = cash + shares @ close[row]
        if row in fills:
            shares = fills[row] * equity / close[row]
            cash = equity - shares @ close[row]
        loan = max(0.0, shares.clip(min=0) @ close[row] - equity)
        cash -= loan * FINANCING_BPS / 10_000 * (dates[row + 1] - dates[row]).astype(int) / 365
        returns.append((cash + shares @ close[row + 1]) / equity - 1)
    return float(np.abs(history_of_strategies({"levered": strategy}, panel).returns[0] - returns).max())


def slowdown(strategies: int, days: int) -> float:
    """Return how many times longer strategies take with neutrality, a cap and a volatility target, on 500 assets."""
    panel = free_panel(stock_panel(2_520, 500))
    seconds = []
    for keys in ({}, {"neutral": ["beta", "sector"], "max_weight": 0.02, "gross": 10, "target_volatility": 0.025}):
        named = {str(n): written(f"ts_return(close, {5 + n})", days, **keys) for n in range(strategies)}
        history_of_strategies({"warm": named["0"]}, panel)
        start = time.process_time()
        history_of_strategies(named, panel)
        seconds.append(time.process_time() - start)
    return seconds[1] / seconds[0]


def stocks_with_sectors() -> pl.DataFrame:
    """Return skfolio's stocks, dealt into four groups that stand for sectors."""
    wide = pl.from_pandas(real_stocks().reset_index()).rename({"Date": "date"}).cast({"date": pl.Date})
    long = wide.unpivot(index="date", variable_name="symbol", value_name="close")
    return long.with_columns(sector=pl.format("group {}", pl.col("symbol").rank("dense") % 4))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=int, metavar="STRATEGIES", help="also time this many strategies")
    options = parser.parse_args()
    panel = free_panel(stocks_with_sectors())
    exposures = [largest_exposure(panel, gross=2, **cap) for cap in ({}, {"max_weight": 0.15}, {"max_weight": 0.02})]
    print("Largest exposure with no cap, and caps of 0.15 and 0.02:", *(f"{each:.1e}" for each in exposures))
    ratios = volatility_ratios(panel)
    for name, ratio in ratios.items():
        print(f"Realised volatility over its target, {name}: {ratio:.2f}")
    levered = written("1", "monthly", direction="long", gross=2), written(MOMENTUM, "weekly", gross=4)
    gap = max(gap_to_share_counts(panel, strategy) for strategy in levered)
    print(f"Largest gap to an account of shares and cash: {gap:.1e}")
    for days in (21, 5) if options.time else ():
        print(f"Time over that of plain strategies, every {days} sessions: {slowdown(options.time, days):.1f}")
    return int(max(exposures) > 1e-9 or gap > 1e-12 or any(abs(ratio - 1) > 0.2 for ratio in ratios.values()))


if __name__ == "__main__":
    sys.exit(main())
