"""This module makes other readings of the same data, under which a verdict is tried again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.backtests import Backtests
from gate_runner.backtesting.cash import us_cash
from gate_runner.backtesting.fills import a_close_later, as_ordered, buys_dips, total_returns
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.backtesting.rebasing import rebased, without_tilt_to_low_prices
from gate_runner.markets.fields import STANDING_ROWS
from gate_runner.markets.panel import Delisting
from gate_runner.verdicts.best import ENDING, Best

# About the mean loss on stocks that are delisted for poor performance.
USUAL_DELISTING = -0.3
# Any rebalancing buys dips. It is suspect only if this share of its gain comes in the first session.
_MIN_SHARE_OF_GAIN = 0.2
_NEUTRAL_BETA = 0.1
_EQUITY_PREMIUM = 0.05
_STATE_CASH = "say what cash earned with --cash: a currency such as USD, a column, a file or none"


class Reading(NamedTuple):
    """A reading holds the returns as they would be under another assumption: those of all the strategies, or of the
    best alone.
    """

    case: str  # Such as "if cash earned the US policy rate".
    way_out: str | None  # How the user settles which is right. With None, a verdict simply must hold under both.
    history: History


def with_us_cash(history: History) -> Iterator[Reading]:
    """Yield the reading in which cash that was not stated earned the US policy rate."""
    yield Reading("if cash earned the US policy rate", _STATE_CASH, history.with_cash(us_cash(history.edges)))


def with_high_cash(history: History, beta: float, least: float = 0.0) -> Iterator[Reading]:
    """Yield the reading in which cash earned as much as the benchmark could expect to, or the `least` yearly rate.

    Nobody would bear a market's risk if cash paid more. The `history` has one strategy, with this `beta`.
    """
    if history.benchmark is None:
        return
    returns, year = history.benchmark.returns[history.life(0)], history.periods_per_year
    rate = returns.mean() + returns.std() / math.sqrt(len(returns))
    if history.net_exposure is None and abs(beta) < _NEUTRAL_BETA:
        # Such returns often include no interest at all, so they face the likeliest rate and not the highest.
        rate = returns.mean() - _EQUITY_PREMIUM / year
    if (rate := max(rate, least / year)) > 0:
        case = f"if cash earned {rate * year:.0%} a year, as the benchmark's return allows"
        yield Reading(case, _STATE_CASH, history.with_cash(Benchmark("a flat rate", np.full(len(history.dates), rate))))


def with_unknown_blanks(history: History) -> Iterator[Reading]:
    """Yield the reading in which brief blanks are not returns of 0, if there are any."""
    if history.filled is not None:
        way_out = "pass --blanks flat or --blanks missing"
        yield Reading("if its blanks are unknown returns", way_out, history.without(history.filled))


def without_jumps(backtests: Backtests) -> Iterator[Reading]:
    """Yield the reading in which the panel's suspect jumps are splits, if it has any."""
    market = backtests.panel.market
    if market.jumps:
        yield Reading(
            f"with the panel's {len(market.jumps):,} suspect jump{'s' * (len(market.jumps) > 1)} undone",
            "list the splits in --actions-path, or pass --actions-path none if the jumps are real",
            backtests.run(backtests.named, backtests.panel.on(market.without_jumps())),
        )


def with_delisting_losses(best: Best) -> Iterator[Reading]:
    """Yield the reading in which what the `best` held when its prices ended was delisted at the usual loss."""
    backtests = best.backtests
    market, last_rows = backtests.panel.market, backtests.panel.fields.last_quoted_rows
    ended = [market.symbols.index(symbol) for symbol in best.events.filter(kind=ENDING)["symbol"]]
    # A close that is a few days old at the panel's end is no delisting.
    losses = [Delisting(int(last_rows[asset]) + 1, asset, USUAL_DELISTING) for asset in ended]
    if losses := [loss for loss in losses if loss.row < len(market.dates) - STANDING_ROWS]:
        panel = backtests.panel.on(replace(market, delistings=(*market.delistings, *losses)))
        yield Reading(
            f"if what it held when its prices ended lost a further {-USUAL_DELISTING:.0%}",
            "give the panel a delisting_return column",
            backtests.run(backtests.named, panel),
        )


def with_rebased_prices(best: Best) -> Iterator[Reading]:
    """Yield the reading in which the levels of prices tell nothing, unless they are known to be as traded."""
    panel = best.backtests.panel
    # A program is only ever sent rebased prices.
    if panel.market.is_as_traded or best.is_program:
        return
    cause = "since adjusted prices tell of later splits"
    way_out = "pass --closes as-traded if no close was divided by a later split, or give the closes as they were traded"
    if best.holdings.targets is None:
        history = best.run(panel.on(rebased(panel.market)))
        yield Reading(f"with each symbol's prices rebased to 1, {cause}", way_out, history)
    elif (weights := without_tilt_to_low_prices(best.holdings.weights, panel.fields)) is not None:
        # Weights cannot be made again from other prices.
        yield Reading(f"without its tilt to low prices, {cause}", way_out, _history_with_weights(best, weights))


def with_real_fills(best: Best) -> Iterator[Reading]:
    """Yield the reading in which the `best` trades as orders do, and not exactly at each close."""
    weights = as_ordered(best.holdings.weights, best.backtests.panel.fields)
    case = "with each order sized a close before it fills, and filled only at a close that has moved"
    yield Reading(case, None, _history_with_weights(best, weights))


def without_bounce(best: Best) -> Iterator[Reading]:
    """Yield the reading in which trades that may have seen their own close come a close later, if they buy its dips."""
    fields, weights = best.backtests.panel.fields, best.holdings.weights
    if not best.backtests.fills_at_once or not buys_dips(weights, fields):
        return
    later = _history_with_weights(best, a_close_later(weights, fields))
    gain = best.judgement.evidence.tested[best.judgement.best].sum()
    if np.nansum(best.history.returns - later.returns) > _MIN_SHARE_OF_GAIN * gain:
        yield Reading(
            "if it traded a close later, so its gain may be the bounce of closes between bid and ask",
            "pass --delay 1, or --look-ahead none if its weights were known before their close",
            later,
        )


def _history_with_weights(best: Best, weights: Floats) -> History:
    """Return the history of the `best` with other `weights`, at the same costs."""
    panel = best.backtests.panel
    gains = ((weights - best.holdings.weights) * total_returns(panel.fields)).sum(axis=1)
    history = best.history
    return replace(history, returns=history.returns + gains[panel.market.dates.searchsorted(history.dates)])
