"""Why a factor strategy never held anything."""

import numpy as np

from gate_runner.errors import quoted
from gate_runner.strategies.factors.backtest import DECISION_LAG, Backtest
from gate_runner.strategies.factors.parts import Part
from gate_runner.strategies.factors.strategy import Strategy

_LONGEST_QUOTE = 120


def why_idle(backtest: Backtest, strategy: Strategy) -> str:
    def known_counts(part: Part) -> np.ndarray:
        """On each rebalance, how many assets have a value."""
        (grid,) = backtest.grids(backtest.decisions([part]).collect())
        counts: np.ndarray = np.isfinite(grid[:: strategy.rebalance_days]).sum(axis=1)
        return counts

    counts = known_counts(strategy.signal)
    if counts.any():
        return _why_no_weight(strategy, int(counts.max()))
    # The fault lies in the innermost part that is always null.
    part = strategy.signal
    while empty := next((source for source in part.inputs if not known_counts(source).any()), None):
        part = empty
    history = backtest.start - DECISION_LAG + (len(counts) - 1) * strategy.rebalance_days + 1
    name = quoted(part.text, _LONGEST_QUOTE)
    if part.lookback + 1 >= history:
        return f"{name} needs {part.lookback + 1:,} rows of values, and its last rebalance has {history:,} of history"
    if part.operator is None:
        return f"{name} has no value on any of its rebalancing days"
    if part.operator.axis == "time":
        return f"{name} is null on every rebalancing day: each window holds a null, or does not vary"
    if part.operator.axis == "assets":
        return f"{name} is null on every rebalancing day: it needs at least two assets whose values differ"
    return f"{name} is null on every rebalancing day, as after a division by 0 or the log of a negative number"


def _why_no_weight(strategy: Strategy, most_assets: int) -> str:
    direction = strategy.portfolio.direction
    if direction == "market_neutral":
        if most_assets < 2:
            return "a market-neutral portfolio needs a signal for at least two assets"
        return "its signal is the same for every asset that can trade, so a market-neutral portfolio is empty"
    if strategy.portfolio.method == "top_k":
        return "none of the assets that it chose had a close to trade at on a rebalancing day"
    wanted = {"long": "above 0", "short": "below 0", "both": "other than 0"}[direction]
    return f"its signal is never {wanted} on a rebalancing day, for an asset that can trade"
