"""From target weights to what is held, traded and paid. Weights drift between sessions, so this is a scan."""

from typing import NamedTuple

import numpy as np

from gate_runner.arrays import Flags, Floats, Integers, compiled
from gate_runner.grading.track import WORST_SESSION
from gate_runner.markets.fields import Fields

# A ruined short position grows a hundredfold each session. This bound keeps its statistics finite.
_MOST_WEIGHT = 1e30


class Sessions(NamedTuple):
    """A market over one run. Grids are by [session, asset]; a session's trades fill at the close before it."""

    spot: Floats
    carry: Floats
    can_trade: Flags  # The asset has a close of its own to fill at.
    spread_bps: Floats  # At each fill, and then at the run's last close.
    forced_sales: Integers  # By asset: the session that starts from its last close in the whole panel.
    fee_bps: float

    @classmethod
    def of(cls, fields: Fields, start: int, stop: int, fee_bps: float) -> "Sessions":
        return cls(
            fields.spot[start:stop],
            fields.carry_return[start:stop],
            fields.quoted[start - 1 : stop - 1],
            np.ascontiguousarray(fields.market.spread_bps[start - 1 : stop]),
            fields.last_quoted_rows + 1 - start,
            float(fee_bps),
        )


class Holdings(NamedTuple):
    """One strategy's run, by [session, asset]."""

    weight: Floats
    traded: Floats  # The change of weight at the session's fill.
    cost: Floats  # The last session's includes closing.
    closed: Floats  # By asset: the size of the position that is closed at the end.


class Totals(NamedTuple):
    """Holdings summed over assets, in their order. Each is by session."""

    returns: Floats
    gross_returns: Floats
    exposure: Floats
    concentration: Floats
    largest_weight: Floats
    turnover: Floats
    carry: Floats


@compiled
def hold(targets: Floats, rebalance_days: int, market: Sessions) -> Holdings:
    """`targets` has a row for each rebalance. The run starts flat and ends flat."""
    spot, carry, can_trade, spread_bps, forced_sales, fee_bps = market
    sessions, assets = spot.shape
    weights = np.empty((sessions, assets))
    traded = np.empty((sessions, assets))
    costs = np.empty((sessions, assets))
    drifted = np.zeros(assets)
    for session in range(sessions):
        rebalances = session % rebalance_days == 0
        rebalance = session // rebalance_days
        for asset in range(assets):
            target = targets[rebalance, asset]
            weight = target if rebalances & can_trade[session, asset] else drifted[asset]
            weights[session, asset] = 0.0 if session >= forced_sales[asset] else weight
        for asset in range(assets):
            change = weights[session, asset] - drifted[asset]
            traded[session, asset] = change
            costs[session, asset] = abs(change) * (fee_bps + spread_bps[session, asset]) / 10_000
        gross = 0.0
        for asset in range(assets):
            gross += weights[session, asset] * (spot[session, asset] + carry[session, asset])
        equity = max(0.01, 1 + gross)
        for asset in range(assets):
            grown = weights[session, asset] * (1 + spot[session, asset] + carry[session, asset]) / equity
            drifted[asset] = min(max(grown, -_MOST_WEIGHT), _MOST_WEIGHT)
    closed = np.abs(drifted)
    for asset in range(assets):
        costs[sessions - 1, asset] += closed[asset] * (fee_bps + spread_bps[sessions, asset]) / 10_000
    return Holdings(weights, traded, costs, closed)


def totals_of(holdings: Holdings, market: Sessions) -> Totals:
    totals = Totals(*np.empty((len(Totals._fields), len(market.spot))))
    _fill_totals(holdings, market, totals)
    return totals


@compiled
def _fill_totals(holdings: Holdings, market: Sessions, totals: Totals) -> None:
    sessions, assets = holdings.weight.shape
    for session in range(sessions):
        net = 0.0
        gross = 0.0
        exposure = 0.0
        concentration = 0.0
        largest = 0.0
        turnover = 0.0
        carry = 0.0
        for asset in range(assets):
            weight = holdings.weight[session, asset]
            carried = weight * market.carry[session, asset]
            earned = weight * market.spot[session, asset] + carried
            net += earned - holdings.cost[session, asset]
            gross += earned
            exposure += abs(weight)
            concentration += weight * weight
            largest = max(largest, abs(weight))
            turnover += abs(holdings.traded[session, asset])
            carry += carried
        totals.returns[session] = max(net, WORST_SESSION)
        totals.gross_returns[session] = gross
        totals.exposure[session] = exposure
        totals.concentration[session] = concentration
        totals.largest_weight[session] = largest
        totals.turnover[session] = turnover
        totals.carry[session] = carry
    totals.turnover[sessions - 1] += holdings.closed.sum()
