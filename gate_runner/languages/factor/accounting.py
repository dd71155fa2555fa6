"""This module turns target weights into what is held, traded and paid. Weights drift between sessions, so this is a
scan.
"""

from typing import Any, NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner.grading.track import WORST_SESSION
from gate_runner.markets.costs import IMPACT, SHORT, TRADE, Execution
from gate_runner.markets.fields import Fields

CHARGED_BASES = (TRADE, IMPACT, SHORT)
# A ruined short position grows a hundredfold each session. This bound keeps its statistics finite.
_MAX_WEIGHT = 1e30
# A loan or an equity that is no larger than this is rounding.
_ROUNDING = 1e-12


class Sessions(NamedTuple):
    """This tuple holds a market over one run. Grids are by [session, asset]; a session's trades fill at the close
    before it.
    """

    spot: Floats
    carry: Floats
    can_trade: Flags  # The asset has a close of its own to fill at.
    spread_bps: Floats  # With any other cost of a trade. At each fill, and then at the run's last close.
    forced_sales: Integers  # By asset: the session that starts from its last close in the whole panel.
    fee_bps: float
    # These two have no rows where there is no such cost.
    impact_bps: Floats  # On the rows of `spread_bps`.
    short_bps: Floats
    financing_bps: Floats  # By session, or empty where borrowing is free.
    ends_at_ruin: bool

    @classmethod
    def of(cls, fields: Fields, start: int, stop: int, execution: Execution) -> "Sessions":
        """Return the rows of `fields` from `start` up to `stop`, with every cost of the `execution`."""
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
            execution.financing_by_row(fields)[start:stop] if execution.financing_bps else np.empty(0),
            execution.ends_at_ruin,
        )


class Holdings(NamedTuple):
    """This tuple holds one strategy's run, by [session, asset]."""

    weight: Floats
    traded: Floats  # The change of weight at the session's fill.
    cost: Floats  # The last session's includes closing.
    closed: Floats  # By asset: the size of the position that is closed at the end.


class Totals(NamedTuple):
    """Totals are holdings summed over the assets, in their order. Each has one value for each session."""

    returns: Floats
    gross_returns: Floats
    exposure: Floats
    net_exposure: Floats
    concentration: Floats
    largest_weight: Floats
    turnover: Floats
    carry: Floats


class Orders(NamedTuple):
    """This tuple holds some of one strategy's rebalances, and how it trades."""

    targets: Floats  # By [rebalance, asset].
    sessions: Integers  # The session that each rebalance starts; rising.
    max_turnover: float = np.inf
    pays_financing: bool = True


def hold(targets: Floats, rebalance_days: int, market: Sessions) -> tuple[Totals, Holdings]:
    """Return one run's totals and holdings.

    `targets` has a row for each rebalance. The run starts flat and ends flat.
    """
    accounts = Accounts(market, 1)
    holdings = accounts.hold(0, Orders(targets, np.arange(0, len(market.spot), rebalance_days)))
    return Totals(*(values[0] for values in accounts.totals)), holdings


def totals_of(targets: Floats, rebalance_days: int, market: Sessions) -> Totals:
    """Return one run's totals as `hold` does, but keep no holdings, which spares much memory and time."""
    accounts = Accounts(market, 1)
    accounts.advance(0, Orders(targets, np.arange(0, len(market.spot), rebalance_days)), range(len(market.spot)))
    return Totals(*(values[0] for values in accounts.totals))


# The grids of holdings that a scan can keep: none, the first, or all.
_WEIGHT, _TRADED, _COST = range(3)
_NOT_KEPT = np.empty((0, 0, 0))


class Accounts:
    """Accounts keep the runs of several `strategies` in one `market`."""

    def __init__(self, market: Sessions, strategies: int) -> None:
        sessions, assets = market.spot.shape
        self._market = tuple(market)  # Numba takes longer to recognise a named tuple.
        self._totals = np.empty((len(Totals._fields), strategies, sessions))
        self._drifted = np.zeros((strategies, assets))
        self._is_ruined = [False] * strategies

    @property
    def totals(self) -> Totals:
        """Return the totals by [strategy, session]. They are complete once every run has reached its end."""
        return Totals(*self._totals)

    def advance(self, strategy: int, orders: Orders, sessions: range, kept: Floats = _NOT_KEPT) -> None:
        """Run a `strategy`'s next `sessions`, with the `orders` that fall among them."""
        if self._is_ruined[strategy]:
            self._totals[:, strategy, sessions.start : sessions.stop] = 0.0
            return
        state = strategy, self._drifted, self._totals, kept
        self._is_ruined[strategy] = _scan(*orders, self._market, sessions.start, sessions.stop, *state)

    def hold(self, strategy: int, orders: Orders) -> Holdings:
        """Run all of a `strategy`'s sessions, with all its `orders`, and return its holdings."""
        sessions = self._totals.shape[-1]
        weight, traded, cost = kept = np.zeros((3, sessions, self._drifted.shape[1]))
        self.advance(strategy, orders, range(sessions), kept)
        return Holdings(weight, traded, cost, closed=np.abs(self._drifted[strategy]))

    def weights(self, strategy: int, orders: Orders) -> Floats:
        """Do as `hold` does, but keep and return only the weights, which is quicker."""
        sessions = self._totals.shape[-1]
        weights = np.zeros((sessions, self._drifted.shape[1]))
        self.advance(strategy, orders, range(sessions), weights[None])
        return weights


@compiled
def _scan(
    targets: Floats,
    rebalance_sessions: Integers,
    max_turnover: float,
    pays_financing: bool,
    market: tuple[Any, ...],
    start: int,
    stop: int,
    strategy: int,
    all_drifted: Floats,
    totals: Floats,
    kept: Floats,
) -> bool:
    """Trade, earn and drift one strategy's weights through the sessions from `start` up to `stop`. Only the *members*
    are visited: the assets that are held or wanted. The others would add 0 to every sum. Return whether it was ruined.
    """
    spot, carry, can_trade, spread_bps, forced_sales, fee_bps, impact_bps, short_bps, financing_bps, ends_at_ruin = (
        market
    )
    sessions, assets = spot.shape
    drifted = all_drifted[strategy]
    members = np.empty(assets, np.uint64)  # Unsigned, which spares Numba's test for a negative index.
    weights = np.empty(assets)  # These three are by member.
    earnings = np.empty(assets)
    costs = np.empty(assets)
    count = 0
    for asset in range(assets):
        members[count] = asset
        count += drifted[asset] != 0
    rebalance = -1
    next_rebalance = rebalance_sessions[0] if len(rebalance_sessions) else -1
    for session in range(max(0, start), stop):
        rebalances = session == next_rebalance
        if rebalances:
            rebalance += 1
            next_rebalance = rebalance_sessions[rebalance + 1] if rebalance + 1 < len(rebalance_sessions) else -1
            count = 0
            for asset in range(assets):
                members[np.uint64(count)] = asset
                count += (drifted[asset] != 0) | (targets[rebalance, asset] != 0)

        # Under a limit, every trade goes the same share of the way. A forced sale is outside it.
        reached = 1.0
        if rebalances and max_turnover < np.inf:
            distance = 0.0
            for member in members[:count]:
                if can_trade[session, member] and session < forced_sales[member]:
                    distance += abs(targets[rebalance, member] - drifted[member])
            reached = max_turnover / max(distance, max_turnover)

        # Trade and earn.
        growth = net = gross = exposure = net_exposure = concentration = largest = turnover = interest = 0.0
        for place in range(count):
            member = members[place]
            weight = targets[rebalance, member] if rebalances and can_trade[session, member] else drifted[member]
            if reached < 1:
                weight = drifted[member] + reached * (weight - drifted[member])
            weight = 0.0 if session >= forced_sales[member] else weight
            cost = 0.0
            if weight != drifted[member]:
                size = abs(weight - drifted[member])
                turnover += size
                cost = size * (fee_bps + spread_bps[session, member]) / 10_000
                if len(impact_bps):
                    cost += size * np.sqrt(size) * impact_bps[session, member] / 10_000
            if len(short_bps):
                cost += max(-weight, 0.0) * short_bps[session, member] / 10_000
            carried = weight * carry[session, member]
            earned = weight * spot[session, member] + carried
            growth += weight * (spot[session, member] + carry[session, member])
            net += earned - cost
            gross += earned
            exposure += abs(weight)
            net_exposure += weight
            concentration += weight * weight
            largest = max(largest, abs(weight))
            interest += carried
            weights[place], earnings[place], costs[place] = weight, earned, cost

        # Long positions beyond the equity are bought with a loan, whose cost they share.
        longs = (exposure + net_exposure) / 2
        if pays_financing and len(financing_bps) and longs > 1 + _ROUNDING:
            financing = (longs - 1) * financing_bps[session] / 10_000
            net -= financing
            growth -= financing
            for place in range(count):
                costs[place] += financing * max(weights[place], 0.0) / longs
        for place in range(count if len(kept) > _WEIGHT else 0):
            kept[_WEIGHT, session, members[place]] = weights[place]
        for place in range(count if len(kept) > _COST else 0):
            kept[_TRADED, session, members[place]] = weights[place] - drifted[members[place]]
            kept[_COST, session, members[place]] = costs[place]

        # An account that has lost everything ends. A net exposure of 1 keeps interest on cash out of that loss.
        if ends_at_ruin and 1 + net <= _ROUNDING:
            totals[:, strategy, session:stop] = 0.0
            for kind, total in enumerate((-1.0, gross, exposure, 1.0, concentration, largest, turnover, interest)):
                totals[kind, strategy, session] = total
            drifted[:] = 0.0
            return True

        # Drift.
        equity = max(_ROUNDING if ends_at_ruin else 0.01, 1 + growth)
        for place in range(count):
            member = members[place]
            grown = weights[place] * (1 + spot[session, member] + carry[session, member]) / equity
            drifted[member] = min(max(grown, -_MAX_WEIGHT), _MAX_WEIGHT)

        # Close at the end.
        if session == sessions - 1:
            net = closed = 0.0
            for place in range(count):
                member = members[place]
                size = abs(drifted[member])
                closed += size
                cost = costs[place] + size * (fee_bps + spread_bps[sessions, member]) / 10_000
                if len(impact_bps):
                    cost += size * np.sqrt(size) * impact_bps[sessions, member] / 10_000
                net += earnings[place] - cost
                if len(kept) > _COST:
                    kept[_COST, session, member] = cost
            turnover += closed

        # Those that were sold are members no longer.
        if rebalances and next_rebalance != session + 1:
            held = 0
            for place in range(count):
                members[np.uint64(held)] = members[place]
                held += weights[place] != 0
            count = held

        net = max(net, -1.0 if ends_at_ruin else WORST_SESSION)
        sums = net, gross, exposure, net_exposure, concentration, largest, turnover, interest
        for kind, total in enumerate(sums):  # In the order of `Totals`.
            totals[kind, strategy, session] = total
    return False
