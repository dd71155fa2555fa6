"""Factor strategies over a span of one market's sessions: their totals, their ledger, and why one never traded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from more_itertools import divide

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.plans import collect_deep_plan, frozen
from gate_runner._runtime.threads import in_parallel
from gate_runner.errors import quoted
from gate_runner.grading.track import TrackRecord
from gate_runner.languages.factor.accounting import Holdings, Sessions, Totals, hold, totals_of
from gate_runner.languages.factor.parser import Part
from gate_runner.languages.factor.signals import MAX_PARTS_A_PLAN, signal_frame
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.markets.costs import Execution
from gate_runner.markets.fields import Fields

# A session's decision sees the close this many rows before it, and fills at the next.
DECISION_LAG = 2
# A batch's strategies share parts. Even if all its parts were in memory at once, they would fit in this many cells.
_CELLS_A_BATCH = 48_000_000
_MAX_STRATEGIES_A_BATCH = 32
# So that a large group's memory does not grow with the machine's cores.
_MAX_BATCHES_AT_ONCE = 8
# A large panel's signals are computed a *span* of sessions at a time, so that memory is reused and cores are shared.
_CELLS_A_SPAN = 2_000_000
# Each span reads its lookback anew, so it is at least this many times as long.
_MIN_LOOKBACKS_A_SPAN = 3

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

    def track(self, strategies: Sequence[Strategy], observe: Observer | None = None) -> TrackRecord:
        """Its facts are `parameter_count`, `gross_returns` by session, and what `observe` gives."""
        batches = [strategies[batch] for batch in self.batches([strategy.signal for strategy in strategies])]
        queues = divide(min(len(batches), _MAX_BATCHES_AT_ONCE), batches)
        finished = in_parallel(lambda queue: [run for batch in queue for run in self._run(observe, batch)], queues)
        runs = [run for queue in finished for run in queue]
        totals = Totals(*(np.array(values) for values in zip(*(totals for totals, _ in runs), strict=True)))
        facts = {name: np.array([observed[name] for _, observed in runs]) for name in runs[0][1]}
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

    def batches(self, signals: Sequence[Part]) -> Iterator[slice]:
        first = 0
        parts = 0
        lookback = 0
        for position, signal in enumerate(signals):
            parts += signal.size
            lookback = max(lookback, signal.lookback)
            cells = parts * (self.stop - max(0, self.start - lookback)) * self.fields.assets
            is_too_large = cells > _CELLS_A_BATCH or parts > MAX_PARTS_A_PLAN
            if position > first and (is_too_large or position - first == _MAX_STRATEGIES_A_BATCH):
                yield slice(first, position)
                first = position
                parts = signal.size
                lookback = signal.lookback
        yield slice(first, len(signals))

    def decisions(self, signals: Sequence[Part]) -> pl.LazyFrame:
        """`date`, `symbol` and a column for each signal, on the rows from which the sessions are decided."""
        named = {f"signal {number}": signal for number, signal in enumerate(signals)}
        return signal_frame(self.fields, named, self.start - DECISION_LAG, self.stop - DECISION_LAG)

    def grids(self, decisions: pl.DataFrame) -> list[Floats]:
        """Each signal of a collected frame of decisions, by [session, asset]."""
        columns = decisions.drop("date", "symbol").iter_columns()
        return [frozen(column).reshape(-1, self.fields.assets) for column in columns]

    def holdings(self, strategy: Strategy, signal: Floats) -> Holdings:
        targets = strategy.portfolio.targets(signal[:: strategy.rebalance_days])
        return hold(targets, strategy.rebalance_days, self.sessions)[1]

    def _run(self, observe: Observer | None, strategies: Sequence[Strategy]) -> list[tuple[Totals, dict[str, float]]]:
        by_span = in_parallel(partial(self._targets_in, strategies), self._spans(strategies))
        runs: list[tuple[Totals, dict[str, float]]] = []
        for strategy, pieces in zip(strategies, zip(*by_span, strict=True), strict=True):
            targets = np.concatenate(pieces)
            if observe is None:
                runs.append((totals_of(targets, strategy.rebalance_days, self.sessions), {}))
            else:
                totals, holdings = hold(targets, strategy.rebalance_days, self.sessions)
                runs.append((totals, observe(holdings)))
        return runs

    def _spans(self, strategies: Sequence[Strategy]) -> list["Backtest"]:
        lookback = max(strategy.signal.lookback for strategy in strategies)
        length = max(1, _CELLS_A_SPAN // self.fields.assets, _MIN_LOOKBACKS_A_SPAN * lookback)
        starts = range(self.start, self.stop, length)
        return [replace(self, start=start, stop=min(start + length, self.stop)) for start in starts]

    def _targets_in(self, strategies: Sequence[Strategy], span: "Backtest") -> list[Floats]:
        """Each strategy's weights, for those of its rebalances that fall in the span."""
        decisions = collect_deep_plan(span.decisions([strategy.signal for strategy in strategies]))
        targets = []
        for strategy, signal in zip(strategies, span.grids(decisions), strict=True):
            first_rebalance = (self.start - span.start) % strategy.rebalance_days
            targets.append(strategy.portfolio.targets(signal[first_rebalance :: strategy.rebalance_days]))
        return targets


_SCANNED = ("weight", "traded", "closed", "cost")


def ledger_of(backtest: Backtest, strategies: Sequence[Strategy], window_days: int) -> pl.LazyFrame:
    """A row for each asset that is held or sold, by strategy, date and symbol."""
    market = _market_frame(backtest, window_days)
    keys = market.select("date", "symbol")
    schema = pl.Schema({"strategy": pl.Int32(), **keys.schema, **dict.fromkeys(_SCANNED, pl.Float64())})
    plans = (
        backtest.decisions([strategy.signal for strategy in strategies[batch]]).map_batches(
            partial(_scan, backtest, keys, strategies[batch], batch.start),
            schema=schema,
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=False,
        )
        for batch in backtest.batches([strategy.signal for strategy in strategies])
    )
    # Side by side, several deep plans could end up on one thread's stack.
    holdings = pl.concat(plans, parallel=False)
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


def _scan(
    backtest: Backtest, keys: pl.DataFrame, strategies: Sequence[Strategy], first_number: int, decisions: pl.DataFrame
) -> pl.DataFrame:
    frames = []
    for number, (strategy, signal) in enumerate(zip(strategies, backtest.grids(decisions), strict=True), first_number):
        holdings = backtest.holdings(strategy, signal)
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


def _why_no_weight(strategy: Strategy, max_assets: int) -> str:
    direction = strategy.portfolio.direction
    if direction == "market_neutral":
        if max_assets < 2:
            return "a market-neutral portfolio needs a signal for at least two assets"
        return "its signal is the same for every asset that can trade, so a market-neutral portfolio is empty"
    if strategy.portfolio.method == "top_k":
        return "none of the assets that it chose had a close to trade at on a rebalancing day"
    wanted = {"long": "above 0", "short": "below 0", "both": "other than 0"}[direction]
    return f"its signal is never {wanted} on a rebalancing day, for an asset that can trade"
