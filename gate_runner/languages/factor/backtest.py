"""This module runs factor strategies over a span of sessions. It gives their totals, their ledger, and why one never
traded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner._runtime.plans import deferred, frozen
from gate_runner.errors import quoted
from gate_runner.grading.track import TrackRecord
from gate_runner.languages.factor.accounting import Accounts, Holdings, Orders, Sessions
from gate_runner.languages.factor.parser import Part
from gate_runner.languages.factor.plan import Piece, each_piece
from gate_runner.languages.factor.risks import Risks
from gate_runner.languages.factor.signals import signal_frame, signal_grids
from gate_runner.languages.factor.strategy import Calendar, Strategy
from gate_runner.markets.costs import Execution
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Dates

# A session's decision sees the close this many rows before it, and fills at the next.
DECISION_LAG = 2

# Further facts about one strategy's run, for its track record.
Observer = Callable[[Holdings], dict[str, float]]


@dataclass(frozen=True)
class Backtest:
    fields: Fields
    start: int  # The first session's row: at least `DECISION_LAG`.
    stop: int  # The row after the last session.
    execution: Execution

    @cached_property
    def sessions(self) -> Sessions:
        return Sessions.of(self.fields, self.start, self.stop, self.execution)

    @cached_property
    def risks(self) -> Risks:
        return Risks(self.fields)

    @property
    def decision_rows(self) -> range:
        """Return the rows from which the sessions are decided."""
        return range(self.start - DECISION_LAG, self.stop - DECISION_LAG)

    def decided_rows(self, strategy: Strategy) -> Integers:
        """Return the rows of the closes at which a `strategy`'s rebalances are decided."""
        rows = self.decision_rows
        if strategy.calendar is None:
            return np.arange(rows.start, rows.stop, strategy.rebalance_days)
        # A fill is at the first close of a period if its decision, a row earlier, was in another.
        periods = _periods(self.fields.market.dates[rows.start : rows.stop + 1], strategy.calendar)
        is_due = periods[1:] != periods[:-1]
        is_due[:1] = True
        return rows.start + np.flatnonzero(is_due)

    def warm_up(self, strategy: Strategy, ready_row: int = 0) -> int:
        """Return how many sessions pass before a `strategy`'s first rebalance that has its lookback behind it.

        Its fields begin on `ready_row`. If there is no such rebalance, that is all the sessions.
        """
        rows = self.decided_rows(strategy)
        ready = rows[rows >= ready_row + strategy.lookback]
        return int(ready[0]) - self.decision_rows.start if len(ready) else self.stop - self.start

    def track(self, strategies: Sequence[Strategy], observe: Observer | None = None) -> TrackRecord:
        """Return the track record of `strategies`, which compute their common parts once.

        Its facts are `parameter_count`, `gross_returns` by session, and what `observe` gives.
        """
        accounts = Accounts(self.sessions, len(strategies))
        observed = []
        for position, sessions, orders in self._each_orders(strategies, whole=observe is not None):
            if observe is None:
                accounts.advance(position, orders, sessions)
            else:
                observed.append(observe(accounts.hold(position, orders)))
        totals = accounts.totals
        facts = {name: np.array([each[name] for each in observed]) for name in observed[0]} if observed else {}
        facts["parameter_count"] = np.array([strategy.part_count for strategy in strategies], dtype=np.float64)
        facts["gross_returns"] = totals.gross_returns
        return TrackRecord(
            totals.returns,
            totals.exposure,
            totals.net_exposure,
            totals.concentration,
            totals.largest_weight,
            totals.turnover.sum(axis=1),
            totals.carry.sum(axis=1),
            facts,
        )

    def decisions(self, signals: Sequence[Part]) -> pl.LazyFrame:
        """Return `date`, `symbol` and a column for each signal, on the rows from which the sessions are decided."""
        named = {f"signal {number}": signal for number, signal in enumerate(signals)}
        return signal_frame(self.fields, named, self.start - DECISION_LAG, self.stop - DECISION_LAG)

    def grids(self, decisions: pl.DataFrame) -> list[Floats]:
        """Return each signal of a collected frame of decisions, by [session, asset]."""
        columns = decisions.drop("date", "symbol").iter_columns()
        return [frozen(column).reshape(-1, self.fields.assets) for column in columns]

    def holdings(self, strategy: Strategy, signal: Floats) -> Holdings:
        """Return what a `strategy` holds, given its `signal` by [session, asset]."""
        rows = self.decided_rows(strategy)
        orders = self.orders(strategy, rows, signal[rows - self.decision_rows.start])
        return Accounts(self.sessions, 1).hold(0, orders)

    def each_holdings(self, strategies: Sequence[Strategy]) -> Iterator[Holdings]:
        """Yield the holdings of `strategies`, one after another."""
        for _, _, orders in self._each_orders(strategies, whole=True):
            yield Accounts(self.sessions, 1).hold(0, orders)

    def orders(self, strategy: Strategy, rows: Integers, signal: Floats) -> Orders:
        """Return a `strategy`'s orders, given its `signal` on the `rows` at which they are decided."""
        targets = strategy.targets(self.risks, rows, signal)
        # A plain strategy never asks for a loan, though a halt can leave it a little over its capital.
        return Orders(targets, rows - (self.start - DECISION_LAG), strategy.max_turnover, bool(strategy.steps))

    def _each_orders(self, strategies: Sequence[Strategy], *, whole: bool) -> Iterator[tuple[int, range, Orders]]:
        """Yield a strategy's position, its next sessions, and its orders among them."""
        rows = self.decision_rows
        decided = [self.decided_rows(strategy) for strategy in strategies]

        def weighed(piece: Piece) -> tuple[int, range, Orders]:
            own = decided[piece.position]
            first = own.searchsorted(piece.span.start) if piece.span.start > rows.start else 0
            orders = self.orders(strategies[piece.position], own[first : first + len(piece.grid)], piece.grid)
            return piece.position, range(piece.span.start - rows.start, piece.span.stop - rows.start), orders

        signals = [strategy.signal for strategy in strategies]
        every = [
            tuple(own.tolist()) if strategy.calendar else strategy.rebalance_days
            for strategy, own in zip(strategies, decided, strict=True)
        ]
        return each_piece(self.fields, signals, rows, weighed, every=every, whole=whole)


def _periods(dates: Dates, calendar: Calendar) -> Integers:
    """Return the number of each date's week, month or quarter. A week starts on Monday."""
    if calendar == "weekly":
        return (dates - np.datetime64("1970-01-05")) // np.timedelta64(7, "D")
    return dates.astype("datetime64[M]").astype(np.int64) // (3 if calendar == "quarterly" else 1)


def last_targets(fields: Fields, strategy: Strategy, held: Floats | None = None) -> Floats:
    """Return the weights, by asset, that a `strategy` would trade to if it rebalanced on the last close of `fields`.

    `held` has the weights that are held now, which matter under `max_turnover`. With None, no such limit applies.
    """
    (signal,) = signal_grids(fields, [strategy.signal], fields.rows - 1, fields.rows)
    targets: Floats = strategy.targets(Risks(fields), np.array([fields.rows - 1]), signal)[0]
    if held is None or (distance := float(np.abs(targets - held).sum())) <= strategy.max_turnover:
        return targets
    return held + strategy.max_turnover / distance * (targets - held)


_SCANNED = ("weight", "traded", "closed", "cost")


def ledger_of(backtest: Backtest, strategies: Sequence[Strategy], window_days: int) -> pl.LazyFrame:
    """Return a row for each asset that is held or sold, by strategy, date and symbol."""
    market = _market_frame(backtest, window_days)
    keys = market.select("date", "symbol")
    schema = pl.Schema({"strategy": pl.Int32(), **keys.schema, **dict.fromkeys(_SCANNED, pl.Float64())})
    signals = "\n".join(strategy.signal.text for strategy in strategies)
    holdings = deferred(lambda columns: _scan(backtest, keys, strategies), schema, "holdings", signals)
    weight = pl.col("weight")
    return (
        holdings.join(market.lazy(), on=["date", "symbol"], how="left", maintain_order="left")
        .with_columns(spot_return=weight * pl.col("spot"), carry_return=weight * pl.col("carry"))
        .select(
            "strategy",
            "window",
            "date",
            pl.col("symbol").cast(pl.String),
            weight.sign().cast(pl.Int8).alias("position"),
            "fill_price",
            "close",
            "weight",
            (pl.col("traded").abs() + pl.col("closed")).alias("turnover"),
            "spot_return",
            "carry_return",
            "cost",
            (pl.col("spot_return") + pl.col("carry_return") - pl.col("cost")).alias("net_return"),
            "traded",
        )
    )


def _market_frame(backtest: Backtest, window_days: int) -> pl.DataFrame:
    fields = backtest.fields
    windows = np.arange(backtest.stop - backtest.start, dtype=np.int32) // window_days
    return fields.frame((), backtest.start, backtest.stop).with_columns(
        window=windows.repeat(fields.assets),
        fill_price=fields.last_close[backtest.start - 1 : backtest.stop - 1].ravel(),
        close=fields.last_close[backtest.start : backtest.stop].ravel(),
        spot=backtest.sessions.spot.ravel(),
        carry=backtest.sessions.carry.ravel(),
    )


def _scan(backtest: Backtest, keys: pl.DataFrame, strategies: Sequence[Strategy]) -> pl.DataFrame:
    frames = []
    for number, holdings in enumerate(backtest.each_holdings(strategies)):
        closed = np.zeros(holdings.weight.shape)
        closed[-1] = holdings.closed
        grids = holdings._asdict() | {"closed": closed}
        frame = keys.select(
            pl.lit(number, pl.Int32).alias("strategy"),
            pl.all(),
            *(pl.Series(name, grids[name].ravel()) for name in _SCANNED),
        )
        frames.append(frame.filter((pl.col("weight") != 0) | (pl.col("traded") != 0)))
    return pl.concat(frames)


_LONGEST_QUOTE = 120


def why_idle(backtest: Backtest, strategy: Strategy) -> str:
    decided = backtest.decided_rows(strategy)

    def known_counts(part: Part) -> np.ndarray:
        """Return how many assets have a value on each rebalance."""
        (grid,) = signal_grids(backtest.fields, [part], backtest.decision_rows.start, backtest.decision_rows.stop)
        counts: np.ndarray = np.isfinite(grid[decided - decided[0]]).sum(axis=1)
        return counts

    counts = known_counts(strategy.signal)
    if counts.any():
        return _why_no_weight(strategy, int(counts.max()))
    # The fault lies in the innermost part that is always null.
    part = strategy.signal
    while empty := next((source for source in part.inputs if not known_counts(source).any()), None):
        part = empty
    history = int(decided[-1]) + 1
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


def _why_no_weight(strategy: Strategy, max_assets: int) -> str:
    direction = strategy.portfolio.direction
    if (sizing := strategy.sizing) and (sizing.neutral or sizing.lookback):
        return "no asset with a weight has the history that its portfolio needs, or neutrality leaves nothing to hold"
    if direction == "market_neutral":
        if max_assets < 2:
            return "a market-neutral portfolio needs a signal for at least two assets"
        return "its signal is the same for every asset that can trade, so a market-neutral portfolio is empty"
    if strategy.portfolio.method == "top_k":
        return "none of the assets that it chose had a close to trade at on a rebalancing day"
    wanted = {"long": "above 0", "short": "below 0", "both": "other than 0"}[direction]
    return f"its signal is never {wanted} on a rebalancing day, for an asset that can trade"
