"""From target weights to what is held, traded and paid. Weights drift between sessions, so this is a scan."""

from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner.grading.track import WORST_SESSION
from gate_runner.markets.costs import IMPACT, SHORT, TRADE, Execution
from gate_runner.markets.fields import Fields

CHARGED_BASES = (TRADE, IMPACT, SHORT)
# A ruined short position grows a hundredfold each session. This bound keeps its statistics finite.
_MAX_WEIGHT = 1e30


class Sessions(NamedTuple):
    """A market over one run. Grids are by [session, asset]; a session's trades fill at the close before it."""

    spot: Floats
    carry: Floats
    can_trade: Flags  # The asset has a close of its own to fill at.
    spread_bps: Floats  # With any other cost of a trade. At each fill, and then at the run's last close.
    forced_sales: Integers  # By asset: the session that starts from its last close in the whole panel.
    fee_bps: float
    # These two have no rows where there is no such cost.
    impact_bps: Floats  # On the rows of `spread_bps`.
    short_bps: Floats

    @classmethod
    def of(cls, fields: Fields, start: int, stop: int, execution: Execution) -> "Sessions":
        """The rows of `fields` from `start` up to `stop`, with every cost of the `execution`."""
        execution.require_chargeable("factor", CHARGED_BASES)
        fills = slice(start - 1, stop)

        def other_bps(basis: str, rows: slice) -> Floats:
            rates = execution.other_bps(basis, fields)
            return np.empty((0, fields.assets)) if rates is None else np.array(rates[rows], np.float64, order="C")

        spread_bps = np.ascontiguousarray(fields.market.spread_bps[fills])
        trade_bps = other_bps(TRADE, fills)
        return cls(
            fields.spot[start:stop],
            fields.carry_return[start:stop],
            fields.quoted[start - 1 : stop - 1],
            spread_bps + trade_bps if len(trade_bps) else spread_bps,
            fields.last_quoted_rows + 1 - start,
            float(execution.cost_bps),
            other_bps(IMPACT, fills),
            other_bps(SHORT, slice(start, stop)),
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
    net_exposure: Floats
    concentration: Floats
    largest_weight: Floats
    turnover: Floats
    carry: Floats


def hold(targets: Floats, rebalance_days: int, market: Sessions) -> tuple[Totals, Holdings]:
    """`targets` has a row for each rebalance. The run starts flat and ends flat."""
    return _run(targets, rebalance_days, market, kept_sessions=len(market.spot))


def totals_of(targets: Floats, rebalance_days: int, market: Sessions) -> Totals:
    """As `hold`, but each session's holdings overwrite the last's, which spares much memory and time."""
    return _run(targets, rebalance_days, market, kept_sessions=1)[0]


def _run(targets: Floats, rebalance_days: int, market: Sessions, kept_sessions: int) -> tuple[Totals, Holdings]:
    sessions, assets = market.spot.shape
    totals = Totals(*np.empty((len(Totals._fields), sessions)))
    weight, traded, cost = np.empty((3, kept_sessions, assets))
    holdings = Holdings(weight, traded, cost, closed=np.zeros(assets))
    _scan(targets, rebalance_days, market, holdings, totals)
    return totals, holdings


@compiled
def _scan(targets: Floats, rebalance_days: int, market: Sessions, holdings: Holdings, totals: Totals) -> None:
    spot, carry, can_trade, spread_bps, forced_sales, fee_bps, impact_bps, short_bps = market
    weights, traded, costs, closed = holdings
    sessions, assets = spot.shape
    drifted = np.zeros(assets)
    for session in range(sessions):
        row = min(session, len(weights) - 1)

        # Trade.
        rebalances = session % rebalance_days == 0
        rebalance = session // rebalance_days
        for asset in range(assets):
            target = targets[rebalance, asset]
            weight = target if rebalances & can_trade[session, asset] else drifted[asset]
            weights[row, asset] = 0.0 if session >= forced_sales[asset] else weight
        for asset in range(assets):
            change = weights[row, asset] - drifted[asset]
            traded[row, asset] = change
            costs[row, asset] = abs(change) * (fee_bps + spread_bps[session, asset]) / 10_000
        if len(impact_bps):
            for asset in range(assets):
                size = abs(traded[row, asset])
                costs[row, asset] += size * np.sqrt(size) * impact_bps[session, asset] / 10_000
        if len(short_bps):
            for asset in range(assets):
                costs[row, asset] += max(-weights[row, asset], 0.0) * short_bps[session, asset] / 10_000

        # Drift.
        growth = 0.0
        for asset in range(assets):
            growth += weights[row, asset] * (spot[session, asset] + carry[session, asset])
        equity = max(0.01, 1 + growth)
        for asset in range(assets):
            grown = weights[row, asset] * (1 + spot[session, asset] + carry[session, asset]) / equity
            drifted[asset] = min(max(grown, -_MAX_WEIGHT), _MAX_WEIGHT)
        if session == sessions - 1:
            for asset in range(assets):
                closed[asset] = abs(drifted[asset])
                costs[row, asset] += closed[asset] * (fee_bps + spread_bps[sessions, asset]) / 10_000
                if len(impact_bps):
                    costs[row, asset] += closed[asset] * np.sqrt(closed[asset]) * impact_bps[sessions, asset] / 10_000

        # Sum.
        net = 0.0
        gross = 0.0
        exposure = 0.0
        net_exposure = 0.0
        concentration = 0.0
        largest = 0.0
        turnover = 0.0
        interest = 0.0
        for asset in range(assets):
            weight = weights[row, asset]
            carried = weight * carry[session, asset]
            earned = weight * spot[session, asset] + carried
            net += earned - costs[row, asset]
            gross += earned
            exposure += abs(weight)
            net_exposure += weight
            concentration += weight * weight
            largest = max(largest, abs(weight))
            turnover += abs(traded[row, asset])
            interest += carried
        totals.returns[session] = max(net, WORST_SESSION)
        totals.gross_returns[session] = gross
        totals.exposure[session] = exposure
        totals.net_exposure[session] = net_exposure
        totals.concentration[session] = concentration
        totals.largest_weight[session] = largest
        totals.turnover[session] = turnover
        totals.carry[session] = interest
    totals.turnover[sessions - 1] += closed.sum()
