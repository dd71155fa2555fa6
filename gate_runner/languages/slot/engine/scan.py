"""The position scan decides who holds a slot, and when an exit fires. It is sequential by nature, and so compiled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner._runtime.plans import frozen
from gate_runner.languages.slot.engine.columns import MAX_RANKS, MAX_SLOTS, Strategies
from gate_runner.languages.slot.engine.entries import Lanes
from gate_runner.languages.slot.engine.expressions import Columns, frame_of
from gate_runner.languages.slot.engine.flat_panel import FlatPanel
from gate_runner.languages.slot.primitives import Primitive, StopLoss, TimeExit, TrailingStop
from gate_runner.markets.costs import Execution

EXITS: tuple[type[Primitive], ...] = (StopLoss, TrailingStop, TimeExit)

# A session has three *lists* of assets: the long book, the short book, and those that it has just sold.
_LONG = 0
_SHORT = 1
_SOLD = 2
_BOOKS = 2
_LISTS = 3
_SIGNS = (1.0, -1.0, 0.0)
_NONE = -1


# The kernel's named tuples stay in its file, since Numba's cache notices changes to this file alone.
class _ScanRows(NamedTuple):
    """The scan fills these columns, with a row for each asset held or sold: by strategy, session, then list."""

    step: Integers  # strategy × horizon + session
    peer_group: Integers  # Numbers the step's lists. Rows that share it are sized together.
    cell: Integers  # The asset, on the row that the decision sees.
    previous: Integers  # The asset's row in the session before; 0 unless `carried`.
    sign: Floats  # 1 long, −1 short, 0 sold in this session.
    peers: Floats  # Rows in its peer group.
    carried: Flags  # It was held in the session before.
    ends_window: Flags


class _Entries(NamedTuple):
    first_lanes: Integers  # By [strategy, book].
    lane_stops: Integers
    cells: Integers  # By [lane, session].
    holds: Flags  # The same: whether the entry signal holds.


class _SlotLimits(NamedTuple):
    window_days: int
    fill_lag: int
    allows_reentry: bool
    max_ranks: int
    max_slots: int


def _empty_rows(count: int) -> _ScanRows:
    return _ScanRows(
        step=np.empty(count, np.uint32),
        peer_group=np.empty(count, np.uint32),
        cell=np.empty(count, np.uint32),
        previous=np.empty(count, np.uint32),
        sign=np.empty(count),
        peers=np.empty(count),
        carried=np.empty(count, np.bool_),
        ends_window=np.empty(count, np.bool_),
    )


_NO_ROWS = _empty_rows(0)._asdict()
_POLARS_TYPES = {"d": pl.Float64, "I": pl.UInt32, "B": pl.UInt8, "?": pl.Boolean}  # By NumPy's type character.


@dataclass(frozen=True)
class PositionScan:
    """The scan turns the frame of signals into the frame of positions."""

    flat_panel: FlatPanel
    strategies: Strategies
    lanes: Lanes
    constants: Columns  # One value for each strategy, to repeat on its rows.
    execution: Execution
    window_days: int

    @property
    def schema(self) -> dict[str, type[pl.DataType]]:
        return {name: _POLARS_TYPES[values.dtype.char] for name, values in (_NO_ROWS | self.constants).items()}

    def __call__(self, signals: pl.DataFrame) -> pl.DataFrame:
        lanes = self.lanes
        entries = _Entries(
            lanes.starts, lanes.stops, lanes.cells, frozen(signals.to_series()).reshape(lanes.cells.shape)
        )
        terms = _SlotLimits(
            self.window_days, self.execution.fill_lag, self.execution.allows_reentry, MAX_RANKS, MAX_SLOTS
        )
        slots = int(self.strategies["sizing_max_positions"] @ (lanes.stops > lanes.starts).sum(axis=1))
        # In one session, a slot can give a row for a sale and a row for a purchase.
        rows = _empty_rows(2 * slots * lanes.cells.shape[1])
        row_counts = np.zeros(len(self.strategies), np.int64)
        total = _scan(self.strategies, entries, self.flat_panel.close, terms, rows, row_counts)
        columns = {name: values[:total] for name, values in rows._asdict().items()}
        return frame_of(columns | {name: values.repeat(row_counts) for name, values in self.constants.items()})


@compiled
def _scan(
    strategies: Strategies, entries: _Entries, close: Floats, terms: _SlotLimits, rows: _ScanRows, row_counts: Integers
) -> int:
    """Fill `rows` and each strategy's count of them, and return the total.

    It is one function, as Numba pays a reference count for every array that an inner call is passed.
    """
    horizon = entries.holds.shape[1]
    # By [book, session]: the cells whose signal holds, the best rank first, and how many there are.
    queue = np.empty((_BOOKS, horizon, terms.max_ranks), np.int64)
    queued = np.empty((_BOOKS, horizon), np.int64)
    # By [slot, list], so that the stride is a constant. The list of sales is longest: both books may sell out.
    room = _BOOKS * terms.max_slots
    sizes = np.empty(_LISTS, np.int64)
    cells = np.empty((room, _LISTS), np.int64)
    last_rows = np.empty((room, _LISTS), np.int64)
    entered = np.empty((room, _BOOKS), np.int64)  # The session of entry.
    marks = np.empty((room, _BOOKS), np.float64)  # The entry price or, under a trailing stop, the best close.

    row = np.uint64(0)  # Unsigned, which spares each store Numba's test for a negative index.
    for number in range(len(strategies)):
        strategy = strategies[number]
        first_row = row
        slots = int(strategy["sizing_max_positions"])
        # A strategy has one of `EXITS`. The others' fields are 0, which switches them off.
        trails = strategy["exit_trail_pct"] > 0
        loss_limit = strategy["exit_stop_pct"] + strategy["exit_trail_pct"]
        holding_limit = strategy["exit_max_holding_days"]

        # Signals are too irregular to branch on: every candidate is written, and one that holds is kept.
        queued[:] = 0
        for book in range(_BOOKS):
            for lane in range(entries.first_lanes[number, book], entries.lane_stops[number, book]):
                for session in range(horizon):
                    place = queued[book, session]
                    queue[book, session, place] = entries.cells[lane, session]
                    queued[book, session] = place + entries.holds[lane, session]

        next_window = 0
        for session in range(horizon):
            if session == next_window:
                sizes[_LONG] = 0
                sizes[_SHORT] = 0
                next_window += terms.window_days

            # Exits.
            sizes[_SOLD] = 0
            for book in range(_BOOKS):
                sign = _SIGNS[book]
                kept = 0
                for slot in range(sizes[book]):
                    cell = cells[slot, book] + 1
                    mark = marks[slot, book]
                    last_row = last_rows[slot, book]
                    entry_session = entered[slot, book]
                    if trails and sign * close[cell] > sign * mark:
                        mark = close[cell]
                    if loss_limit > 0:
                        sells = sign * (close[cell] / mark - 1) <= -loss_limit
                    else:
                        sells = session - entry_session >= holding_limit
                    if sells:
                        sale = sizes[_SOLD]
                        cells[sale, _SOLD] = cell
                        last_rows[sale, _SOLD] = last_row
                        sizes[_SOLD] = sale + 1
                    else:
                        cells[kept, book] = cell
                        last_rows[kept, book] = last_row
                        marks[kept, book] = mark
                        entered[kept, book] = entry_session
                        kept += 1
                sizes[book] = kept

            # Entries.
            for book in range(_BOOKS):
                for turn in range(queued[book, session]):
                    if sizes[book] == slots:
                        break
                    cell = queue[book, session, turn]
                    found_in = _NONE
                    found_at = 0
                    for listing in range(_LISTS):
                        for slot in range(sizes[listing]):
                            if cells[slot, listing] == cell:
                                found_in = listing
                                found_at = slot
                    last_row = _NONE
                    if found_in == _SOLD and terms.allows_reentry:
                        # The sale and the purchase net out, so the last sale takes this one's place.
                        last_sale = sizes[_SOLD] - 1
                        last_row = last_rows[found_at, _SOLD]
                        last_rows[found_at, _SOLD] = last_rows[last_sale, _SOLD]
                        cells[found_at, _SOLD] = cells[last_sale, _SOLD]
                        sizes[_SOLD] = last_sale
                    elif found_in != _NONE:
                        continue
                    slot = sizes[book]
                    cells[slot, book] = cell
                    last_rows[slot, book] = last_row
                    marks[slot, book] = close[cell + terms.fill_lag]
                    entered[slot, book] = session
                    sizes[book] = slot + 1

            # Rows.
            step = number * horizon + session
            for listing in range(_LISTS):
                size = sizes[listing]
                for slot in range(size):
                    last_row = last_rows[slot, listing]
                    last_rows[slot, listing] = row
                    rows.step[row] = step
                    rows.peer_group[row] = _LISTS * step + listing
                    rows.cell[row] = cells[slot, listing]
                    rows.previous[row] = max(last_row, 0)
                    rows.sign[row] = _SIGNS[listing]
                    rows.peers[row] = size
                    rows.carried[row] = last_row != _NONE
                    rows.ends_window[row] = session + 1 == next_window
                    row += np.uint64(1)
        row_counts[number] = row - first_row
    return int(row)
