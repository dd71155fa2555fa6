"""The true Sharpe ratio has no luck in it. The *oracle* is a player who is told a market's formula."""

import math
from operator import itemgetter

import numpy as np

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.languages.base import Written
from gate_runner.languages.factor.accounting import Holdings, hold
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.portfolios import MARKET_NEUTRAL
from gate_runner.languages.factor.signals import signal_grids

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
    signals = []
    for formula in truth.formulas:
        if isinstance(signal := parse_signal(formula, vocabulary), str):
            raise GateRunnerError(f"the market's truth has the invalid formula {quoted(formula)}: {signal}")
        signals.append(signal.root)
    grids = signal_grids(backtest.fields, signals, backtest.decision_rows.start, backtest.decision_rows.stop)
    sharpes = {}
    for formula, grid in zip(truth.formulas, grids, strict=True):
        # A slower pace trades to some of the daily targets.
        targets = MARKET_NEUTRAL.targets(grid)
        for days in ORACLE_REBALANCE_DAYS:
            _, holdings = hold(np.ascontiguousarray(targets[::days]), days, backtest.sessions)
            sharpes[formula, days] = true_sharpe(backtest, holdings)
    (formula, days), sharpe = max(sharpes.items(), key=itemgetter(1))
    best = {"signal": formula, "portfolio": MARKET_NEUTRAL.model_dump(), "rebalance_days": days}
    return best | {"expected_sharpe": min(sharpe, MAX_SHARPE)} if sharpe > 0 else None
