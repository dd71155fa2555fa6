"""Every study of a signal, in an episode or in a project, is measured here.

`rank_returns` gives what a signal earns. An episode adds `quintile_sums` and `rank_persistence`, whose definitions its
frozen briefs fix. A tear sheet adds `Outcomes.measure`: rank correlations, and returns and turnover by quantile.

A signal that is known at one close is traded `lag` closes later. A *horizon* is the sessions for which it is then held.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner._runtime.threads import in_parallel
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.markets.fields import Fields
from gate_runner.tools.timing import WARM_UP, basket_returns, ranks_in_past, timing_figures

QUANTILES = 5
# From a session to a quarter, for a calendar of at least so many sessions a year.
_HORIZONS = {252: (1, 5, 10, 21, 63), 52: (1, 2, 4, 13), 1: (1, 2, 3)}
_MAX_HORIZONS = 12
_MIN_DATES = 10
# A text field with more texts than this names assets, and does not group them.
_MAX_GROUPS = 100


class ByDate(NamedTuple):
    """This holds a signal's figures within each group, or for all assets as one. They are NaN where a date has none."""

    assets: Integers  # By [date, group]: how many have a value and can be traded.
    ic: Floats  # By [horizon, date, group].
    returns: Floats  # By [horizon, date, group, quantile], less the group's mean.
    turnover: Floats  # As `returns`: the share of a quantile that was not in it a horizon earlier.
    autocorrelation: Floats  # As `ic`: of the ranks with those a horizon earlier.


class Measures(NamedTuple):
    rows: Integers  # The panel's rows on which the signal ranks assets, and every horizon ends inside the panel.
    whole: ByDate
    groups: dict[str, ByDate]  # By text field.
    listed: Integers  # By date: how many assets could be traded.
    returns: Floats  # By the panel's row: what holding assets by their centred rank earns, before costs.
    net_exposure: Floats | None = None  # By the panel's row, for a timing signal alone.


@dataclass(frozen=True, eq=False)
class Outcomes:
    """All the signals that are studied on one market share these later returns."""

    fields: Fields
    lag: int
    horizons: tuple[int, ...]

    @classmethod
    def of(cls, fields: Fields, calendar: int, lag: int, horizons: Sequence[int] | None) -> "Outcomes":
        """Check `lag` and `horizons`, which by default suit the panel's length and its `calendar`'s year."""
        lag = require_integer("lag", lag, 0, 100)
        if horizons is None:
            usual = next(spans for sessions, spans in _HORIZONS.items() if calendar >= sessions)
            horizons = [span for span in usual if span == 1 or 4 * span <= fields.rows]
        if not isinstance(horizons, list | tuple | range) or not 0 < len(horizons) <= _MAX_HORIZONS:
            raise GateRunnerError(f"horizons must be a list of 1 to {_MAX_HORIZONS} numbers of sessions")
        longest = max(1, fields.rows - lag - _MIN_DATES)
        return cls(fields, lag, tuple(sorted({require_integer("a horizon", span, 1, longest) for span in horizons})))

    @cached_property
    def levels(self) -> Floats:
        """Return the value of holding each asset, with any carry. It stands still in a halt, and after a delisting."""
        fields = self.fields
        levels = np.array(fields.last_close, order="C")
        for row, asset, value in fields.market.delistings:
            levels[row:, asset] *= 1 + value
        return levels if fields.market.rates is None else levels * (1 + fields.market.carry).cumprod(axis=0)

    @cached_property
    def next_returns(self) -> Floats:
        """Return what each asset earns from each row's close to the next, which is 0 while it has no value."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(self.levels[:-1] > 0, self.levels[1:] / self.levels[:-1] - 1, 0.0)

    @cached_property
    def orders(self) -> list[Integers]:
        """Return the assets from the lowest return up, for each horizon and each row at which a position starts."""
        levels = self.levels

        def order(horizon: int) -> Integers:
            with np.errstate(invalid="ignore"):
                return _order(levels[horizon:] / levels[:-horizon])

        return in_parallel(order, self.horizons)

    @cached_property
    def group_fields(self) -> dict[str, int]:
        """Return how many groups each text field has."""
        counts = {name: int(np.nanmax(self.fields.grid(name), initial=0)) + 1 for name in self.fields.market.groups}
        return {name: count for name, count in sorted(counts.items()) if 1 < count <= _MAX_GROUPS}

    def measure(self, values: Floats) -> Measures | str:
        """Return the figures of a signal's `values`, by [row, asset] of the whole panel, or why it has none."""
        # A stale close is no price to trade at. With no lag nothing could be traded anyway, and it stands.
        can_trade = (self.fields.quoted if self.lag else self.levels > 0)[self.lag : -1]
        values = values[: len(can_trade)]
        values = np.where(can_trade & np.isfinite(values), values, np.nan)
        varies = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
        rows = np.flatnonzero(varies)
        count = int(rows.searchsorted(self.fields.rows - self.lag - self.horizons[-1]))
        if not len(rows) and (timed := self._timed(values, can_trade)):
            return timed
        if count < _MIN_DATES:
            return (
                f"it tells assets apart on {count} of the dates that can be studied, and a study needs {_MIN_DATES}: "
                "shorten its windows or the horizons; a signal that is the same for all assets must change over time, "
                f"and have {WARM_UP} more dates"
            )
        values = values[rows]
        order = _order(values)
        everything = np.where(np.isnan(values), -1, 0).astype(np.int16)
        ranks, whole = self._by_date(values, order, everything, 1, rows, count)
        groups = {}
        for name, size in self.group_fields.items():
            members = np.nan_to_num(self.fields.grid(name)[rows] + 0 * values, nan=-1).astype(np.int16)
            groups[name] = self._by_date(values, order, members, size, rows, count)[1]
        held, dates, stands = _held_rows(rows, len(can_trade))
        returns = np.full(len(self.levels), np.nan)
        earned = rank_returns(ranks, 0.0, dates, self.next_returns[rows[0] + self.lag :])
        returns[held + self.lag + 1] = np.where(stands, earned, 0.0)
        return Measures(rows[:count], whole, groups, can_trade[rows[:count]].sum(axis=1), returns)

    def _timed(self, values: Floats, can_trade: np.ndarray) -> Measures | None:
        """Return the figures of a signal that has one value on each date, or None if it is brief or constant."""
        rows = np.flatnonzero(~np.isnan(values).all(axis=1))
        ranks = ranks_in_past(np.fmax.reduce(values[rows], axis=1))[WARM_UP:]
        rows = rows[WARM_UP:]
        count = int(rows.searchsorted(self.fields.rows - self.lag - self.horizons[-1]))
        if count < _MIN_DATES or not ranks[:count].any():
            return None
        dated, is_member = rows[:count], ~np.isnan(values[rows])
        figures = [
            timing_figures(
                ranks[:count],
                basket_returns(self.levels, is_member[:count], dated + self.lag, horizon),
                dated.searchsorted(dated - horizon, "right") - 1,
                QUANTILES,
            )
            for horizon in self.horizons
        ]
        assets = is_member.sum(axis=1, keepdims=True)
        whole = ByDate(assets[:count], *(np.stack(parts)[:, :, None] for parts in zip(*figures, strict=True)))
        held, dates, stands = _held_rows(rows, len(can_trade))
        returns, exposure = np.full(len(self.levels), np.nan), np.zeros(len(self.levels))
        earned = (self.next_returns[held + self.lag] * (is_member / assets)[dates]).sum(axis=1)
        exposure[held + self.lag + 1] = ranks[dates] * stands
        returns[held + self.lag + 1] = ranks[dates] * stands * earned
        return Measures(dated, whole, {}, can_trade[dated].sum(axis=1), returns, exposure)

    def _by_date(
        self, values: Floats, order: Integers, members: Integers, groups: int, rows: Integers, count: int
    ) -> tuple[Floats, ByDate]:
        ranks, quantiles, assets = _ranked(values, order, members, groups)
        rows = rows[:count]

        def at_horizon(place: int) -> tuple[Floats, ...]:
            horizon = self.horizons[place]
            earlier = rows.searchsorted(rows - horizon, "right") - 1
            ic, correlations = np.full((2, count, groups), np.nan)
            means, turnover = np.full((2, count, groups, QUANTILES), np.nan)
            room = _room_to_line_up(values.shape[1], groups)
            _against_returns(
                ranks, quantiles, members, rows + self.lag, horizon, levels, orders[place], *room, ic, means
            )
            _against_earlier(ranks, quantiles, members, earlier, turnover, correlations)
            return ic, means, turnover, correlations

        levels, orders = self.levels, self.orders
        figures = in_parallel(at_horizon, range(len(self.horizons)))
        return ranks, ByDate(assets[:count], *map(np.stack, zip(*figures, strict=True)))


def _held_rows(rows: Integers, stop: int) -> tuple[Integers, Integers, np.ndarray]:
    """Return the rows from the first of these `rows` on, the place of the latest for each, and whether that stands.

    Weights are kept until the next date with values, unless that is unusually far.
    """
    usual_gap = 2 * int(np.median(np.diff(rows))) - 1
    stops = np.minimum(np.append(rows[1:], stop), rows + usual_gap)
    held = np.arange(rows[0], stops[-1])
    dates = rows.searchsorted(held, "right") - 1
    return held, dates, held < stops[dates]


def _order(values: Floats) -> Integers:
    # NumPy's quick sort gives way to a slow one where there is a NaN.
    return np.where(np.isnan(values), np.inf, values).argsort(axis=1).astype(np.int32)


def _ranked(values: Floats, order: Integers, members: Integers, groups: int) -> tuple[Floats, Integers, Integers]:
    """Return each asset's centred rank and quantile within its group, and the groups' sizes.

    A member of −1 is left out.
    """
    ranks, quantiles = np.zeros(values.shape), np.full(values.shape, -1, np.int8)
    sizes = np.zeros((len(values), groups), np.int64)
    _rank_groups(values, order, members, *_room_to_line_up(values.shape[1], groups), ranks, quantiles, sizes)
    return ranks, quantiles, sizes


def _room_to_line_up(assets: int, groups: int) -> tuple[Integers, Integers]:
    return np.empty(assets, np.int32), np.empty(groups + 2, np.int64)


@compiled
def _rank_groups(
    values: Floats,
    order: Integers,
    members: Integers,
    lined: Integers,
    starts: Integers,
    ranks: Floats,
    quantiles: Integers,
    sizes: Integers,
) -> None:
    for row in range(len(values)):
        _line_up(order[row], members[row], lined, starts)
        for group in range(sizes.shape[1]):
            assets = lined[starts[group] : starts[group + 1]]
            sizes[row, group] = len(assets)
            _fill_ranks(values[row], assets, ranks[row])
            if len(assets) and values[row, assets[0]] < values[row, assets[-1]]:
                _fill_quantiles(values[row], assets, ranks[row], quantiles[row])


@compiled
def _line_up(order: Integers, members: Integers, lined: Integers, starts: Integers) -> None:
    """Put the assets in `lined` by group, each group in the given `order` and from its place in `starts`."""
    # Each start is first worked out one place late. Filling its group then moves it on to be the next one's.
    starts[:] = 0
    for group in members:
        if group >= 0:
            starts[group + 2] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    for asset in order:
        group = members[asset]
        if group >= 0:
            lined[starts[group + 1]] = asset
            starts[group + 1] += 1


@compiled
def _fill_ranks(values: Floats, assets: Integers, ranks: Floats) -> None:
    """Write the centred `ranks` of `assets`, which rise in value. Ties share their mean rank."""
    first = 0
    while first < len(assets):
        stop = first + 1
        while stop < len(assets) and values[assets[stop]] == values[assets[first]]:
            stop += 1
        for place in range(first, stop):
            ranks[assets[place]] = (first + stop - len(assets)) / 2
        first = stop


@compiled
def _fill_quantiles(values: Floats, assets: Integers, ranks: Floats, quantiles: Integers) -> None:
    """Write `quantiles` as `pandas.qcut` does: a value on an edge goes below it.

    Where ties join two edges, the mean rank decides.
    """
    last = len(assets) - 1
    has_edges = True
    for quantile in range(QUANTILES):
        low, high = last * quantile // QUANTILES, -(-last * (quantile + 1) // QUANTILES)
        has_edges &= values[assets[low]] < values[assets[high]]
    quantile = 0
    for asset in assets:
        if has_edges:
            while values[asset] > values[assets[last * (quantile + 1) // QUANTILES]]:
                quantile += 1
        else:
            quantile = int((ranks[asset] / len(assets) + 0.5) * QUANTILES)
        quantiles[asset] = quantile


@compiled
def _against_returns(
    ranks: Floats,
    quantiles: Integers,
    members: Integers,
    fills: Integers,
    horizon: int,
    levels: Floats,
    orders: Integers,
    lined: Integers,
    starts: Integers,
    ic: Floats,
    means: Floats,
) -> None:
    """Fill in the `ic` and each quantile's mean return, by date and group."""
    groups = ic.shape[1]
    growth, return_ranks = np.empty(ranks.shape[1]), np.empty(ranks.shape[1])
    totals, counts = np.empty(QUANTILES), np.empty(QUANTILES)
    for date, fill in enumerate(fills):
        for asset in range(len(growth)):
            growth[asset] = levels[fill + horizon, asset] / levels[fill, asset]
        _line_up(orders[fill], members[date], lined, starts)
        for group in range(groups):
            assets = lined[starts[group] : starts[group + 1]]
            if len(assets) == 0 or quantiles[date, assets[0]] < 0:
                continue
            _fill_ranks(growth, assets, return_ranks)
            products = signal_squares = return_squares = 0.0
            totals[:] = 0.0
            counts[:] = 0.0
            for asset in assets:
                products += ranks[date, asset] * return_ranks[asset]
                signal_squares += ranks[date, asset] * ranks[date, asset]
                return_squares += return_ranks[asset] * return_ranks[asset]
                totals[quantiles[date, asset]] += growth[asset] - 1
                counts[quantiles[date, asset]] += 1
            ic[date, group] = products / np.sqrt(signal_squares * return_squares)
            mean = sum(totals) / len(assets)
            for quantile in range(QUANTILES):
                means[date, group, quantile] = totals[quantile] / counts[quantile] - mean


@compiled
def _against_earlier(
    ranks: Floats, quantiles: Integers, members: Integers, earlier: Integers, turnover: Floats, correlations: Floats
) -> None:
    """Fill in `turnover` and the ranks' `correlations`. `earlier` has each date's place a horizon before, or −1."""
    groups = correlations.shape[1]
    sums = np.empty((groups, 6))
    held, new = np.empty((groups, QUANTILES)), np.empty((groups, QUANTILES))
    for date, past in enumerate(earlier):
        if past < 0:
            continue
        sums[:] = 0.0
        held[:] = 0.0
        new[:] = 0.0
        for asset in range(ranks.shape[1]):
            group, quantile = members[date, asset], quantiles[date, asset]
            if quantile < 0:
                continue
            stays = members[past, asset] == group
            held[group, quantile] += 1
            new[group, quantile] += not (stays and quantiles[past, asset] == quantile)
            if stays:
                now, then = ranks[date, asset], ranks[past, asset]
                for place, term in enumerate((1.0, now, then, now * now, then * then, now * then)):
                    sums[group, place] += term
        for group in range(groups):
            count, now, then, now_squares, then_squares, products = sums[group]
            variances = (count * now_squares - now * now) * (count * then_squares - then * then)
            correlations[date, group] = (count * products - now * then) / np.sqrt(variances)
            for quantile in range(QUANTILES):
                turnover[date, group, quantile] = new[group, quantile] / held[group, quantile]


def rank_returns(ranks: Floats, middle: float, dates: Integers, returns: Floats) -> Floats:
    """Return what each session earns from weights that follow the `ranks` less their `middle`, at a gross weight of 1.

    `dates` has the row of `ranks` that each session holds, and `returns` is by [session, asset].
    """
    earnings = np.empty(len(dates))
    _fill_rank_returns(frozen_grid(ranks), middle, dates, frozen_grid(returns), earnings)
    return earnings


@compiled
def _fill_rank_returns(ranks: Floats, middle: float, dates: Integers, returns: Floats, earnings: Floats) -> None:
    for session, date in enumerate(dates):
        earned = gross = 0.0
        for asset in range(ranks.shape[1]):
            weight = ranks[date, asset] - middle
            if 0 < abs(weight) < np.inf:
                earned += weight * returns[session, asset]
                gross += abs(weight)
        earnings[session] = earned / gross if gross > 0 else 0.0


def quintile_sums(ranks: Floats, returns: Floats) -> tuple[Floats, Floats]:
    """Return the summed `returns` and the count of assets, by [quintile, session], for `ranks` from 0 to 1."""
    totals, counts = np.zeros((2, QUANTILES, len(ranks)))
    _add_to_quintiles(ranks, returns, totals, counts)
    return totals, counts


@compiled
def _add_to_quintiles(ranks: Floats, returns: Floats, totals: Floats, counts: Floats) -> None:
    for session in range(len(ranks)):
        for asset in range(ranks.shape[1]):
            if np.isfinite(ranks[session, asset]):
                quintile = min(QUANTILES - 1, int(QUANTILES * ranks[session, asset]))
                totals[quintile, session] += returns[session, asset]
                counts[quintile, session] += 1


@compiled
def rank_persistence(ranks: Floats, lag: int) -> float:
    """Return the correlation of `ranks` from 0 to 1 with those `lag` rows earlier, over all rows together."""
    products = now_squares = past_squares = 0.0
    for session in range(lag, len(ranks)):
        for asset in range(ranks.shape[1]):
            now, past = ranks[session, asset] - 0.5, ranks[session - lag, asset] - 0.5
            if np.isfinite(now + past):
                products += now * past
                now_squares += now * now
                past_squares += past * past
    return float(products / np.sqrt(now_squares * past_squares))
