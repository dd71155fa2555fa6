"""This module makes other readings of the same data, under which a verdict is tried again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats
from gate_runner.backtesting.backtests import Backtests
from gate_runner.backtesting.benchmark_sets import STATE_FUNDING
from gate_runner.backtesting.cash import us_cash
from gate_runner.backtesting.fills import a_close_later, as_ordered, buys_dips, total_returns
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.backtesting.rebasing import rebased, without_tilt_to_low_prices
from gate_runner.ingest.sheet import listing
from gate_runner.markets.fields import STANDING_ROWS
from gate_runner.markets.panel import Delisting
from gate_runner.verdicts.best import ENDING, Best

# About the mean loss on stocks that are delisted for poor performance.
USUAL_DELISTING = -0.3
# Any rebalancing buys dips. It is suspect only if this share of its gain comes in the first session.
_MIN_SHARE_OF_GAIN = 0.2
_NEUTRAL_BETA = 0.1
# A benchmark that is invested more than this bears a market's risk.
_MIN_INVESTED = 0.5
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


def with_high_cash(history: History, loadings: Floats, least: float = 0.0) -> Iterator[Reading]:
    """Yield the reading in which cash earned as much as a benchmark could expect to, or the `least` yearly rate.

    Nobody would bear a market's risk if cash paid more. A long-short factor sets no such bound. The `history` has one
    strategy, with these `loadings`.
    """
    markets = [one for one in history.benchmarks if one.mean_invested > _MIN_INVESTED]
    if not markets:
        return
    markets = [one for one in markets if not one.is_unclear] or markets
    history = _without_charge(history, loadings > 0)
    returns, year = np.array([one.returns[history.life(0)] for one in markets]), history.periods_per_year
    rate = (returns.mean(axis=1) + returns.std(axis=1) / math.sqrt(returns.shape[1])).max()
    if history.net_exposure is None and abs(history.invested_by(loadings)) < _NEUTRAL_BETA:
        # Such returns often include no interest at all, so they face the likeliest rate and not the highest.
        rate = returns.mean(axis=1).max() - _EQUITY_PREMIUM / year
    if (rate := max(rate, least / year)) > 0:
        case = f"if cash earned {rate * year:.0%} a year, as the benchmark's return allows"
        yield Reading(case, _STATE_CASH, history.with_cash(Benchmark("a flat rate", np.full(len(history.dates), rate))))


def with_unclear_funding(history: History, loadings: Floats) -> Iterator[Reading]:
    """Yield the readings in which benchmarks that may be long-short factors are not charged cash. Given the best
    strategy's `loadings`, one reading leaves it the least alpha, and the other the most.
    """
    for chosen in (loadings > 0, loadings < 0) if history.cash else ():
        if names := [one.name for one, own in zip(history.benchmarks, chosen, strict=True) if own and one.is_unclear]:
            yield Reading(f"if no cash is charged to {listing(names)}", STATE_FUNDING, _without_charge(history, chosen))


def _without_charge(history: History, chosen: Flags) -> History:
    """Return the `history` with no cash charged to those of the `chosen` benchmarks that may not owe it."""
    pairs = zip(history.benchmarks, chosen, strict=True)
    return history.with_benchmarks(
        [replace(one, invested=0.0) if own and one.is_unclear else one for one, own in pairs]
    )


def without_costs_of_benchmarks(history: History, loadings: Floats) -> Iterator[Reading]:
    """Yield the reading in which a benchmark that is a strategy pays no costs, if the strategy under test is long it.

    Otherwise a cheaper copy of a costly trial would have that trial's costs as its alpha.
    """
    benchmarks = [
        replace(one, returns=one.before_costs) if one.before_costs is not None and loading > 0 else one
        for one, loading in zip(history.benchmarks, loadings, strict=True)
    ]
    if benchmarks != list(history.benchmarks):
        case = "with the trials among its benchmarks taken before costs, which nobody earns by selling them"
        yield Reading(case, None, history.with_benchmarks(benchmarks))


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
