"""The true Sharpe ratio has no luck in it. The *oracle* is a player who is told a market's formula."""

import math
from dataclasses import replace

from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.languages.base import Written
from gate_runner.languages.factor.accounting import Holdings
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.parser import Vocabulary
from gate_runner.languages.factor.strategy import read_strategy

ORACLE_REBALANCE_DAYS = (1, 2, 3, 5, 10, 21)


def true_sharpe(backtest: Backtest, holdings: Holdings) -> float:
    """Return the yearly Sharpe ratio that `holdings` are expected to earn in the `backtest`'s rows, or 0 if nothing is
    held.
    """
    truth = backtest.fields.market.truth
    assert truth is not None
    largest = max(holdings.weight.max(), -holdings.weight.min())
    # Smaller weights lose digits, and their costs round to nothing.
    if largest < 1e-100:
        return 0.0
    rows = slice(backtest.start, backtest.stop)
    return math.sqrt(truth.periods_per_year) * truth.sharpe(holdings.weight, holdings.cost, rows)


def oracle_answer(backtest: Backtest, vocabulary: Vocabulary) -> Written | None:
    """Return the best formula at its best pace, claiming its true Sharpe ratio, or None where abstaining is best."""
    truth = backtest.fields.market.truth
    if truth is None or not truth.formulas:
        return None
    portfolio = {"method": "proportional", "direction": "market_neutral"}
    choices = [
        {"signal": formula, "portfolio": portfolio, "rebalance_days": days}
        for formula in truth.formulas
        for days in ORACLE_REBALANCE_DAYS
    ]
    strategies = [
        replace(strategy, rebalance_days=days)
        for formula in truth.formulas
        if not isinstance(strategy := read_strategy({"signal": formula, "portfolio": portfolio}, vocabulary), str)
        for days in ORACLE_REBALANCE_DAYS
    ]
    sharpes = backtest.track(strategies, lambda holdings: {"sharpe": true_sharpe(backtest, holdings)}).facts["sharpe"]
    best = int(sharpes.argmax())
    return choices[best] | {"expected_sharpe": min(float(sharpes[best]), MAX_SHARPE)} if sharpes[best] > 0 else None
