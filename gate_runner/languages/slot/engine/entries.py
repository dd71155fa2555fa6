"""Entry signals run on a sparse frame of candidates: only the `k` assets that a book may enter are ever looked at.

They are laid out in *lanes*. A lane is one rank of one *book* (a strategy's long or short side), and holds the asset
of that rank in each session. Its *owner* is that strategy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner.languages.slot.engine.columns import CODES, MAX_RANKS, Strategies
from gate_runner.languages.slot.engine.expressions import (
    Columns,
    Highs,
    Moments,
    Stages,
    frame_of,
    in_stages,
    lookup,
    steady_rises,
)
from gate_runner.languages.slot.engine.flat_panel import BY_CARRY, FlatPanel
from gate_runner.languages.slot.grammar import bounds, selector_value
from gate_runner.languages.slot.primitives import ChannelBreakout, MeanReversionZscore, MomentumThreshold, Primitive

_CELL = pl.col("cell")
_SIGN = pl.col("sign")
_LIMIT = pl.col("limit")


@dataclass(frozen=True)
class EntrySignal:
    # From each lane's owner and sign, the columns that the signal reads besides `cell`.
    constants: Callable[[Strategies, Floats], Columns]
    holds: pl.Expr
    stages: Stages  # They add what else `holds` reads.


def momentum(flat_panel: FlatPanel) -> EntrySignal:
    close = lookup(flat_panel.close)
    holds = _SIGN * (close(_CELL) / close(_CELL - pl.col("lookback")) - 1) >= _LIMIT

    def constants(strategies: Strategies, sign: Floats) -> Columns:
        lookback = strategies["entry_lookback_days"].astype(np.uint32)
        return {"sign": sign, "lookback": lookback, "limit": strategies["entry_threshold"]}

    return EntrySignal(constants, holds, [])


def mean_reversion(flat_panel: FlatPanel) -> EntrySignal:
    moments = Moments(flat_panel.close, *bounds(MeanReversionZscore, "lookback_days"))
    holds = _SIGN * moments.above_mean / moments.deviation(1e-12) <= _LIMIT

    def constants(strategies: Strategies, sign: Floats) -> Columns:
        window = moments.constants(strategies["entry_lookback_days"])
        return {"sign": sign, "limit": -strategies["entry_entry_z"], **window}

    return EntrySignal(constants, holds, moments.stages)


def breakout(flat_panel: FlatPanel) -> EntrySignal:
    """Return the breakout rule. A close that has broken out is the channel's high, so the next need only clear it.

    That test is one gather. The first of the closes must also clear the channel.
    """
    # A short book's breakout is a long one on negated closes, which follow the closes in these tables.
    signed = np.concatenate([flat_panel.close, -flat_panel.close])
    size = len(flat_panel.close)
    highs = Highs(signed, *bounds(ChannelBreakout, "lookback_days"))
    rises = lookup(steady_rises(signed, bounds(ChannelBreakout, "confirmation_days")[1]).ravel())
    keeps_rising = rises(_CELL + pl.col("rises")) >= _LIMIT
    high = highs.highest(_CELL + pl.col("near"), _CELL + pl.col("far"))
    clears_channel = lookup(signed)(_CELL + pl.col("first")) >= high.abs() * _LIMIT

    def constants(strategies: Strategies, sign: Floats) -> Columns:
        later_closes = strategies["entry_confirmation_days"].astype(np.int64) - 1
        half = (sign < 0) * size
        first = half - later_closes
        near, far = highs.spans(strategies["entry_lookback_days"].astype(np.int64))
        offsets = {"rises": later_closes * 2 * size + half, "first": first, "near": first + near, "far": first + far}
        # Unsigned wrap-around makes the negative offsets add up correctly.
        unsigned = {name: values.astype(np.uint32) for name, values in offsets.items()}
        return {"limit": sign * (1 + sign * strategies["entry_buffer_pct"]), **unsigned}

    return EntrySignal(constants, keeps_rising & clears_channel, [])


SIGNALS: dict[type[Primitive], Callable[[FlatPanel], EntrySignal]] = {
    MomentumThreshold: momentum,
    MeanReversionZscore: mean_reversion,
    ChannelBreakout: breakout,
}


_SIGNALS_BY_CODE = dict(sorted((CODES[selector_value(primitive)], build) for primitive, build in SIGNALS.items()))
_ENDS_OF_CODES = np.array(list(_SIGNALS_BY_CODE)) + 0.5


class Lanes(NamedTuple):
    """A book's lanes are together, the best rank first. A book that its strategy does not use has none."""

    starts: Integers  # By [strategy, book]: the book's first lane. The long book is first.
    stops: Integers  # The same: the lane after its last.
    owners: Integers  # By lane.
    signs: Floats  # By lane: 1 in a long book, −1 in a short one.
    cells: Integers  # By [lane, session]: the asset, on the row that the session's decision sees.


class _Universes(NamedTuple):
    cells: Integers  # By [ranking, bottom or top, rank, row].
    first_decisions: Integers  # By strategy: the row that its first decision sees.
    assets: int


class _Codes(NamedTuple):
    """The kernel takes these as an argument, since Numba's cache would keep a global's old value."""

    long: int = CODES["long"]
    short: int = CODES["short"]
    market_neutral: int = CODES["market_neutral"]
    top: int = CODES["top"]
    by_carry: int = CODES[BY_CARRY]


def candidates_of(
    flat_panel: FlatPanel, strategies: Strategies, first_decisions: Integers, horizon: int
) -> tuple[Lanes, pl.LazyFrame]:
    """Return the lanes, and a row for each lane and session that says whether the entry signal `holds` there.

    Lanes are ordered by entry rule, so that each rule runs on one stretch of them.
    """
    lanes = _lanes_of(strategies, _Universes(flat_panel.universes, first_decisions, flat_panel.assets), horizon)
    branches = []
    start = 0
    stops = strategies["entry_type"][lanes.owners].searchsorted(_ENDS_OF_CODES).tolist()
    for build, stop in zip(_SIGNALS_BY_CODE.values(), stops, strict=True):
        if stop > start:
            signal = flat_panel.derived(build)
            constants = signal.constants(strategies.take(lanes.owners[start:stop]), lanes.signs[start:stop])
            columns = {name: values.repeat(horizon) for name, values in constants.items()}
            candidates = frame_of(columns | {"cell": lanes.cells[start:stop].ravel()}).lazy()
            branches.append(in_stages(candidates, signal.stages).select(holds=signal.holds))
        start = stop
    return lanes, pl.concat(branches) if branches else pl.LazyFrame(schema={"holds": pl.Boolean})


def _lanes_of(strategies: Strategies, universes: _Universes, horizon: int) -> Lanes:
    most = 2 * MAX_RANKS * len(strategies)
    room = Lanes(
        starts=np.empty((len(strategies), 2), np.int64),
        stops=np.empty((len(strategies), 2), np.int64),
        owners=np.empty(most, np.int64),
        signs=np.empty(most),
        cells=np.empty((most, horizon), np.uint32),
    )
    count = _lay_out(strategies, strategies["entry_type"].argsort(kind="stable"), universes, _Codes(), room)
    return Lanes(room.starts, room.stops, room.owners[:count], room.signs[:count], room.cells[:count])


@compiled
def _lay_out(strategies: Strategies, order: Integers, universes: _Universes, codes: _Codes, lanes: Lanes) -> int:
    """Fill the lanes of the strategies in this order, and return their count."""
    lane = 0
    for owner in order:
        strategy = strategies[owner]
        is_neutral = strategy["direction"] == codes.market_neutral
        ranking = int(strategy["universe_filter_rank_by"] == codes.by_carry)
        has_ranking = ranking < len(universes.cells)
        ranks = min(int(strategy["universe_filter_k"]), universes.assets // 2 if is_neutral else universes.assets)
        for book in range(2):
            is_short = book == 1
            lanes.starts[owner, book] = lane
            if has_ranking and (is_neutral or strategy["direction"] == (codes.short if is_short else codes.long)):
                # A neutral strategy shorts from the other end of the ranking.
                end = int((strategy["universe_filter_side"] == codes.top) != (is_neutral and is_short))
                for rank in range(ranks):
                    lanes.owners[lane] = owner
                    lanes.signs[lane] = -1.0 if is_short else 1.0
                    ranked = universes.cells[ranking, end, rank, universes.first_decisions[owner] :]
                    cells = lanes.cells[lane]
                    for session in range(len(cells)):
                        cells[session] = ranked[session]
                    lane += 1
            lanes.stops[owner, book] = lane
    return lane
