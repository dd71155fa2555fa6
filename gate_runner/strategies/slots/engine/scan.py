"""The position scan: who holds a slot, and when an exit fires. It is sequential by nature, and so compiled."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gate_runner.arrays import Flags, Floats, Integers, compiled
from gate_runner.plans import frozen
from gate_runner.strategies.execution import Execution
from gate_runner.strategies.slots.columns import Strategies
from gate_runner.strategies.slots.engine.candidates import Candidates
from gate_runner.strategies.slots.engine.expressions import Columns, frame_of
from gate_runner.strategies.slots.engine.tape import Tape
from gate_runner.strategies.slots.engine.universe import DEPTH

_POSITION_SCHEMA = {
    "step": pl.UInt32,  # strategy × horizon + session
    "book": pl.UInt32,  # 3 × step, plus 0 in the long book, 1 in the short one, 2 once sold
    "cell": pl.UInt32,  # the asset on the decision row
    "previous": pl.UInt32,  # the asset's row in the session before; 0 unless `carried`
    "sign": pl.Float64,  # 1 long, −1 short, 0 sold in this session
    "peers": pl.Float64,  # positions in its book
    "carried": pl.Boolean,  # it was held in the session before
    "ends_window": pl.Boolean,
}
_CONSTANT_TYPES = {"float64": pl.Float64, "uint32": pl.UInt32, "uint8": pl.UInt8, "bool": pl.Boolean}
_LONG, _SHORT, _SOLD = range(3)
_SIGNS = (1.0, -1.0, 0.0)
_MOST_SOLD = 10
_NONE = -1


@dataclass(frozen=True)
class PositionScan:
    """From signals to a row for each asset held or sold in a session: by strategy, session, then book."""

    tape: Tape
    strategies: Strategies
    candidates: Candidates
    constants: Columns  # One value for each strategy, to repeat on its rows.
    execution: Execution
    window_days: int

    @property
    def schema(self) -> dict[str, type[pl.DataType]]:
        return _POSITION_SCHEMA | {name: _CONSTANT_TYPES[values.dtype.name] for name, values in self.constants.items()}

    def __call__(self, signals: pl.DataFrame) -> pl.DataFrame:
        strategies, execution, (books, cells, _) = self.strategies, self.execution, self.candidates
        holds = frozen(signals.to_series()).reshape(cells.shape)
        most_rows = (
            2 * cells.shape[1] * int(strategies["sizing_max_positions"] @ (books[..., 1] > books[..., 0]).sum(1))
        )
        out = np.empty((4, most_rows), np.uint32), np.empty((2, most_rows)), np.empty((2, most_rows), np.bool_)
        counts, timing = np.zeros(len(strategies), np.int64), (self.window_days, execution.fill_lag)
        rows = _scan(strategies, books, cells, holds, self.tape.close, timing, execution.allows_reentry, counts, *out)
        columns = dict(zip(_POSITION_SCHEMA, (column for block in out for column in block[:, :rows]), strict=True))
        return frame_of(columns | {name: values.repeat(counts) for name, values in self.constants.items()})


@compiled
def _scan(
    strategies: Strategies,
    lanes: Integers,
    entry_cells: Integers,
    holds: Flags,
    close: Floats,
    timing: tuple[int, int],
    allows_reentry: bool,
    counts: Integers,
    indices: Integers,
    numbers: Floats,
    flags: Flags,
) -> int:
    """One function, as Numba pays a reference count for every array that an inner call is passed."""
    (window_days, fill_lag), horizon = timing, holds.shape[1]
    queue, queued = np.empty((2, horizon, DEPTH), np.int64), np.empty((2, horizon), np.int64)
    # The long book, the short book and this session's sales: each position's cell, first session and last row.
    size, cells, entered = (
        np.empty(3, np.int64),
        np.empty((3, _MOST_SOLD), np.int64),
        np.empty((2, _MOST_SOLD), np.int64),
    )
    last_rows = np.empty((3, _MOST_SOLD), np.int64)
    marks = np.empty((2, _MOST_SOLD), np.float64)  # The entry price or, under a trailing stop, the best close.

    row = 0
    for strategy in range(len(strategies)):
        terms, first_row = strategies[strategy], row
        # A strategy has one exit rule. The other two are 0, and so are switched off.
        trails, loss_limit = terms["exit_trail_pct"] > 0, terms["exit_stop_pct"] + terms["exit_trail_pct"]
        holding_limit, slots = terms["exit_max_holding_days"], int(terms["sizing_max_positions"])

        # Signals are too irregular to branch on: every candidate is written, and one that holds is kept.
        queued[:] = 0
        for book in range(2):
            for lane in range(lanes[strategy, book, 0], lanes[strategy, book, 1]):
                for session in range(horizon):
                    place = queued[book, session]
                    queue[book, session, place] = entry_cells[lane, session]
                    queued[book, session] = place + holds[lane, session]

        next_window = 0
        for session in range(horizon):
            if session == next_window:
                size[_LONG] = size[_SHORT] = 0
                next_window += window_days

            # Exits.
            size[_SOLD] = 0
            for book in range(2):
                sign, kept = _SIGNS[book], 0
                for slot in range(size[book]):
                    cell, mark = cells[book, slot] + 1, marks[book, slot]
                    if trails and sign * close[cell] > sign * mark:
                        mark = close[cell]
                    if loss_limit > 0:
                        sells = sign * (close[cell] / mark - 1) <= -loss_limit
                    else:
                        sells = session - entered[book, slot] >= holding_limit
                    if sells:
                        cells[_SOLD, size[_SOLD]], last_rows[_SOLD, size[_SOLD]] = cell, last_rows[book, slot]
                        size[_SOLD] += 1
                    else:
                        cells[book, kept], last_rows[book, kept] = cell, last_rows[book, slot]
                        marks[book, kept], entered[book, kept] = mark, entered[book, slot]
                        kept += 1
                size[book] = kept

            # Entries.
            for book in range(2):
                for rank in range(queued[book, session]):
                    if size[book] == slots:
                        break
                    cell, holder, place = queue[book, session, rank], _NONE, 0
                    for other in range(3):
                        for slot in range(size[other]):
                            if cells[other, slot] == cell:
                                holder, place = other, slot
                    last_row = _NONE
                    if holder == _SOLD and allows_reentry:
                        # The sale and the purchase net out, so the last sale takes this one's place.
                        size[_SOLD] -= 1
                        last_row, last_rows[_SOLD, place] = last_rows[_SOLD, place], last_rows[_SOLD, size[_SOLD]]
                        cells[_SOLD, place] = cells[_SOLD, size[_SOLD]]
                    elif holder != _NONE:
                        continue
                    slot = size[book]
                    cells[book, slot], last_rows[book, slot] = cell, last_row
                    marks[book, slot], entered[book, slot] = close[cell + fill_lag], session
                    size[book] += 1

            # Rows.
            step = strategy * horizon + session
            for book in range(3):
                for slot in range(size[book]):
                    last_row, last_rows[book, slot] = last_rows[book, slot], row
                    indices[0, row], indices[1, row] = step, 3 * step + book
                    indices[2, row], indices[3, row] = cells[book, slot], max(last_row, 0)
                    numbers[0, row], numbers[1, row] = _SIGNS[book], size[book]
                    flags[0, row], flags[1, row] = last_row != _NONE, session + 1 == next_window
                    row += 1
        counts[strategy] = row - first_row
    return row
